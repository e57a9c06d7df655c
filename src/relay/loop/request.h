/*-------------------------------------------------------------------------
 *
 * request.h
 *	  What a session can ask of its relay.
 *
 * Both ends run the same binary, so a Request travels as it is.  A response is
 * a Failure, whose SQLSTATE is 0 on success.  For REQUEST_RECEIVE each message
 * then follows: its id, a u32 attempt, the sized schema version, and a record.
 * Under a pattern, the sized topic and a u32 partition come after the id.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_LOOP_REQUEST_H
#define RELAY_LOOP_REQUEST_H

#include "store/message_id.h"
#include "store/registry.h"
#include "store/server.h"
#include "store/subscription.h"

typedef enum RequestKind
{
	REQUEST_PROBE, /* get an answer from a coordinator; if direct, a broker */
	REQUEST_SUBSCRIBE, /* answer once the subscription is open */
	REQUEST_RECEIVE,
	REQUEST_NACK,
	REQUEST_STAGE,
	REQUEST_REPORT,	 /* a SubscriptionReport follows the response's header */
	REQUEST_BACKLOG, /* a BacklogReport does */
	REQUEST_MESSAGE, /* see MessageResponse */
	REQUEST_SCHEMA,	 /* see SchemaRequest */
	REQUEST_SCAN,	 /* see scan_request.h */
	REQUEST_RECOVERY /* answer once the relay is delivering, or fails again */
} RequestKind;

#define REASON_SIZE 1024

#define DEFAULT_DELAY (-1)

typedef struct Request
{
	RequestKind kind;

	/*
	 * The relay cannot see what the caller has created and not yet committed.
	 * With this flag set, it takes these two descriptions on trust.
	 */
	bool may_be_uncommitted;
	Server server;
	SubscriptionDef subscription;

	/* The caller's transaction; see relay/receive/reserving_xact.c. */
	uint64 xact_number;
	TransactionId xid;
	bool is_lenient; /* see xact_begin_round() */

	/* REQUEST_RECEIVE */
	uint32 call_number; /* in the xact; ROLLBACK TO rewinds it */
	int32 max_messages;
	TimestampTz wait_until;
	int64 lease_us;

	/* REQUEST_BACKLOG */
	TimestampTz as_of;	 /* the broker must have answered since */
	bool is_one_of_many; /* the other subscriptions' will follow */

	/* REQUEST_NACK, and the first for REQUEST_MESSAGE */
	MessageId message;
	int64 delay_us; /* or DEFAULT_DELAY */
	char reason[REASON_SIZE];

	/* REQUEST_STAGE; for its body, see staged_outbox.h. */
	uint64 ticket;
	pg_uuid_t id;
	int64 lifetime_ms; /* how long the stage is kept */

	size_t body_len; /* bytes that follow */
} Request;

/* The body of a REQUEST_SCHEMA. */
typedef struct SchemaRequest
{
	VersionKey key;		 /* the version may be LATEST_SCHEMA */
	TimestampTz as_of;	 /* the broker must have been asked since */
	bool can_do_without; /* so a broker that is slow is not waited for */
} SchemaRequest;

/* Unless the broker has no such schema, its bytes follow this. */
typedef struct SchemaResponse
{
	TimestampTz asked_at;
	bool exists;
	Generation generation; /* but for its bytes */
} SchemaResponse;

/* How long a session that can do without it waits for the broker. */
#define SCHEMA_PATIENCE_MS 2000

#define FAILING_KEY_SIZE 1024

typedef struct SubscriptionReport
{
	bool is_ready;
	bool is_rewound;
	Failure failure; /* that keeps it from receiving */
	Failure unreadable;
	Failure parking;			/* see parking_report() */
	int64 n_open;				/* fetched, and not acknowledged */
	uint64 oldest_publish_time; /* of those */
	char reason[REASON_SIZE];	/* from txn_nack, of a delayed message */
	int64 n_received;
	int64 n_acknowledged;
	bool has_failing;
	MessageId failing_id;
	int failing_key_len; /* -1 if it has none */
	uint8 failing_key[FAILING_KEY_SIZE];
	int n_workers; /* see consumer_workers_report() */
	Failure workers_failure;
} SubscriptionReport;

/* What the broker has of a subscription. */
typedef struct BacklogReport
{
	bool has_size;
	int64 size;		 /* in entries */
	bool has_oldest; /* if not, an older one may be waiting */
	uint64 oldest;	 /* since when an unfetched message waits; 0 if none does */
} BacklogReport;

/* The relay answers a REQUEST_BACKLOG by then, with whatever it knows. */
#define LONGEST_SURVEY_WAIT_MS 3000

/*
 * Of an open message in the relay's queue; for any other, nothing is sent.  The
 * sized schema version and a record follow this.
 */
typedef struct MessageResponse
{
	int32 attempts;
	bool is_unreadable;		  /* so the record has at most a key */
	char reason[REASON_SIZE]; /* why it last failed, if that is known */
} MessageResponse;

#endif /* RELAY_LOOP_REQUEST_H */
