/*-------------------------------------------------------------------------
 *
 * producer_cache.h
 *	  The producers of one client, and the partition counts of their topics.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_PRODUCER_CACHE_H
#define RELAY_SEND_PRODUCER_CACHE_H

#include "nodes/pg_list.h"
#include "utils/uuid.h"

#include "client/producer.h"
#include "relay/loop/partition_count.h"
#include "store/options.h"

typedef struct ProducerCache ProducerCache;

/* A schema for a producer to present; or the lack of one. */
typedef struct Offer
{
	uint64 fingerprint; /* not 0 */
	Bytes packed;		/* see wire/schema.h */
	bool is_none;
	bool may_be_refused; /* without failing the producer */
	bool is_flawed;		 /* see codec_find_flaw() */
} Offer;

/* What the broker has said to an offer. */
typedef struct Verdict
{
	uint64 fingerprint;
	uint64 delivery; /* the last that has asked for it */
	bool is_refusal;
	ByteBuffer version;
} Verdict;

/* A producer for one partition. */
typedef struct CachedProducer
{
	char partition[PARTITION_NAME_SIZE];
	ProducerCache *owner;
	Producer *producer;
	bool is_open;
	Failure *failure; /* or NULL */
	bool was_used;	  /* since unused ones were last closed */
	bool needs_own_connection;
	uint64 kept_in; /* the last round in which its topic was in use */

	ByteBuffer verdicts; /* an array */
	Offer offer; /* that has no verdict; but for its bytes.  Or all zeroes. */
	bool may_reopen; /* it has failed only because an offer was refused */

	/* For the publisher: the last delivery to use it, and its first row to. */
	uint64 delivery;
	const void *first_user;
	struct CachedTopic *topic;
	uint64 throttled_in;  /* the last delivery in which it was */
	uint32 last_key;	  /* see batching_advice.h */
	bool has_checked_pin; /* since this producer was opened */
	bool is_anchored;	  /* likewise: it has sent a barrier */
	Position last;		  /* of its latest receipt */

	/* The last txn that sent here, and where its first entry went. */
	TxnId txn;
	bool has_first;
	Position first;
} CachedProducer;

/* A topic, with a producer for each partition that is in use. */
typedef struct CachedTopic
{
	char topic[TOPIC_NAME_SIZE];
	ProducerCache *owner;
	PartitionCount count;
	Failure *failure;			/* or NULL */
	CachedProducer **producers; /* each NULL until needed */

	/* For the publisher. */
	bool needs_own_connection;
	uint64 delivery;					  /* the last that used it */
	bool failure_is_reported;			  /* to that one */
	struct DeliverySchemas *schemas;	  /* in that one */
	const struct RepairedTopic *repaired; /* if that one is a repair */
} CachedTopic;

extern ProducerCache *producer_cache_create(Client *client,
											const char *producer_name,
											Compression compression);
extern void producer_cache_destroy(ProducerCache *cache);

/* Without this, its producers open with whatever schema a topic insists on. */
extern void producer_cache_use_for_sending(ProducerCache *cache);

/* Whether the delivery with this id still points into the cache. */
typedef bool (*DeliveryIsActive)(const void *arg, uint64 delivery);

/* Forget what has failed or grown old, but for the topics that are in use. */
extern void producer_cache_clean_up(ProducerCache *cache,
									DeliveryIsActive is_active,
									const void *arg);

/* Have the next clean-up close it. */
extern void producer_cache_discard(CachedProducer *cached);

/* These begin whatever is needed, and may return something not yet ready. */
extern CachedTopic *producer_cache_topic(ProducerCache *cache,
										 const char *topic);
extern CachedProducer *producer_cache_partition(ProducerCache *cache,
												CachedTopic *cached_topic,
												uint32 index,
												const Offer *first_offer);
extern CachedProducer *producer_cache_by_name(ProducerCache *cache,
											  const char *partition);

/*
 * Returns NULL until the broker has answered, and for good if the producer has
 * failed.  A verdict lasts until the next offer that is new.
 */
extern const Verdict *producer_cache_offer(CachedProducer *cached,
										   const Offer *offer);

/* This offers nothing. */
extern bool producer_cache_has_accepted(const CachedProducer *cached,
										const Offer *offer);

/* Only for one that was opened by name. */
extern void producer_cache_close(CachedProducer *cached);

/* NULL if there is none; this begins nothing. */
extern CachedProducer *producer_cache_find(ProducerCache *cache,
										   const char *partition);

/* From names that each end in NUL, a list of pointers to them. */
extern List *split_partitions(Bytes names);

#endif /* RELAY_SEND_PRODUCER_CACHE_H */
