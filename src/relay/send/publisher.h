/*-------------------------------------------------------------------------
 *
 * publisher.h
 *	  Sending one commit group's messages to their partitions.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_PUBLISHER_H
#define RELAY_SEND_PUBLISHER_H

#include "relay/send/routing.h"

/* Call like publisher_open(), after it.  Without a txn, entries get tags. */
extern PublishProgress publisher_send(Publisher *publisher, const TxnId *txn);

/* It is delayed if it is throttled, or has long had no answer. */
extern void publisher_get_delay(const Publisher *publisher, Failure *reason);

/* When it stops sending, however that came about. */
extern void publisher_note_pace(const Publisher *publisher);

/* The CachedProducers opened. */
extern List *publisher_producers(const Publisher *publisher);

/* Once all is sent: see witness/receipts.c.  They last as long as the group. */
extern Bytes publisher_receipts(const Publisher *publisher, TxnId txn);

/* Refusals, in the order of their rows; at least one unless it is done. */
extern List *publisher_refusals(const Publisher *publisher);

#endif /* RELAY_SEND_PUBLISHER_H */
