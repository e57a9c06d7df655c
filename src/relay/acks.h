/*-------------------------------------------------------------------------
 *
 * acks.h
 *	  Telling the broker of acknowledgements that have committed.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_ACKS_H
#define RELAY_ACKS_H

#include "relay/load.h"
#include "relay/subscription.h"

/*
 * In a delivery: board, register the subscriptions that this returns, ride,
 * wait until none is riding, end the transaction, and land.
 */
extern List *acks_board(List *subscriptions, const Load *load);
extern void acks_ride(List *subscriptions, TxnId txn);
extern bool acks_are_riding(List *subscriptions);
extern void acks_land(List *subscriptions, bool committed);

/* Have a durable journal row's acknowledgements sent, unless they have been. */
extern void acks_release(List *subscriptions, Bytes acks);

/* The same for a claim found in the inbox, once that is durable. */
extern void acks_release_claim(Offer *offer, TransactionId xid);

extern void acks_queue(Entry *entry);
extern void acks_flush(Subscription *subscription);

/* Whether any plain acknowledgement is unsent or unanswered. */
extern bool acks_are_outstanding(List *subscriptions);

#endif /* RELAY_ACKS_H */
