/*-------------------------------------------------------------------------
 *
 * turns.c
 *	  Sharing a relay's workers among its managed consumers.
 *
 * A consumer queues for a turn while it has messages that a further worker
 * could receive.  An idle one is in no list, and costs nothing.  The turn goes
 * to an idle worker of its role, or else to a new one.  If there is no room for
 * that, the relay posts a demand; see ipc/consumer_slots.c.
 *
 * Those with the fewest turns under way come first, and of those the one with
 * the least usage.  That is the time its turns have taken, on a clock that all
 * databases share: each turn that is given in order advances the clock to its
 * consumer's usage, and a consumer that joins the queue is at most one turn
 * behind the clock (start-time fair queueing).  So busy consumers get equal
 * time, and one that seldom has a message goes ahead of them.
 *
 * A change of role costs a process.  So a new worker may serve each of its
 * role's consumers once out of order, and a consumer waits a moment for a busy
 * worker of its role before it asks for room.
 *
 * Workers end with the relay.  So they start with PostgreSQL, follow a failover
 * and do not block DROP DATABASE, all without a launcher of their own.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "convert.h"
#include "ipc/consumer_slots.h"
#include "ipc/held_slots.h"
#include "ipc/relays.h"
#include "relay/loop/loop.h"
#include "relay/loop/workers.h"
#include "relay/receive/turns.h"

/* For how long a worker is new, and that moment. */
#define NEW_WORKER_MS 500
#define WAIT_FOR_BUSY_MS 20

/* After this, a role keeps only one idle worker. */
#define LONGEST_IDLE_MS 10000

/* A wait counts as a lack of workers after this. */
#define LACK_MS 1000
#define LACK_LOG_INTERVAL_MS 300000

typedef enum WorkerStep
{
	STEP_SERVING,
	STEP_SERVED, /* the others still take it for busy */
	STEP_IDLE,
	STEP_EXITING
} WorkerStep;

typedef struct Worker
{
	BackgroundWorkerHandle *handle;
	int slot;
	Oid role;
	TimestampTz started_at;
	bool is_outdated; /* it exits after this turn */
	WorkerStep step;
	TimestampTz since; /* of that step */
	Turns *turns;	   /* whose turn it has, or had last; NULL once exiting */
	bool has_served;   /* before the present turn */
} Worker;

static List *workers;
static dlist_head queue = DLIST_STATIC_INIT(queue);
static TimestampTz give_out_at = DT_NOEND;
static TimestampTz catalog_changed_at;

static bool
has_passed(TimestampTz since, int ms)
{
	return loop_time >= since + MS_TO_USECS(ms);
}

static void
give_out_by(TimestampTz since, int ms)
{
	give_out_at = Min(give_out_at, since + MS_TO_USECS(ms));
}

static void
set_step(Worker *worker, WorkerStep step)
{
	worker->step = step;
	worker->since = loop_time;
	if (step == STEP_EXITING)
		worker->turns = NULL;
}

static void
retire(Worker *worker)
{
	consumer_slot_retire(worker->slot);
	set_step(worker, STEP_EXITING);
}

static bool
is_free(const Worker *worker)
{
	return worker->step == STEP_SERVED || worker->step == STEP_IDLE;
}

static bool
role_has_worker(Oid role)
{
	ListCell *cell;

	foreach(cell, workers)
	{
		const Worker *worker = lfirst(cell);

		if (worker->role == role && worker->step != STEP_EXITING &&
			!worker->is_outdated)
			return true;
	}
	return false;
}

/* ---- The queue ---- */

bool
turns_have_messages(const Turns *turns)
{
	return !dlist_is_empty(&turns->queue->available) &&
		   turns->queue->version != turns->queue->drained_version;
}

void
turns_update(Turns *turns)
{
	bool is_waiting =
		turns->n_running < turns->max_running && turns_have_messages(turns);

	/* The worker that it got last may be about to take them all. */
	bool is_queued =
		is_waiting && (turns->n_running == 0 ||
					   turns->scan_before_last != turns->queue->last_scan);

	if (!is_waiting)
		turns->waiting_since = 0;
	else if (turns->waiting_since == 0)
		turns->waiting_since = loop_time;

	if (is_queued && !turns->is_queued)
	{
		turns->usage = Max(turns->usage, consumer_slots_clock() -
											 MS_TO_USECS(SHORTEST_TURN_MS));
		dlist_push_tail(&queue, &turns->in_queue);
		give_out_at = 0;
	}
	else if (!is_queued && turns->is_queued)
		dlist_delete(&turns->in_queue);
	turns->is_queued = is_queued;
}

bool
turns_are_lacking(const Turns *turns)
{
	return turns->is_queued && has_passed(turns->waiting_since, LACK_MS) &&
		   has_passed(turns->last_given_at, LACK_MS);
}

void
turns_describe_lack(const Turns *turns, Failure *failure)
{
	failure_set(failure, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
				"max_worker_processes leaves no %sworker for its messages",
				turns->n_running > 0 ? "further " : "");
	failure_set_hint(failure, "Raise max_worker_processes.");

	/* Its turn will come. */
	failure->transient = !consumer_slots_are_unused();
}

void
turns_log_failure(const Turns *turns, const Failure *failure)
{
	ereport(LOG, (errmsg("consumer of subscription \"%s\" lacks workers: %s",
						 turns->subscription->name, failure->message),
				  failure->hint[0] ? errhint("%s", failure->hint) : 0));
}

static Demand
demand_of(const Turns *turns)
{
	return (Demand){turns->n_running, turns->usage, turns->waiting_since};
}

static int
compare_waiting(const ListCell *a, const ListCell *b)
{
	Demand first = demand_of(lfirst(a));
	Demand second = demand_of(lfirst(b));

	return demand_compare(&first, &second);
}

/* A session may have taken the messages of some by now. */
static List *
waiting_in_order(void)
{
	List *waiting = NIL;
	dlist_mutable_iter iterator;

	dlist_foreach_modify(iterator, &queue)
	{
		Turns *turns = dlist_container(Turns, in_queue, iterator.cur);

		turns_update(turns);
		if (turns->is_queued)
			waiting = lappend(waiting, turns);
	}
	list_sort(waiting, compare_waiting);
	return waiting;
}

/* ---- Beginning a turn ---- */

static Turn
next_turn(const Turns *turns)
{
	return (Turn){turns->subscription->id, turns->n_to_handle_singly};
}

static void
note_given(Worker *worker, Turns *turns)
{
	set_step(worker, STEP_SERVING);
	worker->turns = turns;
	turns->n_running++;
	turns->last_given_at = loop_time;
	turns->scan_before_last = turns->queue->last_scan;
	turns_update(turns);
}

static bool
give_turn(Worker *worker, Turns *turns, Demand demand)
{
	Turn turn = next_turn(turns);

	if (!consumer_slot_give_turn(worker->slot, &turn, &demand))
	{
		set_step(worker, STEP_EXITING);
		return false;
	}
	note_given(worker, turns);
	return true;
}

/*
 * The one that it had last needs no reset, and may hold its advisory locks.
 * Otherwise take the one that served last, so that the others can exit.
 */
static Worker *
free_worker_for(const Turns *turns)
{
	Worker *chosen = NULL;
	ListCell *cell;

	foreach(cell, workers)
	{
		Worker *worker = lfirst(cell);

		if (worker->role != turns->role || !is_free(worker))
			continue;
		if (worker->turns == turns)
			return worker;
		if (chosen == NULL || worker->since > chosen->since)
			chosen = worker;
	}
	return chosen;
}

static bool
give_to_free_worker(Turns *turns)
{
	Worker *worker;

	while ((worker = free_worker_for(turns)) != NULL)
		if (give_turn(worker, turns, demand_of(turns)))
			return true;
	return false;
}

/* Busy ones could otherwise keep consumers from ever having a worker. */
static void
take_from_held_sessions(void)
{
	if (consumer_slots_are_unused())
		held_slots_yield(time_after_ms(2 * DEMAND_REPEAT_MS));
	(void) held_slots_retire_idle();
}

static bool
give_to_new_worker(Turns *turns, Demand demand)
{
	ConsumerWorkerArgs args = {MyDatabaseId, turns->role};
	Turn turn = next_turn(turns);
	BackgroundWorkerHandle *handle;
	MemoryContext caller;
	Worker *worker;

	if (!relays_can_spare_worker() ||
		!consumer_slot_reserve(&args, &turn, &demand))
		return false;
	if ((handle = worker_start("pg_pulsar consumer", "pg_pulsar_consumer_main",
							   &args, sizeof(args))) == NULL)
	{
		consumer_slot_free(args.slot);
		take_from_held_sessions();
		return false;
	}

	caller = MemoryContextSwitchTo(TopMemoryContext);
	worker = palloc(sizeof(Worker));
	*worker = (Worker){handle, args.slot, turns->role, loop_time};
	workers = lappend(workers, worker);
	MemoryContextSwitchTo(caller);
	note_given(worker, turns);
	return true;
}

static void
give_out_of_order(List *waiting)
{
	ListCell *cell;

	foreach(cell, waiting)
	{
		Turns *turns = lfirst(cell);
		Worker *worker = turns->n_running == 0 ? free_worker_for(turns) : NULL;

		if (worker != NULL && !has_passed(worker->started_at, NEW_WORKER_MS) &&
			turns->last_given_at < worker->started_at)
			(void) give_turn(worker, turns, (Demand){.usage = PG_INT64_MIN});
	}
}

static void
set_served_idle(void)
{
	ListCell *cell;

	foreach(cell, workers)
	{
		Worker *worker = lfirst(cell);

		if (worker->step != STEP_SERVED)
			continue;
		consumer_slot_set_idle(worker->slot);
		set_step(worker, STEP_IDLE);
	}
}

/* Slow consumers would only keep interrupting each other. */
static bool
any_may_interrupt(List *waiting)
{
	ListCell *cell;

	foreach(cell, waiting)
	{
		const Turns *turns = lfirst(cell);

		if (turns->is_queued && turns->n_running == 0 && !turns->is_slow)
			return true;
	}
	return false;
}

static void
log_lack(const Turns *turns)
{
	static TimestampTz logged_at;
	Failure failure;

	if (!turns_are_lacking(turns) ||
		(logged_at != 0 && !has_passed(logged_at, LACK_LOG_INTERVAL_MS)))
		return;
	logged_at = loop_time;
	turns_describe_lack(turns, &failure);
	turns_log_failure(turns, &failure);
}

static void
post_demand(const Turns *turns, List *waiting)
{
	Demand demand = demand_of(turns);

	set_served_idle();
	consumer_slots_demand(&demand, any_may_interrupt(waiting));
	give_out_by(loop_time, DEMAND_REPEAT_MS);
	log_lack(turns);
}

/* Once one has had to ask for room, the rest get only the workers left free. */
static void
give_in_order(List *waiting)
{
	bool has_demand = false;
	ListCell *cell;

	foreach(cell, waiting)
	{
		Turns *turns = lfirst(cell);
		bool can_wait;

		if (!turns->is_queued)
			continue;
		if (has_demand)
		{
			(void) give_to_free_worker(turns);
			continue;
		}

		can_wait = !has_passed(turns->waiting_since, WAIT_FOR_BUSY_MS) &&
				   role_has_worker(turns->role);
		if (give_to_free_worker(turns) ||
			((turns->n_running == 0 || !can_wait) &&
			 give_to_new_worker(turns, demand_of(turns))))
			consumer_slots_advance_clock(turns->usage);
		else if (can_wait)
			give_out_by(turns->waiting_since, WAIT_FOR_BUSY_MS);
		else
		{
			post_demand(turns, waiting);
			has_demand = true;
		}
	}
	if (!has_demand)
		consumer_slots_demand(NULL, false);
}

static bool
is_only_idle_of_role(const Worker *worker)
{
	ListCell *cell;

	foreach(cell, workers)
	{
		const Worker *other = lfirst(cell);

		if (other != worker && other->role == worker->role &&
			other->step == STEP_IDLE)
			return false;
	}
	return true;
}

/* One stays, so that the next message need not wait for a process to start. */
static void
retire_surplus(void)
{
	ListCell *cell;

	foreach(cell, workers)
	{
		Worker *worker = lfirst(cell);

		if (worker->step != STEP_IDLE || is_only_idle_of_role(worker))
			continue;
		if (has_passed(worker->since, LONGEST_IDLE_MS))
			retire(worker);
		else
			give_out_by(worker->since, LONGEST_IDLE_MS);
	}
}

void
turns_give_out(void)
{
	List *waiting;

	if (!loop_is_due(give_out_at) && !consumer_slots_have_changed())
		return;

	waiting = waiting_in_order();
	give_out_at = DT_NOEND;
	give_out_of_order(waiting);
	give_in_order(waiting);
	set_served_idle();
	retire_surplus();
	if (loop_is_due(give_out_at))
		loop_run_again();
}

/* ---- The end of a turn ---- */

/* The time for which nobody waited is not held against it. */
static void
add_usage(Turns *turns, const Worker *worker, TimestampTz asked_at)
{
	int64 asked_for_us = asked_at != 0 ? Max(loop_time - asked_at, 0) : 0;
	int64 limit_us = MS_TO_USECS(SHORTEST_TURN_MS) +
					 Min(asked_for_us, MS_TO_USECS(OVERDUE_MS));

	turns->usage += Min(Max(loop_time - worker->since, 1), limit_us);
	turns->is_slow = asked_for_us >= MS_TO_USECS(OVERDUE_MS);
}

static WorkerLoss
loss_in_turn(const Worker *worker, TurnState state)
{
	switch (state)
	{
		case TURN_GIVEN:
			return worker->has_served ? LOSS_NONE : LOSS_DIED;
		case TURN_BEGUN:
			return LOSS_DIED;
		case TURN_REFUSED:
			return LOSS_REFUSED;
		case TURN_INTERRUPTED:
			return LOSS_INTERRUPTED;
		default:
			return LOSS_NONE;
	}
}

static void
note_if_ended(Worker *worker, bool has_exited)
{
	TurnProgress progress = consumer_slot_progress(worker->slot);
	Turns *turns = worker->turns;
	WorkerLoss loss = loss_in_turn(worker, progress.state);

	if (progress.state != TURN_FINISHED && !has_exited)
		return;

	add_usage(turns, worker, progress.asked_at);
	turns->n_running--;
	turns->scan_before_last = PG_UINT64_MAX;
	turns->n_to_handle_singly -=
		Min(progress.n_handled_singly, turns->n_to_handle_singly);
	turns->loss = Max(turns->loss, loss);
	activity_wake(&turns->queue->activity);

	worker->has_served = true;
	set_step(worker, STEP_SERVED);
	if (worker->is_outdated)
		retire(worker);
	give_out_at = 0;
}

void
turns_collect(void)
{
	ListCell *cell;

	foreach(cell, workers)
	{
		Worker *worker = lfirst(cell);
		bool has_exited = worker_has_exited(worker->handle);

		if (worker->step == STEP_SERVING)
			note_if_ended(worker, has_exited);
		if (!has_exited)
			continue;
		consumer_slot_free(worker->slot);
		workers = foreach_delete_current(workers, cell);
		pfree(worker);
		give_out_at = 0;
	}
}

/* ---- The beginning and end of a consumer ---- */

void
turns_note_catalog_change(void)
{
	catalog_changed_at = loop_time;
}

/* A worker has the settings that its role and database had when it started. */
void
turns_begin(Turns *turns)
{
	ListCell *cell;

	foreach(cell, workers)
	{
		Worker *worker = lfirst(cell);

		if (worker->role != turns->role ||
			worker->started_at >= catalog_changed_at)
			continue;
		worker->is_outdated = true;
		if (worker->step == STEP_SERVING)
			consumer_slot_ask_to_end(worker->slot);
		else if (is_free(worker))
			retire(worker);
	}
	if (!role_has_worker(turns->role) && dlist_is_empty(&queue))
		(void) give_to_new_worker(turns, (Demand){.usage = PG_INT64_MAX});
}

void
turns_end(Turns *turns)
{
	ListCell *cell;

	foreach(cell, workers)
	{
		Worker *worker = lfirst(cell);

		if (worker->turns != turns)
			continue;
		if (worker->step == STEP_SERVING)
			TerminateBackgroundWorker(worker->handle);
		retire(worker);
	}
	if (turns->is_queued)
		dlist_delete(&turns->in_queue);
	*turns = (Turns){0};
}
