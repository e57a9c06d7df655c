/*-------------------------------------------------------------------------
 *
 * crew.c
 *	  The background workers of a subscription's managed consumer.
 *
 * The relay runs them for as long as it receives for the subscription, and
 * takes them with it when it exits.  So they start with the server, follow a
 * failover, and are out of the way of DROP DATABASE, all without a launcher of
 * their own.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "convert.h"
#include "ipc/held_slots.h"
#include "ipc/relays.h"
#include "relay/crew.h"
#include "relay/launcher.h"
#include "relay/turn.h"
#include "store/tables.h"

#define RECHECK_MS 1000
#define LONGEST_RESTART_DELAY_MS 60000

/* Of every crew. */
static List *all_workers;

static void
terminate_all(int code, Datum unused)
{
	ListCell *cell;

	foreach(cell, all_workers)
		TerminateBackgroundWorker(lfirst(cell));
}

static void
forget_worker(BackgroundWorkerHandle *worker)
{
	all_workers = list_delete_ptr(all_workers, worker);
	my_relay_slot->n_consumers = list_length(all_workers);
	pfree(worker);
}

void
crew_dismiss(Crew *crew)
{
	ListCell *cell;

	foreach(cell, crew->workers)
	{
		TerminateBackgroundWorker(lfirst(cell));
		forget_worker(lfirst(cell));
	}
	list_free(crew->workers);
	crew->workers = NIL;
}

static bool
start_worker(Crew *crew, const SubscriptionDef *subscription)
{
	static bool will_terminate_all;
	BackgroundWorker worker =
		describe_worker("pg_pulsar consumer", "pg_pulsar_consumer_main");
	Assignment assignment = {MyDatabaseId, crew->def.owner, subscription->id,
							 crew->has_lost_a_worker ? crew->def.batch_size
													 : 0};
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	BackgroundWorkerHandle *handle;
	bool started;

	if (!will_terminate_all)
		before_shmem_exit(terminate_all, 0);
	will_terminate_all = true;

	memcpy(worker.bgw_extra, &assignment, sizeof(assignment));
	worker.bgw_notify_pid = MyProcPid;
	started = relays_can_spare_worker() &&
			  RegisterDynamicBackgroundWorker(&worker, &handle);
	if (started)
	{
		all_workers = lappend(all_workers, handle);
		crew->workers = lappend(crew->workers, handle);
		crew->last_start = turn_time;
		my_relay_slot->n_consumers = list_length(all_workers);
	}
	else
		(void) held_slots_make_room(); /* for the next attempt */
	MemoryContextSwitchTo(caller);
	return started;
}

static void
note_failure(Crew *crew, const SubscriptionDef *subscription,
			 const Failure *failure)
{
	if (failure->sqlstate != 0 && failure->sqlstate != crew->failure.sqlstate)
		ereport(LOG,
				(errmsg("consumer of subscription \"%s\" lacks workers: %s",
						subscription->name, failure->message),
				 errhint("%s", failure->hint)));
	crew->failure = *failure;
}

static void
start_workers(Crew *crew, const SubscriptionDef *subscription)
{
	Failure failure;

	(void) consumer_def_check(&crew->def, subscription, &failure);
	while (failure.sqlstate == 0 &&
		   list_length(crew->workers) < crew->def.n_workers)
	{
		if (start_worker(crew, subscription))
			continue;
		failure_set(
			&failure, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
			"max_worker_processes leaves room for only %d of %d workers",
			list_length(crew->workers), crew->def.n_workers);
		failure_set_hint(&failure, "Raise max_worker_processes.");
	}
	note_failure(crew, subscription, &failure);
	if (failure.sqlstate != 0)
		crew->start_at = turn_time_plus_ms(RECHECK_MS);
	else
		crew->has_lost_a_worker = false;
}

/* A handler that takes its worker down with it gets ever longer pauses. */
static void
notice_exits(Crew *crew)
{
	int n_before = list_length(crew->workers);
	ListCell *cell;

	foreach(cell, crew->workers)
	{
		pid_t pid;

		if (GetBackgroundWorkerPid(lfirst(cell), &pid) != BGWH_STOPPED)
			continue;
		forget_worker(lfirst(cell));
		crew->workers = foreach_delete_current(crew->workers, cell);
	}
	if (list_length(crew->workers) == n_before)
		return;

	crew->has_lost_a_worker = true;
	if (turn_time >
		crew->last_start + MS_TO_USECS(Max(crew->start_delay_ms, RECHECK_MS)))
		crew->start_delay_ms = 0;
	crew->start_at =
		turn_back_off(&crew->start_delay_ms, LONGEST_RESTART_DELAY_MS);
	if (crew->failure.sqlstate == 0)
		failure_set(&crew->failure, ERRCODE_ADMIN_SHUTDOWN,
					"a worker has exited; see the server log");
}

/* Workers read the rest of the definition for themselves. */
static void
read_definition(Crew *crew, const SubscriptionDef *subscription)
{
	ConsumerDef def = {0};

	crew->is_wanted =
		consumer_def_read(&subscription->id, &def, NULL) && !def.paused;
	if (!crew->is_wanted || def.owner != crew->def.owner ||
		def.n_workers < list_length(crew->workers))
		crew_dismiss(crew);
	if (!crew->is_wanted || def.n_workers == list_length(crew->workers))
		crew->failure.sqlstate = 0;
	crew->def = def;
	crew->start_at = 0;
	crew->is_current = true;
}

void
crew_advance(Crew *crew, const SubscriptionDef *subscription, bool may_work)
{
	if (!may_work)
	{
		crew_dismiss(crew);
		return;
	}
	if (!crew->is_current && turn_begin_xact() && tables_exist())
		read_definition(crew, subscription);

	notice_exits(crew);
	if (crew->is_wanted && list_length(crew->workers) < crew->def.n_workers &&
		turn_is_due(crew->start_at) && turn_begin_xact() && tables_exist())
		start_workers(crew, subscription);
}
