/*-------------------------------------------------------------------------
 *
 * producer.h
 *	  Sending to one partition.
 *
 * A producer batches, compresses and chunks, and numbers its messages onward
 * from the broker's last_sequence_id.  It never sends anything twice, so any
 * failure is final: a send error, a receipt that is overdue, out of order or
 * for a discarded duplicate, or the loss of topic or connection.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CLIENT_PRODUCER_H
#define CLIENT_PRODUCER_H

#include "client/client.h"

/* The values are the protocol's. */
typedef enum ProducerAccess
{
	ACCESS_SHARED = 0,
	ACCESS_EXCLUSIVE = 1,
	ACCESS_FENCING = 3
} ProducerAccess;

typedef enum Batching
{
	BATCHING_KEYED, /* only neighbours with one key and one ordering key */
	BATCHING_MIXED,
	BATCHING_NONE
} Batching;

typedef struct ProducerOptions
{
	const char *partition;
	const char *name;
	ProducerAccess access;
	Compression compression;
	Bytes schema;			   /* see wire/schema.h; empty for none */
	bool needs_own_connection; /* no other topic's producers are to share it */
	size_t max_entry_size;	   /* if not 0, larger messages are chunked */
	bool is_local; /* geo-replication is to leave its messages out */

	void (*on_open)(void *arg);
	/* The broker has stored one more entry. */
	void (*on_receipt)(void *arg, Position position);
	/* Opening failed, or the producer did.  It still has to be closed. */
	void (*on_failure)(void *arg, const Reply *reply);
	void *arg;
} ProducerOptions;

typedef struct Producer Producer;

extern Producer *producer_open(Client *client, const ProducerOptions *options);

/* Tells the broker too, if it can, without waiting for the answer. */
extern void producer_close(Producer *producer);

/*
 * Each message names its own schema, by the version that the broker has given
 * it.  This is that of the schema with which an open producer was opened.
 */
extern Bytes producer_schema_version(const Producer *producer);

/* Have the broker take another.  The callback is given its version. */
extern void producer_add_schema(Producer *producer, Bytes schema,
								SchemaCallback callback, void *arg);

/*
 * Queue a message on an open producer; a failed one ignores it.  "txn" may be
 * NULL.  The last batch leaves only with producer_flush().  A message that no
 * chunking can fit into a frame fails the producer with SERVER_NOT_ALLOWED.
 *
 * Messages that have spans go in tagged entries, and are kept in order as
 * described in held_entries.c.
 */
extern void producer_send(Producer *producer, const Message *message,
						  const TxnId *txn, Batching batching);
extern void producer_flush(Producer *producer);

/*
 * Send an empty marker, which takes a position and reaches no consumer.  Its
 * receipt shows that the partition has dealt with all earlier sends.
 */
extern void producer_send_barrier(Producer *producer);

extern uint64_t producer_next_sequence_id(const Producer *producer);

/* What has been queued and lacks a receipt; 0 only when nothing does. */
extern size_t producer_unconfirmed_bytes(const Producer *producer);

/* Whether all has its receipt, and the broker has gone on reading after it. */
extern bool producer_is_drained(const Producer *producer);

/* Whether that is not so because the broker throttles its connection. */
extern bool producer_is_throttled(const Producer *producer);

/* With producers of other topics. */
extern bool producer_shares_connection(const Producer *producer);

/*
 * Succeeds if the partition has stayed with its broker since the producer
 * opened, and has not begun to leave.  The producer may have failed.
 */
extern void producer_check_owner(Producer *producer, ReplyCallback callback,
								 void *arg);

#endif /* CLIENT_PRODUCER_H */
