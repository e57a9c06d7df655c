/*-------------------------------------------------------------------------
 *
 * consumer_workers.c
 *	  How many workers a subscription's managed consumer may use.
 *
 * That is its "workers", for as long as the relay receives for the subscription
 * and the consumer can run.  After it has lost a worker, it gets no other in
 * that one's place for a while.  turns.c shares the workers out.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/receive/consumer_workers.h"
#include "store/tables.h"

#define RECHECK_MS 1000
#define LONGEST_RESTART_DELAY_MS 60000

/* If its handler hangs, it would only take the worker and be interrupted. */
#define DELAY_AFTER_INTERRUPTION_MS 30000

/* A sink's batches are large. */
#define MOST_HANDLED_SINGLY_BY_SINK 20

void
consumer_workers_stop(ConsumerWorkers *workers)
{
	if (workers->is_wanted)
		turns_end(&workers->turns);
	*workers = (ConsumerWorkers){0};
}

/* Restarts back off, in case the handler keeps killing its worker. */
static TimestampTz
restart_time(ConsumerWorkers *workers)
{
	if (loop_time > workers->restarted_at +
						MS_TO_USECS(Max(workers->restart_delay_ms, RECHECK_MS)))
		workers->restart_delay_ms = 0;
	return workers->restarted_at = loop_back_off(&workers->restart_delay_ms,
												 LONGEST_RESTART_DELAY_MS);
}

static void
note_loss(ConsumerWorkers *workers, WorkerLoss loss)
{
	Turns *turns = &workers->turns;
	TimestampTz check_at;

	if (loss == LOSS_INTERRUPTED)
	{
		ereport(
			LOG,
			(errmsg(
				 "a batch of subscription \"%s\" was rolled back to free its worker",
				 turns->subscription->name),
			 errdetail(
				 "Every worker of the consumers was held up, and others were waiting."),
			 errhint("Raise max_worker_processes.")));
		turns->max_running = Min(turns->max_running, Max(turns->n_running, 1));
		check_at = loop_wake_in_ms(DELAY_AFTER_INTERRUPTION_MS);
	}
	else
	{
		turns->max_running = Min(turns->max_running, turns->n_running);
		check_at = restart_time(workers);
	}

	if (loss == LOSS_DIED)
		turns->n_to_handle_singly = consumer_is_sink(&workers->def)
										? MOST_HANDLED_SINGLY_BY_SINK
										: workers->def.batch_size;
	workers->check_at = Min(workers->check_at, check_at);
	workers->loss = Max(workers->loss, loss);
}

/* Workers read the rest of the definition for themselves. */
static void
check_definition(ConsumerWorkers *workers, const SubscriptionDef *subscription,
				 ReceiverQueue *queue)
{
	Turns *turns = &workers->turns;
	ConsumerDef def = {0};
	bool is_wanted =
		consumer_def_read(&subscription->id, &def, NULL) && !def.paused;
	bool could_run;
	Failure failure;

	if (!is_wanted || def.owner != workers->def.owner ||
		def.n_workers < turns->n_running)
		consumer_workers_stop(workers);
	workers->check_at = DT_NOEND;
	if (!is_wanted)
		return;

	could_run = workers->is_wanted && workers->failure.sqlstate == 0;
	workers->is_wanted = true;
	workers->def = def;
	workers->loss = LOSS_NONE;
	turns->subscription = subscription;
	turns->queue = queue;
	turns->role = def.owner;

	if (OidIsValid(consumer_def_check(&def, subscription, &failure)))
	{
		turns->max_running = def.n_workers;
		if (!could_run && turns->n_running == 0)
			turns_begin(turns);
	}
	else
	{
		turns->max_running = 0;
		if (failure.sqlstate != workers->failure.sqlstate)
			turns_log_failure(turns, &failure);
		workers->check_at = loop_wake_in_ms(RECHECK_MS);
	}
	workers->failure = failure;
}

void
consumer_workers_advance(ConsumerWorkers *workers,
						 const SubscriptionDef *subscription,
						 ReceiverQueue *queue, bool may_work)
{
	if (!may_work)
	{
		consumer_workers_stop(workers);
		return;
	}

	if (workers->turns.loss != LOSS_NONE)
		note_loss(workers, workers->turns.loss);
	workers->turns.loss = LOSS_NONE;
	if (loop_is_due(workers->check_at) && loop_begin_xact() && tables_exist())
		check_definition(workers, subscription, queue);
	if (workers->is_wanted)
		turns_update(&workers->turns);
}

int
consumer_workers_report(const ConsumerWorkers *workers, Failure *failure)
{
	const Turns *turns = &workers->turns;

	*failure = workers->failure;
	if (!workers->is_wanted || failure->sqlstate != 0)
		return 0;
	if (turns->n_running >= workers->def.n_workers ||
		!turns_have_messages(turns))
		return workers->def.n_workers;

	if (workers->loss == LOSS_DIED)
		failure_set(failure, ERRCODE_ADMIN_SHUTDOWN,
					"a worker has exited; see the server log");
	else if (turns_are_lacking(turns) ||
			 (workers->loss == LOSS_INTERRUPTED &&
			  turns->n_running >= turns->max_running))
		turns_describe_lack(turns, failure);
	else if (workers->loss != LOSS_REFUSED)
		return workers->def.n_workers;
	return turns->n_running;
}
