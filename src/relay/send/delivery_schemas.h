/*-------------------------------------------------------------------------
 *
 * delivery_schemas.h
 *	  The schemas of one delivery's messages for one topic.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_DELIVERY_SCHEMAS_H
#define RELAY_SEND_DELIVERY_SCHEMAS_H

#include "errors.h"
#include "relay/send/producer_cache.h"
#include "store/journal.h"

typedef struct DeliverySchemas DeliverySchemas;

/* These two need a transaction, and use the current memory context. */
extern DeliverySchemas *delivery_schemas_create(const pg_uuid_t *server,
												const char *topic);
/* For each row in turn.  Returns false if the schema is not to be found. */
extern bool delivery_schemas_add(DeliverySchemas *schemas,
								 const JournalRow *row, uint64 written_as);

/* What a new producer is to be opened with. */
extern const Offer *delivery_schemas_first(const DeliverySchemas *schemas);

/* Returns true once the producer has all its verdicts, or has failed. */
extern bool delivery_schemas_offer(DeliverySchemas *schemas,
								   CachedProducer *cached);

/* Needs a transaction.  Whether the topic's schema is still the same. */
extern bool delivery_schemas_are_current(const DeliverySchemas *schemas);

/* Whether the producer can send such a message as it is, with no more offers.
 */
extern bool delivery_schemas_are_accepted(DeliverySchemas *schemas,
										  const CachedProducer *cached,
										  uint64 written_as);

/* The row that a producer's failure is to block. */
extern const JournalRow *delivery_schemas_culprit(
	const DeliverySchemas *schemas, const CachedProducer *cached);

/* Once all is offered: whether some messages have to be encoded anew. */
extern bool delivery_schemas_reencode(const DeliverySchemas *schemas);

/*
 * Give a message its schema version.  If it has to be encoded anew, that needs
 * a transaction, uses the current memory context, and may fail.
 */
extern bool delivery_schemas_apply(DeliverySchemas *schemas,
								   CachedProducer *cached, uint64 written_as,
								   Message *message, Failure *failure);

#endif /* RELAY_SEND_DELIVERY_SCHEMAS_H */
