/*-------------------------------------------------------------------------
 *
 * pruning.c
 *	  Deleting old claims and old history.
 *
 * A claim is needed for as long as its message can be redelivered.  A broker
 * stores its cursors lazily, and falls back in a crash, so its mark-delete
 * position is not yet that point.  We sample the position once in each
 * pulsar.inbox_retention, and prune up to the sample before, provided that the
 * broker has stayed past it.
 *
 * Each step is a short transaction, so as not to hold up deliveries.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/links.h"
#include "relay/pruning.h"
#include "relay/turn.h"
#include "settings.h"
#include "store/history.h"
#include "store/inbox.h"
#include "store/tables.h"

#define ROWS_PER_STEP 2000
#define SWEEP_INTERVAL_S 10

static void
on_sample(void *arg, const Reply *reply, Position first)
{
	Feed *feed = arg;

	feed->has_new_sample = reply->kind == REPLY_OK;
	feed->new_sample = first;
}

static void
prune_step(Subscription *subscription, Feed *feed)
{
	SubscriptionDef current;

	/* A seek that is yet to commit would make us wait for the floor's row. */
	if (!subscription_try_lock(subscription, &current))
		return;

	stock_remove_below(&subscription->stock, feed->partition,
					   feed->prune_below);
	if (inbox_prune(&subscription->def.id, feed->partition, feed->prune_below,
					ROWS_PER_STEP))
		turn_again();
	else
		feed->prune_below = (Position){0, 0};
	feed->floor_is_known = false;
	turn_commit_xact();
}

void
pruning_advance_feed(Subscription *subscription, Feed *feed)
{
	if (subscription->declared_by.number != 0)
		return;

	if (feed->has_new_sample)
	{
		if (position_compare(feed->new_sample, feed->old_sample) >= 0)
			feed->prune_below = feed->old_sample;
		feed->old_sample = feed->new_sample;
		feed->has_new_sample = false;
	}
	if (position_compare(feed->prune_below, (Position){0, 0}) > 0)
		prune_step(subscription, feed);

	if (feed_is_usable(feed) &&
		turn_is_due(feed->sampled_at + SECS_TO_USECS(pulsar_inbox_retention_s)))
	{
		consumer_backlog_start(feed->consumer, on_sample, feed);
		feed->sampled_at = turn_time;
	}
}

/* Then a claim may merely have been restored before its subscription. */
static bool
restore_may_be_running(void)
{
	ListCell *cell;

	foreach(cell, links)
		if (((Link *) lfirst(cell))->server.is_copy)
			return true;
	return links == NIL;
}

void
pruning_advance_database(void)
{
	static TimestampTz sweep_at;
	bool has_more;

	if (!turn_is_due(sweep_at) || !turn_begin_xact())
		return;

	has_more =
		tables_exist() &&
		(history_prune(ROWS_PER_STEP) ||
		 (!restore_may_be_running() && inbox_sweep_orphans(ROWS_PER_STEP)));
	turn_commit_xact();
	sweep_at = turn_time_plus_ms(
		has_more ? 0
				 : 1000 * Min(SWEEP_INTERVAL_S, pulsar_history_retention_s));
}
