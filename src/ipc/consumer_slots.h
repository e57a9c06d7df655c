/*-------------------------------------------------------------------------
 *
 * consumer_slots.h
 *	  Shared memory for the workers that managed consumers share.
 *
 *-------------------------------------------------------------------------
 */
#ifndef IPC_CONSUMER_SLOTS_H
#define IPC_CONSUMER_SLOTS_H

#include "utils/timestamp.h"
#include "utils/uuid.h"

/* A turn that has been asked to end may go on until it is this old. */
#define SHORTEST_TURN_MS 100

/* One that goes on this long after it was asked is overdue. */
#define OVERDUE_MS 2000

/* A demand has to be repeated this often, or it lapses. */
#define DEMAND_REPEAT_MS 100

typedef struct Turn
{
	pg_uuid_t subscription;
	int32 n_to_handle_singly; /* messages, since a worker has died */
} Turn;

/* A wish for a worker.  The lesser comes first, field by field. */
typedef struct Demand
{
	int n_running; /* turns that the consumer has already */
	int64 usage;   /* see relay/receive/turns.c */
	TimestampTz since;
} Demand;

typedef enum TurnState
{
	TURN_GIVEN,
	TURN_BEGUN,
	TURN_FINISHED,

	/* With these, the worker exits. */
	TURN_REFUSED, /* it has found that the consumer cannot run */
	TURN_INTERRUPTED
} TurnState;

typedef struct TurnProgress
{
	TurnState state;
	int32 n_handled_singly; /* once it has finished */
	TimestampTz asked_at;	/* to end; or 0 */
} TurnProgress;

/* What a worker finds in bgw_extra. */
typedef struct ConsumerWorkerArgs
{
	Oid database;
	Oid role;
	int slot;
	uint32 generation;
} ConsumerWorkerArgs;

extern void consumer_shared_memory_init(void);

extern int demand_compare(const Demand *a, const Demand *b);

/*
 * For a relay.
 */

/*
 * Take a slot for a worker that is to start with this turn, and fill in the
 * rest of "args".  Returns false if another demand comes first.
 */
extern bool consumer_slot_reserve(ConsumerWorkerArgs *args, const Turn *turn,
								  const Demand *demand);

/* Returns false if the worker is exiting, perhaps for another demand. */
extern bool consumer_slot_give_turn(int slot, const Turn *turn,
									const Demand *demand);

extern TurnProgress consumer_slot_progress(int slot);
extern void consumer_slot_ask_to_end(int slot);

/* After a turn, if it gets no other.  From now on anyone may retire it. */
extern void consumer_slot_set_idle(int slot);

/* Have it exit instead of taking another turn. */
extern void consumer_slot_retire(int slot);

/* Once the postmaster has seen it exit, or if it could not be started. */
extern void consumer_slot_free(int slot);

/* Its first demand that cannot be met; or NULL, to withdraw that. */
extern void consumer_slots_demand(const Demand *demand, bool may_interrupt);

/* Whether the others have changed something that may let it be met. */
extern bool consumer_slots_have_changed(void);

/* The greatest usage that any relay has passed to the second. */
extern int64 consumer_slots_clock(void);
extern void consumer_slots_advance_clock(int64 usage);

/*
 * For a worker.
 */

extern void consumer_slot_adopt(const ConsumerWorkerArgs *args);

/* Returns false if it has none.  It exits instead, if it has been retired. */
extern bool consumer_slot_take_turn(Turn *turn);
extern void consumer_slot_report(TurnState state, int32 n_handled_singly);
extern bool consumer_slot_is_asked_to_end(void);

/*
 * For anyone.
 */

/*
 * Have a consumers' worker exit, and none start for a moment, or until the time
 * given if that is later.  Returns true if one should soon have gone.
 */
extern bool consumer_slots_make_room(TimestampTz until);

/* Whether no database has such a worker. */
extern bool consumer_slots_are_unused(void);

#endif /* IPC_CONSUMER_SLOTS_H */
