/*-------------------------------------------------------------------------
 *
 * reservation.c
 *	  Deciding which transaction gets which message.
 *
 * A message is reserved for a transaction from hand-out until that ends, and
 * then simply becomes available again.  The relay is not told whether it was
 * acknowledged, and does not need to be: the inbox is checked just before
 * every hand-out, and is the only authority.  So reservations spare rivals
 * wasted work and keep keys in order, but losing them in a restart applies
 * nothing twice.
 *
 * A transaction may have a message only if it holds all open ones before it
 * with the same key.  A claim frees its key as soon as it is visible, durable
 * or not: whatever is done with the next message commits later in the same
 * WAL, and cannot survive a crash or a failover that the claim does not.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/reservation.h"
#include "relay/turn.h"
#include "store/inbox.h"
#include "store/record.h"
#include "store/tables.h"

/* A response is complete once it has passed this size. */
#define FULL_RESPONSE_BYTES (16 * 1024 * 1024)

#define LONGEST_DEFAULT_DELAY_MS 60000

/* One pass over the available offers, for one request. */
typedef struct Walk
{
	uint64 number;
	Holder *holder;
	const Request *request;
	ByteBuffer *response;
	int n_given;
} Walk;

static void
apply_claim(void *arg, const Claim *claim)
{
	Entry *entry = arg;
	Offer *offer;

	if (claim->batch_index >= entry->n_offers ||
		!offer_is_open(offer = &entry->offers[claim->batch_index]))
		return;

	if (claim->committed)
		offer_close(offer, OFFER_CLAIMED);
	else if (offer->state != OFFER_RESERVED || offer->is_undone)
		offer_reserve(offer, holder_for_claim(claim->xid));
}

void
reservation_check_inbox(Entry *entry)
{
	if (tables_exist())
		inbox_visit_entry(&entry->id, apply_claim, entry);
}

static void
check_inbox(const Walk *walk, Entry *entry)
{
	if (entry->checked_in_walk != walk->number)
		reservation_check_inbox(entry);
	entry->checked_in_walk = walk->number;
}

static bool
wants_more(const Walk *walk)
{
	return walk->n_given < walk->request->max_messages &&
		   walk->response->len < FULL_RESPONSE_BYTES;
}

static void
give(Walk *walk, Offer *offer)
{
	const Arrival *arrival = offer->entry->arrival;
	MessageId id = offer_id(offer);

	offer_reserve(offer, walk->holder);
	offer->call_number = walk->request->call_number;
	offer->lease_us = walk->request->lease_us;
	offer->delayed_until = turn_time + offer->lease_us;
	offer->given_in_walk = walk->number;
	offer->attempts++;
	offer_set_reason(offer, NULL);

	message_id_put(walk->response, &id);
	buffer_put_u32(walk->response, offer->attempts);
	buffer_put_sized(walk->response, arrival->schema_version);
	record_put(walk->response, 0, &arrival->messages[id.batch_index]);
	walk->n_given++;
}

static Offer *
previous_of_key(const Offer *offer)
{
	if (offer->in_key.prev == &offer->key->offers.head)
		return NULL;
	return dlist_container(Offer, in_key, offer->in_key.prev);
}

static bool
key_is_free(const Walk *walk, Offer *offer)
{
	Offer *earlier;

	if (offer->key == NULL)
		return true;
	if (offer->key->blocked_in_walk == walk->number)
		return false;

	earlier = previous_of_key(offer);
	while (earlier != NULL && earlier->given_in_walk != walk->number)
	{
		if (earlier->state == OFFER_RESERVED &&
			holders_are_same(earlier->holder, walk->holder))
			earlier = previous_of_key(earlier);
		else if (earlier->state == OFFER_DELAYED &&
				 earlier->entry->checked_in_walk != walk->number)
		{
			/* A lease or a delay may have been ended by a claim. */
			check_inbox(walk, earlier->entry);
			if (!offer_is_open(offer))
				return false;
			earlier = previous_of_key(offer);
		}
		else
		{
			offer->key->blocked_in_walk = walk->number;
			return false;
		}
	}
	return true;
}

static int
compare_serials(const ListCell *a, const ListCell *b)
{
	return ((Offer *) lfirst(a))->serial < ((Offer *) lfirst(b))->serial ? -1
																		 : 1;
}

/* What a rolled-back savepoint received comes first. */
static void
give_undone_again(Walk *walk, const Stock *stock)
{
	Holder *holder = walk->holder;
	uint32 call_number = walk->request->call_number;
	List *undone = NIL;
	dlist_iter iterator;
	ListCell *cell;

	if (call_number > holder->last_call_number && !holder->has_undone_offers)
		return;

	holder->has_undone_offers = false;
	dlist_foreach(iterator, &holder->offers)
	{
		Offer *offer = dlist_container(Offer, node, iterator.cur);

		offer->is_undone |= offer->call_number >= call_number;
		holder->has_undone_offers |= offer->is_undone;
		if (offer->is_undone && offer->entry->stock == stock)
			undone = lappend(undone, offer);
	}

	list_sort(undone, compare_serials);
	foreach(cell, undone)
	{
		Offer *offer = lfirst(cell);

		if (!wants_more(walk) || !offer->is_undone || !key_is_free(walk, offer))
			continue;
		check_inbox(walk, offer->entry);
		if (offer->is_undone && offer_is_exhausted(offer))
			offer_make_available(offer);
		else if (offer->is_undone)
			give(walk, offer);
	}
}

int
reservation_hand_out(Stock *stock, Holder *holder, const Request *request,
					 ByteBuffer *response)
{
	static uint64 n_walks;
	Walk walk = {++n_walks, holder, request, response};
	dlist_node *cursor = &stock->cursor;

	give_undone_again(&walk, stock);
	holder->last_call_number = request->call_number;
	holder->is_lenient = request->is_lenient;

	/* Checking the inbox can take any offer off the list, but not this node. */
	dlist_push_head(&stock->available, cursor);
	while (wants_more(&walk) && dlist_has_next(&stock->available, cursor))
	{
		Offer *offer = dlist_container(Offer, node, cursor->next);

		dlist_delete(cursor);
		dlist_insert_after(&offer->node, cursor);
		if (!key_is_free(&walk, offer))
			continue;
		check_inbox(&walk, offer->entry);
		if (offer->state == OFFER_AVAILABLE && !offer_is_exhausted(offer))
			give(&walk, offer);
	}
	dlist_delete(cursor);

	if (walk.n_given == 0 && stock->n_available > 0 &&
		(!stock->is_jammed || stock->has_exhausted))
		turn_again();
	stock->is_jammed = walk.n_given == 0 && stock->n_available > 0;
	return walk.n_given;
}

static int64
default_delay_us(const Offer *offer, int64 retry_delay_ms)
{
	int64 delay_ms = retry_delay_ms;

	for (int i = 1;
		 i < Min(offer->attempts, 32) && delay_ms < LONGEST_DEFAULT_DELAY_MS;
		 i++)
		delay_ms = Min(2 * delay_ms, LONGEST_DEFAULT_DELAY_MS);
	return MS_TO_USECS(delay_ms);
}

/* A message that another transaction holds is not the caller's to give. */
void
reservation_give_back(Stock *stock, const Holder *holder,
					  const Request *request)
{
	Offer *offer = stock_find(stock, &request->message);
	int64 delay_us = request->delay_us;

	if (offer == NULL || !offer_is_open(offer) ||
		(offer->state == OFFER_RESERVED &&
		 !holders_are_same(offer->holder, holder)))
		return;

	if (delay_us == DEFAULT_DELAY)
		delay_us =
			default_delay_us(offer, request->subscription.retry_delay_ms);
	offer->lease_us = 0;
	offer_set_reason(offer, request->reason[0] ? request->reason : NULL);
	offer_delay(offer, turn_time + (offer_is_exhausted(offer) ? 0 : delay_us));
	turn_again();
}

void
reservation_release(Holder *holder, uint32 committed_receives)
{
	while (!dlist_is_empty(&holder->offers))
	{
		Offer *offer = dlist_head_element(Offer, node, &holder->offers);

		offer->attempts -= holder->is_lenient;

		/* One known by its XID alone leaves a lease running as it was. */
		if (offer->lease_us > 0 && holder->xact.number == 0)
			offer_delay(offer, offer->delayed_until);
		else if (offer->lease_us > 0 && !offer->is_undone &&
				 offer->call_number <= committed_receives)
			offer_delay(offer, turn_time + offer->lease_us);
		else
			offer_make_available(offer);
	}
}

void
reservation_end_delays(Stock *stock)
{
	while (!dlist_is_empty(&stock->delayed))
	{
		Offer *offer = dlist_head_element(Offer, node, &stock->delayed);

		if (!turn_is_due(offer->delayed_until))
			break;
		offer_make_available(offer);
	}
}
