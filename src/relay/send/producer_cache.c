/*-------------------------------------------------------------------------
 *
 * producer_cache.c
 *	  The producers of one client, and the partition counts of their topics.
 *
 * Both are kept from one delivery to the next.  Counts are requested again
 * every minute, since topics can grow.  A producer that has been unused for as
 * long is closed, since it would keep its topic from being deleted.
 *
 * A producer is opened with one schema, and is then offered any others that its
 * messages have.  It keeps the broker's verdicts for as long as it needs no
 * new one.  A refusal counts for one delivery only.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "convert.h"
#include "relay/loop/broker_errors.h"
#include "relay/loop/loop.h"
#include "relay/send/producer_cache.h"
#include "relay/witness/witness_record.h"

#define CLEANUP_INTERVAL_MS 60000

struct ProducerCache
{
	MemoryContext memory;
	Client *client;
	char producer_name[PRODUCER_NAME_SIZE];
	Compression compression;
	HTAB *topics;
	HTAB *by_partition;
	bool is_for_sending;
	uint64 round; /* counts the cleanups, one of which precedes each delivery */
	TimestampTz clean_up_at;
	TimestampTz recount_at;
	bool has_failures;
};

static void open_producer(CachedProducer *cached, const Offer *offer);

static HTAB *
create_table(MemoryContext memory, Size key_size, Size entry_size)
{
	HASHCTL control = {
		.keysize = key_size, .entrysize = entry_size, .hcxt = memory};

	return hash_create("pg_pulsar producer cache", 16, &control,
					   HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
}

ProducerCache *
producer_cache_create(Client *client, const char *producer_name,
					  Compression compression)
{
	MemoryContext memory = AllocSetContextCreate(
		TopMemoryContext, "pg_pulsar producer cache", ALLOCSET_SMALL_SIZES);
	ProducerCache *cache =
		MemoryContextAllocZero(memory, sizeof(ProducerCache));

	cache->memory = memory;
	cache->client = client;
	strlcpy(cache->producer_name, producer_name, sizeof(cache->producer_name));
	cache->compression = compression;
	cache->topics = create_table(memory, TOPIC_NAME_SIZE, sizeof(CachedTopic));
	cache->by_partition =
		create_table(memory, PARTITION_NAME_SIZE, sizeof(CachedProducer));
	cache->round = 1;
	cache->clean_up_at = loop_wake_in_ms(CLEANUP_INTERVAL_MS);
	cache->recount_at = loop_wake_in_ms(partition_count_interval_ms());
	return cache;
}

void
producer_cache_use_for_sending(ProducerCache *cache)
{
	cache->is_for_sending = true;
}

static bool
has_failed(const CachedTopic *cached_topic)
{
	for (uint32 i = 0; cached_topic->producers != NULL &&
					   i < partition_count_total(&cached_topic->count);
		 i++)
		if (cached_topic->producers[i] != NULL &&
			cached_topic->producers[i]->failure != NULL)
			return true;
	return cached_topic->failure != NULL;
}

/* Those of a topic that is in use must stay, since it points to them. */
static void
keep_producers(ProducerCache *cache, const CachedTopic *cached_topic)
{
	for (uint32 i = 0; cached_topic->producers != NULL &&
					   i < partition_count_total(&cached_topic->count);
		 i++)
		if (cached_topic->producers[i] != NULL)
			cached_topic->producers[i]->kept_in = cache->round;
	cache->has_failures |= has_failed(cached_topic);
}

static void
forget_topics(ProducerCache *cache, bool only_failed,
			  DeliveryIsActive is_active, const void *arg)
{
	HASH_SEQ_STATUS scan;
	CachedTopic *cached_topic;

	hash_seq_init(&scan, cache->topics);
	while ((cached_topic = hash_seq_search(&scan)) != NULL)
	{
		if (is_active != NULL && is_active(arg, cached_topic->delivery))
		{
			keep_producers(cache, cached_topic);
			continue;
		}
		if (only_failed && !has_failed(cached_topic))
			continue;
		partition_count_cancel(&cached_topic->count, cache->client);
		free(cached_topic->failure);
		free(cached_topic->producers);
		(void) hash_search(cache->topics, cached_topic->topic, HASH_REMOVE,
						   NULL);
	}
}

static Verdict *
verdicts_end(const CachedProducer *cached)
{
	return (Verdict *) buffer_bytes(&cached->verdicts).data +
		   cached->verdicts.len / sizeof(Verdict);
}

static Verdict *
verdicts_begin(const CachedProducer *cached)
{
	return (Verdict *) buffer_bytes(&cached->verdicts).data;
}

/* A topic that loses its schemas gives their versions to others. */
static void
forget_verdicts(CachedProducer *cached, uint64 unless_of_delivery)
{
	size_t n_kept = 0;

	for (Verdict *verdict = verdicts_begin(cached);
		 verdict < verdicts_end(cached); verdict++)
	{
		if (unless_of_delivery != 0 && verdict->delivery == unless_of_delivery)
			((Verdict *) cached->verdicts.data)[n_kept++] = *verdict;
		else
			buffer_free(&verdict->version);
	}
	cached->verdicts.len = n_kept * sizeof(Verdict);
}

void
producer_cache_close(CachedProducer *cached)
{
	ProducerCache *cache = cached->owner;

	client_cancel(cache->client, cached);
	producer_close(cached->producer);
	free(cached->failure);
	forget_verdicts(cached, 0);
	buffer_free(&cached->verdicts);
	(void) hash_search(cache->by_partition, cached->partition, HASH_REMOVE,
					   NULL);
}

typedef enum Closing
{
	CLOSE_FAILED,
	CLOSE_UNUSED_TOO,
	CLOSE_ALL
} Closing;

static void
close_producers(ProducerCache *cache, Closing closing,
				DeliveryIsActive is_active, const void *arg)
{
	HASH_SEQ_STATUS scan;
	CachedProducer *cached;

	/* Topics point to producers, and a failure may mean a changed topic. */
	cache->has_failures = false;
	forget_topics(cache, closing == CLOSE_FAILED, is_active, arg);

	hash_seq_init(&scan, cache->by_partition);
	while ((cached = hash_seq_search(&scan)) != NULL)
	{
		if (cached->kept_in == cache->round && closing != CLOSE_ALL)
			continue;
		if (cached->failure != NULL || closing == CLOSE_ALL ||
			(closing == CLOSE_UNUSED_TOO && !cached->was_used))
			producer_cache_close(cached);
		else if (closing == CLOSE_UNUSED_TOO)
			cached->was_used = false;
	}
}

void
producer_cache_destroy(ProducerCache *cache)
{
	close_producers(cache, CLOSE_ALL, NULL, NULL);
	MemoryContextDelete(cache->memory);
}

void
producer_cache_clean_up(ProducerCache *cache, DeliveryIsActive is_active,
						const void *arg)
{
	cache->round++;
	if (loop_is_due(cache->recount_at))
	{
		forget_topics(cache, false, is_active, arg);
		cache->recount_at = loop_wake_in_ms(partition_count_interval_ms());
	}
	if (loop_is_due(cache->clean_up_at))
	{
		close_producers(cache, CLOSE_UNUSED_TOO, is_active, arg);
		cache->clean_up_at = loop_wake_in_ms(CLEANUP_INTERVAL_MS);
	}
	else if (cache->has_failures)
		close_producers(cache, CLOSE_FAILED, is_active, arg);
}

/* This uses malloc, since it runs inside libuv. */
static Failure *
keep_failure(ProducerCache *cache, const Failure *failure)
{
	cache->has_failures = true;
	return memcpy(wire_alloc0(sizeof(Failure)), failure, sizeof(Failure));
}

static Failure *
note_failure(ProducerCache *cache, const Reply *reply, const char *topic)
{
	Failure failure;

	failure_from_topic_reply(&failure, reply, topic);
	return keep_failure(cache, &failure);
}

static void
on_partitions_counted(void *arg)
{
	CachedTopic *topic = arg;

	if (topic->count.is_known)
		topic->producers = wire_alloc0(sizeof(CachedProducer *) *
									   partition_count_total(&topic->count));
	else if (topic->failure == NULL)
		topic->failure = keep_failure(topic->owner, &topic->count.failure);
}

static Failure *
note_transient_failure(ProducerCache *cache, const char *text,
					   const char *topic)
{
	return note_failure(cache, &(Reply){REPLY_DISCONNECTED, .text = text},
						topic);
}

void
producer_cache_discard(CachedProducer *cached)
{
	if (cached->failure == NULL)
		cached->failure = note_transient_failure(
			cached->owner, "the producer was closed", cached->partition);
}

CachedTopic *
producer_cache_topic(ProducerCache *cache, const char *topic)
{
	bool found;
	CachedTopic *cached_topic =
		hash_search(cache->topics, topic, HASH_ENTER, &found);

	if (!found)
	{
		memset(&cached_topic->owner, 0,
			   sizeof(CachedTopic) - offsetof(CachedTopic, owner));
		cached_topic->owner = cache;
		partition_count_request(&cached_topic->count, cache->client,
								cached_topic->topic, on_partitions_counted,
								cached_topic);
	}
	return cached_topic;
}

static void
add_verdict(CachedProducer *cached, bool is_refusal, Bytes version)
{
	Verdict verdict = {cached->offer.fingerprint, cached->delivery, is_refusal};

	if (!cached->offer.is_none)
		buffer_put(&verdict.version, version.data, version.len);
	buffer_put(&cached->verdicts, &verdict, sizeof(verdict));
	cached->offer = (Offer){0};
}

static void
on_open(void *arg)
{
	CachedProducer *cached = arg;

	cached->is_open = true;
	add_verdict(cached, false, producer_schema_version(cached->producer));
}

/* The publisher needs no word of this: it polls the unconfirmed bytes. */
static void
on_receipt(void *arg, Position position)
{
	CachedProducer *cached = arg;

	if (!cached->has_first)
		cached->first = position;
	cached->has_first = true;
	cached->last = position;
}

static void
fail_producer(CachedProducer *cached, const Reply *reply)
{
	if (cached->failure != NULL)
		return;
	cached->failure = note_failure(cached->owner, reply, cached->partition);
	if (reply_is_refusal(reply, SERVER_INCOMPATIBLE_SCHEMA))
		failure_set_hint(
			cached->failure,
			"The server's owner can give the topic a schema that the broker takes, with pulsar.set_schema().");
}

/* The second error may also be a passing fault of the broker's storage. */
static bool
is_tolerable_refusal(const CachedProducer *cached, const Reply *reply)
{
	return cached->offer.may_be_refused && cached->failure == NULL &&
		   (reply_is_refusal(reply, SERVER_INCOMPATIBLE_SCHEMA) ||
			(cached->offer.is_flawed &&
			 reply_is_refusal(reply, SERVER_UNKNOWN_ERROR)));
}

static void
on_offer_answered(void *arg, const Reply *reply, Bytes version)
{
	CachedProducer *cached = arg;

	if (reply->kind == REPLY_OK || is_tolerable_refusal(cached, reply))
		add_verdict(cached, reply->kind != REPLY_OK, version);
	else
		fail_producer(cached, reply);
}

static void
on_schema_found(void *arg, const Reply *reply, Bytes schema)
{
	CachedProducer *cached = arg;

	if (reply->kind != REPLY_OK || schema.len == 0)
	{
		cached->failure = note_transient_failure(
			cached->owner, "could not get the topic's schema",
			cached->partition);
		return;
	}
	producer_close(cached->producer);
	open_producer(cached, &(Offer){.packed = schema});
}

/*
 * Recovery opens a producer to learn that an older one of the same name is
 * gone. The broker checks the schema before the name, so a refusal of the
 * schema would prove nothing.  Try again with the topic's own.
 */
static void
on_failure(void *arg, const Reply *reply)
{
	CachedProducer *cached = arg;

	if (!cached->owner->is_for_sending && cached->offer.is_none &&
		reply_is_refusal(reply, SERVER_INCOMPATIBLE_SCHEMA))
	{
		client_get_schema(cached->owner->client, cached->partition,
						  LATEST_SCHEMA, on_schema_found, cached);
		return;
	}
	if (!cached->is_open && is_tolerable_refusal(cached, reply))
	{
		add_verdict(cached, true, (Bytes){0});
		cached->may_reopen = true;
	}
	fail_producer(cached, reply);
}

static void
note_offer(CachedProducer *cached, const Offer *offer)
{
	cached->offer = *offer;
	cached->offer.packed = (Bytes){0};
}

static void
open_producer(CachedProducer *cached, const Offer *offer)
{
	ProducerCache *cache = cached->owner;
	ProducerOptions options = {
		.partition = cached->partition,
		.name = cache->producer_name,
		.access = ACCESS_SHARED,
		.compression = cache->compression,
		.schema = offer->is_none ? (Bytes){0} : offer->packed,
		.needs_own_connection = cached->needs_own_connection,
		.on_open = on_open,
		.on_receipt = on_receipt,
		.on_failure = on_failure,
		.arg = cached,
	};

	note_offer(cached, offer);
	cached->producer = producer_open(cache->client, &options);
}

static CachedProducer *
find_or_open(ProducerCache *cache, const char *partition, const Offer *offer,
			 bool needs_own_connection)
{
	bool found;
	CachedProducer *cached =
		hash_search(cache->by_partition, partition, HASH_ENTER, &found);

	if (!found)
	{
		memset(&cached->owner, 0,
			   sizeof(CachedProducer) - offsetof(CachedProducer, owner));
		cached->owner = cache;
		cached->needs_own_connection = needs_own_connection;
		open_producer(cached, offer);
	}
	return cached;
}

CachedProducer *
producer_cache_find(ProducerCache *cache, const char *partition)
{
	return hash_search(cache->by_partition, partition, HASH_FIND, NULL);
}

CachedProducer *
producer_cache_by_name(ProducerCache *cache, const char *partition)
{
	return find_or_open(cache, partition, &(Offer){.is_none = true}, false);
}

/* It must have nothing in flight. */
static void
reopen(CachedProducer *cached, const Offer *offer)
{
	producer_close(cached->producer);
	free(cached->failure);
	cached->failure = NULL;
	cached->is_open = cached->is_anchored = cached->has_checked_pin = false;
	cached->may_reopen = false;
	open_producer(cached, offer);
}

CachedProducer *
producer_cache_partition(ProducerCache *cache, CachedTopic *cached_topic,
						 uint32 index, const Offer *first_offer)
{
	char partition[PARTITION_NAME_SIZE];
	CachedProducer *cached = cached_topic->producers[index];

	if (cached == NULL)
	{
		partition_count_name(&cached_topic->count, index, partition);
		cached = cached_topic->producers[index] = find_or_open(
			cache, partition, first_offer, cached_topic->needs_own_connection);
	}
	if (cached_topic->needs_own_connection && !cached->needs_own_connection &&
		cached->delivery != cached_topic->delivery &&
		producer_shares_connection(cached->producer) && cached->failure == NULL)
	{
		cached->needs_own_connection = true;
		forget_verdicts(cached, 0);
		reopen(cached, first_offer);
	}
	cached->was_used = true;
	return cached;
}

const Verdict *
producer_cache_offer(CachedProducer *cached, const Offer *offer)
{
	for (Verdict *verdict = verdicts_begin(cached);
		 verdict < verdicts_end(cached); verdict++)
	{
		if (verdict->fingerprint != offer->fingerprint ||
			(verdict->is_refusal &&
			 (verdict->delivery != cached->delivery || !offer->may_be_refused)))
			continue;
		verdict->delivery = cached->delivery;
		return verdict;
	}

	if (cached->may_reopen)
		reopen(cached, offer);
	else if (cached->is_open && cached->failure == NULL &&
			 cached->offer.fingerprint == 0)
	{
		forget_verdicts(cached, cached->delivery);
		note_offer(cached, offer);
		producer_add_schema(cached->producer, offer->packed, on_offer_answered,
							cached);
	}
	return NULL;
}

bool
producer_cache_has_accepted(const CachedProducer *cached, const Offer *offer)
{
	for (const Verdict *verdict = verdicts_begin(cached);
		 verdict < verdicts_end(cached); verdict++)
		if (verdict->fingerprint == offer->fingerprint)
			return !verdict->is_refusal;
	return false;
}

List *
split_partitions(Bytes names)
{
	List *partitions = NIL;

	for (size_t offset = 0; offset < names.len;
		 offset += strlen(llast(partitions)) + 1)
		partitions =
			lappend(partitions, unconstify(uint8_t *, names.data + offset));
	return partitions;
}
