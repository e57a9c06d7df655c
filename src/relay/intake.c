/*-------------------------------------------------------------------------
 *
 * intake.c
 *	  Taking what the broker delivers into a subscription's stock.
 *
 * An arrival is checked against the inbox at once.  A redelivery of something
 * acknowledged is thus answered even if nobody ever receives again.
 *
 * Flow control counts messages, and memory is bytes.  So permits are granted
 * by a guess at the messages' size, which rises at once and sinks slowly.  If
 * a run of large messages outwits that, the consumer is closed, which drops
 * what nobody has seen.  It starts over with one permit at a time, as the small
 * messages that misled the guess come again too.
 *
 * What cannot be read is reported, and stays unacknowledged on the broker.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "convert.h"
#include "relay/acks.h"
#include "relay/intake.h"
#include "relay/turn.h"
#include "settings.h"
#include "store/inbox.h"
#include "store/tables.h"

#define MB (INT64CONST(1024) * 1024)

/* How much is fetched ahead of the receivers. */
#define PREFETCH_MESSAGES 10000
#define PREFETCH_BYTES (12 * MB)

/* And how many times that, in search of a key that is free. */
#define JAMMED_PREFETCH_FACTOR 5

/* Counting what is reserved or delayed. */
#define STOCK_BYTES (128 * MB)

#define FIRST_SIZE_GUESS (64 * 1024)
#define SIZE_GUESS_DECAY 0.99
#define CAUTION_MS 30000

typedef struct Suppression
{
	Entry *entry;
	int n_suppressed;
} Suppression;

static void
suppress_if_committed(void *arg, const Claim *claim)
{
	Suppression *suppression = arg;
	Entry *entry = suppression->entry;

	if (!claim->committed || claim->batch_index >= entry->n_offers)
		return;
	acks_release_claim(&entry->offers[claim->batch_index], claim->xid);
	suppression->n_suppressed++;
}

/* Have all that is claimed acknowledged plainly; returns how much that is. */
static int
suppress_claimed(Entry *entry)
{
	Suppression suppression = {entry};

	if (tables_exist())
		inbox_visit_entry(&entry->id, suppress_if_committed, &suppression);
	return suppression.n_suppressed;
}

static void
report_unreadable(Subscription *subscription, Feed *feed,
				  const Arrival *arrival)
{
	failure_set(&subscription->unreadable, ERRCODE_DATA_CORRUPTED,
				"message " UINT64_FORMAT ":" UINT64_FORMAT
				" of topic \"%s\" cannot be received: %s",
				arrival->position.ledger, arrival->position.entry, feed->name,
				arrival->fault ? arrival->fault : "it is an empty batch");
	failure_set_detail(
		&subscription->unreadable,
		"It stays unacknowledged in the broker's subscription \"%s\".",
		subscription->def.broker_name);
	failure_set_hint(
		&subscription->unreadable,
		"If it is too large, raise pulsar.max_message_size in postgresql.conf. Otherwise take it with another client.");
	failure_report(LOG, &subscription->unreadable);
	feed->holds_unreadable = true;
}

static void
report_rewound(Subscription *subscription, const Feed *feed)
{
	Failure *failure = &subscription->rewound;

	failure_set(failure, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				"subscription \"%s\" is rewound", subscription->def.name);
	failure_set_detail(
		failure,
		"Topic \"%s\" delivered a message from before the oldest acknowledgement on record, so it may have been applied already.",
		feed->name);
	failure_set_hint(failure, "Call pulsar.seek() to choose where to go on.");
	failure_report(LOG, failure);
}

static void
update_size_guess(Subscription *subscription, const Arrival *arrival)
{
	double size = (double) arrival->size / arrival->n_messages;

	subscription->message_size *= pow(SIZE_GUESS_DECAY, arrival->n_messages);
	subscription->message_size = Max(subscription->message_size, size);
}

static void
take_in(Subscription *subscription, Feed *feed, Arrival *arrival)
{
	MessageId id = {.position = arrival->position,
					.publish_time = arrival->publish_time,
					.partition = feed->partition};
	Entry *entry;

	if (position_compare(arrival->position, feed->floor) < 0 &&
		subscription->rewound.sqlstate == 0)
		report_rewound(subscription, feed);
	if (arrival->n_messages == 0)
		report_unreadable(subscription, feed, arrival);
	if (arrival->n_messages == 0 || subscription->rewound.sqlstate != 0)
	{
		arrival_free(arrival);
		return;
	}

	update_size_guess(subscription, arrival);
	memcpy(id.subscription, subscription->def.id.data, UUID_LEN);
	entry = stock_add(&subscription->stock, &id, arrival);
	subscription->n_suppressed += suppress_claimed(entry);
	if (entry->n_open == 0)
		acks_queue(entry);
}

static void
take_in_arrivals(Subscription *subscription, Feed *feed)
{
	Arrival *arrival;

	if (!feed->floor_is_known && tables_exist())
		feed->floor = inbox_floor(&subscription->def.id, feed->partition);
	feed->floor_is_known = true;

	while ((arrival = feed_take_arrival(feed)) != NULL)
		take_in(subscription, feed, arrival);

	if (feed->has_overflowed)
	{
		feed_close(feed, &subscription->stock);
		feed->cautious_until = turn_time + MS_TO_USECS(CAUTION_MS);
	}
}

static void
grant_permits(Subscription *subscription)
{
	const Stock *stock = &subscription->stock;
	int factor = stock->is_jammed ? JAMMED_PREFETCH_FACTOR : 1;
	int64 room_bytes = Min(factor * PREFETCH_BYTES - stock->untouched_bytes,
						   STOCK_BYTES - stock->bytes);
	int64 room = Min(factor * PREFETCH_MESSAGES - stock->n_available,
					 (int64) ceil(room_bytes / subscription->message_size));
	int64 share = Max(room / Max(list_length(subscription->feeds), 1), 1);
	ListCell *cell;

	if (room <= 0)
		return;
	foreach(cell, subscription->feeds)
	{
		Feed *feed = lfirst(cell);
		int64 wanted = turn_time < feed->cautious_until ? 1 : share;

		if (feed_is_usable(feed) && feed->arrivals == NULL &&
			consumer_permits(feed->consumer) <= wanted / 2)
			consumer_grant(feed->consumer,
						   wanted - consumer_permits(feed->consumer));
	}
}

/* For claims whose journal rows the relay will not come to in time, or ever. */
static void
recheck_inbox(Subscription *subscription)
{
	dlist_iter iterator;

	dlist_foreach(iterator, &subscription->stock.in_order)
		(void) suppress_claimed(dlist_container(Entry, in_stock, iterator.cur));
	subscription->must_recheck_inbox = false;
}

/* A closed feed's messages come again, and are reported again if need be. */
static void
withdraw_stale_report(Subscription *subscription)
{
	ListCell *cell;

	foreach(cell, subscription->feeds)
		if (((Feed *) lfirst(cell))->holds_unreadable)
			return;
	subscription->unreadable.sqlstate = 0;
}

void
intake_advance(Subscription *subscription)
{
	ListCell *cell;

	if (subscription->message_size == 0)
		subscription->message_size = FIRST_SIZE_GUESS;

	foreach(cell, subscription->feeds)
		if (((Feed *) lfirst(cell))->arrivals != NULL && turn_begin_xact())
			take_in_arrivals(subscription, lfirst(cell));
	withdraw_stale_report(subscription);
	if (subscription->must_recheck_inbox && turn_begin_xact())
		recheck_inbox(subscription);

	if (!subscription_is_dropped(&subscription->def) &&
		subscription->rewound.sqlstate == 0)
		grant_permits(subscription);
}
