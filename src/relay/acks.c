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
 * Batches need care.  A broker may ignore acknowledgements of single members,
 * and yet note them well enough never to deliver those again.  If all of an
 * entry's members went that way, it would be neither gone nor ever come back.
 * So:
 *
 * - The acknowledgement that completes an entry is always of the whole entry.
 *
 * - In a transaction that would conflict with the earlier partial ones.  So
 *   where there may have been any, it follows its delivery plainly.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/acks.h"
#include "relay/durability.h"
#include "relay/turn.h"

/* Keeps a command far below the broker's limit on frames. */
#define MAX_PLAIN_ACKS_PER_COMMAND 10000

static int
count_in_state(const Entry *entry, OfferState state)
{
	int count = 0;

	for (uint32 i = 0; i < entry->n_offers; i++)
		count += entry->offers[i].state == state;
	return count;
}

static void
change_states(Entry *entry, OfferState from, OfferState to)
{
	for (uint32 i = 0; i < entry->n_offers; i++)
		if (entry->offers[i].state == from)
			entry->offers[i].state = to;
}

/* Whether no member is left whose acknowledgement is yet to come up. */
static bool
is_complete(const Entry *entry)
{
	return entry->n_open == 0 && count_in_state(entry, OFFER_CLAIMED) == 0;
}

/* Append the Acks for a whole entry, or else for its members in one state. */
static void
add_ack(ByteBuffer *command, Entry *entry, OfferState state)
{
	Ack ack = {entry->id.position, entry->is_batch ? entry->n_offers : 0};

	if (!is_complete(entry))
	{
		bool *members = palloc(entry->n_offers);

		for (uint32 i = 0; i < entry->n_offers; i++)
			members[i] = entry->offers[i].state == state;
		ack.members = members;
		entry->is_partly_acked = true;
	}
	buffer_put(command, &ack, sizeof(Ack));
	for (int i = 0; i < entry->n_other_chunks; i++)
		buffer_put(command, &(Ack){entry->other_chunks[i]}, sizeof(Ack));
}

/* One command for each feed. */
static ByteBuffer *
create_commands(const Subscription *subscription)
{
	return palloc0(sizeof(ByteBuffer) * list_length(subscription->feeds));
}

static ByteBuffer *
command_for(ByteBuffer *commands, const Entry *entry)
{
	return &commands[Max(entry->id.partition, 0)];
}

static bool
may_acknowledge(const Subscription *subscription, const Entry *entry)
{
	return entry->is_held &&
		   feed_is_usable(subscription_feed(subscription, entry->id.partition));
}

/* Step to the next acknowledged message that the relay has. */
static Offer *
next_offer(List *subscriptions, ByteReader *acks)
{
	MessageId id;

	while (message_id_take(acks, &id))
	{
		Subscription *subscription =
			subscription_find(subscriptions, id.subscription);
		Offer *offer =
			subscription ? stock_find(&subscription->stock, &id) : NULL;

		if (offer != NULL)
			return offer;
	}
	return NULL;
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

static void
name_boarded_feeds(const Subscription *subscription, ByteBuffer *names)
{
	bool *is_named = palloc0(list_length(subscription->feeds));
	dlist_iter iterator;

	dlist_foreach(iterator, unconstify(dlist_head *, &subscription->stock.ride))
	{
		Entry *entry = dlist_container(Entry, in_ride, iterator.cur);
		int index = Max(entry->id.partition, 0);

		entry->rides = may_acknowledge(subscription, entry) &&
					   !(entry->is_partly_acked && is_complete(entry));
		if (!entry->rides || is_named[index])
			continue;
		is_named[index] = true;
		buffer_put(
			names,
			&(SubscriptionName){subscription_feed(subscription, index)->name,
								subscription->def.broker_name},
			sizeof(SubscriptionName));
	}
}

/* The names last until the next call. */
int
acks_board(List *subscriptions, const Load *load, SubscriptionName **names)
{
	static ByteBuffer buffer;
	ListCell *cell;

	foreach(cell, load->rows)
	{
		JournalRow *row = lfirst(cell);
		ByteReader acks = {row->acks};
		Offer *offer;

		while (row->n_messages > 0 &&
			   (offer = next_offer(subscriptions, &acks)) != NULL)
			board(offer);
	}

	buffer.len = 0;
	foreach(cell, subscriptions)
	{
		Subscription *subscription = lfirst(cell);
		ListCell *feed_cell;

		foreach(feed_cell, subscription->feeds)
			((Feed *) lfirst(feed_cell))->ride_is_confirmed = false;
		name_boarded_feeds(subscription, &buffer);
	}
	*names = (SubscriptionName *) buffer.data;
	return buffer.len / sizeof(SubscriptionName);
}

static void
on_ride_answered(void *arg, const Reply *reply)
{
	Feed *feed = arg;

	feed->n_riding_commands--;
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
	if (command->len == 0)
		return;
	consumer_ack(feed->consumer, (Ack *) command->data,
				 command->len / sizeof(Ack), txn,
				 txn ? on_ride_answered : on_plain_ack_answered, feed);
	(*(txn ? &feed->n_riding_commands : &feed->n_plain_commands))++;
	buffer_free(command);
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
		ByteBuffer *commands = create_commands(subscription);
		dlist_iter iterator;

		dlist_foreach(iterator, &subscription->stock.ride)
		{
			Entry *entry = dlist_container(Entry, in_ride, iterator.cur);

			entry->rides &= may_acknowledge(subscription, entry) &&
							!(entry->is_partly_acked && is_complete(entry));
			entry->rides_whole = entry->rides && is_complete(entry);
			if (entry->rides)
				add_ack(command_for(commands, entry), entry, OFFER_RIDING);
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
	if (count_in_state(entry, OFFER_DUE) > 0 || is_complete(entry))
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

	while ((offer = next_offer(subscriptions, &reader)) != NULL)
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

	commands = create_commands(subscription);
	while (!dlist_is_empty(&stock->ack_queue))
	{
		Entry *entry = dlist_container(Entry, in_queue,
									   dlist_pop_head_node(&stock->ack_queue));
		ByteBuffer *command = command_for(commands, entry);

		/* Landing queues it again. */
		entry->is_queued = false;
		if (entry->is_boarded)
			continue;

		if (may_acknowledge(subscription, entry))
			add_ack(command, entry, OFFER_DUE);
		if (command->len >= MAX_PLAIN_ACKS_PER_COMMAND * sizeof(Ack))
			send_command(subscription_feed(subscription, entry->id.partition),
						 command, NULL);

		change_states(entry, OFFER_DUE, OFFER_DONE);
		if (is_complete(entry))
			stock_remove(entry);
	}
	send_commands(subscription, commands, NULL);

	/* The courier may have been waiting for what was not ours to send. */
	turn_again();
}
