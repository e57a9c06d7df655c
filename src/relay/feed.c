/*-------------------------------------------------------------------------
 *
 * feed.c
 *	  The consumer of one partition of a subscription.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/feed.h"
#include "relay/replies.h"
#include "relay/turn.h"
#include "settings.h"

#define LONGEST_RETRY_MS 2000

#define MAX_RIDES_LOST 2

/* After that, a rebuilt broker may have given a ride's id to another. */
#define RIDE_MEMORY_MS (10 * 60 * 1000)

/* Far more than the permits were meant to bring. */
#define OVERFLOW_BYTES (INT64CONST(96) * 1024 * 1024)

/* Of all feeds' arrivals that are not yet in a stock. */
static int64 unstocked_bytes;

static bool
has_recent_rides(const Feed *feed)
{
	return turn_time < feed->last_ride_at + MS_TO_USECS(RIDE_MEMORY_MS);
}

static void
on_open(void *arg)
{
	Feed *feed = arg;

	feed->is_open = true;
	feed->may_have_stranded = has_recent_rides(feed);
	feed->failure.sqlstate = 0;
}

static void
on_arrival(void *arg, Arrival *arrival)
{
	Feed *feed = arg;

	/* One read from the socket can inflate to any size, so this cannot wait. */
	if (unstocked_bytes + feed->stock->untouched_bytes > OVERFLOW_BYTES &&
		consumer_permits(feed->consumer) > 0)
	{
		consumer_stop(feed->consumer);
		feed->has_overflowed = true;
	}
	unstocked_bytes += arrival->size;

	arrival->next = NULL;
	*(feed->arrivals ? &feed->last_arrival->next : &feed->arrivals) = arrival;
	feed->last_arrival = arrival;
}

Arrival *
feed_take_arrival(Feed *feed)
{
	Arrival *arrival = feed->arrivals;

	if (arrival == NULL)
		return NULL;
	feed->arrivals = arrival->next;
	unstocked_bytes -= arrival->size;
	return arrival;
}

void
feed_fail(Feed *feed, const Reply *reply)
{
	if (!feed->has_failed)
		failure_from_topic_reply(&feed->failure, reply, feed->name);
	feed->has_failed = true;
}

void
feed_begin_ride(Feed *feed, TxnId txn)
{
	if (!has_recent_rides(feed))
		feed->n_rides = 0;
	feed->last_ride_at = turn_time;
	if (feed->n_rides == 0 ||
		!txn_id_equal(feed->recent_rides[(feed->n_rides - 1) % RECENT_RIDES],
					  txn))
		feed->recent_rides[feed->n_rides++ % RECENT_RIDES] = txn;
}

void
feed_note_ride(Feed *feed, const Reply *reply)
{
	feed->n_riding_commands--;
	if (reply->kind == REPLY_OK)
		feed->n_rides_lost = 0;
	else if (reply->kind == REPLY_TIMED_OUT ||
			 reply_is_refusal(reply, SERVER_PERSISTENCE_ERROR))
		feed->n_rides_lost++;
}

bool
feed_takes_riders(const Feed *feed)
{
	return feed->n_rides_lost < MAX_RIDES_LOST && !feed->is_shunned;
}

static void
on_failure(void *arg, const Reply *reply)
{
	feed_fail(arg, reply);
}

void
feed_close(Feed *feed, Stock *stock)
{
	Arrival *arrival;

	if (feed->consumer == NULL)
		return;

	consumer_close(feed->consumer);
	while ((arrival = feed_take_arrival(feed)) != NULL)
		arrival_free(arrival);
	stock_lose_partition(stock, feed->partition);

	feed->consumer = NULL;
	feed->is_open = feed->has_failed = feed->chore_is_asked = false;
	feed->has_overflowed = feed->holds_unreadable = false;
	feed->n_plain_commands = feed->n_riding_commands = feed->n_rides_lost = 0;
	feed->open_at = turn_back_off(&feed->retry_delay_ms, LONGEST_RETRY_MS);
}

void
feed_advance(Feed *feed, Client *client, const SubscriptionDef *def,
			 Stock *stock)
{
	/* A new size limit is a new chance for what exceeded the old one. */
	if (feed->has_failed || (feed->chore_is_done && feed->chore_is_asked) ||
		feed->max_size_kb != pulsar_max_message_size_kb)
		feed_close(feed, stock);
	else if (feed->is_open && !def->unsubscribe)
		feed->retry_delay_ms = 0;

	/* Subscribing again would undo the unsubscribing. */
	if (feed->consumer != NULL || (def->unsubscribe && feed->chore_is_done) ||
		!turn_is_due(feed->open_at))
		return;

	feed->stock = stock;
	feed->max_size_kb = pulsar_max_message_size_kb;
	feed->consumer = consumer_open(
		client, &(ConsumerOptions){
					.partition = feed->name,
					.subscription = def->broker_name,
					.name = "pg_pulsar",
					.type = def->type,
					.durable = true,
					.from_earliest = def->from_earliest || feed->is_added_later,
					.max_size = KB_TO_BYTES(feed->max_size_kb),
					.on_open = on_open,
					.on_arrival = on_arrival,
					.on_failure = on_failure,
					.arg = feed,
				});
}

static void
on_chore_done(void *arg, const Reply *reply)
{
	Feed *feed = arg;

	if (reply->kind == REPLY_OK)
		feed->chore_is_done = true;
	else
		feed_fail(feed, reply);
}

void
feed_do_chore(Feed *feed, const SubscriptionDef *def)
{
	if (!feed_is_usable(feed) || feed->chore_is_asked || feed->chore_is_done)
		return;

	feed->chore_is_asked = true;
	if (def->unsubscribe)
		consumer_unsubscribe(feed->consumer, on_chore_done, feed);
	else
		consumer_seek(feed->consumer,
					  Max(unix_ms_from_timestamp(def->seek_to), 0),
					  on_chore_done, feed);
}
