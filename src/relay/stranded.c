/*-------------------------------------------------------------------------
 *
 * stranded.c
 *	  Acknowledgements whose subscription has missed their ending.
 *
 * A coordinator passes over a moving topic's subscriptions as it does over the
 * topic; see confirmation.c.  The broker then withholds the messages until it
 * ends a later transaction that has acknowledgements there, which may never
 * come.
 *
 * A move costs us the consumer.  So each new one has the broker drop whatever
 * the last few transactions have left pending.  How they ended makes no
 * difference: the messages come again, and the inbox knows which are done.
 *
 * A move can also leave a subscription unable to record any ending, until its
 * topic is unloaded.  While the coordinator is stuck, no transaction goes near
 * the subscriptions of those whose endings it has left unanswered.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/stranded.h"
#include "relay/subscription.h"

static bool
is_open_stage(const Machine *machine, TxnId txn)
{
	for (const Stage *stage = machine->stages; stage; stage = stage->next)
		if (txn_id_equal(stage->txn, txn))
			return true;
	return false;
}

static void
free_feed(Feed *feed, const Machine *machine)
{
	for (uint64 i = 0; i < Min(feed->n_rides, RECENT_RIDES); i++)
		if (!is_open_stage(machine, feed->recent_rides[i]))
			consumer_drop_acks(feed->consumer, feed->broker_name,
							   feed->recent_rides[i]);
	feed->may_have_stranded = false;
}

static bool
has_ridden(const Feed *feed, TxnId txn)
{
	for (uint64 i = 0; i < Min(feed->n_rides, RECENT_RIDES); i++)
		if (txn_id_equal(feed->recent_rides[i], txn))
			return true;
	return false;
}

void
stranded_attend(List *subscriptions, const Machine *machine,
				const Ending *ending)
{
	ListCell *cell;
	ListCell *feed_cell;

	foreach(cell, subscriptions)
		foreach(feed_cell, ((Subscription *) lfirst(cell))->feeds)
		{
			Feed *feed = lfirst(feed_cell);

			feed->is_shunned =
				ending->unfinished_is_confirmed &&
				(feed->is_shunned || has_ridden(feed, ending->unfinished) ||
				 has_ridden(feed, ending->last_unanswered));
			if (feed->may_have_stranded && feed_is_usable(feed))
				free_feed(feed, machine);
		}
}
