/*-------------------------------------------------------------------------
 *
 * feed.h
 *	  The consumer of one partition of a subscription.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_FEED_H
#define RELAY_FEED_H

#include "errors.h"
#include "relay/stock.h"
#include "store/subscription.h"

/* Seconds' worth; where there are more, later ones clear up after earlier. */
#define RECENT_RIDES 32

typedef struct Feed
{
	int32 partition; /* or NOT_PARTITIONED */
	char name[PARTITION_NAME_SIZE];
	const char *broker_name; /* of its subscription */

	bool is_added_later; /* than the subscription began */

	Consumer *consumer;
	int max_size_kb; /* that it was opened with */
	bool is_open;
	bool has_failed; /* and is yet to be closed */
	Failure failure; /* the last, until it is open again */
	TimestampTz open_at;
	int retry_delay_ms;

	Arrival *arrivals; /* not yet in the stock */
	Arrival *last_arrival;
	const Stock *stock;

	/* See intake.c. */
	bool has_overflowed; /* and takes nothing more until it is closed */
	TimestampTz cautious_until;
	bool holds_unreadable;

	/* A seek or an unsubscribe. */
	bool chore_is_asked;
	bool chore_is_done;

	/* See acks.c. */
	int n_plain_commands;
	int n_riding_commands;
	bool ride_is_confirmed;
	int n_rides_lost; /* in a row */

	/* See stranded.c. */
	TxnId recent_rides[RECENT_RIDES]; /* a ring */
	uint64 n_rides;
	TimestampTz last_ride_at;
	bool may_have_stranded;
	bool is_shunned;

	/* See pruning.c. */
	bool floor_is_known;
	Position floor;
	TimestampTz sampled_at;
	bool has_new_sample;
	Position new_sample;
	Position old_sample;
	Position prune_below;
} Feed;

/* Open the consumer, or close it after a failure, as is due. */
extern void feed_advance(Feed *feed, Client *client, const SubscriptionDef *def,
						 Stock *stock);
extern void feed_close(Feed *feed, Stock *stock);

static inline bool
feed_is_usable(const Feed *feed)
{
	return feed->is_open && !feed->has_failed;
}

extern void feed_begin_ride(Feed *feed, TxnId txn);

/* Note the answer to a transactional acknowledgement.  Safe in callbacks. */
extern void feed_note_ride(Feed *feed, const Reply *reply);

/* False once the broker has stopped taking those, until the topic reloads. */
extern bool feed_takes_riders(const Feed *feed);

/* Safe inside callbacks.  The consumer will be closed, and opened again. */
extern void feed_fail(Feed *feed, const Reply *reply);

extern Arrival *feed_take_arrival(Feed *feed);

/* Seek or unsubscribe, whichever the definition asks for. */
extern void feed_do_chore(Feed *feed, const SubscriptionDef *def);

#endif /* RELAY_FEED_H */
