/*-------------------------------------------------------------------------
 *
 * consumer_slots.c
 *	  Shared memory for the workers that managed consumers share.
 *
 * A worker has one database and role for life, and a slot here.  Its relay
 * gives it a turn, in which it serves one consumer.  The turn ends when that
 * has no more messages, or has been asked to end.  So a worker for which nobody
 * waits goes from batch to batch without a word from the relay.
 *
 * Whoever cannot get a worker, in any database, posts a demand and repeats it.
 * Unless a worker is exiting already, that makes room in one of three ways:
 *
 * 1. The worker that has been idle longest is retired.
 *
 * 2. If none is idle, the turns are asked to end, and the demand is left open.
 *    A relay that is about to give a worker its next turn retires it instead,
 *    if an open demand comes before its own.
 *
 * 3. If every turn is overdue, as when handlers hang, one worker is terminated.
 *    Its batch is rolled back, and uses up no attempt.  The last is spared, so
 *    that even the slowest handlers get somewhere.
 *
 * No relay starts a worker while another demand comes before its own, so the
 * room goes to whom it was made for.  The launcher, held sessions and snapshots
 * share one demand, which comes before all others.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/shmem.h"

#include "compat.h"
#include "convert.h"
#include "ipc/consumer_slots.h"
#include "ipc/relays.h"

#define SHARED_NAME "pg_pulsar consumers"

#define DEMAND_LIFETIME_MS (3 * DEMAND_REPEAT_MS)

/* Nobody waits any longer for a worker that is slow to exit. */
#define EXIT_MS 1000

/* One that has served this lately is not retired for anyone's second worker. */
#define JUST_IDLE_MS 1000

typedef enum WorkerState
{
	WORKER_NONE,
	WORKER_BUSY, /* in a turn, or until its relay has seen that end */
	WORKER_IDLE,
	WORKER_RETIRED
} WorkerState;

typedef struct ConsumerSlot
{
	Oid database;
	uint32 generation; /* a worker that outlives its relay finds it changed */
	PGPROC *worker;	   /* NULL unless it is running */
	WorkerState state;
	TimestampTz since; /* of that state */

	Turn turn;
	int n_earlier; /* turns that its consumer had when this was given */
	TurnProgress progress;
	volatile bool is_asked; /* its worker reads this without the lock */
} ConsumerSlot;

typedef struct PostedDemand
{
	Latch *relay; /* NULL unless a relay has posted it */
	Demand demand;
	TimestampTz until;
	bool is_open;
	volatile bool may_be_met; /* its relay reads this without the lock */
} PostedDemand;

typedef struct ConsumerShared
{
	pg_atomic_uint64 clock;
	LWLock *lock;		   /* for the rest */
	PostedDemand *demands; /* the shared one, then those of relays */
	ConsumerSlot slots[FLEXIBLE_ARRAY_MEMBER];
} ConsumerShared;

/* Each relay is a background worker too. */
#define N_DEMANDS (1 + max_worker_processes)

#define SLOTS_SIZE                                                             \
	MAXALIGN(offsetof(ConsumerShared, slots) +                                 \
			 sizeof(ConsumerSlot) * max_worker_processes)
#define SHARED_SIZE (SLOTS_SIZE + sizeof(PostedDemand) * N_DEMANDS)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declared here */
#define foreach_slot(slot)                                                     \
	for (ConsumerSlot *slot = shared->slots;                                   \
		 slot < shared->slots + max_worker_processes; slot++)
#define foreach_demand(posted)                                                 \
	for (PostedDemand *posted = shared->demands;                               \
		 posted < shared->demands + N_DEMANDS; posted++)
/* NOLINTEND(bugprone-macro-parentheses) */

static ConsumerShared *shared;

/* In a relay, while it has one. */
static PostedDemand *my_demand;

/* In a worker. */
static ConsumerSlot *my_slot;
static uint32 my_generation;

DECLARE_SHARED_MEMORY_REQUEST_HOOK;
static shmem_startup_hook_type previous_startup_hook;

static void
request_consumer_memory(void)
{
	chain_shared_memory_request();
	RequestAddinShmemSpace(SHARED_SIZE);
	RequestNamedLWLockTranche(SHARED_NAME, 1);
}

static void
attach_consumer_memory(void)
{
	bool found;

	if (previous_startup_hook)
		previous_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	shared = ShmemInitStruct(SHARED_NAME, SHARED_SIZE, &found);
	if (!found)
	{
		memset(shared, 0, SHARED_SIZE);
		pg_atomic_init_u64(&shared->clock, 0);
		shared->lock = &GetNamedLWLockTranche(SHARED_NAME)->lock;
		shared->demands = (PostedDemand *) ((char *) shared + SLOTS_SIZE);
	}
	LWLockRelease(AddinShmemInitLock);
}

void
consumer_shared_memory_init(void)
{
	request_shared_memory_with(request_consumer_memory);
	previous_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_consumer_memory;
}

static void
set_state(ConsumerSlot *slot, WorkerState state)
{
	Assert(LWLockHeldByMeInMode(shared->lock, LW_EXCLUSIVE));

	slot->state = state;
	slot->since = GetCurrentTimestamp();
}

static void
wake_worker(const ConsumerSlot *slot)
{
	if (slot->worker != NULL)
		SetLatch(&slot->worker->procLatch);
}

static void
retire(ConsumerSlot *slot)
{
	set_state(slot, WORKER_RETIRED);
	wake_worker(slot);
}

static void
ask_to_end(ConsumerSlot *slot)
{
	if (!slot->is_asked)
		slot->progress.asked_at = GetCurrentTimestamp();
	slot->is_asked = true;
}

/* ---- Demands ---- */

int
demand_compare(const Demand *a, const Demand *b)
{
	if (a->n_running != b->n_running)
		return a->n_running < b->n_running ? -1 : 1;
	if (a->usage != b->usage)
		return a->usage < b->usage ? -1 : 1;
	return (a->since > b->since) - (a->since < b->since);
}

/* Somebody else's, or NULL. */
static PostedDemand *
demand_before(const Demand *demand, bool must_be_open)
{
	TimestampTz now = GetCurrentTimestamp();

	foreach_demand(posted)
		if (posted != my_demand && posted->until > now &&
			(posted->is_open || !must_be_open) &&
			demand_compare(&posted->demand, demand) < 0)
			return posted;
	return NULL;
}

static void
wake_demanding_relays(void)
{
	foreach_demand(posted)
	{
		if (posted->relay == NULL)
			continue;
		posted->may_be_met = true;
		if (posted != my_demand)
			SetLatch(posted->relay);
	}
}

static bool
one_is_exiting(TimestampTz now)
{
	foreach_slot(slot)
		if (slot->state == WORKER_RETIRED &&
			now < slot->since + MS_TO_USECS(EXIT_MS))
			return true;
	return false;
}

static bool
retire_longest_idle(TimestampTz since)
{
	ConsumerSlot *chosen = NULL;

	foreach_slot(slot)
		if (slot->state == WORKER_IDLE && slot->since <= since &&
			(chosen == NULL || slot->since < chosen->since))
			chosen = slot;
	if (chosen != NULL)
		retire(chosen);
	return chosen != NULL;
}

/* In a turn that handles messages singly, the one in hand would be blamed. */
static bool
can_be_interrupted(const ConsumerSlot *slot)
{
	return slot->state == WORKER_BUSY && slot->worker != NULL &&
		   slot->progress.state == TURN_BEGUN &&
		   slot->turn.n_to_handle_singly == 0;
}

/* That of a consumer with other turns, or else the youngest. */
static bool
interrupt_one(void)
{
	ConsumerSlot *chosen = NULL;

	foreach_slot(slot)
		if (can_be_interrupted(slot) &&
			(chosen == NULL || slot->n_earlier > chosen->n_earlier ||
			 (slot->n_earlier == chosen->n_earlier &&
			  slot->since > chosen->since)))
			chosen = slot;
	if (chosen == NULL)
		return false;
	chosen->progress.state = TURN_INTERRUPTED;
	retire(chosen);
	(void) kill(chosen->worker->pid, SIGTERM);
	return true;
}

/* Returns true if a worker should soon be free. */
static bool
make_room(PostedDemand *posted, bool may_interrupt)
{
	TimestampTz now = GetCurrentTimestamp();
	int n_running = posted->demand.n_running;
	int n_busy = 0;
	int n_overdue = 0;

	/* While another comes first, we could not use the room. */
	posted->is_open = false;
	if (one_is_exiting(now) || demand_before(&posted->demand, false) != NULL ||
		retire_longest_idle(n_running > 0 ? now - MS_TO_USECS(JUST_IDLE_MS)
										  : DT_NOEND))
		return true;

	foreach_slot(slot)
	{
		if (slot->state != WORKER_BUSY)
			continue;
		if (n_running <= 0 || n_running < slot->n_earlier)
			ask_to_end(slot);
		n_busy++;
		n_overdue += slot->is_asked && slot->progress.state != TURN_FINISHED &&
					 now > slot->progress.asked_at + MS_TO_USECS(OVERDUE_MS);
	}
	if (may_interrupt && n_overdue == n_busy && n_busy > 1 && interrupt_one())
		return true;
	posted->is_open = true;
	return n_overdue < n_busy;
}

bool
consumer_slots_make_room(TimestampTz until)
{
	PostedDemand *posted = &shared->demands[0];
	TimestampTz lapses_at = time_after_ms(DEMAND_LIFETIME_MS);
	bool is_coming;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	posted->demand = (Demand){.n_running = -1};
	if ((is_coming = make_room(posted, true)))
		posted->until = Max(until, lapses_at);
	LWLockRelease(shared->lock);
	return is_coming;
}

bool
consumer_slots_are_unused(void)
{
	bool are_unused = true;

	LWLockAcquire(shared->lock, LW_SHARED);
	foreach_slot(slot)
		are_unused &= slot->state == WORKER_NONE;
	LWLockRelease(shared->lock);
	return are_unused;
}

/* ---- The relay's side ---- */

static void
free_slot(ConsumerSlot *slot)
{
	wake_worker(slot);
	*slot = (ConsumerSlot){.generation = slot->generation + 1};
}

static PostedDemand *
unused_demand(void)
{
	PostedDemand *posted = &shared->demands[1];

	while (posted->relay != NULL)
		posted++;
	Assert(posted < shared->demands + N_DEMANDS);
	return posted;
}

static void
withdraw_demand(void)
{
	if (my_demand != NULL)
		*my_demand = (PostedDemand){0};
	my_demand = NULL;
	wake_demanding_relays();
}

static void
on_relay_exit(int code, Datum unused)
{
	LWLockReleaseAll();
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	foreach_slot(slot)
		if (slot->database == MyDatabaseId)
			free_slot(slot);
	withdraw_demand();
	LWLockRelease(shared->lock);
}

static void
clean_up_at_relay_exit(void)
{
	static bool is_registered;

	if (!is_registered)
		before_shmem_exit(on_relay_exit, 0);
	is_registered = true;
}

static void
set_turn(ConsumerSlot *slot, const Turn *turn, const Demand *demand)
{
	set_state(slot, WORKER_BUSY);
	slot->turn = *turn;
	slot->n_earlier = demand->n_running;
	slot->progress = (TurnProgress){TURN_GIVEN};
	slot->is_asked = false;
}

bool
consumer_slot_reserve(ConsumerWorkerArgs *args, const Turn *turn,
					  const Demand *demand)
{
	ConsumerSlot *chosen = NULL;

	clean_up_at_relay_exit();
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (demand_before(demand, false) == NULL)
		foreach_slot(slot)
			if (slot->state == WORKER_NONE && chosen == NULL)
				chosen = slot;
	if (chosen != NULL)
	{
		chosen->database = MyDatabaseId;
		set_turn(chosen, turn, demand);
		args->slot = (int) (chosen - shared->slots);
		args->generation = chosen->generation;
	}
	LWLockRelease(shared->lock);
	return chosen != NULL;
}

bool
consumer_slot_give_turn(int slot_number, const Turn *turn, const Demand *demand)
{
	ConsumerSlot *slot = &shared->slots[slot_number];
	PostedDemand *rival;
	bool is_given;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (slot->state != WORKER_RETIRED &&
		(rival = demand_before(demand, true)) != NULL)
	{
		rival->is_open = false;
		retire(slot);
	}
	if ((is_given = slot->state != WORKER_RETIRED))
	{
		set_turn(slot, turn, demand);
		wake_worker(slot);
	}
	LWLockRelease(shared->lock);
	return is_given;
}

TurnProgress
consumer_slot_progress(int slot)
{
	TurnProgress progress;

	LWLockAcquire(shared->lock, LW_SHARED);
	progress = shared->slots[slot].progress;
	LWLockRelease(shared->lock);
	return progress;
}

void
consumer_slot_ask_to_end(int slot)
{
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	ask_to_end(&shared->slots[slot]);
	LWLockRelease(shared->lock);
}

void
consumer_slot_set_idle(int slot)
{
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (shared->slots[slot].state == WORKER_BUSY)
		set_state(&shared->slots[slot], WORKER_IDLE);
	wake_demanding_relays();
	LWLockRelease(shared->lock);
}

void
consumer_slot_retire(int slot)
{
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	retire(&shared->slots[slot]);
	LWLockRelease(shared->lock);
}

void
consumer_slot_free(int slot)
{
	bool has_run;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	has_run = shared->slots[slot].state == WORKER_RETIRED;
	free_slot(&shared->slots[slot]);

	/* Relays that fail to start one must not wake each other for ever. */
	if (has_run)
		wake_demanding_relays();
	LWLockRelease(shared->lock);
}

void
consumer_slots_demand(const Demand *demand, bool may_interrupt)
{
	if (demand == NULL && my_demand == NULL)
		return;

	clean_up_at_relay_exit();
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (demand == NULL)
		withdraw_demand();
	else
	{
		if (my_demand == NULL)
			my_demand = unused_demand();
		*my_demand =
			(PostedDemand){MyLatch, *demand, time_after_ms(DEMAND_LIFETIME_MS)};
		(void) make_room(my_demand, may_interrupt);
	}
	LWLockRelease(shared->lock);
}

bool
consumer_slots_have_changed(void)
{
	return my_demand != NULL && my_demand->may_be_met;
}

int64
consumer_slots_clock(void)
{
	return (int64) pg_atomic_read_u64(&shared->clock);
}

void
consumer_slots_advance_clock(int64 usage)
{
	atomic_raise(&shared->clock, usage);
}

/* ---- The worker's side ---- */

static bool
slot_is_mine(void)
{
	Assert(LWLockHeldByMe(shared->lock));

	return my_slot->generation == my_generation;
}

static void
on_worker_exit(int code, Datum unused)
{
	LWLockReleaseAll();
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (slot_is_mine())
	{
		my_slot->worker = NULL;
		set_state(my_slot, WORKER_RETIRED);
	}
	LWLockRelease(shared->lock);
}

void
consumer_slot_adopt(const ConsumerWorkerArgs *args)
{
	my_slot = &shared->slots[args->slot];
	my_generation = args->generation;
	before_shmem_exit(on_worker_exit, 0);

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (slot_is_mine())
		my_slot->worker = MyProc;
	LWLockRelease(shared->lock);
}

bool
consumer_slot_take_turn(Turn *turn)
{
	bool is_retired;
	bool has_turn;

	LWLockAcquire(shared->lock, LW_SHARED);
	is_retired = !slot_is_mine() || my_slot->state == WORKER_RETIRED;
	if ((has_turn = my_slot->progress.state == TURN_GIVEN))
		*turn = my_slot->turn;
	LWLockRelease(shared->lock);

	if (is_retired)
		proc_exit(0);
	return has_turn;
}

void
consumer_slot_report(TurnState state, int32 n_handled_singly)
{
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (slot_is_mine() && my_slot->progress.state != TURN_INTERRUPTED)
	{
		my_slot->progress.state = state;
		my_slot->progress.n_handled_singly = n_handled_singly;
	}
	LWLockRelease(shared->lock);

	if (state == TURN_FINISHED)
		relay_notify_if_running(NEWS_XACT_END);
}

bool
consumer_slot_is_asked_to_end(void)
{
	return my_slot->is_asked;
}
