/*-------------------------------------------------------------------------
 *
 * acks.c
 *	  Plain acknowledgements, for claims that have committed.
 *
 * The inbox is what makes an acknowledgement exact; the broker only has to hear
 * of it in the end.  So whatever is not acknowledged inside a delivery's txn
 * (see relay/txn/txn_acks.c) is acknowledged here, outside any txn, once its
 * claim is flushed and replicated.
 *
 * The relay acknowledges only entries that its current consumer has received,
 * because a position may mean another entry on a rebuilt broker.  The broker
 * sends the others again, and they are acknowledged then.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/loop/wal_wait.h"
#include "relay/receive/ack_commands.h"
#include "relay/receive/acks.h"

/* Keeps a command far below the broker's limit on frames. */
#define MAX_PLAIN_ACKS_PER_COMMAND 10000

static void
on_plain_ack_answered(void *arg, const Reply *reply)
{
	PartitionConsumer *partition = arg;

	/* After a failure a new consumer gets the entries, and we try again. */
	partition->n_plain_commands--;
	if (reply->kind != REPLY_OK)
		partition_consumer_fail(partition, reply);
}

static void
send_command(PartitionConsumer *partition, ByteBuffer *command)
{
	if (ack_command_send(partition, command, NULL, on_plain_ack_answered,
						 partition))
		partition->n_plain_commands++;
}

bool
acks_are_outstanding(List *subscriptions)
{
	ListCell *cell;
	ListCell *partition_cell;

	foreach(cell, subscriptions_busy(subscriptions))
	{
		Subscription *subscription = lfirst(cell);

		if (!dlist_is_empty(&subscription->queue.ack_queue))
			return true;
		foreach(partition_cell, subscription->partitions)
			if (((PartitionConsumer *) lfirst(partition_cell))
					->n_plain_commands > 0)
				return true;
	}
	return false;
}

void
acks_queue(QueuedEntry *entry)
{
	if (entry->source != ENTRY_FROM_BROKER)
		return;
	activity_wake(&entry->queue->activity);
	if (!entry->is_in_ack_queue)
		dlist_push_tail(&entry->queue->ack_queue, &entry->in_ack_queue);
	entry->is_in_ack_queue = true;
	loop_run_again();
}

/* It may be stored and not loaded, or unreadable; see dead_letters.c. */
static void
note_unqueued(Subscription *subscription, const MessageId *id)
{
	MemoryContext caller;

	if (subscription->parking.n_messages == 0 && !message_id_is_redriven(id) &&
		subscription->unreadable.sqlstate == 0)
		return;
	caller = MemoryContextSwitchTo(subscription->memory);
	subscription->unqueued_acks =
		lappend(subscription->unqueued_acks,
				memcpy(palloc(sizeof(MessageId)), id, sizeof(MessageId)));
	MemoryContextSwitchTo(caller);
	loop_run_again();
}

void
acks_queue_row(List *subscriptions, Bytes acks)
{
	ByteReader reader = {acks};
	MessageId id;

	while (message_id_take(&reader, &id))
	{
		Subscription *subscription =
			subscription_find(subscriptions, id.subscription);
		QueuedMessage *queued;

		if (subscription == NULL)
			continue;
		activity_wake(&subscription->queue.activity);
		subscription->queue.counts.n_acknowledged++;
		queued = receiver_queue_find(&subscription->queue, &id);
		if (queued == NULL)
			note_unqueued(subscription, &id);
		else if (queued->state <= MESSAGE_CLAIMED)
		{
			queued_message_close(queued, MESSAGE_ACK_DUE);
			acks_queue(queued->entry);
		}
	}
}

void
acks_queue_claimed(QueuedMessage *queued, TransactionId xid)
{
	QueuedEntry *entry = queued->entry;

	/* An earlier relay may have acknowledged this member. */
	entry->is_partly_acked |= entry->n_messages > 1;
	queued->is_reported_acked = false;
	if (queued->state == MESSAGE_IN_TXN)
		return;

	if (entry->source == ENTRY_FROM_BROKER)
	{
		wal_flush_commit(xid);
		entry->queue->ack_lsn = wal_flushed_lsn();
	}
	queued_message_close(queued, MESSAGE_ACK_DUE);
	acks_queue(entry);
}

void
acks_flush(Subscription *subscription)
{
	ReceiverQueue *queue = &subscription->queue;
	ByteBuffer *commands;
	ListCell *cell;

	if (dlist_is_empty(&queue->ack_queue) || !wal_is_replicated(queue->ack_lsn))
		return;

	commands = ack_commands_create(subscription);
	while (!dlist_is_empty(&queue->ack_queue))
	{
		QueuedEntry *entry = dlist_container(
			QueuedEntry, in_ack_queue, dlist_pop_head_node(&queue->ack_queue));
		ByteBuffer *command = ack_command_for(subscription, commands, entry);

		/* txn_acks_end() queues it again when the delivery is over. */
		entry->is_in_ack_queue = false;
		if (entry->is_in_delivery)
			continue;

		if (entry_is_ackable(subscription, entry) &&
			(entry_may_ack_whole(entry) ||
			 (entry_may_ack_members(entry) &&
			  entry_count(entry, MESSAGE_ACK_DUE) > 0)))
			ack_command_add_state(command, entry, MESSAGE_ACK_DUE);
		if (command->len >= MAX_PLAIN_ACKS_PER_COMMAND * sizeof(Ack))
			send_command(
				subscription_partition(subscription, entry->id.partition),
				command);

		entry_change_states(entry, MESSAGE_ACK_DUE, MESSAGE_DONE);
		if (entry_is_complete(entry))
			receiver_queue_remove(entry);
	}
	foreach(cell, subscription->partitions)
		send_command(lfirst(cell), &commands[foreach_current_index(cell)]);

	/*
	 * The journal loop may be waiting for the queue to empty, and if nothing
	 * was sent, no answer will wake us.
	 */
	loop_run_again();
}
