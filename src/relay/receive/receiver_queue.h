/*-------------------------------------------------------------------------
 *
 * receiver_queue.h
 *	  The messages that the relay has fetched for one subscription.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_RECEIVER_QUEUE_H
#define RELAY_RECEIVE_RECEIVER_QUEUE_H

#include "access/xlogdefs.h"
#include "lib/ilist.h"
#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "client/consumer.h"
#include "relay/receive/activity.h"
#include "relay/receive/reserving_xact.h"
#include "store/message_id.h"

/* The limit on a queue, including reserved and delayed messages. */
#define QUEUE_BYTES (INT64CONST(128) * 1024 * 1024)

typedef enum MessageState
{
	/* Open: no claim on the message is known to have committed. */
	MESSAGE_AVAILABLE,
	MESSAGE_RESERVED,
	MESSAGE_DELAYED, /* after txn_nack, or under a lease */

	/* Closed: a claim has committed, and the broker has to be told. */
	MESSAGE_CLAIMED, /* waits for the delivery of its journal row */
	MESSAGE_IN_TXN,	 /* in the delivery under way */
	MESSAGE_ACK_DUE, /* to be acknowledged plainly */
	MESSAGE_DONE	 /* needs no acknowledgement of its own */
} MessageState;

/* The open messages that have the same key and match, in order of arrival. */
typedef struct KeyQueue
{
	int64 hash; /* keys that collide are ordered as one key */
	dlist_head messages;
	uint64 blocked_in_scan; /* last scan that found the key unavailable */

	/* See parking.c.  The loaded messages come first in "messages". */
	int64 last_parked;		/* the number of its last row */
	int64 last_loaded;		/* the rows after this one are not in the queue */
	dlist_node *loaded_end; /* the last loaded message, or the list's head */
	int n_loaded;
	int window; /* how many were loaded last */
	bool is_to_park;
	bool is_to_load;
	dlist_node in_to_park;
	dlist_node in_to_load;
} KeyQueue;

/* One message. */
typedef struct QueuedMessage
{
	struct QueuedEntry *entry;
	MessageState state;
	int32 attempts;	 /* how often it has been received */
	char *reason;	 /* given with txn_nack, at the last attempt */
	uint64 serial;	 /* in order of arrival */
	dlist_node node; /* while available or reserved: in the list for that */
	pairingheap_node in_delayed;
	KeyQueue *key; /* NULL if it has none; valid only while open */
	dlist_node in_key;

	/* See reservation.c. */
	ReservingXact *reserver;   /* NULL unless MESSAGE_RESERVED */
	uint32 call_number;		   /* which receive call of that xact got it */
	bool is_undone;			   /* ROLLBACK TO has undone that call */
	uint64 reserved_in_scan;   /* last scan that reserved it */
	int64 lease_us;			   /* 0 if it has no lease */
	TimestampTz delayed_until; /* end of its delay or lease */

	/* See ack_commands.c and relay/txn/txn_acks.c. */
	uint64 last_stage;		   /* last stage that acknowledged it */
	bool was_staged_as_member; /* staged without the rest of its batch */
	bool is_reported_acked;	   /* by the broker, with no claim found */
} QueuedMessage;

typedef enum EntrySource
{
	ENTRY_FROM_BROKER,

	/* Stored: one message from a table, of which the broker is told nothing. */
	ENTRY_REDRIVEN,
	ENTRY_PARKED
} EntrySource;

/*
 * An entry, which is the unit in which the broker sends and deletes messages.
 */
typedef struct QueuedEntry
{
	MessageId id; /* of its first message */
	EntrySource source;
	int64 parked_number;
	bool is_finished; /* stored, and its claim has committed */
	dlist_node in_finished;

	struct ReceiverQueue *queue;
	dlist_node in_queue;
	ReceivedEntry *received; /* NULL once no message is open */
	bool is_batch;
	Position *other_chunks; /* of a chunked message */
	int n_other_chunks;

	bool is_from_current_consumer; /* see I9 */
	bool is_touched;			   /* a message of it has changed state */
	bool is_partly_acked;	/* the broker may have acks of single members */
	uint64 checked_in_scan; /* last scan that looked up its claims */

	/* See acks.c and relay/txn/txn_acks.c. */
	uint64 last_stage; /* last stage that acknowledged a member */
	bool is_in_ack_queue;
	dlist_node in_ack_queue;
	bool is_in_delivery;  /* the current delivery acknowledges a member */
	bool is_acked_in_txn; /* and does so inside its txn */
	bool is_acked_whole;  /* and for the entry as a whole */
	dlist_node delivery_node;

	uint32 n_messages;
	uint32 n_open;
	QueuedMessage *messages;
} QueuedEntry;

typedef struct ReceiveCounts
{
	int64 n_received; /* each attempt counts */
	int64 n_acknowledged;
} ReceiveCounts;

typedef struct ReceiverQueue
{
	MemoryContext memory;
	Activity activity;	  /* of its subscription */
	HTAB *entries;		  /* QueuedEntry by id */
	HTAB *parked_entries; /* likewise; they keep the ids that they had */
	HTAB *keys;			  /* KeyQueue by hash */
	dlist_head in_order;  /* entries, in order of arrival */
	dlist_head available; /* messages, by serial */
	dlist_head exhausted; /* those available that are out of attempts */
	pairingheap delayed;  /* messages, by delayed_until */
	dlist_node cursor;	  /* a scan's place in "available" */
	QueuedMessage *last_returned; /* last put back into "available" */
	uint64 next_serial;
	uint64 next_parked_serial; /* lower, since those came earlier */

	int32 max_attempts; /* 0 for no limit */
	HTAB *matches;		/* Match by number, once a pattern has loaded them */
	ReceiveCounts counts;

	int64 n_available;
	int64 bytes;				/* size of the entries with an open message */
	int64 untouched_bytes;		/* size of those that are not is_touched */
	int64 n_in_open_entries;	/* messages, which the broker counts too */
	bool all_keys_are_reserved; /* the last scan had to skip every message */

	bool was_drained; /* a scan has left nothing; see notification.c */

	/* See parking.c. */
	bool is_held_up; /* a scan found much waiting, and parking is not over */
	dlist_head keys_to_park; /* each may be failing, with messages to park */
	dlist_head keys_to_load; /* each may be short of loaded messages */
	int64 loaded_bytes;		 /* the part of "bytes" that is parked */
	dlist_head finished;	 /* entries whose rows can be deleted */

	/* Raised by each change that may give a waiting session a message. */
	uint64 version;
	uint64 drained_version; /* after the last scan that took all it could */
	uint64 last_scan;

	dlist_head ack_queue;	/* entries to acknowledge plainly */
	XLogRecPtr ack_lsn;		/* must be replicated before they are */
	dlist_head in_delivery; /* entries that are is_in_delivery */
} ReceiverQueue;

extern void receiver_queue_init(ReceiverQueue *queue, MemoryContext memory);
extern void receiver_queue_clear(ReceiverQueue *queue);
extern void receiver_queue_set_max_attempts(ReceiverQueue *queue,
											int32 max_attempts);

/*
 * Add an entry, taking ownership of "received".  If the entry is queued
 * already, its messages keep their state, except as the broker's report of
 * acknowledged members has changed.
 */
extern QueuedEntry *receiver_queue_add(ReceiverQueue *queue,
									   const MessageId *id,
									   ReceivedEntry *received);
extern void receiver_queue_remove(QueuedEntry *entry);

/* These add an entry for a stored message, which must not be queued yet. */
extern QueuedMessage *receiver_queue_add_redriven(ReceiverQueue *queue,
												  const MessageId *id,
												  ReceivedEntry *received);
extern QueuedMessage *receiver_queue_add_parked(ReceiverQueue *queue,
												KeyQueue *key,
												const MessageId *id,
												int64 number,
												ReceivedEntry *received);

/* Find or create a key.  It lasts while it has messages, queued or parked. */
extern KeyQueue *receiver_queue_key(ReceiverQueue *queue, int64 hash);
extern void receiver_queue_release_key(ReceiverQueue *queue, KeyQueue *key);

/* Add a key to keys_to_park or keys_to_load, or take it out. */
extern void key_set_to_park(ReceiverQueue *queue, KeyQueue *key,
							bool is_to_park);
extern void key_set_to_load(ReceiverQueue *queue, KeyQueue *key,
							bool is_to_load);

/* Whether its first message has been given back, or tried more than once. */
extern bool key_is_failing(KeyQueue *key);

static inline bool
key_has_unloaded(const KeyQueue *key)
{
	return key->last_loaded < key->last_parked;
}

/* The message whose delay ends first, or NULL. */
extern QueuedMessage *receiver_queue_first_delayed(ReceiverQueue *queue);

/* NULL if the relay does not have it. */
extern QueuedMessage *receiver_queue_find(ReceiverQueue *queue,
										  const MessageId *id);

/*
 * Call this when a partition's consumer closes.  Its entries will come again.
 */
extern void receiver_queue_lose_partition(ReceiverQueue *queue,
										  int32 partition);
extern void receiver_queue_remove_below(ReceiverQueue *queue, int32 partition,
										Position floor);

static inline bool
queued_message_is_open(const QueuedMessage *queued)
{
	return queued->state < MESSAGE_CLAIMED;
}

static inline bool
queued_message_is_exhausted(const QueuedMessage *queued)
{
	return queued->entry->queue->max_attempts > 0 &&
		   queued->attempts >= queued->entry->queue->max_attempts;
}

static inline MessageId
queued_message_id(const QueuedMessage *queued)
{
	MessageId id = queued->entry->id;

	id.batch_index += queued - queued->entry->messages;
	return id;
}

/* Of an open message. */
static inline const Message *
queued_message_contents(const QueuedMessage *queued)
{
	return &queued->entry->received->messages[queued - queued->entry->messages];
}

/* NULL if the entry has no message with this index. */
static inline QueuedMessage *
queued_entry_member(const QueuedEntry *entry, uint32 batch_index)
{
	uint32 offset = batch_index - entry->id.batch_index;

	return offset < entry->n_messages ? &entry->messages[offset] : NULL;
}

/* State changes.  The first three require an open message. */
extern void queued_message_make_available(QueuedMessage *queued);
extern void queued_message_reserve(QueuedMessage *queued,
								   ReservingXact *reserver);
extern void queued_message_delay(QueuedMessage *queued, TimestampTz until);
extern void queued_message_close(QueuedMessage *queued, MessageState state);

extern void queued_message_set_reason(QueuedMessage *queued,
									  const char *reason); /* or NULL */

#endif /* RELAY_RECEIVE_RECEIVER_QUEUE_H */
