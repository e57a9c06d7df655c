/*-------------------------------------------------------------------------
 *
 * publisher.c
 *	  Sending one commit group's messages to their partitions.
 *
 * The partitions have to be known, and their producers open, before the first
 * send.  So the group is read twice: once to route its messages, and once to
 * send them.  A row with many parts is too large for that, and is assumed to
 * use all the partitions of its topics.
 *
 * A broker that throttles a topic takes a batch whole, and then stops reading
 * for as long as that batch should have taken.  So once a topic is throttled,
 * we keep only a second's worth of messages unconfirmed, which also bounds the
 * batches.  And sending is over only when the broker is reading again, since
 * the requests that follow use the same connections.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "lib/stringinfo.h"
#include "utils/memutils.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/send/batching_advice.h"
#include "relay/send/delivery_schemas.h"
#include "relay/send/group_reader.h"
#include "relay/send/publisher.h"
#include "store/record.h"

/* Bounds the relay's memory, and how long a receipt can take. */
#define MAX_UNCONFIRMED_BYTES (4 * 1024 * 1024)

#define MAX_ROUTED_PARTS 8

/* After this long, throttling or the lack of an answer is worth reporting. */
#define THROTTLED_MS 1000
#define UNANSWERED_MS 2000

/* As long as the Java client keeps to one partition. */
#define KEYLESS_PERIOD_MS 10

struct Publisher
{
	CommitGroup *group;
	pg_uuid_t server;
	ProducerCache *producers;
	Pins *pins; /* NULL if the server has none */
	const SpanSet *sent;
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
};

typedef struct SchemasOfTopic
{
	char topic[TOPIC_NAME_SIZE];
	DeliverySchemas *schemas;
} SchemasOfTopic;

static ByteBuffer property_scratch;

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

static PublishProgress
refuse_unreadable(Publisher *publisher, const JournalRow *row)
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
			(void) refuse_unreadable(publisher, lfirst(row_cell));
	MemoryContextSwitchTo(caller);
	publisher->has_schemas = true;
	return true;
}

/* The count that messages are routed by; 0 for an unpartitioned topic. */
static uint32
routing_count(const CachedTopic *topic)
{
	return topic->repaired ? topic->repaired->n_partitions
						   : topic->count.n_partitions;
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
			(void) refuse_unreadable(publisher, row);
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

/* The result lasts until the next call.  A failure refuses the row. */
static bool
apply_schema(Publisher *publisher, const JournalRow *row, uint32 topic_number,
			 CachedProducer *cached, Message *message)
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
static bool
may_apply_schemas(const Publisher *publisher)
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
		CachedTopic *topic = topics[number];
		uint32 index = partition_of(publisher, row, topic, &message);
		CachedProducer *cached =
			is_wanted(topic, index) ? topic->producers[index] : NULL;

		if (cached != NULL && cached->delivery == publisher->delivery &&
			!apply_schema(publisher, row, number, cached, &message))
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
	if (!offer_schemas(publisher) || !may_apply_schemas(publisher))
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

/* This replaces the property of a message that was received and is sent on. */
static void
add_txn_id(const char *name, const char *id, Message *message)
{
	Property txn_id = {bytes_from_string(name), bytes_from_string(id)};
	Property *properties = (Property *) property_scratch.data;

	for (size_t i = 0; i < message->n_properties; i++)
	{
		if (bytes_equal(properties[i].name, txn_id.name))
		{
			properties[i] = txn_id;
			return;
		}
	}
	buffer_put(&property_scratch, &txn_id, sizeof(txn_id));
	message->properties = (Property *) property_scratch.data;
	message->n_properties++;
}

/* The id of the last row that needed it as text. */
typedef struct RowId
{
	const JournalRow *row;
	char text[UUID_TEXT_SIZE];
} RowId;

static void
send_message(Publisher *publisher, GroupMessage *next, const TxnId *txn,
			 RowId *id)
{
	const ServerOptions *options = publisher->options;
	const JournalRow *row = list_nth(publisher->group->rows, next->row_number);
	CachedTopic **topics = list_nth(publisher->topics, next->row_number);
	CachedTopic *topic = topics[next->topic_number];
	Message *message = &next->message;
	uint32 index = partition_of(publisher, row, topic, message);
	Span span = {.first = next->index, .count = 1};
	CachedProducer *cached;

	memcpy(span.id, row->id.data, ID_SIZE);
	if (!is_wanted(topic, index) ||
		span_set_contains(publisher->sent, span.id, span.first))
		return;
	cached = topic->producers[index];
	Assert(cached->delivery == publisher->delivery); /* I3 */
	if (!apply_schema(publisher, row, next->topic_number, cached, message))
		return;
	if (options->txn_id_property[0] != '\0')
	{
		if (id->row != row)
			(void) uuid_format(&row->id, id->text);
		id->row = row;
		add_txn_id(options->txn_id_property, id->text, message);
	}
	if (txn != NULL)
	{
		cached->has_first &= txn_id_equal(cached->txn, *txn);
		cached->txn = *txn;
	}
	message->span = txn == NULL ? &span : NULL;
	producer_send(cached->producer, message, txn,
				  publisher->group->unbatched ? BATCHING_NONE
											  : options->batching);
	message->span = NULL;
	batch_tally_add(&publisher->tally, message, &cached->last_key);
	publisher->queued_weight += pace_weight(1, message->payload.len);
}

/* Returns the room that is left.  It may add a refusal. */
static int64
send_while_room(Publisher *publisher, const TxnId *txn, int64 room)
{
	GroupRead result = GROUP_MESSAGE;
	GroupMessage next = {0};
	RowId id = {0};

	while (room > 0 && publisher->queued_weight < publisher->weight_limit &&
		   publisher->refusals == NIL &&
		   (result = group_reader_next(publisher->reader, &next,
									   &property_scratch)) == GROUP_MESSAGE)
	{
		room -= (int64) next.size;
		send_message(publisher, &next, txn, &id);
	}
	if (result == GROUP_UNREADABLE)
		(void) refuse_unreadable(
			publisher, list_nth(publisher->group->rows, next.row_number));
	publisher->has_queued_all = result == GROUP_END;
	return room;
}

/* It is done if every producer is drained, whatever is still to be sent. */
static PublishProgress
check_producers(Publisher *publisher, int64 *unconfirmed)
{
	PublishProgress progress = PUBLISH_DONE;
	ListCell *cell;

	*unconfirmed = 0;
	foreach(cell, publisher->used)
	{
		CachedProducer *cached = lfirst(cell);

		if (cached->failure != NULL)
		{
			bool is_transient = cached->failure->transient;

			(void) publisher_refuse(publisher,
									is_transient ? cached->first_user : NULL,
									cached->failure);
			return is_transient ? PUBLISH_FAILED : PUBLISH_REFUSED;
		}
		producer_flush(cached->producer);
		*unconfirmed += producer_unconfirmed_bytes(cached->producer);
		if (!producer_is_drained(cached->producer))
			progress = PUBLISH_WORKING;
		if (producer_is_throttled(cached->producer) &&
			cached->throttled_in != publisher->delivery)
		{
			MemoryContext caller =
				MemoryContextSwitchTo(publisher->group->memory);

			cached->throttled_in = publisher->delivery;
			publisher->throttled = lappend(publisher->throttled, cached);
			MemoryContextSwitchTo(caller);
		}
	}
	return progress;
}

/* The first second's worth is taken at once, whatever the rate. */
static int64
rate_of(const Publisher *publisher, int64 weight)
{
	return (int64) ((double) weight * USECS_PER_SEC /
					Max(loop_time - publisher->began_at, USECS_PER_SEC));
}

/*
 * A rate from an earlier delivery is exceeded step by step, to test it.  The
 * latest receipts do not count, since their pause is yet to come.
 */
static int64
most_unconfirmed_weight(const Publisher *publisher)
{
	int64 rate = rate_of(publisher, publisher->passed_weight);

	if (publisher->throttled != NIL)
		return Max(rate, 1);
	if (publisher->group->rate != 0)
		return Max(rate, publisher->group->rate);
	return PG_INT64_MAX / 2;
}

/* This takes the messages to be of one size. */
static void
note_unconfirmed(Publisher *publisher, int64 n_bytes)
{
	int64 weight = publisher->queued_weight;

	if (n_bytes > 0)
		weight -= (int64) ((double) weight * n_bytes / publisher->queued_bytes);
	if (weight > publisher->confirmed_weight)
	{
		publisher->confirmed_at = loop_time;
		publisher->passed_weight = publisher->confirmed_weight;
	}
	publisher->confirmed_weight = weight;
}

/* Topping up a few bytes at a time would make for small batches. */
static bool
has_room(int64 room, int64 most)
{
	return room > 0 && room >= most / 4;
}

static PublishProgress
send_more(Publisher *publisher, const TxnId *txn)
{
	int64 unconfirmed;
	PublishProgress progress = check_producers(publisher, &unconfirmed);
	int64 room = MAX_UNCONFIRMED_BYTES - unconfirmed;
	int64 most_weight;

	if (progress > PUBLISH_DONE)
		return progress;
	note_unconfirmed(publisher, unconfirmed);
	if (publisher->has_queued_all)
		return progress;

	most_weight = most_unconfirmed_weight(publisher);
	publisher->weight_limit = publisher->confirmed_weight + most_weight;
	if (!may_apply_schemas(publisher) ||
		!has_room(room, MAX_UNCONFIRMED_BYTES) ||
		!has_room(publisher->weight_limit - publisher->queued_weight,
				  most_weight))
		return PUBLISH_WORKING;

	room = send_while_room(publisher, txn, room);
	if (publisher->refusals != NIL)
		return PUBLISH_REFUSED;
	if (publisher->has_queued_all && publisher->throttled == NIL &&
		publisher->used != NIL)
		batch_tally_advise(
			&publisher->tally,
			((CachedProducer *) linitial(publisher->used))->topic->topic);

	/* Compression may have left room, and no receipt may come to wake us. */
	if (room <= 0 || publisher->has_queued_all)
		loop_run_again();
	publisher->queued_bytes -= unconfirmed;
	progress = check_producers(publisher, &unconfirmed);
	publisher->queued_bytes += unconfirmed;
	return progress == PUBLISH_DONE ? PUBLISH_WORKING : progress;
}

PublishProgress
publisher_send(Publisher *publisher, const TxnId *txn)
{
	if (publisher->began_at == 0)
		publisher->began_at = publisher->confirmed_at = loop_time;
	if (publisher->progress == PUBLISH_WORKING)
		publisher->progress = send_more(publisher, txn);
	return publisher->progress;
}

void
publisher_note_pace(const Publisher *publisher)
{
	ListCell *cell;

	/* Without a receipt there is no rate, and it may be no throttling. */
	foreach(cell, publisher->throttled)
		if (publisher->confirmed_weight > 0)
			pace_note_throttled(
				publisher->paces, ((CachedProducer *) lfirst(cell))->partition,
				rate_of(publisher, publisher->confirmed_weight));
}

/* NULL if it waits for none in particular. */
static const char *
awaited_topic(const Publisher *publisher)
{
	ListCell *cell;

	foreach(cell, publisher->distinct_topics)
		if (!((CachedTopic *) lfirst(cell))->count.is_known)
			return ((CachedTopic *) lfirst(cell))->topic;
	foreach(cell, publisher->used)
		if (!producer_is_drained(((CachedProducer *) lfirst(cell))->producer))
			return ((CachedProducer *) lfirst(cell))->partition;
	return NULL;
}

void
publisher_get_delay(const Publisher *publisher, Failure *reason)
{
	const char *topic = NULL;

	if (publisher->throttled != NIL &&
		(publisher->just_throttled != NULL ||
		 loop_is_due(publisher->began_at + MS_TO_USECS(THROTTLED_MS))))
		topic = ((CachedProducer *) linitial(publisher->throttled))->partition;
	else if (publisher->just_throttled != NULL)
		topic = publisher->just_throttled->topic;

	if (topic != NULL)
		failure_set(
			reason, ERRCODE_FROM_BROKER(SERVER_TOO_MANY_REQUESTS),
			"the broker is throttling topic \"%s\", as it does above a publish rate",
			topic);
	else if (!loop_is_due(publisher->confirmed_at + MS_TO_USECS(UNANSWERED_MS)))
		reason->sqlstate = 0;
	else if ((topic = awaited_topic(publisher)) != NULL)
		failure_set(reason, ERRCODE_OPERATION_TIMEOUT,
					"waiting for the broker of topic \"%s\" to answer", topic);
	else
		failure_set(reason, ERRCODE_OPERATION_TIMEOUT,
					publisher->began_at == 0
						? "waiting for the pins of its topics"
					: !publisher->has_queued_all
						? "waiting for a lock on a table of pg_pulsar"
						: "waiting for the broker to confirm acknowledgements");
	reason->transient = true;
}

List *
publisher_producers(const Publisher *publisher)
{
	return publisher->used;
}

Bytes
publisher_partitions(const Publisher *publisher)
{
	return (Bytes){(const uint8_t *) publisher->partitions.data,
				   publisher->partitions.len};
}

Bytes
publisher_receipts(const Publisher *publisher, TxnId txn)
{
	static ByteBuffer receipts;
	ListCell *cell;

	receipts.len = 0;
	receipts_put_hashing(&receipts, publisher->hashing);
	foreach(cell, publisher->distinct_topics)
	{
		const CachedTopic *topic = lfirst(cell);

		receipts_put(&receipts, &(Receipt){RECEIPT_TOPIC, topic->topic,
										   routing_count(topic)});
	}

	/* A row with many parts has opened producers that it may not have needed.
	 */
	foreach(cell, publisher->used)
	{
		const CachedProducer *cached = lfirst(cell);
		Receipt receipt = {RECEIPT_PARTITION, cached->partition,
						   .first = cached->first};

		if (!cached->has_first || !txn_id_equal(cached->txn, txn))
			continue;
		receipt.is_pinned =
			publisher->pins && pins_use(publisher->pins, cached->partition);
		if (receipt.is_pinned)
			pins_note_first(publisher->pins, cached->partition, cached->first);
		receipts_put(&receipts, &receipt);
	}
	return commit_group_keep(publisher->group, buffer_bytes(&receipts));
}

List *
publisher_refusals(const Publisher *publisher)
{
	return publisher->refusals;
}
