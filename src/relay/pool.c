/*-------------------------------------------------------------------------
 *
 * pool.c
 *	  The messages that the relay holds for one subscription.
 *
 * This is only the data structure.  Who may have which message is decided in
 * reservation.c, and what the broker is told in acks.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "relay/pool.h"

static HTAB *
create_table(MemoryContext memory, Size key_size, Size entry_size)
{
	HASHCTL control = {
		.keysize = key_size, .entrysize = entry_size, .hcxt = memory};

	return hash_create("pg_pulsar pool", 64, &control,
					   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

void
pool_init(Pool *pool, MemoryContext memory)
{
	memset(pool, 0, sizeof(Pool));
	pool->memory = memory;
	pool->entries = create_table(memory, sizeof(MessageId), sizeof(Entry));
	pool->keys = create_table(memory, sizeof(uint64), sizeof(KeyQueue));
	dlist_init(&pool->in_order);
	dlist_init(&pool->available);
	dlist_init(&pool->delayed);
	dlist_init(&pool->ack_queue);
	dlist_init(&pool->ride);
}

void
pool_clear(Pool *pool)
{
	while (!dlist_is_empty(&pool->in_order))
		pool_remove(dlist_head_element(Entry, in_pool, &pool->in_order));
}

static void
touch(Entry *entry)
{
	if (!entry->is_touched)
		entry->pool->untouched_bytes -= entry->arrival->size;
	entry->is_touched = true;
}

/* Take an open offer out of the list that its state implies. */
static void
leave_state(Offer *offer)
{
	Pool *pool = offer->entry->pool;

	touch(offer->entry);
	dlist_delete(&offer->node);
	if (offer->state == OFFER_AVAILABLE)
		pool->n_available--;
	if (pool->last_returned == offer)
		pool->last_returned = NULL;
	offer->holder = NULL;
	offer->is_undone = false;
}

void
offer_make_available(Offer *offer)
{
	Pool *pool = offer->entry->pool;
	dlist_node *before = &pool->available.head;

	leave_state(offer);

	/* Offers mostly come back in order, each after the one before. */
	if (pool->last_returned != NULL &&
		pool->last_returned->serial < offer->serial)
		before = &pool->last_returned->node;
	while (before->next != &pool->available.head &&
		   dlist_container(Offer, node, before->next)->serial < offer->serial)
		before = before->next;
	dlist_insert_after(before, &offer->node);

	offer->state = OFFER_AVAILABLE;
	offer->lease_us = 0;
	pool->last_returned = offer;
	pool->n_available++;
	pool->version++;
}

void
offer_reserve(Offer *offer, Holder *holder)
{
	leave_state(offer);
	offer->state = OFFER_RESERVED;
	offer->holder = holder;
	dlist_push_tail(&holder->offers, &offer->node);
}

void
offer_delay(Offer *offer, TimestampTz until)
{
	dlist_head *delayed = &offer->entry->pool->delayed;
	dlist_node *after = &delayed->head;

	leave_state(offer);
	while (after->prev != &delayed->head &&
		   dlist_container(Offer, node, after->prev)->delayed_until > until)
		after = after->prev;
	dlist_insert_before(after, &offer->node);
	offer->state = OFFER_DELAYED;
	offer->delayed_until = until;
}

void
offer_close(Offer *offer, OfferState state)
{
	Entry *entry = offer->entry;
	Pool *pool = entry->pool;
	bool was_open = offer_is_open(offer);

	if (was_open)
		leave_state(offer);
	offer->state = state;
	if (!was_open)
		return;

	if (offer->key != NULL)
	{
		dlist_delete(&offer->in_key);
		if (dlist_is_empty(&offer->key->offers))
			(void) hash_search(pool->keys, &offer->key->hash, HASH_REMOVE,
							   NULL);
		pool->version++;
	}
	if (--entry->n_open == 0)
	{
		pool->bytes -= entry->arrival->size;
		arrival_free(entry->arrival);
		entry->arrival = NULL;
	}
}

static void
add_offer(Pool *pool, Offer *offer, const Message *message)
{
	Bytes key =
		message->ordering_key.data ? message->ordering_key : message->key;
	uint64 hash;
	bool found;

	offer->serial = pool->n_arrived++;
	dlist_push_tail(&pool->available, &offer->node);
	pool->n_available++;
	if (key.data == NULL)
		return;

	hash = hash_bytes_extended(key.data, key.len, 0);
	offer->key = hash_search(pool->keys, &hash, HASH_ENTER, &found);
	if (!found)
	{
		dlist_init(&offer->key->offers);
		offer->key->blocked_in_walk = 0;
	}
	dlist_push_tail(&offer->key->offers, &offer->in_key);
}

static void
fill_entry(Pool *pool, Entry *entry, Arrival *arrival)
{
	*entry = (Entry){.id = entry->id,
					 .pool = pool,
					 .arrival = arrival,
					 .is_batch = arrival->is_batch,
					 .n_offers = arrival->n_messages,
					 .n_open = arrival->n_messages};
	entry->offers =
		MemoryContextAllocZero(pool->memory, sizeof(Offer) * entry->n_offers);
	for (uint32 i = 0; i < entry->n_offers; i++)
	{
		entry->offers[i].entry = entry;
		add_offer(pool, &entry->offers[i], &arrival->messages[i]);
	}

	entry->n_other_chunks = arrival->n_other_chunks;
	if (entry->n_other_chunks > 0)
	{
		entry->other_chunks = MemoryContextAlloc(
			pool->memory, sizeof(Position) * entry->n_other_chunks);
		memcpy(entry->other_chunks, arrival->other_chunks,
			   sizeof(Position) * entry->n_other_chunks);
	}

	dlist_push_tail(&pool->in_order, &entry->in_pool);
	pool->bytes += arrival->size;
	pool->untouched_bytes += arrival->size;
	pool->version++;
}

Entry *
pool_add(Pool *pool, const MessageId *id, Arrival *arrival)
{
	bool found;
	Entry *entry = hash_search(pool->entries, id, HASH_ENTER, &found);
	uint32 n_members = arrival->n_messages;
	bool *already_acked =
		memcpy(palloc(n_members), arrival->already_acked, n_members);

	if (found)
		arrival_free(arrival);
	else
		fill_entry(pool, entry, arrival);
	entry->is_held = true;

	for (uint32 i = 0; i < Min(n_members, entry->n_offers); i++)
	{
		entry->is_partly_acked |= already_acked[i];
		if (already_acked[i] && offer_is_open(&entry->offers[i]))
			offer_close(&entry->offers[i], OFFER_DONE);
	}
	pfree(already_acked);
	return entry;
}

void
pool_remove(Entry *entry)
{
	for (uint32 i = 0; i < entry->n_offers; i++)
		offer_close(&entry->offers[i], OFFER_DONE);

	dlist_delete(&entry->in_pool);
	if (entry->is_queued)
		dlist_delete(&entry->in_queue);
	if (entry->is_boarded)
		dlist_delete(&entry->in_ride);
	if (entry->other_chunks != NULL)
		pfree(entry->other_chunks);
	pfree(entry->offers);
	(void) hash_search(entry->pool->entries, &entry->id, HASH_REMOVE, NULL);
}

Offer *
pool_find(Pool *pool, const MessageId *id)
{
	MessageId key = *id;
	Entry *entry;

	key.batch_index = 0;
	entry = hash_search(pool->entries, &key, HASH_FIND, NULL);
	return entry != NULL && id->batch_index < entry->n_offers
			   ? &entry->offers[id->batch_index]
			   : NULL;
}

/*
 * What nobody has seen is dropped, since the broker may now give it to another
 * consumer.  But only from the end: an entry that is dropped and comes again
 * must not fall behind a later one that was kept.
 */
void
pool_lose_partition(Pool *pool, int32 partition)
{
	dlist_node *node = pool->in_order.head.prev;
	bool keeping = false;

	while (node != &pool->in_order.head)
	{
		Entry *entry = dlist_container(Entry, in_pool, node);

		node = node->prev;
		if (entry->id.partition != partition)
			continue;
		entry->is_held = false;
		keeping |= entry->is_touched;
		if (!keeping)
			pool_remove(entry);
	}
}

/* Another consumer acknowledged these while we had lost them. */
void
pool_remove_below(Pool *pool, int32 partition, Position floor)
{
	dlist_mutable_iter iterator;

	dlist_foreach_modify(iterator, &pool->in_order)
	{
		Entry *entry = dlist_container(Entry, in_pool, iterator.cur);

		if (entry->id.partition == partition &&
			position_compare(entry->id.position, floor) < 0)
			pool_remove(entry);
	}
}
