/*-------------------------------------------------------------------------
 *
 * stock.h
 *	  The messages that the relay holds for one subscription.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_STOCK_H
#define RELAY_STOCK_H

#include "access/xlogdefs.h"
#include "lib/ilist.h"
#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "client/consumer.h"
#include "relay/holder.h"
#include "store/message_id.h"

typedef enum OfferState
{
	/* Open: nobody's acknowledgement is known to have committed. */
	OFFER_AVAILABLE,
	OFFER_RESERVED,
	OFFER_DELAYED, /* given back, or leased */

	/* Closed: it has, and what remains is to tell the broker. */
	OFFER_CLAIMED, /* its journal row has not come up yet */
	OFFER_RIDING,  /* in the delivery under way */
	OFFER_DUE,	   /* to be acknowledged plainly */
	OFFER_DONE
} OfferState;

/* The open offers with one key, in order. */
typedef struct KeyQueue
{
	uint64 hash; /* two keys that collide merely take turns */
	dlist_head offers;
	uint64 blocked_in_walk;
} KeyQueue;

/* One message. */
typedef struct Offer
{
	struct Entry *entry;
	OfferState state;
	int32 attempts;
	char *reason;	 /* given with txn_nack, at the last attempt */
	uint64 serial;	 /* in order of arrival */
	dlist_node node; /* while open: in the list that its state implies */
	KeyQueue *key;
	dlist_node in_key;

	Holder *holder;
	uint32 call_number;
	bool is_undone; /* by ROLLBACK TO */
	uint64 given_in_walk;
	int64 lease_us;
	TimestampTz delayed_until;

	/* See ack_commands.c. */
	uint64 last_stage;
	bool was_staged_alone;
	bool is_hearsay;
} Offer;

/* One message or one batch, which is what the broker delivers and forgets. */
typedef struct Entry
{
	MessageId id; /* with batch_index 0 */
	struct Stock *stock;
	dlist_node in_stock;
	Arrival *arrival; /* while any offer is open */
	bool is_batch;
	Position *other_chunks;
	int n_other_chunks;

	bool is_held;		  /* delivered to our present consumer */
	bool is_touched;	  /* some offer has been handed out or claimed */
	bool is_partly_acked; /* so the broker may think */
	uint64 checked_in_walk;

	/* See acks.c. */
	uint64 last_stage;
	bool is_queued;
	dlist_node in_queue;
	bool is_boarded;
	bool rides;
	bool rides_whole;
	dlist_node in_ride;

	uint32 n_offers;
	uint32 n_open;
	Offer *offers;
} Entry;

typedef struct Stock
{
	MemoryContext memory;
	HTAB *entries;
	HTAB *keys;
	dlist_head in_order;  /* entries */
	dlist_head available; /* offers, by serial */
	dlist_head delayed;	  /* offers, by time */
	dlist_node cursor;	  /* in "available" during a hand-out */
	Offer *last_returned; /* to the available list */
	uint64 n_arrived;

	int32 max_attempts; /* or 0 */
	bool has_exhausted; /* offers among the available ones */

	int64 n_available;
	int64 bytes;
	int64 untouched_bytes;
	bool is_jammed; /* the last receiver found only keys that are taken */

	/* Counts the changes that may let a waiting receiver have something. */
	uint64 version;

	dlist_head ack_queue;
	XLogRecPtr ack_gate;
	dlist_head ride;
} Stock;

extern void stock_init(Stock *stock, MemoryContext memory);
extern void stock_clear(Stock *stock);

/* Takes the arrival over.  If the entry is there already, it is held again. */
extern Entry *stock_add(Stock *stock, const MessageId *id, Arrival *arrival);
extern void stock_remove(Entry *entry);

/* NULL if the relay does not have it. */
extern Offer *stock_find(Stock *stock, const MessageId *id);

/* The consumer of this partition is gone, and its entries will come again. */
extern void stock_lose_partition(Stock *stock, int32 partition);
extern void stock_remove_below(Stock *stock, int32 partition, Position floor);

static inline bool
offer_is_open(const Offer *offer)
{
	return offer->state < OFFER_CLAIMED;
}

static inline bool
offer_is_exhausted(const Offer *offer)
{
	return offer->entry->stock->max_attempts > 0 &&
		   offer->attempts >= offer->entry->stock->max_attempts;
}

static inline MessageId
offer_id(const Offer *offer)
{
	MessageId id = offer->entry->id;

	id.batch_index = offer - offer->entry->offers;
	return id;
}

/* The changes of state.  The first three are for open offers. */
extern void offer_make_available(Offer *offer);
extern void offer_reserve(Offer *offer, Holder *holder);
extern void offer_delay(Offer *offer, TimestampTz until);
extern void offer_close(Offer *offer, OfferState state);

extern void offer_set_reason(Offer *offer, const char *reason); /* or NULL */

#endif /* RELAY_STOCK_H */
