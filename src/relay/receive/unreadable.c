/*-------------------------------------------------------------------------
 *
 * unreadable.c
 *	  Entries that the relay has fetched, and cannot read.
 *
 * Such an entry is reported, and stays unacknowledged on the broker until
 *skip() has claimed it.  Nobody knows its messages, so it has one id for all of
 *them. That has an index which no member has: a claim from a time when the
 *entry could be read must not pass for one on the whole.
 *
 * They are remembered for as long as their consumer is open, since the next one
 * gets them again.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/receive/acks.h"
#include "relay/receive/unreadable.h"
#include "store/inbox.h"
#include "store/tables.h"

#define WHOLE_ENTRY PG_INT32_MAX

/* For each partition.  When these are gone, a new consumer gets the rest. */
#define MAX_REMEMBERED 1000

static UnreadableEntry *
describe_entry(MemoryContext memory, const MessageId *id,
			   const ReceivedEntry *received)
{
	size_t chunks_size = sizeof(Position) * received->n_other_chunks;
	Bytes key = received->metadata != NULL
					? PROTO_GET_BYTES(received->metadata, partition_key)
					: (Bytes){0};
	UnreadableEntry *entry;

	if (key.len > FAILING_KEY_SIZE)
		key = (Bytes){0};
	entry = MemoryContextAllocZero(memory, sizeof(UnreadableEntry) +
											   chunks_size + key.len);
	entry->id = *id;
	entry->id.batch_index = WHOLE_ENTRY;
	strlcpy(entry->fault,
			received->fault ? received->fault : "it is an empty batch",
			sizeof(entry->fault));
	entry->n_other_chunks = received->n_other_chunks;
	if (chunks_size > 0)
		memcpy(entry->other_chunks, received->other_chunks, chunks_size);
	if (key.data != NULL)
		entry->key = (Bytes){memcpy(&entry->other_chunks[entry->n_other_chunks],
									key.data, key.len),
							 key.len};
	return entry;
}

static void
report(Subscription *subscription, const PartitionConsumer *partition,
	   const UnreadableEntry *entry)
{
	failure_set(&subscription->unreadable, ERRCODE_DATA_CORRUPTED,
				"message " UINT64_FORMAT ":" UINT64_FORMAT
				" of topic \"%s\" cannot be received: %s",
				entry->id.position.ledger, entry->id.position.entry,
				partition->name, entry->fault);
	failure_set_detail(
		&subscription->unreadable,
		"It stays unacknowledged in the broker's subscription \"%s\".",
		subscription->def.broker_name);
	failure_set_hint(
		&subscription->unreadable,
		"If it is too large, raise pulsar.max_message_size in postgresql.conf. Otherwise take it with another client, or give it up with pulsar.skip().");
}

static void
note_if_committed(void *arg, const Claim *claim)
{
	if (claim->committed)
		*(Claim *) arg = *claim;
}

/* It passes through the queue as an entry with one closed message. */
static bool
acknowledge_if_claimed(Subscription *subscription, UnreadableEntry *entry)
{
	Claim claim = {0};
	ReceivedEntry *empty;

	if (tables_exist())
		inbox_visit_message(&entry->id, note_if_committed, &claim);
	if (!claim.committed)
		return false;

	empty = received_entry_from_message(&(Message){0}, (Bytes){0});
	empty->other_chunks = entry->other_chunks;
	empty->n_other_chunks = entry->n_other_chunks;
	acks_queue_claimed(
		receiver_queue_add(&subscription->queue, &entry->id, empty)->messages,
		claim.xid);
	return true;
}

static UnreadableEntry *
find_in_partition(const PartitionConsumer *partition, const MessageId *id)
{
	ListCell *cell;

	foreach(cell, partition->unreadable)
		if (memcmp(&((UnreadableEntry *) lfirst(cell))->id, id,
				   sizeof(MessageId)) == 0)
			return lfirst(cell);
	return NULL;
}

void
unreadable_add(Subscription *subscription, PartitionConsumer *partition,
			   const MessageId *id, const ReceivedEntry *received)
{
	UnreadableEntry *entry = describe_entry(subscription->memory, id, received);
	MemoryContext caller;

	if (acknowledge_if_claimed(subscription, entry) ||
		find_in_partition(partition, &entry->id) != NULL)
	{
		pfree(entry);
		return;
	}

	report(subscription, partition, entry);
	failure_report(LOG, &subscription->unreadable);
	if (list_length(partition->unreadable) == MAX_REMEMBERED)
	{
		partition->has_more_unreadable = true;
		pfree(entry);
		return;
	}
	caller = MemoryContextSwitchTo(subscription->memory);
	partition->unreadable = lappend(partition->unreadable, entry);
	MemoryContextSwitchTo(caller);
}

void
unreadable_acknowledge(Subscription *subscription, const MessageId *id)
{
	ListCell *cell;

	if (id->batch_index != WHOLE_ENTRY)
		return;
	foreach(cell, subscription->partitions)
	{
		PartitionConsumer *partition = lfirst(cell);
		UnreadableEntry *entry = find_in_partition(partition, id);

		if (entry != NULL && acknowledge_if_claimed(subscription, entry))
		{
			partition->unreadable =
				list_delete_ptr(partition->unreadable, entry);
			pfree(entry);
		}
		if (partition->unreadable != NIL)
			report(subscription, partition, llast(partition->unreadable));
		else if (partition->has_more_unreadable)
			partition_consumer_close(partition, &subscription->queue);
	}
}

const UnreadableEntry *
unreadable_find(const Subscription *subscription, const MessageId *id)
{
	const UnreadableEntry *entry = NULL;
	ListCell *cell;

	foreach(cell, subscription->partitions)
		if (entry == NULL)
			entry = find_in_partition(lfirst(cell), id);
	return entry;
}

const UnreadableEntry *
unreadable_oldest(const Subscription *subscription)
{
	const UnreadableEntry *oldest = NULL;
	ListCell *cell;

	foreach(cell, subscription->partitions)
	{
		List *entries = ((PartitionConsumer *) lfirst(cell))->unreadable;
		const UnreadableEntry *first = entries ? linitial(entries) : NULL;

		if (first != NULL && (oldest == NULL ||
							  first->id.publish_time < oldest->id.publish_time))
			oldest = first;
	}
	return oldest;
}
