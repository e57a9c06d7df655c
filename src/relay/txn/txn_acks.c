/*-------------------------------------------------------------------------
 *
 * txn_acks.c
 *	  Acknowledgements inside a Pulsar transaction.
 *
 * 1. Choose the entries, and register their subscriptions with the coordinator.
 * 2. Send one ACK command for each partition, and wait for the answers.
 * 3. Draw the consequences, which differ.
 *
 * Committed rows have their acknowledgements in the txn only if they also send,
 * and the server has acks 'transactional'.  The messages are MESSAGE_IN_TXN
 * until it ends.  Any that the broker did not take is acknowledged plainly
 * afterwards, so a refusal is no error.
 *
 * For a stage, the point is to learn of a refusal: the broker reports a
 * conflict if another client has a pending ack for the message.  The messages
 * stay reserved, since the stage may never commit.  If it does, they are
 * acknowledged once more, plainly.
 *
 * Either way, what ack_commands.c does not allow in a txn is left out.  So is a
 * partition whose log of pending acks has stopped working; see pending_acks.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/loop/broker_errors.h"
#include "relay/receive/ack_commands.h"
#include "relay/receive/acks.h"
#include "relay/txn/txn_acks.h"

/* The others have had no acknowledgement since the last txn began. */
static List *
busy_partitions(List *subscriptions)
{
	List *partitions = NIL;
	ListCell *cell;

	foreach(cell, subscriptions_busy(subscriptions))
		partitions = list_concat(partitions,
								 ((Subscription *) lfirst(cell))->partitions);
	return partitions;
}

static PartitionConsumer *
partition_of_entry(const Subscription *subscription, const QueuedEntry *entry)
{
	return subscription_partition(subscription, entry->id.partition);
}

static bool
broker_takes_entry(const Subscription *subscription, const QueuedEntry *entry)
{
	return entry_is_ackable(subscription, entry) &&
		   partition_takes_txn_acks(partition_of_entry(subscription, entry));
}

/* ---- Of a stage ---- */

static ByteReader
staged_ids(const CommitGroup *group)
{
	Assert(group->is_uncommitted && list_length(group->rows) == 1);
	return (ByteReader){((JournalRow *) linitial(group->rows))->acks};
}

/* Step to the next id on another partition than the one before. */
static Subscription *
next_partition(List *subscriptions, ByteReader *ids, MessageId *id)
{
	MessageId last = *id;

	while (message_id_take(ids, id))
	{
		Subscription *subscription;

		if (id->partition == last.partition &&
			memcmp(id->subscription, last.subscription, UUID_LEN) == 0)
			continue;
		if ((subscription =
				 subscription_find(subscriptions, id->subscription)) != NULL)
			return subscription;
	}
	return NULL;
}

bool
txn_acks_can_be_staged(List *subscriptions, const CommitGroup *group,
					   Failure *refusal)
{
	ByteReader ids = staged_ids(group);
	MessageId id = {0};
	Subscription *subscription;

	while ((subscription = next_partition(subscriptions, &ids, &id)) != NULL)
	{
		PartitionConsumer *partition =
			subscription_partition(subscription, id.partition);
		const Failure *failure = subscription_any_failure(subscription);

		if (subscription->was_counted &&
			(partition == NULL || partition_is_usable(partition)))
			continue;
		if (failure != NULL && !failure->transient)
			*refusal = *failure;
		return false;
	}
	return true;
}

static List *
begin_staged(List *subscriptions, const CommitGroup *group)
{
	ByteReader ids = staged_ids(group);
	MessageId id = {0};
	Subscription *subscription;
	List *partitions = NIL;

	while ((subscription = next_partition(subscriptions, &ids, &id)) != NULL)
	{
		PartitionConsumer *partition =
			subscription_partition(subscription, id.partition);

		if (partition != NULL && partition_takes_txn_acks(partition))
			partitions = list_append_unique_ptr(partitions, partition);
	}
	return partitions;
}

/* Returns the stage's entries, and marks its members in each. */
static List *
find_staged_entries(List *subscriptions, const CommitGroup *group)
{
	static uint64 n_stages;
	ByteReader ids = staged_ids(group);
	List *entries = NIL;
	QueuedMessage *queued;

	n_stages++;
	while ((queued = next_acked_message(subscriptions, &ids)) != NULL)
	{
		if (queued->entry->last_stage != n_stages)
			entries = lappend(entries, queued->entry);
		queued->last_stage = queued->entry->last_stage = n_stages;
	}
	return entries;
}

static void
add_staged_entry(ByteBuffer *command, QueuedEntry *entry)
{
	bool *members = palloc(entry->n_messages);
	bool is_whole = !entry->is_partly_acked;

	for (uint32 i = 0; i < entry->n_messages; i++)
	{
		members[i] = entry->messages[i].last_stage == entry->last_stage;
		is_whole &= members[i];
	}
	for (uint32 i = 0; !is_whole && i < entry->n_messages; i++)
		entry->messages[i].was_staged_as_member |= members[i];

	if (is_whole || entry_may_ack_members(entry))
		ack_command_add(command, entry, is_whole ? NULL : members);
}

static void
add_staged(ByteBuffer *commands, const Subscription *subscription,
		   List *entries)
{
	ListCell *cell;

	foreach(cell, entries)
	{
		QueuedEntry *entry = lfirst(cell);

		if (entry->queue == &subscription->queue &&
			broker_takes_entry(subscription, entry))
			add_staged_entry(ack_command_for(subscription, commands, entry),
							 entry);
	}
}

/* A lasting refusal is preferred, since the session retries after any other. */
void
txn_acks_get_failure(List *subscriptions, int n_sent, Failure *failure)
{
	ListCell *cell;

	foreach(cell, busy_partitions(subscriptions))
	{
		PartitionConsumer *partition = lfirst(cell);

		n_sent -= partition->txn_ack == TXN_ACK_CONFIRMED;
		if (partition->txn_ack == TXN_ACK_FAILED &&
			(failure->sqlstate == 0 || failure->transient))
			*failure = partition->txn_ack_failure;
		if (failure->sqlstate ==
			ERRCODE_FROM_BROKER(SERVER_TRANSACTION_CONFLICT))
		{
			failure->sqlstate = ERRCODE_TRANSACTION_CONFLICT;
			failure->transient = false;
			failure_set_hint(failure,
							 "Roll back the work done for this message.");
		}
	}
	if (n_sent > 0 && failure->sqlstate == 0)
		failure_from_reply(
			failure,
			&(Reply){REPLY_DISCONNECTED, .text = "the consumer was closed"});
}

/* ---- Of committed rows ---- */

static bool
may_be_acked_in_txn(const Subscription *subscription, const QueuedEntry *entry)
{
	return broker_takes_entry(subscription, entry) &&
		   (entry_may_ack_whole(entry) ? !entry->is_partly_acked
									   : entry_may_ack_members(entry));
}

static void
add_to_delivery(QueuedMessage *queued)
{
	QueuedEntry *entry = queued->entry;

	if (queued->state > MESSAGE_CLAIMED)
		return;
	queued_message_close(queued, MESSAGE_IN_TXN);
	if (!entry->is_in_delivery)
		dlist_push_tail(&entry->queue->in_delivery, &entry->delivery_node);
	entry->is_in_delivery = true;
}

static List *
begin_committed(List *subscriptions, const CommitGroup *group)
{
	List *partitions = NIL;
	ListCell *cell;

	foreach(cell, group->rows)
	{
		JournalRow *row = lfirst(cell);
		ByteReader ids = {row->acks};
		QueuedMessage *queued;

		while (row->n_messages > 0 &&
			   (queued = next_acked_message(subscriptions, &ids)) != NULL)
			add_to_delivery(queued);
	}

	foreach(cell, subscriptions_busy(subscriptions))
	{
		Subscription *subscription = lfirst(cell);
		dlist_iter iterator;

		dlist_foreach(iterator, &subscription->queue.in_delivery)
		{
			QueuedEntry *entry =
				dlist_container(QueuedEntry, delivery_node, iterator.cur);

			entry->is_acked_in_txn = may_be_acked_in_txn(subscription, entry);
			if (entry->is_acked_in_txn)
				partitions = list_append_unique_ptr(
					partitions, partition_of_entry(subscription, entry));
		}
	}
	return partitions;
}

static void
add_committed(ByteBuffer *commands, Subscription *subscription)
{
	dlist_iter iterator;

	dlist_foreach(iterator, &subscription->queue.in_delivery)
	{
		QueuedEntry *entry =
			dlist_container(QueuedEntry, delivery_node, iterator.cur);

		/* Its consumer may have been lost since the registration. */
		entry->is_acked_in_txn &= may_be_acked_in_txn(subscription, entry);
		entry->is_acked_whole =
			entry->is_acked_in_txn && entry_may_ack_whole(entry);
		if (entry->is_acked_in_txn)
			ack_command_add_state(
				ack_command_for(subscription, commands, entry), entry,
				MESSAGE_IN_TXN);
	}
}

static void
end_entry(Subscription *subscription, QueuedEntry *entry, bool committed)
{
	bool is_acked =
		committed && entry->is_acked_in_txn &&
		partition_of_entry(subscription, entry)->txn_ack == TXN_ACK_CONFIRMED;

	dlist_delete(&entry->delivery_node);
	entry->is_in_delivery = false;
	if (is_acked && entry->is_acked_whole)
	{
		receiver_queue_remove(entry);
		return;
	}

	entry_change_states(entry, MESSAGE_IN_TXN,
						is_acked	? MESSAGE_DONE
						: committed ? MESSAGE_ACK_DUE
									: MESSAGE_CLAIMED);
	if (entry_count(entry, MESSAGE_ACK_DUE) > 0 || entry_is_complete(entry))
		acks_queue(entry);
}

void
txn_acks_end(List *subscriptions, bool committed)
{
	ListCell *cell;

	foreach(cell, subscriptions_busy(subscriptions))
	{
		Subscription *subscription = lfirst(cell);
		dlist_head *entries = &subscription->queue.in_delivery;

		while (!dlist_is_empty(entries))
			end_entry(subscription,
					  dlist_head_element(QueuedEntry, delivery_node, entries),
					  committed);
	}
}

/* ---- Of either ---- */

List *
txn_acks_begin(List *subscriptions, const CommitGroup *group)
{
	ListCell *cell;

	foreach(cell, busy_partitions(subscriptions))
		((PartitionConsumer *) lfirst(cell))->txn_ack = TXN_ACK_NONE;
	return group->is_uncommitted ? begin_staged(subscriptions, group)
								 : begin_committed(subscriptions, group);
}

static void
on_answered(void *arg, const Reply *reply)
{
	PartitionConsumer *partition = arg;

	partition_note_txn_ack(partition, reply);

	/*
	 * Consumers outlast a recovery, so the answer to an earlier txn can come
	 * with ours, in either order.  Only if all are good is ours confirmed.
	 */
	if (partition->txn_ack == TXN_ACK_SENT && reply->kind == REPLY_OK &&
		partition->n_txn_commands == 0)
		partition->txn_ack = TXN_ACK_CONFIRMED;
	else if ((partition->txn_ack == TXN_ACK_SENT && reply->kind != REPLY_OK) ||
			 (partition->txn_ack == TXN_ACK_FAILED &&
			  reply->kind == REPLY_REFUSED))
	{
		partition->txn_ack = TXN_ACK_FAILED;
		failure_from_topic_reply(&partition->txn_ack_failure, reply,
								 partition->name);
	}
}

static int
send_commands(const Subscription *subscription, ByteBuffer *commands, TxnId txn)
{
	int n_sent = 0;
	ListCell *cell;

	foreach(cell, subscription->partitions)
	{
		PartitionConsumer *partition = lfirst(cell);

		if (!ack_command_send(partition, &commands[foreach_current_index(cell)],
							  &txn, on_answered, partition))
			continue;
		Assert(partition->txn_ack == TXN_ACK_NONE); /* I4 */
		partition->txn_ack = TXN_ACK_SENT;
		partition->n_txn_commands++;
		n_sent++;
	}
	return n_sent;
}

int
txn_acks_send(List *subscriptions, const CommitGroup *group, TxnId txn)
{
	List *staged =
		group->is_uncommitted ? find_staged_entries(subscriptions, group) : NIL;
	int n_sent = 0;
	ListCell *cell;

	foreach(cell, subscriptions_busy(subscriptions))
	{
		Subscription *subscription = lfirst(cell);
		ByteBuffer *commands = ack_commands_create(subscription);

		if (group->is_uncommitted)
			add_staged(commands, subscription, staged);
		else
			add_committed(commands, subscription);
		n_sent += send_commands(subscription, commands, txn);
	}
	return n_sent;
}

bool
txn_acks_are_in_flight(List *subscriptions)
{
	ListCell *cell;
	ListCell *partition_cell;

	foreach(cell, subscriptions_busy(subscriptions))
		foreach(partition_cell, ((Subscription *) lfirst(cell))->partitions)
			if (((PartitionConsumer *) lfirst(partition_cell))->n_txn_commands >
				0)
				return true;
	return false;
}
