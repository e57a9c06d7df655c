/*-------------------------------------------------------------------------
 *
 * dead_letters.c
 *	  Making dead letters, and offering the redriven ones again.
 *
 * A message that comes back from its last attempt is handed to nobody, and
 * holds up its key until the relay has claimed it and stored it, in one
 * transaction.
 *
 * A redriven letter joins the stock as a message that the broker never sent.
 * Its row stays until a claim on its new id has committed, so it is applied
 * once.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"

#include "relay/acks.h"
#include "relay/dead_letters.h"
#include "relay/reservation.h"
#include "relay/turn.h"
#include "store/dead_letters.h"
#include "store/inbox.h"

#define REDRIVEN_POLL_MS 500
#define MAX_REDRIVEN_IN_STOCK 1000
#define MAX_REDRIVEN_BYTES (16 * 1024 * 1024)

static bool
store_letter(Offer *offer)
{
	const Arrival *arrival = offer->entry->arrival;
	DeadLetter letter = {
		.id = offer_id(offer),
		.failed_at = turn_time,
		.attempts = offer->attempts,
		.error = offer->reason
					 ? offer->reason
					 : "its transaction ended without acknowledging it",
		.schema_version = arrival->schema_version,
	};
	ClaimResult result;

	inbox_claim(&letter.id, 1, &result);
	if (result != CLAIM_MADE)
		return false;
	letter.message = arrival->messages[letter.id.batch_index];
	dead_letter_add(&letter);
	return true;
}

static void
store_exhausted(Stock *stock)
{
	List *exhausted = NIL;
	List *stored = NIL;
	TransactionId xid;
	dlist_iter iterator;
	ListCell *cell;

	dlist_foreach(iterator, &stock->available)
		if (offer_is_exhausted(dlist_container(Offer, node, iterator.cur)))
			exhausted =
				lappend(exhausted, dlist_container(Offer, node, iterator.cur));

	/* Most of them were acknowledged at that last attempt. */
	stock->has_exhausted = false;
	foreach(cell, exhausted)
	{
		Offer *offer = lfirst(cell);

		if (offer->state == OFFER_AVAILABLE)
			reservation_check_inbox(offer->entry);
		if (offer->state != OFFER_AVAILABLE)
			continue;
		if (store_letter(offer))
			stored = lappend(stored, offer);
		else
			stock->has_exhausted = true;
	}

	xid = GetTopTransactionIdIfAny();
	turn_commit_xact();
	foreach(cell, stored)
		acks_release_claim(lfirst(cell), xid);
	turn_again();
}

static void
note_if_committed(void *arg, const Claim *claim)
{
	*(bool *) arg |= claim->committed;
}

/* Returns true if there are any left. */
static bool
offer_redriven(Subscription *subscription)
{
	Stock *stock = &subscription->stock;
	int n_offered = 0;
	int64 n_bytes = 0;
	TableScan scan;

	dead_letters_scan(&scan, RowExclusiveLock, &subscription->def.id);
	while (n_offered < MAX_REDRIVEN_IN_STOCK && n_bytes < MAX_REDRIVEN_BYTES &&
		   scan_next(&scan))
	{
		DeadLetter letter;
		bool is_applied = false;
		Offer *offer;

		dead_letter_get_header(&scan, &letter);
		if (!letter.is_redriven)
			continue;
		inbox_visit_entry(&letter.id, note_if_committed, &is_applied);
		if (is_applied)
		{
			(void) scan_try_delete(&scan);
			continue;
		}

		if ((offer = stock_find(stock, &letter.id)) == NULL)
		{
			dead_letter_get_contents(&scan, &letter);
			offer = stock_add(stock, &letter.id,
							  arrival_from_message(&letter.message,
												   letter.schema_version))
						->offers;
			offer->entry->is_held = false;
		}
		n_offered++;
		n_bytes += offer->entry->arrival ? offer->entry->arrival->size : 0;
	}
	scan_end(&scan);
	return n_offered > 0;
}

void
dead_letters_advance(Subscription *subscription)
{
	SubscriptionDef current;

	/* The acknowledgements find their feed by number, and need one to exist. */
	if (subscription->feeds == NIL || subscription->declared_by.number != 0)
		return;

	if (subscription->stock.has_exhausted &&
		subscription_try_lock(subscription, &current))
		store_exhausted(&subscription->stock);
	if (turn_is_due(subscription->redrive_at) && turn_begin_xact() &&
		tables_exist())
		subscription->redrive_at = offer_redriven(subscription)
									   ? turn_time_plus_ms(REDRIVEN_POLL_MS)
									   : DT_NOEND;
}
