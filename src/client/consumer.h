/*-------------------------------------------------------------------------
 *
 * consumer.h
 *	  Receiving from one partition.
 *
 * A consumer checks, reassembles, decompresses and splits what arrives.  It
 * asks for only as much as its owner grants, and acknowledges nothing unasked
 * (but for repeated or abandoned chunks, which belong to no message).  Only a
 * shared reader acknowledges all that it gets, lest the broker stop sending.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CLIENT_CONSUMER_H
#define CLIENT_CONSUMER_H

#include "client/client.h"
#include "client/received_entry.h"

/* The values are the protocol's. */
typedef enum SubscriptionType
{
	SUBSCRIPTION_EXCLUSIVE = 0,
	SUBSCRIPTION_SHARED = 1,
	SUBSCRIPTION_FAILOVER = 2,
	SUBSCRIPTION_KEY_SHARED = 3
} SubscriptionType;

typedef struct ConsumerOptions
{
	const char *partition;
	const char *subscription;
	bool is_prefixed; /* put the client's subscription_prefix before that */
	const char *name;
	SubscriptionType type;
	bool takes_any_type;   /* if the topic forbids that one, try the others */
	int32_t priority;	   /* the lowest is a Failover's active consumer */
	bool durable;		   /* otherwise a reader */
	bool from_earliest;	   /* where a new subscription starts */
	const Position *start; /* a reader's first entry; or NULL */
	size_t max_size;	   /* more, reassembled or inflated, is a fault */
	bool reads_only_metadata;  /* of each entry, chunks too; all have a fault */
	bool read_compacted;	   /* only for an Exclusive or Failover one */
	bool needs_existing_topic; /* so the broker is not to create it */

	void (*on_open)(void *arg);
	/*
	 * The callee owns the entry, which outlives consumer and client.  NULL if
	 * no permit is ever granted.
	 */
	void (*on_entry)(void *arg, ReceivedEntry *received);
	/* Opening failed, or the consumer was lost.  It still has to be closed. */
	void (*on_failure)(void *arg, const Reply *reply);
	void *arg;
} ConsumerOptions;

typedef struct Consumer Consumer;

extern Consumer *consumer_open(Client *client, const ConsumerOptions *options);

/* Tells the broker too, if it can, without waiting for the answer. */
extern void consumer_close(Consumer *consumer);

/*
 * The rest is for a consumer that has opened.  Once it fails, its requests,
 * pending or new, get REPLY_DISCONNECTED.  Their callbacks may be NULL.
 */

/*
 * Whether its type is Shared or Key_Shared.  Such a consumer may get entries
 * out of order, and gets a delayed one only when that is due.
 */
extern bool consumer_is_shared(const Consumer *consumer);

/* Let the broker send this many more messages. */
extern void consumer_grant(Consumer *consumer, uint32_t permits);

/* Granted and not yet used; a batch can take it below zero. */
extern int64_t consumer_permits(const Consumer *consumer);

/* Ignore whatever else arrives; it comes again once the consumer is closed. */
extern void consumer_stop(Consumer *consumer);

/* Just after the last entry that has come, be it only a chunk; or zeroes. */
extern Position consumer_read_position(const Consumer *consumer);

/* The earlier of "position" and the first chunk of any incomplete message. */
extern Position consumer_first_incomplete(const Consumer *consumer,
										  Position position);

typedef struct Ack
{
	Position position;
	uint32_t batch_size; /* 0 if the entry is not a batch */
	const bool *members; /* which of the batch; NULL for the whole entry */
} Ack;

/* One command, which the broker takes or refuses whole.  "txn" may be NULL. */
extern void consumer_ack(Consumer *consumer, const Ack *acks, size_t n_acks,
						 const TxnId *txn, ReplyCallback callback, void *arg);

/* A shared consumer can do this only by seeking, so then it fails likewise. */
extern void consumer_ack_up_to(Consumer *consumer, Position position,
							   ReplyCallback callback, void *arg);

/*
 * Undo those of a transaction's acknowledgements that are still pending, as an
 * abort does.  The broker takes this only from a superuser.
 */
extern void consumer_abort_pending_acks(Consumer *consumer,
										const char *subscription, TxnId txn);

typedef void (*PositionCallback)(void *arg, const Reply *reply,
								 Position position);

/*
 * Ask for the position just after the broker's mark-delete position.  It
 * precedes every unacknowledged entry, or is the first of them.
 */
extern void consumer_backlog_start(Consumer *consumer,
								   PositionCallback callback, void *arg);

/* Likewise, just after the last message that a consumer could get. */
extern void consumer_backlog_end(Consumer *consumer, PositionCallback callback,
								 void *arg);

typedef void (*CountCallback)(void *arg, const Reply *reply, uint64_t count);

/* Ask how many entries the subscription has not acknowledged. */
extern void consumer_backlog_size(Consumer *consumer, CountCallback callback,
								  void *arg);

/*
 * Move the subscription to a publish time.  The broker drops its consumers to
 * do so; this one gets its answer first, and then fails.
 */
extern void consumer_seek(Consumer *consumer, uint64_t publish_time,
						  ReplyCallback callback, void *arg);

/* Likewise, so that this entry comes next. */
extern void consumer_seek_to(Consumer *consumer, Position position,
							 ReplyCallback callback, void *arg);

extern void consumer_unsubscribe(Consumer *consumer, ReplyCallback callback,
								 void *arg);

#endif /* CLIENT_CONSUMER_H */
