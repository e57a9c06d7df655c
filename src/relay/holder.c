/*-------------------------------------------------------------------------
 *
 * holder.c
 *	  The transactions for which messages are reserved.
 *
 * A transaction that receives may never get an XID, so its session numbers it,
 * and at its end publishes that number and wakes the relay.  Nothing is sent,
 *so nothing can fail or be lost there.  The relay sweeps after it has read a
 *turn's requests and before it serves them, so a request finds released
 *whatever ended before it was made.
 *
 * A transaction that has only acknowledged, or is prepared, is known by its
 *XID, which the relay finds on its claims.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "storage/procarray.h"
#include "utils/memutils.h"

#include "relay/holder.h"
#include "relay/turn.h"

/* Whoever ends a claim wakes us, but a lost wake-up must not be for ever. */
#define CLAIM_POLL_MS 1000

static dlist_head holders = DLIST_STATIC_INIT(holders);

static bool
session_xact_has_ended(SessionXact xact, bool *committed)
{
	SessionSlot *session = &pulsar_shared->sessions[xact.session];
	bool ended;

	SpinLockAcquire(&session->mutex);
	ended = session->last_ended >= xact.number;
	*committed = session->last_committed == xact.number;
	SpinLockRelease(&session->mutex);
	return ended;
}

bool
session_xact_is_running(SessionXact xact)
{
	bool committed;

	return xact.number != 0 && !session_xact_has_ended(xact, &committed);
}

static Holder *
find_holder(SessionXact xact, TransactionId xid)
{
	Holder *holder;
	dlist_iter iterator;

	dlist_foreach(iterator, &holders)
	{
		holder = dlist_container(Holder, node, iterator.cur);
		if (holder->xact.number == xact.number &&
			(xact.number != 0 ? holder->xact.session == xact.session
							  : holder->xid == xid))
			return holder;
	}

	holder = MemoryContextAllocZero(TopMemoryContext, sizeof(Holder));
	holder->xact = xact;
	dlist_init(&holder->offers);
	dlist_push_tail(&holders, &holder->node);
	return holder;
}

Holder *
holder_for_session(SessionXact xact, TransactionId xid)
{
	Holder *holder = find_holder(xact, xid);

	holder->xid = xid;
	return holder;
}

Holder *
holder_for_claim(TransactionId xid)
{
	(void) turn_time_plus_ms(CLAIM_POLL_MS);
	return holder_for_session((SessionXact){0, 0}, xid);
}

static bool
has_ended(const Holder *holder, bool *committed)
{
	if (holder->xact.number != 0)
		return session_xact_has_ended(holder->xact, committed);

	*committed = false; /* which only matters to leases */
	(void) turn_time_plus_ms(CLAIM_POLL_MS);
	return turn_begin_xact() && !TransactionIdIsInProgress(holder->xid);
}

void
holders_sweep(void (*release)(Holder *holder, bool committed))
{
	dlist_mutable_iter iterator;

	dlist_foreach_modify(iterator, &holders)
	{
		Holder *holder = dlist_container(Holder, node, iterator.cur);
		bool committed;

		if (!has_ended(holder, &committed))
			continue;
		release(holder, committed);
		dlist_delete(&holder->node);
		pfree(holder);
	}
}
