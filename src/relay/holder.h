/*-------------------------------------------------------------------------
 *
 * holder.h
 *	  The transactions for which messages are reserved.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_HOLDER_H
#define RELAY_HOLDER_H

#include "access/transam.h"
#include "lib/ilist.h"

/* A session's transaction, as xact_number() numbers them. */
typedef struct SessionXact
{
	int session;
	uint64 number; /* 0: none */
} SessionXact;

typedef struct Holder
{
	dlist_node node;
	SessionXact xact;  /* none if it is known only by a claim */
	TransactionId xid; /* if it has one, as far as we know */
	bool is_prepared;  /* so its session has gone on to others */
	uint32 prepared_receives;
	dlist_head offers; /* in the order of handing out */
	uint32 last_call_number;
	bool has_undone_offers;
	bool is_lenient; /* see xact_begin_round() */
} Holder;

/* False for none. */
extern bool session_xact_is_running(SessionXact xact);

extern Holder *holder_for_session(SessionXact xact, TransactionId xid);
extern Holder *holder_for_claim(TransactionId xid);

static inline bool
holders_are_same(const Holder *a, const Holder *b)
{
	return a == b || (TransactionIdIsValid(a->xid) && a->xid == b->xid);
}

/*
 * Pass on, and then forget, the holders that have ended.  The calls numbered up
 * to "committed_receives" were part of a commit.
 */
extern void holders_sweep(void (*release)(Holder *holder,
										  uint32 committed_receives));

#endif /* RELAY_HOLDER_H */
