/*-------------------------------------------------------------------------
 *
 * staged_acks.h
 *	  Acknowledgements in a stage.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_STAGED_ACKS_H
#define RELAY_STAGED_ACKS_H

#include "relay/load.h"
#include "relay/subscription.h"

/*
 * Returns false while a consumer that the draft needs is not open, and if
 * waiting will not help, sets "refusal".
 */
extern bool staged_acks_can_go(List *subscriptions, const Load *draft,
							   Failure *refusal);

/*
 * Register the subscriptions that the first returns, send, wait until
 * acks_are_riding() is false, and then ask for the failure, which may be NULL.
 */
extern List *staged_acks_feeds(List *subscriptions, const Load *draft);
extern void staged_acks_send(List *subscriptions, const Load *draft, TxnId txn);
extern const Failure *staged_acks_failure(List *subscriptions);

#endif /* RELAY_STAGED_ACKS_H */
