/*-------------------------------------------------------------------------
 *
 * routing.c
 *	  Finding a commit group's partitions, and opening their producers.
 *
 * The partitions have to be known, and their producers open, before the first
 * send.  So the group is read twice: here to route its messages, and in
 * publisher.c to send them.  A row with many parts is too large for that, and
 * is assumed to use all the partitions of its topics.
 *
 * A row that joins later must need nothing that takes time or can be refused.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/memutils.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/send/delivery_schemas.h"
#include "relay/send/routing.h"
#include "store/record.h"

#define MAX_ROUTED_PARTS 8

/* As long as the Java client keeps to one partition. */
#define KEYLESS_PERIOD_MS 10

typedef struct SchemasOfTopic
{
	char topic[TOPIC_NAME_SIZE];
	DeliverySchemas *schemas;
} SchemasOfTopic;

ByteBuffer property_scratch;

static CachedTopic *
use_topic(Publisher *publisher, const char *name)
{
	const Repair *repair = publisher->group->repair;
	const RepairedTopic *repaired =
		repair ? repair_find_topic(repair, name) : NULL;
	CachedTopic *topic;

	if (repair != NULL && repaired == NULL)
		return NULL;
	topic = producer_cache_topic(publisher->producers, name);
	if (topic->delivery != publisher->delivery)
	{
		Pace pace = pace_of(publisher->paces, name);

		topic->delivery = publisher->delivery;
		topic->failure_is_reported = false;
		topic->repaired = repaired;
		topic->schemas = NULL;
		topic->needs_own_connection = pace.rate != 0 && !publisher->has_stages;
		if (loop_time < pace.throttled_at + MS_TO_USECS(THROTTLED_MS))
			publisher->just_throttled = topic;
		publisher->distinct_topics = lappend(publisher->distinct_topics, topic);
	}
	return topic;
}

Publisher *
publisher_create(uint64 delivery, CommitGroup *group,
				 const PublisherContext *context)
{
	MemoryContext caller = MemoryContextSwitchTo(group->memory);
	Publisher *publisher = palloc0(sizeof(Publisher));
	ListCell *row_cell;
	ListCell *cell;

	publisher->group = group;
	publisher->server = *context->server;
	publisher->producers = context->producers;
	publisher->pins = context->pins;
	publisher->sent = context->sent;
	publisher->anchors = context->anchors;
	publisher->options = context->options;
	publisher->paces = context->paces;
	publisher->has_stages = context->has_stages;
	publisher->delivery = delivery;
	publisher->confirmed_at = loop_time;

	publisher->hashing = group->repair ? repair_hashing(group->repair)
									   : context->options->hashing;
	initStringInfo(&publisher->partitions);
	publisher->part_memory = AllocSetContextCreate(
		group->memory, "pg_pulsar part", ALLOCSET_SMALL_SIZES);
	publisher->reader = group_reader_create(
		group, context->options->gathers_by_key && !group->unbatched);
	if (context->options->batching == BATCHING_KEYED &&
		!context->options->gathers_by_key && !group->unbatched)
		batch_tally_init(&publisher->tally, group->n_messages);

	foreach(row_cell, group->rows)
	{
		JournalRow *row = lfirst(row_cell);
		CachedTopic **topics =
			palloc(sizeof(CachedTopic *) * list_length(row->topics));

		foreach(cell, row->topics)
			topics[foreach_current_index(cell)] =
				use_topic(publisher, lfirst(cell));
		publisher->topics = lappend(publisher->topics, topics);
	}
	MemoryContextSwitchTo(caller);
	return publisher;
}

PublishProgress
publisher_refuse(Publisher *publisher, const JournalRow *row,
				 const Failure *failure)
{
	MemoryContext caller = MemoryContextSwitchTo(publisher->group->memory);
	Refusal *refusal = palloc(sizeof(Refusal));

	*refusal = (Refusal){row, *failure};
	publisher->refusals = lappend(publisher->refusals, refusal);
	MemoryContextSwitchTo(caller);
	return PUBLISH_REFUSED;
}

PublishProgress
publisher_refuse_unreadable(Publisher *publisher, const JournalRow *row)
{
	Failure failure;
	char id[UUID_TEXT_SIZE];

	failure_set(&failure, ERRCODE_DATA_CORRUPTED,
				"the journal row of transaction %s cannot be read",
				uuid_format(&row->id, id));
	if (row->format > JOURNAL_FORMAT_WITH_SCHEMAS)
		failure_set_detail(
			&failure, "It has format %d; this library reads formats up to %d.",
			row->format, JOURNAL_FORMAT_WITH_SCHEMAS);
	return publisher_refuse(publisher, row, &failure);
}

/* A topic and its partitions, named as such, share their producers. */
static DeliverySchemas *
schemas_of(const Publisher *publisher, const char *name, HTAB *by_topic)
{
	char topic[TOPIC_NAME_SIZE];
	SchemasOfTopic *entry;
	bool found;

	if (by_topic == NULL)
		return delivery_schemas_create(&publisher->server, name);
	topic_of_partition(name, topic);
	entry = hash_search(by_topic, topic, HASH_ENTER, &found);
	if (!found)
		entry->schemas = delivery_schemas_create(&publisher->server, name);
	return entry->schemas;
}

static bool
add_schemas_of_row(Publisher *publisher, const JournalRow *row,
				   CachedTopic **topics, HTAB *by_topic)
{
	bool is_readable = journal_format_is_known(row);

	for (int i = 0; is_readable && i < list_length(row->topics); i++)
	{
		if (topics[i] == NULL)
			continue;
		if (topics[i]->schemas == NULL)
			topics[i]->schemas =
				schemas_of(publisher, topics[i]->topic, by_topic);
		is_readable = delivery_schemas_add(topics[i]->schemas, row,
										   journal_written_as(row, i));
	}
	return is_readable;
}

/* Returns false if it has to wait. */
static bool
read_schemas(Publisher *publisher)
{
	MemoryContext caller = CurrentMemoryContext;
	ListCell *row_cell;
	ListCell *topics_cell;
	HASHCTL control = {.keysize = TOPIC_NAME_SIZE,
					   .entrysize = sizeof(SchemasOfTopic),
					   .hcxt = publisher->group->memory};
	HTAB *by_topic = NULL;

	if (publisher->has_schemas)
		return true;
	if (!loop_begin_xact() || !tables_exist())
		return false;
	MemoryContextSwitchTo(publisher->group->memory);
	if (list_length(publisher->distinct_topics) > 1)
		by_topic = hash_create("pg_pulsar delivery schemas", 16, &control,
							   HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	forboth(row_cell, publisher->group->rows, topics_cell, publisher->topics)
		if (!add_schemas_of_row(publisher, lfirst(row_cell),
								lfirst(topics_cell), by_topic))
			(void) publisher_refuse_unreadable(publisher, lfirst(row_cell));
	MemoryContextSwitchTo(caller);
	publisher->has_schemas = true;
	return true;
}

/* A repair skips most.  So it does one that has gone with its topic since. */
static bool
is_wanted(const CachedTopic *topic, uint32 index)
{
	return topic != NULL && (topic->repaired == NULL ||
							 (bms_is_member(index, topic->repaired->missing) &&
							  index < partition_count_total(&topic->count)));
}

/*
 * Every attempt has to choose the same partition, or the rest of a row could
 * overtake what was sent before.  So messages without a key go by their row's
 * id; and only by its time, so that neighbouring rows share batches.
 */
static uint32
partition_of(const Publisher *publisher, const JournalRow *row,
			 const CachedTopic *topic, const Message *message)
{
	uint32 n_partitions = topic ? routing_count(topic) : 0;

	if (n_partitions <= 1)
		return 0;
	if (message->key.data == NULL)
		return murmurhash32(uuid_unix_ms(&row->id) / KEYLESS_PERIOD_MS) %
			   n_partitions;
	return route_key(publisher->hashing, message->key, n_partitions);
}

CachedProducer *
routing_find_producer(const Publisher *publisher, const JournalRow *row,
					  const CachedTopic *topic, const Message *message)
{
	uint32 index = partition_of(publisher, row, topic, message);

	return is_wanted(topic, index) ? topic->producers[index] : NULL;
}

static void
use_partition(Publisher *publisher, const JournalRow *row, CachedTopic *topic,
			  uint32 index)
{
	CachedProducer *cached;
	MemoryContext caller;

	if (!is_wanted(topic, index))
		return;
	cached = producer_cache_partition(publisher->producers, topic, index,
									  delivery_schemas_first(topic->schemas));
	if (cached->delivery == publisher->delivery)
		return;
	cached->delivery = publisher->delivery;
	cached->first_user = row;
	cached->topic = topic;

	caller = MemoryContextSwitchTo(publisher->group->memory);
	publisher->used = lappend(publisher->used, cached);
	appendBinaryStringInfo(&publisher->partitions, cached->partition,
						   strlen(cached->partition) + 1);
	MemoryContextSwitchTo(caller);
}

static bool
route_records(Publisher *publisher, const JournalRow *row, CachedTopic **topics,
			  Bytes sends, uint64 *index)
{
	ByteReader records = {sends};
	Message message;
	uint32 topic_number;

	while (row_take_message(&records, row, &topic_number, &message,
							&property_scratch))
		if (!span_set_contains(publisher->sent, row->id.data, (*index)++))
			use_partition(
				publisher, row, topics[topic_number],
				partition_of(publisher, row, topics[topic_number], &message));
	return !records.failed;
}

/* Returns false if the parts are not worth reading, or cannot be just now. */
static bool
route_parts(Publisher *publisher, const JournalRow *row, CachedTopic **topics,
			uint64 *index)
{
	bool is_routed = row->n_parts == 0;

	for (int i = 0; i < list_length(row->topics); i++)
		is_routed |= row->n_parts <= MAX_ROUTED_PARTS && topics[i] != NULL &&
					 routing_count(topics[i]) > 1;

	for (int32 part = 0; is_routed && part < row->n_parts; part++)
	{
		MemoryContext caller = MemoryContextSwitchTo(publisher->part_memory);
		Bytes sends = {0};

		is_routed = commit_group_read_part(publisher->group, row, part, &sends);
		MemoryContextSwitchTo(caller);
		is_routed = is_routed && sends.data != NULL &&
					route_records(publisher, row, topics, sends, index);
		MemoryContextReset(publisher->part_memory);
	}
	return is_routed;
}

static bool
route_row(Publisher *publisher, const JournalRow *row, CachedTopic **topics)
{
	uint64 n_routed = 0;

	if (route_parts(publisher, row, topics, &n_routed))
		return route_records(publisher, row, topics, row->sends, &n_routed);

	for (int i = 0; i < list_length(row->topics); i++)
		for (uint32 index = 0; topics[i] != NULL &&
							   index < partition_count_total(&topics[i]->count);
			 index++)
			use_partition(publisher, row, topics[i], index);
	return true;
}

static bool
all_topics_are_counted(const Publisher *publisher)
{
	ListCell *cell;

	foreach(cell, publisher->distinct_topics)
	{
		const CachedTopic *topic = lfirst(cell);

		if (!topic->count.is_known && topic->failure == NULL)
			return false;
	}
	return true;
}

/* Topics are numbered in the order of their first use. */
static CachedTopic *
first_failed_topic(const JournalRow *row, CachedTopic **topics)
{
	for (int i = 0; i < list_length(row->topics); i++)
		if (topics[i] != NULL && topics[i]->failure != NULL)
			return topics[i];
	return NULL;
}

/*
 * txn_prepare_commit raises the error of its first operation that fails.  That
 * may be a producer's, so open those of the messages before the failed topic.
 */
static void
route_until(Publisher *publisher, const JournalRow *row, CachedTopic **topics,
			const CachedTopic *failed)
{
	ByteReader records = {row->n_parts == 0 ? row->sends : (Bytes){0}};
	Message message;
	uint32 topic_number;

	while (row_take_message(&records, row, &topic_number, &message,
							&property_scratch) &&
		   topics[topic_number] != failed)
		use_partition(
			publisher, row, topics[topic_number],
			partition_of(publisher, row, topics[topic_number], &message));
	for (topic_number = 0; row->n_parts > 0 && topics[topic_number] != failed;
		 topic_number++)
		use_partition(publisher, row, topics[topic_number], 0);
	publisher->failed_topic = failed;
}

static void
route_group(Publisher *publisher)
{
	ListCell *row_cell;
	ListCell *topics_cell;

	forboth(row_cell, publisher->group->rows, topics_cell, publisher->topics)
	{
		JournalRow *row = lfirst(row_cell);
		CachedTopic **topics = lfirst(topics_cell);
		CachedTopic *failed = first_failed_topic(row, topics);

		if (failed != NULL && publisher->group->is_uncommitted)
			route_until(publisher, row, topics, failed);
		else if (failed == NULL && !route_row(publisher, row, topics))
			(void) publisher_refuse_unreadable(publisher, row);
		else if (failed != NULL && !failed->failure_is_reported)
		{
			/* Its later rows will simply wait behind this one. */
			failed->failure_is_reported = true;
			(void) publisher_refuse(publisher, row, failed->failure);
		}
	}
	publisher->is_routed = true;
}

static PublishProgress
acquire_pins(Publisher *publisher)
{
	const char *refused;
	Failure failure;
	ListCell *cell;

	/* A topic that was deleted and made again has lost its pin. */
	foreach(cell, publisher->used)
	{
		CachedProducer *cached = lfirst(cell);

		if (!cached->has_checked_pin)
			pins_distrust(publisher->pins, cached->partition);
		cached->has_checked_pin = true;
	}

	if (!pins_acquire(publisher->pins, publisher_partitions(publisher),
					  &refused, &failure))
		return PUBLISH_WORKING;
	if (refused == NULL)
		return PUBLISH_DONE;
	return publisher_refuse(
		publisher,
		producer_cache_find(publisher->producers, refused)->first_user,
		&failure);
}

/* Returns true once each producer is ready for its messages, or has failed. */
static bool
offer_schemas(Publisher *publisher)
{
	bool is_done = true;
	ListCell *cell;

	foreach(cell, publisher->used)
	{
		CachedProducer *cached = lfirst(cell);

		is_done &= delivery_schemas_offer(cached->topic->schemas, cached);
		if (delivery_schemas_reencode(cached->topic->schemas) &&
			publisher->reencoding_memory == NULL)
			publisher->reencoding_memory = AllocSetContextCreate(
				publisher->group->memory, "pg_pulsar message",
				ALLOCSET_DEFAULT_SIZES);
	}
	return is_done;
}

bool
routing_apply_schema(Publisher *publisher, const JournalRow *row,
					 uint32 topic_number, CachedProducer *cached,
					 Message *message)
{
	MemoryContext caller = CurrentMemoryContext;
	Failure failure;
	bool fits;

	if (publisher->reencoding_memory != NULL)
	{
		MemoryContextReset(publisher->reencoding_memory);
		MemoryContextSwitchTo(publisher->reencoding_memory);
	}
	fits = delivery_schemas_apply(cached->topic->schemas, cached,
								  journal_written_as(row, topic_number),
								  message, &failure);
	MemoryContextSwitchTo(caller);
	if (!fits)
		(void) publisher_refuse(publisher, row, &failure);
	return fits;
}

/* Converting text for a database that is not in UTF-8 reads the catalogs. */
bool
routing_may_apply_schemas(const Publisher *publisher)
{
	return publisher->reencoding_memory == NULL || loop_begin_xact();
}

/* Find a misfit before anything is sent; but not in a row's parts. */
static void
try_reencoding(Publisher *publisher, const JournalRow *row,
			   CachedTopic **topics)
{
	ByteReader records = {row->sends};
	Message message;
	uint32 number;

	while (
		row_take_message(&records, row, &number, &message, &property_scratch))
	{
		CachedProducer *cached =
			routing_find_producer(publisher, row, topics[number], &message);

		if (cached != NULL && cached->delivery == publisher->delivery &&
			!routing_apply_schema(publisher, row, number, cached, &message))
			return;
	}
}

/* Gather all the refusals at once, or each would take an attempt of its own. */
PublishProgress
publisher_open(Publisher *publisher)
{
	ListCell *cell;
	ListCell *topics_cell;

	if (publisher->refusals == NIL && !read_schemas(publisher))
		return PUBLISH_WORKING;
	if (publisher->refusals != NIL)
		return PUBLISH_REFUSED;
	if (!publisher->is_routed && !all_topics_are_counted(publisher))
		return PUBLISH_WORKING;
	if (!publisher->is_routed)
		route_group(publisher);
	if (publisher->refusals != NIL)
		return PUBLISH_REFUSED;
	if (!offer_schemas(publisher) || !routing_may_apply_schemas(publisher))
		return PUBLISH_WORKING;

	foreach(cell, publisher->used)
	{
		CachedProducer *cached = lfirst(cell);

		if (cached->failure != NULL)
			(void) publisher_refuse(
				publisher,
				delivery_schemas_culprit(cached->topic->schemas, cached),
				cached->failure);
	}
	if (publisher->failed_topic != NULL)
		(void) publisher_refuse(publisher, linitial(publisher->group->rows),
								publisher->failed_topic->failure);
	if (publisher->refusals == NIL && publisher->reencoding_memory != NULL &&
		!publisher->has_tried_reencoding)
	{
		forboth(cell, publisher->group->rows, topics_cell, publisher->topics)
			try_reencoding(publisher, lfirst(cell), lfirst(topics_cell));
		publisher->has_tried_reencoding = true;
	}
	if (publisher->refusals != NIL)
		return PUBLISH_REFUSED;
	return publisher->pins ? acquire_pins(publisher) : PUBLISH_DONE;
}

/* A txn has to register its partitions, but a tagged entry needs only this. */
static bool
is_anchored(const Publisher *publisher, const CachedProducer *cached)
{
	return publisher->anchors != NULL && cached->is_anchored &&
		   anchor_set_find(publisher->anchors, cached->partition) != NULL;
}

static bool
producers_are_ready(const Publisher *publisher, const JournalRow *row,
					CachedTopic **topics)
{
	ByteReader records = {row->sends};
	Message message;
	uint32 number;

	while (
		row_take_message(&records, row, &number, &message, &property_scratch))
	{
		const CachedProducer *cached =
			routing_find_producer(publisher, row, topics[number], &message);

		if (cached == NULL || cached->failure != NULL ||
			(cached->delivery != publisher->delivery &&
			 !is_anchored(publisher, cached)) ||
			!delivery_schemas_are_accepted(topics[number]->schemas, cached,
										   journal_written_as(row, number)))
			return false;
	}
	return !records.failed;
}

bool
publisher_add_row(Publisher *publisher, const JournalRow *row)
{
	CachedTopic **topics;
	MemoryContext caller;
	ListCell *cell;

	if (publisher->progress > PUBLISH_DONE || publisher->throttled != NIL ||
		row->n_parts > 0 || !journal_format_is_known(row))
		return false;

	topics =
		MemoryContextAlloc(publisher->group->memory,
						   sizeof(CachedTopic *) * list_length(row->topics));
	foreach(cell, row->topics)
	{
		CachedTopic *topic =
			producer_cache_topic(publisher->producers, lfirst(cell));

		if (topic->delivery != publisher->delivery ||
			topic->needs_own_connection ||
			!delivery_schemas_are_current(topic->schemas))
			return false;
		topics[foreach_current_index(cell)] = topic;
	}
	if (!producers_are_ready(publisher, row, topics))
		return false;

	(void) route_row(publisher, row, topics);
	caller = MemoryContextSwitchTo(publisher->group->memory);
	publisher->topics = lappend(publisher->topics, topics);
	MemoryContextSwitchTo(caller);
	publisher->has_queued_all = false;
	publisher->progress = PUBLISH_WORKING;
	return true;
}

Bytes
publisher_partitions(const Publisher *publisher)
{
	return (Bytes){(const uint8_t *) publisher->partitions.data,
				   publisher->partitions.len};
}
