/*-------------------------------------------------------------------------
 *
 * consumer_workers.c
 *	  The background workers of a subscription's managed consumer.
 *
 * The relay runs them for as long as it receives for the subscription, and
 * terminates them when it exits.  So they start with PostgreSQL, follow a
 * failover, and do not block DROP DATABASE, all without a launcher of their
 * own.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/loop/workers.h"
#include "relay/receive/consumer_workers.h"
#include "store/tables.h"

#define RECHECK_MS 1000
#define LONGEST_RESTART_DELAY_MS 60000

/* A sink's batches are large, and it exits whenever it has to stop. */
#define MOST_HANDLED_SINGLY_BY_SINK 20

void
consumer_workers_stop(ConsumerWorkers *workers)
{
	ListCell *cell;

	foreach(cell, workers->handles)
		worker_stop(lfirst(cell));
	list_free(workers->handles);
	workers->handles = NIL;
}

static bool
start_worker(ConsumerWorkers *workers, const SubscriptionDef *subscription)
{
	int32 n_suspects = consumer_is_sink(&workers->def)
						   ? MOST_HANDLED_SINGLY_BY_SINK
						   : workers->def.batch_size;
	ConsumerWorkerArgs args = {MyDatabaseId, workers->def.owner,
							   subscription->id,
							   workers->has_lost_a_worker ? n_suspects : 0};
	BackgroundWorkerHandle *handle = worker_start(
		"pg_pulsar consumer", "pg_pulsar_consumer_main", &args, sizeof(args));
	MemoryContext caller;

	if (handle == NULL)
		return false;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	workers->handles = lappend(workers->handles, handle);
	MemoryContextSwitchTo(caller);
	workers->last_start = loop_time;
	return true;
}

static void
note_failure(ConsumerWorkers *workers, const SubscriptionDef *subscription,
			 const Failure *failure)
{
	if (failure->sqlstate != 0 &&
		failure->sqlstate != workers->failure.sqlstate)
		ereport(LOG,
				(errmsg("consumer of subscription \"%s\" lacks workers: %s",
						subscription->name, failure->message),
				 errhint("%s", failure->hint)));
	workers->failure = *failure;
}

static void
start_workers(ConsumerWorkers *workers, const SubscriptionDef *subscription)
{
	Failure failure;

	(void) consumer_def_check(&workers->def, subscription, &failure);
	while (failure.sqlstate == 0 &&
		   list_length(workers->handles) < workers->def.n_workers)
	{
		if (start_worker(workers, subscription))
			continue;
		failure_set(
			&failure, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
			"max_worker_processes leaves room for only %d of %d workers",
			list_length(workers->handles), workers->def.n_workers);
		failure_set_hint(&failure, "Raise max_worker_processes.");
	}
	note_failure(workers, subscription, &failure);
	if (failure.sqlstate != 0)
		workers->start_at = loop_wake_in_ms(RECHECK_MS);
	else
		workers->has_lost_a_worker = false;
}

/*
 * Forget the workers that have exited.  Restarts back off, in case the handler
 * keeps killing its worker.
 */
static void
notice_exits(ConsumerWorkers *workers)
{
	int n_before = list_length(workers->handles);
	ListCell *cell;

	foreach(cell, workers->handles)
		if (worker_has_exited(lfirst(cell)))
			workers->handles = foreach_delete_current(workers->handles, cell);
	if (list_length(workers->handles) == n_before)
		return;

	workers->has_lost_a_worker = true;
	if (loop_time > workers->last_start +
						MS_TO_USECS(Max(workers->start_delay_ms, RECHECK_MS)))
		workers->start_delay_ms = 0;
	workers->start_at =
		loop_back_off(&workers->start_delay_ms, LONGEST_RESTART_DELAY_MS);
	if (workers->failure.sqlstate == 0)
		failure_set(&workers->failure, ERRCODE_ADMIN_SHUTDOWN,
					"a worker has exited; see the server log");
}

/* Workers read the rest of the definition for themselves. */
static void
read_definition(ConsumerWorkers *workers, const SubscriptionDef *subscription)
{
	ConsumerDef def = {0};

	workers->is_wanted =
		consumer_def_read(&subscription->id, &def, NULL) && !def.paused;
	if (!workers->is_wanted || def.owner != workers->def.owner ||
		def.n_workers < list_length(workers->handles))
		consumer_workers_stop(workers);
	if (!workers->is_wanted || def.n_workers == list_length(workers->handles))
		workers->failure.sqlstate = 0;
	workers->def = def;
	workers->start_at = 0;
	workers->is_current = true;
}

void
consumer_workers_advance(ConsumerWorkers *workers,
						 const SubscriptionDef *subscription, bool may_work)
{
	if (!may_work)
	{
		consumer_workers_stop(workers);
		return;
	}
	if (!workers->is_current && loop_begin_xact() && tables_exist())
		read_definition(workers, subscription);

	notice_exits(workers);
	if (workers->is_wanted &&
		list_length(workers->handles) < workers->def.n_workers &&
		loop_is_due(workers->start_at) && loop_begin_xact() && tables_exist())
		start_workers(workers, subscription);
}
