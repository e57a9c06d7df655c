/*-------------------------------------------------------------------------
 *
 * routing.h
 *	  Finding a commit group's partitions, and opening their producers.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_ROUTING_H
#define RELAY_SEND_ROUTING_H

#include "lib/stringinfo.h"

#include "relay/send/batching_advice.h"
#include "relay/send/group_reader.h"
#include "relay/send/pace.h"
#include "relay/send/pins.h"
#include "relay/send/producer_cache.h"

/* After this long, throttling is worth reporting. */
#define THROTTLED_MS 1000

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
	const AnchorSet *anchors; /* NULL unless delivery is direct */
	Paces *paces;
	bool has_stages; /* whose producers must not be moved to another connection
					  */
} PublisherContext;

typedef struct Publisher
{
	CommitGroup *group;
	pg_uuid_t server;
	ProducerCache *producers;
	Pins *pins; /* NULL if the server has none */
	const SpanSet *sent;
	const AnchorSet *anchors;
	const ServerOptions *options;
	Paces *paces;
	uint64 delivery;
	bool has_stages;
	Hashing hashing;

	/* For each row, an array of CachedTopics.  A repair has NULL for most. */
	List *topics;
	List *distinct_topics;
	bool has_schemas;
	bool is_routed;
	const CachedTopic *failed_topic; /* of a stage; see route_until() */
	List *used;						 /* CachedProducers */
	StringInfoData partitions;
	MemoryContext part_memory;
	MemoryContext reencoding_memory; /* NULL unless there is need */
	bool has_tried_reencoding;

	GroupReader *reader;
	bool has_queued_all;
	BatchTally tally;

	List *refusals;
	PublishProgress progress; /* of its sending */

	/* Since the first send.  For weights, see pace.h. */
	TimestampTz began_at;
	int64 queued_bytes; /* as producers count them */
	int64 queued_weight;
	int64 confirmed_weight;
	int64 passed_weight; /* of that, what the broker has read on from */
	int64 weight_limit;	 /* for what is queued, until there are more receipts */
	TimestampTz confirmed_at; /* when that last grew; or it was created */
	List *throttled;		  /* the CachedProducers that have been */
	const CachedTopic *just_throttled; /* in the delivery before; or NULL */
} Publisher;

/* It lives in the group's memory, and needs no freeing of its own. */
extern Publisher *publisher_create(uint64 delivery, CommitGroup *group,
								   const PublisherContext *context);

/* Add a refusal of the caller's own. */
extern PublishProgress publisher_refuse(Publisher *publisher,
										const JournalRow *row,
										const Failure *failure);

/* Call in every iteration, until it is no longer working. */
extern PublishProgress publisher_open(Publisher *publisher);

/*
 * Needs a transaction.  Once it is open: have it send a row that is about to be
 * added to its group.  Returns false if it could not do so at once.
 */
extern bool publisher_add_row(Publisher *publisher, const JournalRow *row);

/* The partitions opened, each ending in NUL. */
extern Bytes publisher_partitions(const Publisher *publisher);

/* The rest is for publisher.c. */

/* For the properties of the message that was last read. */
extern ByteBuffer property_scratch;

/* The count that messages are routed by; 0 for an unpartitioned topic. */
static inline uint32
routing_count(const CachedTopic *topic)
{
	return topic->repaired ? topic->repaired->n_partitions
						   : topic->count.n_partitions;
}

/* NULL if the message is not to be sent. */
extern CachedProducer *routing_find_producer(const Publisher *publisher,
											 const JournalRow *row,
											 const CachedTopic *topic,
											 const Message *message);

extern bool routing_may_apply_schemas(const Publisher *publisher);

/* The result lasts until the next call.  A failure refuses the row. */
extern bool routing_apply_schema(Publisher *publisher, const JournalRow *row,
								 uint32 topic_number, CachedProducer *cached,
								 Message *message);

extern PublishProgress publisher_refuse_unreadable(Publisher *publisher,
												   const JournalRow *row);

#endif /* RELAY_SEND_ROUTING_H */
