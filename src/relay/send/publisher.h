/*-------------------------------------------------------------------------
 *
 * publisher.h
 *	  Sending one commit group's messages to their partitions.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_PUBLISHER_H
#define RELAY_SEND_PUBLISHER_H

#include "relay/send/commit_group.h"
#include "relay/send/pace.h"
#include "relay/send/pins.h"
#include "relay/send/producer_cache.h"

typedef struct Publisher Publisher;

typedef enum PublishProgress
{
	PUBLISH_WORKING,
	PUBLISH_DONE,
	PUBLISH_REFUSED, /* because of what the group contains */
	PUBLISH_FAILED
} PublishProgress;

/* What the publishers of one server share. */
typedef struct PublisherContext
{
	const pg_uuid_t *server;
	const ServerOptions *options;
	ProducerCache *producers;
	Pins *pins;			 /* NULL if the server has none */
	const SpanSet *sent; /* to be left out; those of a group must not change */
	Paces *paces;
	bool has_stages; /* whose producers must not be moved to another connection
					  */
} PublisherContext;

/* It lives in the group's memory, and needs no freeing of its own. */
extern Publisher *publisher_create(uint64 delivery, CommitGroup *group,
								   const PublisherContext *context);

/* Add a refusal of the caller's own. */
extern PublishProgress publisher_refuse(Publisher *publisher,
										const JournalRow *row,
										const Failure *failure);

/* Call each in every iteration, until it is no longer working. */
extern PublishProgress publisher_open(Publisher *publisher);
/* Without a txn, the entries get tags. */
extern PublishProgress publisher_send(Publisher *publisher, const TxnId *txn);

/* It is delayed if it is throttled, or has long had no answer. */
extern void publisher_get_delay(const Publisher *publisher, Failure *reason);

/* When it stops sending, however that came about. */
extern void publisher_note_pace(const Publisher *publisher);

/* The CachedProducers opened. */
extern List *publisher_producers(const Publisher *publisher);

/* The partitions opened, each ending in NUL. */
extern Bytes publisher_partitions(const Publisher *publisher);

/* Once all is sent: see witness/receipts.c.  They last as long as the group. */
extern Bytes publisher_receipts(const Publisher *publisher, TxnId txn);

/* Refusals, in the order of their rows; at least one unless it is done. */
extern List *publisher_refusals(const Publisher *publisher);

#endif /* RELAY_SEND_PUBLISHER_H */
