/*-------------------------------------------------------------------------
 *
 * held_slots.h
 *	  Shared memory for held sessions and the resolver.
 *
 *-------------------------------------------------------------------------
 */
#ifndef IPC_HELD_SLOTS_H
#define IPC_HELD_SLOTS_H

#include "storage/lwlock.h"
#include "storage/proc.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "ipc/queue_pair.h"

#define CORRELATION_ID_SIZE 256
#define HELD_QUEUE_SIZE (16 * 1024)

typedef enum CallState
{
	CALL_STATE_NONE,
	CALL_STATE_POSTED,
	CALL_STATE_RUNNING
} CallState;

/* What a call returns, unless that is a set. */
typedef struct Answer
{
	int64 n_rows;
	pg_uuid_t txn;
} Answer;

typedef struct HeldSlot
{
	/* The worker.  InvalidOid unless there is or will be one. */
	Oid database;
	Oid role;
	uint32 generation; /* a late worker finds it changed, and exits */
	PGPROC *worker;	   /* NULL until it has started */
	bool is_retiring;

	/* The transaction. */
	char id[CORRELATION_ID_SIZE]; /* empty for a statement with no id */
	bool is_holding;			  /* the id is open */
	pg_uuid_t key;
	TimestampTz expires_at;

	/* The call. */
	PGPROC *caller;
	CallState call_state;
	bool is_abandoned;
	bool succeeded;
	Answer answer;
	QueueMemory queues;
} HeldSlot;

/* What the resolver and the launcher tell each other. */
typedef struct ResolverSlot
{
	Oid wanted[16];
	int n_wanted;
	bool is_wanted_everywhere;
	Oid database;
	pid_t pid;
	bool has_finished; /* the last one left nothing to do */
} ResolverSlot;

typedef struct HeldShared
{
	LWLock *lock;			 /* for all of this */
	TimestampTz yield_until; /* until then, others have priority */
	ResolverSlot resolver;
	HeldSlot slots[FLEXIBLE_ARRAY_MEMBER]; /* max_worker_processes of them */
} HeldShared;

extern HeldShared *held_shared;

extern void held_shared_memory_init(void);

/*
 * For a caller.  Each of these makes the slot that it returns the caller's,
 * until held_slot_leave().
 */

/*
 * The slot of the session that holds an id, or NULL.  If that is still busy
 * with a call, only *busy_pid is set.
 */
extern HeldSlot *held_slot_enter(const char *id, pid_t *busy_pid);

/* An idle worker of ours, or else a slot whose worker we have to start. */
extern HeldSlot *held_slot_reserve(const char *id, int id_limit,
								   bool *is_over_limit);

extern void held_slot_leave(HeldSlot *slot);

/*
 * Ask some idle worker to exit; and with the second, a consumers' worker if
 * there is none.  They return true if one should soon be free.
 */
extern bool held_slots_retire_idle(void);
extern bool held_slots_make_room(void);

/* Let no held session start until then. */
extern void held_slots_yield(TimestampTz until);

/* For a worker. */
extern bool held_slot_adopt(HeldSlot *slot, uint32 generation);
extern void held_slot_set_transaction(HeldSlot *slot, bool is_holding,
									  const pg_uuid_t *key,
									  TimestampTz expires_at);
extern bool held_slot_try_retire(HeldSlot *slot, bool has_waited_enough);
extern void held_slot_vacate(HeldSlot *slot);

/* For anyone. */
extern HeldSlot held_slot_read(const HeldSlot *slot);

/* The process that holds a key's transaction, or 0. */
extern pid_t held_slots_find_holder(const pg_uuid_t *key,
									TimestampTz *expires_at);

/* Returns false if no worker held the id. */
extern bool held_slots_terminate(Oid role, const char *id, pg_uuid_t *key);

/* Returns how many workers it spared because they are in use. */
extern int held_slots_stop_database(Oid database, bool even_in_use);

#endif /* IPC_HELD_SLOTS_H */
