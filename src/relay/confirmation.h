/*-------------------------------------------------------------------------
 *
 * confirmation.h
 *	  Making sure that an ending has reached each of its partitions.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_CONFIRMATION_H
#define RELAY_CONFIRMATION_H

#include "relay/outlets.h"

typedef struct Confirmation Confirmation;

/* The transaction must have ended that way.  Its partitions are added next. */
extern Confirmation *confirmation_create(Client *client, TxnId txn,
										 bool committed, uint64 patience_ms);
extern void confirmation_destroy(Confirmation *confirmation);

/*
 * "producer" is the one that sent there, or NULL if that is gone.  "first" is
 * where the first message was stored, or NULL if that is not known.  Without
 * "needs_proof", a partition passes unless something is found amiss.
 */
extern void confirmation_add(Confirmation *confirmation, const char *partition,
							 Producer *producer, const Position *first,
							 bool needs_proof);

/* Call once a turn, until it returns true. */
extern bool confirmation_advance(Confirmation *confirmation);

/* Then: whether some partition may never show the messages. */
extern bool confirmation_has_failed(const Confirmation *confirmation);

#endif /* RELAY_CONFIRMATION_H */
