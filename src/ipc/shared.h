/*-------------------------------------------------------------------------
 *
 * shared.h
 *	  Shared memory: a slot for each relay, each server and each session.
 *
 * Nothing here outlives a crash, and nothing here has to: the tables are the
 * truth, and these slots only say when to look at them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef IPC_SHARED_H
#define IPC_SHARED_H

#include "port/atomics.h"
#include "storage/dsm.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/spin.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "errors.h"

/* A database that has a relay, or should have one. */
typedef struct RelaySlot
{
	Oid database; /* InvalidOid if the slot is free */
	pid_t pid;	  /* 0 unless the relay is running */
	Latch *latch;
	bool has_found_work; /* a relay has found work there */
	int suspensions;	 /* commands that need the database to themselves */
	int n_consumers;	 /* their workers; only the relay writes this */
	bool lacks_snapshot_worker;
	TimestampTz not_before; /* earliest time of the next start */
	pg_atomic_uint32 news;	/* RelayNews bits */

	/* Why its relay could not start, or has exited, and when that was. */
	Failure failure;
	TimestampTz failed_at;
} RelaySlot;

typedef enum ServerState
{
	SERVER_IS_CONNECTING,
	SERVER_IS_RUNNING,
	SERVER_IS_WAITING,
	SERVER_IS_PAUSED,
	SERVER_IS_SUPERSEDED,
	SERVER_IS_DISABLED
} ServerState;

/* What a relay tells of one server. */
typedef struct ServerReport
{
	ServerState state;
	Failure last_error;
	bool is_stalled; /* although it is running, that holds up all its rows */
	int64 deliveries;
	int64 redos;
	int64 suppressed_redeliveries;
	int64 repairs;
	int64 unverified_deliveries;
} ServerReport;

/* Of order numbers. */
typedef struct DeliveryRange
{
	int64 from;
	int64 below;
} DeliveryRange;

#define MAX_DELIVERY_RANGES 16

/* The rows that are being delivered, or may have been. */
typedef struct InFlight
{
	DeliveryRange ranges[MAX_DELIVERY_RANGES];
	int n_ranges;
	int64
		spared[MAX_DELIVERY_RANGES]; /* blocked rows that they only surround */
	int n_spared;
	bool outcome_unknown; /* until the relay has recovered */
} InFlight;

/* NULL if none has this number. */
static inline const DeliveryRange *
in_flight_range(const InFlight *in_flight, int64 order_number)
{
	for (int i = 0; i < in_flight->n_spared; i++)
		if (in_flight->spared[i] == order_number)
			return NULL;
	for (int i = 0; i < in_flight->n_ranges; i++)
		if (in_flight->ranges[i].from <= order_number &&
			order_number < in_flight->ranges[i].below)
			return &in_flight->ranges[i];
	return NULL;
}

typedef struct BacklogSize
{
	int64 n_rows;
	int64 n_bytes;
} BacklogSize;

/* Of the messages in delivered journal rows. */
typedef struct SentTotals
{
	int64 n_messages;
	int64 n_bytes;
	double delivery_us; /* from commit to delivery, summed over the messages */
} SentTotals;

typedef struct ServerSlot
{
	Oid database; /* InvalidOid if the slot is free */
	pg_uuid_t server;

	/* Estimates, to be read as signed; they are meaningless until counted. */
	pg_atomic_uint64 backlog_rows;
	pg_atomic_uint64 backlog_bytes;
	bool is_counted;
	pg_atomic_uint32 distrust;	   /* nonzero if they may be too high */
	pg_atomic_uint32 has_new_rows; /* since the relay last looked */
	slock_t mutex; /* for the rest, which only the relay changes */
	ServerReport report;
	SentTotals sent;
	InFlight in_flight;
} ServerSlot;

typedef struct SessionSlot
{
	/* No higher than the order number being committed; 0 if there is none. */
	pg_atomic_uint64 order_number;

	/* Of the stages that it means to commit, or 0; see xact/stage.c. */
	pg_atomic_uint64 ticket;

	slock_t mutex; /* for the rest */
	Oid database;
	dsm_handle channel; /* one that the relay has yet to attach to */

	/*
	 * The last of its xacts to have ended, by their numbering in
	 * relay/receive/reserving_xact.c.
	 */
	uint64 last_ended;
	uint32 committed_receives;	/* of that one, unless it aborted */
	TransactionId prepared_xid; /* if it was prepared */

	/* See ipc/waiter.c. */
	bool waiting;
	bool answered;
	pg_uuid_t awaited;
	Failure answer;
} SessionSlot;

typedef struct SharedState
{
	LWLock *lock; /* for relay slots, and for who owns a server slot */
	Latch *launcher;
	bool visit_all; /* some database wanted a relay and found no slot */
	pg_atomic_uint64 next_order_number;
	pg_atomic_uint32 sessions_used; /* one past the highest slot ever used */
	int n_relays;
	RelaySlot *relays;
	ServerSlot *servers;   /* pulsar.max_servers of them */
	SessionSlot *sessions; /* by process number */
} SharedState;

/* NULL unless the library was preloaded. */
extern SharedState *pulsar_shared;

extern void shared_memory_init(void);
extern void require_preload(void);

/* These two cannot fail. */
extern SessionSlot *my_session(void);
extern void atomic_raise(pg_atomic_uint64 *value, uint64 minimum);

static inline int
sessions_used(void)
{
	return (int) pg_atomic_read_u32(&pulsar_shared->sessions_used);
}

#endif /* IPC_SHARED_H */
