/*-------------------------------------------------------------------------
 *
 * ack_commands.c
 *	  Putting acknowledgements into the broker's terms.
 *
 * Batches need care.  A broker may ignore acknowledgements of single members,
 * and yet note them well enough never to deliver those again.  If all of an
 * entry's members went that way, it would be neither gone nor ever come back.
 * So:
 *
 * - The acknowledgement that completes an entry is of the whole entry.  Until
 *   then one member is always left out, counting those that have been staged.
 * - In a transaction the whole would conflict with earlier parts.  So where
 *   there may have been any, it follows its delivery plainly.
 * - A broker also reports a member as acknowledged while that is only pending
 *   in a transaction, which may abort.  Without a claim in the inbox such a
 *   report is "hearsay", and the entry is never acknowledged as a whole.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/ack_commands.h"

Offer *
next_acked_offer(List *subscriptions, ByteReader *acks)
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

int
entry_count(const Entry *entry, OfferState state)
{
	int count = 0;

	for (uint32 i = 0; i < entry->n_offers; i++)
		count += entry->offers[i].state == state;
	return count;
}

bool
entry_is_complete(const Entry *entry)
{
	return entry->n_open == 0 && entry_count(entry, OFFER_CLAIMED) == 0;
}

bool
entry_is_ours(const Subscription *subscription, const Entry *entry)
{
	return entry->is_held &&
		   feed_is_usable(subscription_feed(subscription, entry->id.partition));
}

static bool
has_hearsay(const Entry *entry)
{
	for (uint32 i = 0; i < entry->n_offers; i++)
		if (entry->offers[i].is_hearsay)
			return true;
	return false;
}

bool
entry_may_go_whole(const Entry *entry)
{
	return entry_is_complete(entry) && !has_hearsay(entry);
}

bool
entry_may_go_in_part(const Entry *entry)
{
	for (uint32 i = 0; i < entry->n_offers; i++)
		if (entry->offers[i].state <= OFFER_CLAIMED &&
			!entry->offers[i].was_staged_alone)
			return true;
	return has_hearsay(entry);
}

ByteBuffer *
ack_commands_create(const Subscription *subscription)
{
	return palloc0(sizeof(ByteBuffer) * list_length(subscription->feeds));
}

ByteBuffer *
ack_command_for(ByteBuffer *commands, const Entry *entry)
{
	return &commands[Max(entry->id.partition, 0)];
}

void
ack_command_add(ByteBuffer *command, Entry *entry, const bool *members)
{
	Ack ack = {entry->id.position, entry->is_batch ? entry->n_offers : 0,
			   members};

	entry->is_partly_acked |= members != NULL;
	buffer_put(command, &ack, sizeof(Ack));
	for (int i = 0; i < entry->n_other_chunks; i++)
		buffer_put(command, &(Ack){entry->other_chunks[i]}, sizeof(Ack));
}

bool
ack_command_send(Feed *feed, ByteBuffer *command, const TxnId *txn,
				 ReplyCallback callback, void *arg)
{
	if (command->len == 0)
		return false;
	if (txn != NULL)
		feed_begin_ride(feed, *txn);
	consumer_ack(feed->consumer, (Ack *) command->data,
				 command->len / sizeof(Ack), txn, callback, arg);
	buffer_free(command);
	return true;
}
