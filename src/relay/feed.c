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

static void
on_open(void *arg)
{
	Feed *feed = arg;

	feed->is_open = true;
	feed->failure.sqlstate = 0;
}

static void
on_arrival(void *arg, Arrival *arrival)
{
	Feed *feed = arg;

	arrival->next = NULL;
	*(feed->arrivals ? &feed->last_arrival->next : &feed->arrivals) = arrival;
	feed->last_arrival = arrival;
}

Arrival *
feed_take_arrival(Feed *feed)
{
	Arrival *arrival = feed->arrivals;

	if (arrival != NULL)
		feed->arrivals = arrival->next;
	return arrival;
}

void
feed_fail(Feed *feed, const Reply *reply)
{
	if (!feed->has_failed)
		failure_from_topic_reply(&feed->failure, reply, feed->name);
	feed->has_failed = true;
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
	feed->n_plain_commands = feed->n_riding_commands = 0;
	feed->open_at = turn_back_off(&feed->retry_delay_ms, LONGEST_RETRY_MS);
}

void
feed_advance(Feed *feed, Client *client, const SubscriptionDef *def,
			 Stock *stock)
{
	if (feed->has_failed || (feed->chore_is_done && feed->chore_is_asked))
		feed_close(feed, stock);
	else if (feed->is_open && !def->unsubscribe)
		feed->retry_delay_ms = 0;

	/* Subscribing again would undo the unsubscribing. */
	if (feed->consumer != NULL || (def->unsubscribe && feed->chore_is_done) ||
		!turn_is_due(feed->open_at))
		return;

	feed->consumer = consumer_open(
		client, &(ConsumerOptions){
					.partition = feed->name,
					.subscription = def->broker_name,
					.name = "pg_pulsar",
					.type = def->type,
					.durable = true,
					.from_earliest = def->from_earliest || feed->is_added_later,
					.max_size = KB_TO_BYTES(pulsar_max_message_size_kb),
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
