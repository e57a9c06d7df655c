/*-------------------------------------------------------------------------
 *
 * holder.c
 *	  The transactions for which messages are reserved.
 *
 * A transaction that receives may never get an XID, so its session numbers it,
 * and at its end publishes that number and wakes the relay.  Nothing is sent,
 * so nothing can fail or be lost there.  The relay sweeps after it has read a
 * turn's requests and before it serves them, so a request finds released
 * whatever ended before it was made.
 *
 * A transaction that has only acknowledged, or is prepared, is known by its
 * XID, which the relay finds on its claims or in its session's slot.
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

typedef struct Ending
{
	bool has_ended;
	uint32 committed_receives;
	TransactionId prepared_xid;
} Ending;

static Ending
read_ending(SessionXact xact)
{
	SessionSlot *session = &pulsar_shared->sessions[xact.session];
	Ending ending = {0};

	SpinLockAcquire(&session->mutex);
	if (session->last_ended == xact.number)
		ending =
			(Ending){true, session->committed_receives, session->prepared_xid};
	ending.has_ended = session->last_ended >= xact.number;
	SpinLockRelease(&session->mutex);
	return ending;
}

bool
session_xact_is_running(SessionXact xact)
{
	return xact.number != 0 && !read_ending(xact).has_ended;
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

static Ending
check_holder(Holder *holder)
{
	Ending ending = {0};

	if (holder->xact.number != 0 && !holder->is_prepared)
	{
		ending = read_ending(holder->xact);
		if (!TransactionIdIsValid(ending.prepared_xid))
			return ending;
		holder->is_prepared = true;
		holder->prepared_receives = ending.committed_receives;
		holder->xid = ending.prepared_xid;
	}

	(void) turn_time_plus_ms(CLAIM_POLL_MS);
	ending.has_ended =
		turn_begin_xact() && !TransactionIdIsInProgress(holder->xid);
	ending.committed_receives =
		ending.has_ended && TransactionIdDidCommit(holder->xid)
			? holder->prepared_receives
			: 0;
	return ending;
}

void
holders_sweep(void (*release)(Holder *holder, uint32 committed_receives))
{
	dlist_mutable_iter iterator;

	dlist_foreach_modify(iterator, &holders)
	{
		Holder *holder = dlist_container(Holder, node, iterator.cur);
		Ending ending = check_holder(holder);

		if (!ending.has_ended)
			continue;
		release(holder, ending.committed_receives);
		dlist_delete(&holder->node);
		pfree(holder);
	}
}
