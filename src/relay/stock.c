/*-------------------------------------------------------------------------
 *
 * stock.c
 *	  The messages that the relay holds for one subscription.
 *
 * This is only the data structure.  Who may have which message is decided in
 * reservation.c, and what the broker is told in acks.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "relay/stock.h"

static HTAB *
create_table(MemoryContext memory, Size key_size, Size entry_size)
{
	HASHCTL control = {
		.keysize = key_size, .entrysize = entry_size, .hcxt = memory};

	return hash_create("pg_pulsar stock", 64, &control,
					   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

void
stock_init(Stock *stock, MemoryContext memory)
{
	memset(stock, 0, sizeof(Stock));
	stock->memory = memory;
	stock->entries = create_table(memory, sizeof(MessageId), sizeof(Entry));
	stock->keys = create_table(memory, sizeof(uint64), sizeof(KeyQueue));
	dlist_init(&stock->in_order);
	dlist_init(&stock->available);
	dlist_init(&stock->delayed);
	dlist_init(&stock->ack_queue);
	dlist_init(&stock->ride);
}

void
stock_clear(Stock *stock)
{
	while (!dlist_is_empty(&stock->in_order))
		stock_remove(dlist_head_element(Entry, in_stock, &stock->in_order));
}

static void
touch(Entry *entry)
{
	if (!entry->is_touched)
		entry->stock->untouched_bytes -= entry->arrival->size;
	entry->is_touched = true;
}

/* Take an open offer out of the list that its state implies. */
static void
leave_state(Offer *offer)
{
	Stock *stock = offer->entry->stock;

	touch(offer->entry);
	dlist_delete(&offer->node);
	if (offer->state == OFFER_AVAILABLE)
		stock->n_available--;
	if (stock->last_returned == offer)
		stock->last_returned = NULL;
	offer->holder = NULL;
	offer->is_undone = false;
}

void
offer_make_available(Offer *offer)
{
	Stock *stock = offer->entry->stock;
	dlist_node *before = &stock->available.head;

	leave_state(offer);

	/* Offers mostly come back in order, each after the one before. */
	if (stock->last_returned != NULL &&
		stock->last_returned->serial < offer->serial)
		before = &stock->last_returned->node;
	while (before->next != &stock->available.head &&
		   dlist_container(Offer, node, before->next)->serial < offer->serial)
		before = before->next;
	dlist_insert_after(before, &offer->node);

	offer->state = OFFER_AVAILABLE;
	offer->lease_us = 0;
	stock->has_exhausted |= offer_is_exhausted(offer);
	stock->last_returned = offer;
	stock->n_available++;
	stock->version++;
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
	dlist_head *delayed = &offer->entry->stock->delayed;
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
offer_set_reason(Offer *offer, const char *reason)
{
	if (offer->reason != NULL)
		pfree(offer->reason);
	offer->reason =
		reason ? MemoryContextStrdup(offer->entry->stock->memory, reason)
			   : NULL;
}

void
offer_close(Offer *offer, OfferState state)
{
	Entry *entry = offer->entry;
	Stock *stock = entry->stock;
	bool was_open = offer_is_open(offer);

	if (was_open)
		leave_state(offer);
	offer->state = state;
	if (!was_open)
		return;

	offer_set_reason(offer, NULL);
	if (offer->key != NULL)
	{
		dlist_delete(&offer->in_key);
		if (dlist_is_empty(&offer->key->offers))
			(void) hash_search(stock->keys, &offer->key->hash, HASH_REMOVE,
							   NULL);
		stock->version++;
	}
	if (--entry->n_open == 0)
	{
		stock->bytes -= entry->arrival->size;
		arrival_free(entry->arrival);
		entry->arrival = NULL;
	}
}

static void
add_offer(Stock *stock, Offer *offer, const Message *message)
{
	Bytes key =
		message->ordering_key.data ? message->ordering_key : message->key;
	uint64 hash;
	bool found;

	offer->serial = stock->n_arrived++;
	dlist_push_tail(&stock->available, &offer->node);
	stock->n_available++;
	if (key.data == NULL)
		return;

	hash = hash_bytes_extended(key.data, key.len, 0);
	offer->key = hash_search(stock->keys, &hash, HASH_ENTER, &found);
	if (!found)
	{
		dlist_init(&offer->key->offers);
		offer->key->blocked_in_walk = 0;
	}
	dlist_push_tail(&offer->key->offers, &offer->in_key);
}

static void
fill_entry(Stock *stock, Entry *entry, Arrival *arrival)
{
	*entry = (Entry){.id = entry->id,
					 .stock = stock,
					 .arrival = arrival,
					 .is_batch = arrival->is_batch,
					 .n_offers = arrival->n_messages,
					 .n_open = arrival->n_messages};
	entry->offers =
		MemoryContextAllocZero(stock->memory, sizeof(Offer) * entry->n_offers);
	for (uint32 i = 0; i < entry->n_offers; i++)
	{
		entry->offers[i].entry = entry;
		add_offer(stock, &entry->offers[i], &arrival->messages[i]);
	}

	entry->n_other_chunks = arrival->n_other_chunks;
	if (entry->n_other_chunks > 0)
	{
		entry->other_chunks = MemoryContextAlloc(
			stock->memory, sizeof(Position) * entry->n_other_chunks);
		memcpy(entry->other_chunks, arrival->other_chunks,
			   sizeof(Position) * entry->n_other_chunks);
	}

	dlist_push_tail(&stock->in_order, &entry->in_stock);
	stock->bytes += arrival->size;
	stock->untouched_bytes += arrival->size;
	stock->version++;
}

/* The transaction that these were pending in has aborted. */
static void
reopen_hearsay(Entry *entry, Arrival *arrival)
{
	for (uint32 i = 0; i < Min(arrival->n_messages, entry->n_offers); i++)
	{
		if (!entry->offers[i].is_hearsay || arrival->already_acked[i])
			continue;
		if (entry->n_open++ == 0)
		{
			entry->arrival = arrival;
			entry->stock->bytes += arrival->size;
		}
		entry->offers[i] = (Offer){.entry = entry};
		add_offer(entry->stock, &entry->offers[i], &arrival->messages[i]);
		entry->stock->version++;
	}
	if (entry->arrival != arrival)
		arrival_free(arrival);
}

Entry *
stock_add(Stock *stock, const MessageId *id, Arrival *arrival)
{
	bool found;
	Entry *entry = hash_search(stock->entries, id, HASH_ENTER, &found);
	uint32 n_members = arrival->n_messages;
	bool *already_acked =
		memcpy(palloc(n_members), arrival->already_acked, n_members);

	if (found)
		reopen_hearsay(entry, arrival);
	else
		fill_entry(stock, entry, arrival);
	entry->is_held = true;

	for (uint32 i = 0; i < Min(n_members, entry->n_offers); i++)
	{
		Offer *offer = &entry->offers[i];

		entry->is_partly_acked |= already_acked[i];
		if (!already_acked[i] || !offer_is_open(offer) ||
			offer->was_staged_alone)
			continue;
		offer_close(offer, OFFER_DONE);
		offer->is_hearsay = true;
	}
	pfree(already_acked);
	return entry;
}

void
stock_remove(Entry *entry)
{
	for (uint32 i = 0; i < entry->n_offers; i++)
		offer_close(&entry->offers[i], OFFER_DONE);

	dlist_delete(&entry->in_stock);
	if (entry->is_queued)
		dlist_delete(&entry->in_queue);
	if (entry->is_boarded)
		dlist_delete(&entry->in_ride);
	if (entry->other_chunks != NULL)
		pfree(entry->other_chunks);
	pfree(entry->offers);
	(void) hash_search(entry->stock->entries, &entry->id, HASH_REMOVE, NULL);
}

Offer *
stock_find(Stock *stock, const MessageId *id)
{
	MessageId key = *id;
	Entry *entry;

	key.batch_index = 0;
	entry = hash_search(stock->entries, &key, HASH_FIND, NULL);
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
stock_lose_partition(Stock *stock, int32 partition)
{
	dlist_node *node = stock->in_order.head.prev;
	bool keeping = false;

	while (node != &stock->in_order.head)
	{
		Entry *entry = dlist_container(Entry, in_stock, node);

		node = node->prev;
		if (entry->id.partition != partition)
			continue;
		entry->is_held = false;
		keeping |= entry->is_touched;
		if (!keeping)
			stock_remove(entry);
	}
}

/* Another consumer acknowledged these while we had lost them. */
void
stock_remove_below(Stock *stock, int32 partition, Position floor)
{
	dlist_mutable_iter iterator;

	dlist_foreach_modify(iterator, &stock->in_order)
	{
		Entry *entry = dlist_container(Entry, in_stock, iterator.cur);

		if (entry->id.partition == partition &&
			position_compare(entry->id.position, floor) < 0)
			stock_remove(entry);
	}
}
