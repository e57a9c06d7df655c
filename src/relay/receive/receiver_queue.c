/*-------------------------------------------------------------------------
 *
 * receiver_queue.c
 *	  The messages that the relay has fetched for one subscription.
 *
 * This is only the data structure.  reservation.c decides which xact gets
 * which message, and acks.c what the broker is told.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/loop/loop.h"
#include "relay/receive/receiver_queue.h"

#define FIRST_UNPARKED_SERIAL (UINT64CONST(1) << 63)

static HTAB *
create_table(const char *name, MemoryContext memory, Size key_size,
			 Size entry_size)
{
	HASHCTL control = {
		.keysize = key_size, .entrysize = entry_size, .hcxt = memory};

	return hash_create(name, 64, &control,
					   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static int
compare_delays(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	const QueuedMessage *first =
		pairingheap_const_container(QueuedMessage, in_delayed, a);
	const QueuedMessage *second =
		pairingheap_const_container(QueuedMessage, in_delayed, b);

	if (first->delayed_until != second->delayed_until)
		return first->delayed_until < second->delayed_until ? 1 : -1;
	return first->serial < second->serial ? 1 : -1;
}

void
receiver_queue_init(ReceiverQueue *queue, MemoryContext memory)
{
	memset(queue, 0, sizeof(ReceiverQueue));
	queue->memory = memory;
	queue->entries = create_table("pg_pulsar receiver queue entries", memory,
								  sizeof(MessageId), sizeof(QueuedEntry));
	queue->parked_entries =
		create_table("pg_pulsar parked entries", memory, sizeof(MessageId),
					 sizeof(QueuedEntry));
	queue->keys = create_table("pg_pulsar receiver queue keys", memory,
							   sizeof(uint64), sizeof(KeyQueue));
	dlist_init(&queue->in_order);
	dlist_init(&queue->available);
	dlist_init(&queue->exhausted);
	queue->delayed.ph_compare = compare_delays;
	queue->next_serial = FIRST_UNPARKED_SERIAL;
	dlist_init(&queue->keys_to_park);
	dlist_init(&queue->keys_to_load);
	dlist_init(&queue->finished);
	dlist_init(&queue->ack_queue);
	dlist_init(&queue->in_delivery);
}

void
receiver_queue_clear(ReceiverQueue *queue)
{
	HASH_SEQ_STATUS scan;
	KeyQueue *key;

	while (!dlist_is_empty(&queue->in_order))
		receiver_queue_remove(
			dlist_head_element(QueuedEntry, in_queue, &queue->in_order));

	hash_seq_init(&scan, queue->keys);
	while ((key = hash_seq_search(&scan)) != NULL)
	{
		key->last_loaded = key->last_parked;
		receiver_queue_release_key(queue, key);
	}

	Assert(queue->n_available == 0 && dlist_is_empty(&queue->available));
	Assert(queue->bytes == 0 && queue->untouched_bytes == 0);
	Assert(hash_get_num_entries(queue->keys) == 0);
}

KeyQueue *
receiver_queue_key(ReceiverQueue *queue, int64 hash)
{
	bool found;
	KeyQueue *key = hash_search(queue->keys, &hash, HASH_ENTER, &found);

	if (!found)
	{
		*key = (KeyQueue){.hash = hash, .loaded_end = &key->messages.head};
		dlist_init(&key->messages);
	}
	return key;
}

void
receiver_queue_release_key(ReceiverQueue *queue, KeyQueue *key)
{
	if (!dlist_is_empty(&key->messages) || key_has_unloaded(key))
		return;
	key_set_to_park(queue, key, false);
	key_set_to_load(queue, key, false);
	(void) hash_search(queue->keys, &key->hash, HASH_REMOVE, NULL);
}

static void
set_membership(dlist_head *list, dlist_node *node, bool *is_member, bool wanted)
{
	if (wanted && !*is_member)
		dlist_push_tail(list, node);
	else if (!wanted && *is_member)
		dlist_delete(node);
	*is_member = wanted;
}

void
key_set_to_park(ReceiverQueue *queue, KeyQueue *key, bool is_to_park)
{
	set_membership(&queue->keys_to_park, &key->in_to_park, &key->is_to_park,
				   is_to_park);
}

void
key_set_to_load(ReceiverQueue *queue, KeyQueue *key, bool is_to_load)
{
	set_membership(&queue->keys_to_load, &key->in_to_load, &key->is_to_load,
				   is_to_load);
}

bool
key_is_failing(KeyQueue *key)
{
	const QueuedMessage *first;

	if (dlist_is_empty(&key->messages))
		return false;
	first = dlist_head_element(QueuedMessage, in_key, &key->messages);
	return first->attempts > 1 ||
		   (first->state == MESSAGE_DELAYED && first->lease_us == 0);
}

static void
note_if_failing(ReceiverQueue *queue, KeyQueue *key)
{
	if (key != NULL && key_is_failing(key))
		key_set_to_park(queue, key, true);
}

static void
mark_touched(QueuedEntry *entry)
{
	if (!entry->is_touched)
		entry->queue->untouched_bytes -= entry->received->size;
	entry->is_touched = true;
	Assert(entry->queue->untouched_bytes >= 0);
}

/* Take an open message out of the list for its state. */
static void
leave_state(QueuedMessage *queued)
{
	ReceiverQueue *queue = queued->entry->queue;

	Assert(queued_message_is_open(queued));
	Assert((queued->state == MESSAGE_RESERVED) ==
		   (queued->reserver != NULL)); /* I8 */
	Assert(queued->entry->n_open > 0 && queued->entry->received != NULL);

	activity_wake(&queue->activity);
	mark_touched(queued->entry);
	if (queued->state == MESSAGE_DELAYED)
		pairingheap_remove(&queue->delayed, &queued->in_delayed);
	else
		dlist_delete(&queued->node);
	if (queued->state == MESSAGE_AVAILABLE)
		queue->n_available--;
	Assert(queue->n_available >= 0);
	if (queue->last_returned == queued)
		queue->last_returned = NULL;
	queued->reserver = NULL;
	queued->is_undone = false;
}

static void
insert_available(ReceiverQueue *queue, QueuedMessage *queued)
{
	dlist_node *before = &queue->available.head;

	/* Messages mostly return in order, so search from the last that did. */
	if (queue->last_returned != NULL &&
		queue->last_returned->serial < queued->serial)
		before = &queue->last_returned->node;
	while (before->next != &queue->available.head &&
		   dlist_container(QueuedMessage, node, before->next)->serial <
			   queued->serial)
		before = before->next;
	dlist_insert_after(before, &queued->node);
	queue->last_returned = queued;
}

void
queued_message_make_available(QueuedMessage *queued)
{
	ReceiverQueue *queue = queued->entry->queue;

	leave_state(queued);
	if (queued_message_is_exhausted(queued))
		dlist_push_tail(&queue->exhausted, &queued->node);
	else
		insert_available(queue, queued);

	queued->state = MESSAGE_AVAILABLE;
	queued->lease_us = 0;
	queue->n_available++;
	queue->version++;
	note_if_failing(queue, queued->key);
}

void
receiver_queue_set_max_attempts(ReceiverQueue *queue, int32 max_attempts)
{
	dlist_iter iterator;

	if (max_attempts == queue->max_attempts)
		return;
	queue->max_attempts = max_attempts;
	dlist_foreach(iterator, &queue->in_order)
	{
		QueuedEntry *entry =
			dlist_container(QueuedEntry, in_queue, iterator.cur);

		for (uint32 i = 0; i < entry->n_messages; i++)
			if (entry->messages[i].state == MESSAGE_AVAILABLE &&
				entry->messages[i].attempts > 0)
				queued_message_make_available(&entry->messages[i]);
	}
}

void
queued_message_reserve(QueuedMessage *queued, ReservingXact *reserver)
{
	/* A reservation is replaced only if ROLLBACK TO has undone it. */
	Assert(queued->state != MESSAGE_RESERVED || queued->is_undone); /* I8 */

	leave_state(queued);
	queued->state = MESSAGE_RESERVED;
	queued->reserver = reserver;
	dlist_push_tail(&reserver->messages, &queued->node);

	/* The xact may go on to the key's next message. */
	if (queued->key != NULL && queued->key->loaded_end == &queued->in_key)
		key_set_to_load(queued->entry->queue, queued->key,
						key_has_unloaded(queued->key));
}

void
queued_message_delay(QueuedMessage *queued, TimestampTz until)
{
	ReceiverQueue *queue = queued->entry->queue;

	leave_state(queued);
	queued->state = MESSAGE_DELAYED;
	queued->delayed_until = until;
	pairingheap_add(&queue->delayed, &queued->in_delayed);
	note_if_failing(queue, queued->key);

	/* A session that waits has to scan again for its key to be parked. */
	if (queued->key != NULL && queue->all_keys_are_reserved)
		queue->version++;
}

QueuedMessage *
receiver_queue_first_delayed(ReceiverQueue *queue)
{
	if (pairingheap_is_empty(&queue->delayed))
		return NULL;
	return pairingheap_container(QueuedMessage, in_delayed,
								 pairingheap_first(&queue->delayed));
}

void
queued_message_set_reason(QueuedMessage *queued, const char *reason)
{
	if (queued->reason != NULL)
		pfree(queued->reason);
	queued->reason =
		reason ? MemoryContextStrdup(queued->entry->queue->memory, reason)
			   : NULL;
}

static void
leave_key(ReceiverQueue *queue, QueuedMessage *queued)
{
	KeyQueue *key = queued->key;

	if (key->loaded_end == &queued->in_key)
		key->loaded_end = queued->in_key.prev;
	dlist_delete(&queued->in_key);
	if (queued->entry->source == ENTRY_PARKED)
	{
		key->n_loaded--;
		key_set_to_load(queue, key, key_has_unloaded(key));
	}
	note_if_failing(queue, key);
	receiver_queue_release_key(queue, key);
	queue->version++;
}

void
queued_message_close(QueuedMessage *queued, MessageState state)
{
	QueuedEntry *entry = queued->entry;
	ReceiverQueue *queue = entry->queue;
	bool was_open = queued_message_is_open(queued);

	Assert(state >= MESSAGE_CLAIMED);
	if (was_open)
		leave_state(queued);
	queued->state = state;
	if (!was_open)
		return;

	queued_message_set_reason(queued, NULL);
	if (queued->key != NULL)
		leave_key(queue, queued);
	if (entry->source != ENTRY_FROM_BROKER && state != MESSAGE_DONE)
	{
		set_membership(&queue->finished, &entry->in_finished,
					   &entry->is_finished, true);
		loop_run_again();
	}
	if (--entry->n_open == 0)
	{
		queue->n_in_open_entries -= entry->n_messages;
		if (entry->source == ENTRY_PARKED)
			queue->loaded_bytes -= entry->received->size;
		queue->bytes -= entry->received->size;
		Assert(queue->bytes >= queue->untouched_bytes);
		received_entry_free(entry->received);
		entry->received = NULL;
	}
}

/* FNV-1a.  It is stored with parked messages, so it must never change. */
static int64
hash_key(Bytes key, int32 match)
{
	uint64 hash = UINT64CONST(0xcbf29ce484222325) ^ (uint64) match << 32;

	for (size_t i = 0; i < key.len; i++)
		hash = (hash ^ key.data[i]) * UINT64CONST(0x100000001b3);
	return (int64) hash;
}

static void
add_message(ReceiverQueue *queue, QueuedMessage *queued, const Message *message)
{
	Bytes key =
		message->ordering_key.data ? message->ordering_key : message->key;

	queued->serial = queue->next_serial++;
	dlist_push_tail(&queue->available, &queued->node);
	queue->n_available++;
	if (key.data == NULL)
		return;

	queued->key = receiver_queue_key(
		queue, hash_key(key, message_id_match(&queued->entry->id)));
	dlist_push_tail(&queued->key->messages, &queued->in_key);
	note_if_failing(queue, queued->key);
}

/* The caller has to add its messages. */
static void
init_entry(ReceiverQueue *queue, QueuedEntry *entry, EntrySource source,
		   ReceivedEntry *received)
{
	*entry = (QueuedEntry){.id = entry->id,
						   .source = source,
						   .queue = queue,
						   .received = received,
						   .is_batch = received->is_batch,
						   .n_messages = received->n_messages,
						   .n_open = received->n_messages};
	entry->messages = MemoryContextAllocZero(
		queue->memory, sizeof(QueuedMessage) * entry->n_messages);
	for (uint32 i = 0; i < entry->n_messages; i++)
		entry->messages[i].entry = entry;

	entry->n_other_chunks = received->n_other_chunks;
	if (entry->n_other_chunks > 0)
	{
		entry->other_chunks = MemoryContextAlloc(
			queue->memory, sizeof(Position) * entry->n_other_chunks);
		memcpy(entry->other_chunks, received->other_chunks,
			   sizeof(Position) * entry->n_other_chunks);
	}

	dlist_push_tail(&queue->in_order, &entry->in_queue);
	queue->bytes += received->size;
	queue->untouched_bytes += received->size;
	queue->n_in_open_entries += entry->n_messages;
	queue->version++;
}

static void
fill_entry(ReceiverQueue *queue, QueuedEntry *entry, EntrySource source,
		   ReceivedEntry *received)
{
	init_entry(queue, entry, source, received);
	for (uint32 i = 0; i < entry->n_messages; i++)
		add_message(queue, &entry->messages[i], &received->messages[i]);
}

QueuedMessage *
receiver_queue_add_redriven(ReceiverQueue *queue, const MessageId *id,
							ReceivedEntry *received)
{
	QueuedEntry *entry = hash_search(queue->entries, id, HASH_ENTER, NULL);

	fill_entry(queue, entry, ENTRY_REDRIVEN, received);
	return entry->messages;
}

QueuedMessage *
receiver_queue_add_parked(ReceiverQueue *queue, KeyQueue *key,
						  const MessageId *id, int64 number,
						  ReceivedEntry *received)
{
	QueuedEntry *entry =
		hash_search(queue->parked_entries, id, HASH_ENTER, NULL);
	QueuedMessage *queued;

	init_entry(queue, entry, ENTRY_PARKED, received);
	entry->parked_number = number;
	queue->loaded_bytes += received->size;
	mark_touched(entry);

	queued = entry->messages;
	queued->serial = queue->next_parked_serial++;
	insert_available(queue, queued);
	queue->n_available++;

	queued->key = key;
	dlist_insert_after(key->loaded_end, &queued->in_key);
	key->loaded_end = &queued->in_key;
	key->n_loaded++;
	return queued;
}

/*
 * Reopen the members that the broker reported as acknowledged and no longer
 * does: the txn in which they were pending has aborted.  This keeps or frees
 * "received".
 */
static void
reopen_reported_acks(QueuedEntry *entry, ReceivedEntry *received)
{
	for (uint32 i = 0; i < Min(received->n_messages, entry->n_messages); i++)
	{
		if (!entry->messages[i].is_reported_acked || received->already_acked[i])
			continue;
		Assert(!queued_message_is_open(&entry->messages[i]));
		if (entry->n_open++ == 0)
		{
			entry->received = received;
			entry->queue->bytes += received->size;
			entry->queue->n_in_open_entries += entry->n_messages;
		}
		entry->messages[i] = (QueuedMessage){.entry = entry};
		add_message(entry->queue, &entry->messages[i], &received->messages[i]);
		entry->queue->version++;
	}
	if (entry->received != received)
		received_entry_free(received);
}

QueuedEntry *
receiver_queue_add(ReceiverQueue *queue, const MessageId *id,
				   ReceivedEntry *received)
{
	bool found;
	QueuedEntry *entry = hash_search(queue->entries, id, HASH_ENTER, &found);
	uint32 n_members = received->n_messages;
	bool *already_acked =
		memcpy(palloc(n_members), received->already_acked, n_members);

	if (found)
		reopen_reported_acks(entry, received);
	else
		fill_entry(queue, entry, ENTRY_FROM_BROKER, received);
	entry->is_from_current_consumer = true;

	for (uint32 i = 0; i < Min(n_members, entry->n_messages); i++)
	{
		QueuedMessage *queued = &entry->messages[i];

		entry->is_partly_acked |= already_acked[i];
		if (!already_acked[i] || !queued_message_is_open(queued) ||
			queued->was_staged_as_member)
			continue;
		queued_message_close(queued, MESSAGE_DONE);
		queued->is_reported_acked = true;
	}
	pfree(already_acked);
	return entry;
}

void
receiver_queue_remove(QueuedEntry *entry)
{
	for (uint32 i = 0; i < entry->n_messages; i++)
		queued_message_close(&entry->messages[i], MESSAGE_DONE);
	Assert(entry->n_open == 0 && entry->received == NULL);

	dlist_delete(&entry->in_queue);
	if (entry->is_in_ack_queue)
		dlist_delete(&entry->in_ack_queue);
	if (entry->is_in_delivery)
		dlist_delete(&entry->delivery_node);
	if (entry->is_finished)
		dlist_delete(&entry->in_finished);
	if (entry->other_chunks != NULL)
		pfree(entry->other_chunks);
	pfree(entry->messages);
	(void) hash_search(entry->source == ENTRY_PARKED
						   ? entry->queue->parked_entries
						   : entry->queue->entries,
					   &entry->id, HASH_REMOVE, NULL);
}

QueuedMessage *
receiver_queue_find(ReceiverQueue *queue, const MessageId *id)
{
	MessageId key = *id;
	QueuedEntry *entry = NULL;

	if (hash_get_num_entries(queue->parked_entries) > 0)
		entry = hash_search(queue->parked_entries, id, HASH_FIND, NULL);
	if (!message_id_is_redriven(id))
		key.batch_index = 0;
	if (entry == NULL)
		entry = hash_search(queue->entries, &key, HASH_FIND, NULL);
	return entry != NULL ? queued_entry_member(entry, id->batch_index) : NULL;
}

/*
 * Drop the partition's untouched entries, since the broker may now send them
 * to another consumer.  Only those after the last touched one go: an entry
 * that is dropped and comes again must not end up behind a later one that was
 * kept.
 */
void
receiver_queue_lose_partition(ReceiverQueue *queue, int32 partition)
{
	dlist_node *node = queue->in_order.head.prev;
	bool keeping = false;

	while (node != &queue->in_order.head)
	{
		QueuedEntry *entry = dlist_container(QueuedEntry, in_queue, node);

		node = node->prev;
		if (entry->source != ENTRY_FROM_BROKER ||
			entry->id.partition != partition)
			continue;
		entry->is_from_current_consumer = false;
		keeping |= entry->is_touched;
		if (!keeping)
			receiver_queue_remove(entry);
	}
}

/*
 * Remove the entries below a position that the broker has passed.  Another
 * consumer may have acknowledged them while ours was closed.
 */
void
receiver_queue_remove_below(ReceiverQueue *queue, int32 partition,
							Position floor)
{
	dlist_mutable_iter iterator;

	dlist_foreach_modify(iterator, &queue->in_order)
	{
		QueuedEntry *entry =
			dlist_container(QueuedEntry, in_queue, iterator.cur);

		if (entry->source == ENTRY_FROM_BROKER &&
			entry->id.partition == partition &&
			position_compare(entry->id.position, floor) < 0)
			receiver_queue_remove(entry);
	}
}
