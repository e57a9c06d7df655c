/*-------------------------------------------------------------------------
 *
 * ack_commands.c
 *	  Building the ACK commands for queued entries.
 *
 * Batches need care.  A broker may ignore acknowledgements of single members,
 * and yet note them well enough never to send those again.  If all members of
 * an entry were acknowledged singly, it would be neither deleted nor
 * redelivered.  Hence these rules:
 *
 * - The acknowledgement that completes an entry is of the whole entry.  Until
 *   then at least one member is left unacknowledged; a staged member counts as
 *   acknowledged.
 * - Inside a txn, acknowledging the whole entry would conflict with earlier
 *   acknowledgements of its members.  If there may have been any, the entry is
 *   acknowledged plainly after the delivery.
 * - A broker also reports a member as acknowledged while that is only pending
 *   in a txn, which may abort.  As long as such a member has no claim in the
 *   inbox (is_reported_acked), the entry is not acknowledged as a whole.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/receive/ack_commands.h"

QueuedMessage *
next_acked_message(List *subscriptions, ByteReader *acks)
{
	MessageId id;

	while (message_id_take(acks, &id))
	{
		Subscription *subscription =
			subscription_find(subscriptions, id.subscription);
		QueuedMessage *queued =
			subscription ? receiver_queue_find(&subscription->queue, &id)
						 : NULL;

		if (queued == NULL)
			continue;
		activity_wake(&subscription->queue.activity);
		return queued;
	}
	return NULL;
}

int
entry_count(const QueuedEntry *entry, MessageState state)
{
	int count = 0;

	for (uint32 i = 0; i < entry->n_messages; i++)
		count += entry->messages[i].state == state;
	return count;
}

void
entry_change_states(QueuedEntry *entry, MessageState from, MessageState to)
{
	/* Open messages are in lists and counters, which this leaves alone. */
	Assert(from >= MESSAGE_CLAIMED && to >= MESSAGE_CLAIMED);

	for (uint32 i = 0; i < entry->n_messages; i++)
		if (entry->messages[i].state == from)
			entry->messages[i].state = to;
}

bool
entry_is_complete(const QueuedEntry *entry)
{
	return entry->n_open == 0 && entry_count(entry, MESSAGE_CLAIMED) == 0;
}

bool
entry_is_ackable(const Subscription *subscription, const QueuedEntry *entry)
{
	return entry->is_from_current_consumer &&
		   partition_is_usable(
			   subscription_partition(subscription, entry->id.partition));
}

static bool
has_reported_acks(const QueuedEntry *entry)
{
	for (uint32 i = 0; i < entry->n_messages; i++)
		if (entry->messages[i].is_reported_acked)
			return true;
	return false;
}

bool
entry_may_ack_whole(const QueuedEntry *entry)
{
	return entry_is_complete(entry) && !has_reported_acks(entry);
}

bool
entry_may_ack_members(const QueuedEntry *entry)
{
	for (uint32 i = 0; i < entry->n_messages; i++)
		if (entry->messages[i].state <= MESSAGE_CLAIMED &&
			!entry->messages[i].was_staged_as_member)
			return true;
	return has_reported_acks(entry);
}

ByteBuffer *
ack_commands_create(const Subscription *subscription)
{
	return palloc0(sizeof(ByteBuffer) * list_length(subscription->partitions));
}

ByteBuffer *
ack_command_for(const Subscription *subscription, ByteBuffer *commands,
				const QueuedEntry *entry)
{
	return &commands[subscription_partition_index(subscription,
												  entry->id.partition)];
}

void
ack_command_add(ByteBuffer *command, QueuedEntry *entry, const bool *members)
{
	Ack ack = {entry->id.position, entry->is_batch ? entry->n_messages : 0,
			   members};

	Assert(entry->is_from_current_consumer); /* I9 */
	entry->is_partly_acked |= members != NULL;
	buffer_put(command, &ack, sizeof(Ack));
	for (int i = 0; i < entry->n_other_chunks; i++)
		buffer_put(command, &(Ack){entry->other_chunks[i]}, sizeof(Ack));
}

void
ack_command_add_state(ByteBuffer *command, QueuedEntry *entry,
					  MessageState state)
{
	bool *members = NULL;

	if (!entry_may_ack_whole(entry))
	{
		members = palloc(entry->n_messages);
		for (uint32 i = 0; i < entry->n_messages; i++)
			members[i] = entry->messages[i].state == state;
	}
	ack_command_add(command, entry, members);
}

bool
ack_command_send(PartitionConsumer *partition, ByteBuffer *command,
				 const TxnId *txn, ReplyCallback callback, void *arg)
{
	if (command->len == 0)
		return false;
	if (txn != NULL)
		partition_begin_txn_ack(partition, *txn);
	consumer_ack(partition->consumer, (Ack *) command->data,
				 command->len / sizeof(Ack), txn, callback, arg);
	buffer_free(command);
	return true;
}
