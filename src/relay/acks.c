/*-------------------------------------------------------------------------
 *
 * acks.c
 *	  Telling the broker of acknowledgements that have committed.
 *
 * The inbox is what makes an acknowledgement exact; the broker only has to
 * hear of it in the end.  Those of a transaction that also sends "ride" in its
 * delivery.  All others go plainly, as does any whose ride was refused.  The
 * relay acknowledges only what its present consumer was given, for a position
 * may mean something else on a rebuilt broker.  The rest waits to be
 * redelivered.
 *
 * Moving a topic can leave a subscription's log of pending acknowledgements
 * broken.  Then none rides there until the next move.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/ack_commands.h"
#include "relay/acks.h"
#include "relay/durability.h"
#include "relay/turn.h"

/* Keeps a command far below the broker's limit on frames. */
#define MAX_PLAIN_ACKS_PER_COMMAND 10000

static void
change_states(Entry *entry, OfferState from, OfferState to)
{
	for (uint32 i = 0; i < entry->n_offers; i++)
		if (entry->offers[i].state == from)
			entry->offers[i].state = to;
}

/* Append the Acks for a whole entry, or else for its members in one state. */
static void
add_ack(ByteBuffer *command, Entry *entry, OfferState state)
{
	bool *members = NULL;

	if (!entry_may_go_whole(entry))
	{
		members = palloc(entry->n_offers);
		for (uint32 i = 0; i < entry->n_offers; i++)
			members[i] = entry->offers[i].state == state;
	}
	ack_command_add(command, entry, members);
}

static bool
may_ride(const Subscription *subscription, const Entry *entry)
{
	return entry_is_ours(subscription, entry) &&
		   feed_takes_riders(
			   subscription_feed(subscription, entry->id.partition)) &&
		   (entry_may_go_whole(entry) ? !entry->is_partly_acked
									  : entry_may_go_in_part(entry));
}

static void
board(Offer *offer)
{
	Entry *entry = offer->entry;

	if (offer->state > OFFER_CLAIMED)
		return;
	offer_close(offer, OFFER_RIDING);
	if (!entry->is_boarded)
		dlist_push_tail(&entry->stock->ride, &entry->in_ride);
	entry->is_boarded = true;
	entry->rides = false;
}

static List *
add_boarded_feeds(List *feeds, const Subscription *subscription)
{
	dlist_iter iterator;

	dlist_foreach(iterator, unconstify(dlist_head *, &subscription->stock.ride))
	{
		Entry *entry = dlist_container(Entry, in_ride, iterator.cur);

		entry->rides = may_ride(subscription, entry);
		if (entry->rides)
			feeds = list_append_unique_ptr(
				feeds, subscription_feed(subscription, entry->id.partition));
	}
	return feeds;
}

List *
acks_board(List *subscriptions, const Load *load)
{
	List *feeds = NIL;
	ListCell *cell;

	foreach(cell, load->rows)
	{
		JournalRow *row = lfirst(cell);
		ByteReader acks = {row->acks};
		Offer *offer;

		while (row->n_messages > 0 &&
			   (offer = next_acked_offer(subscriptions, &acks)) != NULL)
			board(offer);
	}

	foreach(cell, subscriptions)
	{
		Subscription *subscription = lfirst(cell);
		ListCell *feed_cell;

		foreach(feed_cell, subscription->feeds)
			((Feed *) lfirst(feed_cell))->ride_is_confirmed = false;
		feeds = add_boarded_feeds(feeds, subscription);
	}
	return feeds;
}

static void
on_ride_answered(void *arg, const Reply *reply)
{
	Feed *feed = arg;

	feed_note_ride(feed, reply);
	feed->ride_is_confirmed = reply->kind == REPLY_OK;
}

static void
on_plain_ack_answered(void *arg, const Reply *reply)
{
	Feed *feed = arg;

	/* With a new consumer they are redelivered, and acknowledged again. */
	feed->n_plain_commands--;
	if (reply->kind != REPLY_OK)
		feed_fail(feed, reply);
}

static void
send_command(Feed *feed, ByteBuffer *command, const TxnId *txn)
{
	if (ack_command_send(feed, command, txn,
						 txn ? on_ride_answered : on_plain_ack_answered, feed))
		(*(txn ? &feed->n_riding_commands : &feed->n_plain_commands))++;
}

static void
send_commands(const Subscription *subscription, ByteBuffer *commands,
			  const TxnId *txn)
{
	ListCell *cell;

	foreach(cell, subscription->feeds)
		send_command(lfirst(cell), &commands[foreach_current_index(cell)], txn);
}

void
acks_ride(List *subscriptions, TxnId txn)
{
	ListCell *cell;

	foreach(cell, subscriptions)
	{
		Subscription *subscription = lfirst(cell);
		ByteBuffer *commands = ack_commands_create(subscription);
		dlist_iter iterator;

		dlist_foreach(iterator, &subscription->stock.ride)
		{
			Entry *entry = dlist_container(Entry, in_ride, iterator.cur);

			entry->rides &= may_ride(subscription, entry);
			entry->rides_whole = entry->rides && entry_may_go_whole(entry);
			if (entry->rides)
				add_ack(ack_command_for(commands, entry), entry, OFFER_RIDING);
		}
		send_commands(subscription, commands, &txn);
	}
}

static bool
any_feed(List *subscriptions, bool riding)
{
	ListCell *cell;
	ListCell *feed_cell;

	foreach(cell, subscriptions)
	{
		Subscription *subscription = lfirst(cell);

		if (!riding && !dlist_is_empty(&subscription->stock.ack_queue))
			return true;
		foreach(feed_cell, subscription->feeds)
		{
			Feed *feed = lfirst(feed_cell);

			if ((riding ? feed->n_riding_commands : feed->n_plain_commands) > 0)
				return true;
		}
	}
	return false;
}

bool
acks_are_riding(List *subscriptions)
{
	return any_feed(subscriptions, true);
}

bool
acks_are_outstanding(List *subscriptions)
{
	return any_feed(subscriptions, false);
}

void
acks_queue(Entry *entry)
{
	if (!entry->is_queued)
		dlist_push_tail(&entry->stock->ack_queue, &entry->in_queue);
	entry->is_queued = true;
	turn_again();
}

static void
land(Subscription *subscription, Entry *entry, bool committed)
{
	bool arrived =
		committed && entry->rides &&
		subscription_feed(subscription, entry->id.partition)->ride_is_confirmed;

	dlist_delete(&entry->in_ride);
	entry->is_boarded = false;
	if (arrived && entry->rides_whole)
	{
		stock_remove(entry);
		return;
	}

	change_states(entry, OFFER_RIDING,
				  arrived	  ? OFFER_DONE
				  : committed ? OFFER_DUE
							  : OFFER_CLAIMED);
	if (entry_count(entry, OFFER_DUE) > 0 || entry_is_complete(entry))
		acks_queue(entry);
}

void
acks_land(List *subscriptions, bool committed)
{
	ListCell *cell;

	foreach(cell, subscriptions)
	{
		Subscription *subscription = lfirst(cell);

		while (!dlist_is_empty(&subscription->stock.ride))
			land(subscription,
				 dlist_head_element(Entry, in_ride, &subscription->stock.ride),
				 committed);
	}
}

void
acks_release(List *subscriptions, Bytes acks)
{
	ByteReader reader = {acks};
	Offer *offer;

	while ((offer = next_acked_offer(subscriptions, &reader)) != NULL)
	{
		if (offer->state > OFFER_CLAIMED)
			continue;
		offer_close(offer, OFFER_DUE);
		acks_queue(offer->entry);
	}
}

void
acks_release_claim(Offer *offer, TransactionId xid)
{
	Entry *entry = offer->entry;

	/* An earlier relay may have acknowledged this member. */
	entry->is_partly_acked |= entry->n_offers > 1;
	offer->is_hearsay = false;
	if (offer->state == OFFER_RIDING)
		return;

	durability_flush(xid);
	entry->stock->ack_gate = durability_target();
	offer_close(offer, OFFER_DUE);
	acks_queue(entry);
}

void
acks_flush(Subscription *subscription)
{
	Stock *stock = &subscription->stock;
	ByteBuffer *commands;

	if (dlist_is_empty(&stock->ack_queue) ||
		!durability_reached(stock->ack_gate))
		return;

	commands = ack_commands_create(subscription);
	while (!dlist_is_empty(&stock->ack_queue))
	{
		Entry *entry = dlist_container(Entry, in_queue,
									   dlist_pop_head_node(&stock->ack_queue));
		ByteBuffer *command = ack_command_for(commands, entry);

		/* Landing queues it again. */
		entry->is_queued = false;
		if (entry->is_boarded)
			continue;

		if (entry_is_ours(subscription, entry) &&
			(entry_may_go_whole(entry) || (entry_may_go_in_part(entry) &&
										   entry_count(entry, OFFER_DUE) > 0)))
			add_ack(command, entry, OFFER_DUE);
		if (command->len >= MAX_PLAIN_ACKS_PER_COMMAND * sizeof(Ack))
			send_command(subscription_feed(subscription, entry->id.partition),
						 command, NULL);

		change_states(entry, OFFER_DUE, OFFER_DONE);
		if (entry_is_complete(entry))
			stock_remove(entry);
	}
	send_commands(subscription, commands, NULL);

	/* The courier may have been waiting for what was not ours to send. */
	turn_again();
}
