/*-------------------------------------------------------------------------
 *
 * topic_scan.c
 *	  Reading a topic without consuming it.
 *
 * The relay talks to the broker (see relay/scan/), but only the session knows
 * how far a scan has got:
 *
 * 1. It asks how many partitions the topic has, and rules out those that the
 *    filter does not name, or that its keys do not hash to.
 * 2. For the others it asks for the positions between which to read.  The first
 *    answer about a partition fixes its end, for rescans too.
 * 3. It reads one partition after another, page by page.  Each request has the
 *    cursor that came with the last page.
 *
 * So the relay may lose its reader at any time, to an unload, a broken
 * connection or its own restart, and the next request opens another.  A scan
 * that stops early, for whatever reason, has its reader closed by closing the
 * channel.  The session's other scans then go on in the same way.
 *
 * The broker finds a time by bisection, which takes publish times to be in
 * order.  They come from producers' clocks, so we seek pulsar.clock_skew
 * further out, and compare each message's own time.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "convert.h"
#include "ipc/channel.h"
#include "relay/loop/scan_request.h"
#include "scan/topic_scan.h"
#include "settings.h"
#include "store/record.h"
#include "xact/message_row.h"
#include "xact/relay_call.h"

typedef struct ScanPartition
{
	bool is_wanted;
	bool has_end;
	bool has_bounds; /* for the present times */
	Bounds bounds;
} ScanPartition;

struct TopicScan
{
	TableOptions options;
	Server server;
	SchemaSource schema;
	Datum topic_text;
	MemoryContext memory;
	MemoryContextCallback cleanup;
	ScanCounts counts;

	ScanRequest asked; /* the next request's body */
	Request *request;  /* NULL until the scan begins */
	int n_partitions;  /* 0 if there is no such topic */
	ScanPartition *partitions;

	MemoryContext filter_memory;
	TimestampTz since;
	TimestampTz until;
	int n_keys;	 /* negative for any key */
	Bytes *keys; /* sorted, in UTF-8 */
	bool keys_have_escapes;

	int partition;	 /* the one being read */
	bool has_reader; /* in the relay */
	StringInfoData page;
	ByteReader unread;
	uint64 n_unread; /* of the entry's messages */

	Received current;
	ByteBuffer properties;
};

/* ---- Requests ---- */

static uint64 last_job;

static Request *
create_request(const Server *server)
{
	Request *request;

	if (RecoveryInProgress())
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot read a topic during recovery"),
						errdetail("A standby does not contact the broker."),
						errhint("Run the query on the primary.")));
	request = repalloc(request_create(REQUEST_SCAN, server, NULL),
					   sizeof(Request) + sizeof(ScanRequest));
	request->body_len = sizeof(ScanRequest);
	return request;
}

static Bytes
call_relay(Request *request, const ScanRequest *body)
{
	memcpy(request + 1, body, sizeof(ScanRequest));
	return relay_call(request, time_after_ms(pulsar_operation_timeout_ms),
					  ERRCODE_OPERATION_TIMEOUT,
					  body->step == SCAN_LIST ? "a list of topics"
											  : "the messages of a topic");
}

static void
begin_job(TopicScan *scan, ScanStep step)
{
	scan->asked.step = step;
	scan->asked.job = ++last_job;
	scan->asked.n_partitions = 0;
}

List *
list_topics(const Server *server, const char *namespace)
{
	ScanRequest body = {SCAN_LIST, ++last_job};
	List *topics = NIL;
	Bytes names;

	strlcpy(body.topic, namespace, sizeof(body.topic));
	names = call_relay(create_request(server), &body);
	for (size_t at = 0; at < names.len; at += strlen(llast(topics)) + 1)
		topics = lappend(topics, pstrdup((const char *) names.data + at));
	channel_release_response(names);
	return topics;
}

/* ---- Beginning ---- */

static void
stop_reading(TopicScan *scan)
{
	if (scan->has_reader)
		channel_close_mine();
	scan->has_reader = false;
}

static void
clean_up(void *arg)
{
	TopicScan *scan = arg;

	stop_reading(scan);
	buffer_free(&scan->properties);
}

TopicScan *
topic_scan_create(const Source *source)
{
	TopicScan *scan = palloc0(sizeof(TopicScan));

	scan->options = source->options;
	scan->server = *source_check_read(source, scan->asked.topic);
	scan->asked.is_compacted = source->options.is_compacted;
	schema_source_set(&scan->schema, &scan->server, scan->asked.topic);
	scan->topic_text =
		CStringGetTextDatum(cstring_from_utf8_string(scan->asked.topic));

	/* A message's id has its server in the place of a subscription. */
	memcpy(scan->current.id.subscription, &scan->server.id, UUID_LEN);

	scan->memory = CurrentMemoryContext;
	scan->filter_memory = AllocSetContextCreate(
		scan->memory, "pg_pulsar scan filter", ALLOCSET_SMALL_SIZES);
	initStringInfo(&scan->page);
	scan->cleanup = (MemoryContextCallback){clean_up, scan};
	MemoryContextRegisterResetCallback(scan->memory, &scan->cleanup);
	return scan;
}

static void
count_partitions(TopicScan *scan)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->memory);
	ByteReader answer;

	scan->request = create_request(&scan->server);
	begin_job(scan, SCAN_COUNT);
	answer = (ByteReader){call_relay(scan->request, &scan->asked)};
	scan->asked.topic_partitions = reader_u32(&answer);
	scan->n_partitions =
		answer.failed ? 0 : Max(scan->asked.topic_partitions, 1);
	scan->partitions = palloc0(scan->n_partitions * sizeof(ScanPartition));
	MemoryContextSwitchTo(caller);

	/* No error, since brokers create topics and delete idle ones unasked. */
	if (scan->n_partitions == 0)
		ereport(WARNING, (errcode(ERRCODE_FROM_BROKER(SERVER_TOPIC_NOT_FOUND)),
						  errmsg("topic \"%s\" does not exist",
								 TextDatumGetCString(scan->topic_text))));
}

static int
compare_keys(const void *a, const void *b)
{
	const Bytes *x = a;
	const Bytes *y = b;

	if (x->len != y->len)
		return x->len < y->len ? -1 : 1;
	return memcmp(x->data, y->data, x->len);
}

static void
set_keys(TopicScan *scan, const ScanFilter *filter)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->filter_memory);
	ListCell *cell;

	MemoryContextReset(scan->filter_memory);
	scan->n_keys = filter->has_keys ? list_length(filter->keys) : -1;
	scan->keys = palloc(list_length(filter->keys) * sizeof(Bytes));
	scan->keys_have_escapes = false;
	foreach(cell, filter->keys)
	{
		scan->keys[foreach_current_index(cell)] =
			bytes_from_string(utf8_from_cstring(pstrdup(lfirst(cell))));
		scan->keys_have_escapes |= strstr(lfirst(cell), "\\x") != NULL;
	}
	qsort(scan->keys, list_length(filter->keys), sizeof(Bytes), compare_keys);
	MemoryContextSwitchTo(caller);
}

static void
choose_partitions(TopicScan *scan, const ScanFilter *filter)
{
	/* An escape stands for other bytes than its own; see convert.h. */
	bool is_routed =
		scan->n_keys == 0 || (scan->n_keys > 0 && scan->options.has_hashing &&
							  !scan->keys_have_escapes);
	Bitmapset *named = NULL;
	Bitmapset *routed = NULL;
	ListCell *cell;

	foreach(cell, filter->partitions)
		if (lfirst_int(cell) >= 0 && lfirst_int(cell) < scan->n_partitions)
			named = bms_add_member(named, lfirst_int(cell));
	for (int i = 0; is_routed && i < scan->n_keys && scan->n_partitions > 0;
		 i++)
		routed = bms_add_member(routed,
								route_key(scan->options.hashing, scan->keys[i],
										  scan->n_partitions));

	for (int i = 0; i < scan->n_partitions; i++)
	{
		scan->partitions[i].is_wanted =
			filter->since < filter->until &&
			(!filter->has_partitions || bms_is_member(i, named)) &&
			(!is_routed || bms_is_member(i, routed));
		scan->counts.n_partitions += scan->partitions[i].is_wanted;
	}
	bms_free(named);
	bms_free(routed);
}

/* Returns 0 if seeking would not do. */
static uint64
time_to_seek(const TopicScan *scan, TimestampTz time, int64 margin_ms)
{
	/* The broker looks only at the entries that it has yet to trim. */
	if (TIMESTAMP_NOT_FINITE(time) || pulsar_clock_skew_ms < 0 ||
		scan->options.is_compacted)
		return 0;
	return Max(unix_ms_from_timestamp(time) + margin_ms, 1);
}

static void
set_times(TopicScan *scan, const ScanFilter *filter)
{
	uint64 start = time_to_seek(scan, filter->since, -pulsar_clock_skew_ms);
	uint64 end =
		time_to_seek(scan, filter->until, (int64) pulsar_clock_skew_ms + 1);

	if (start != scan->asked.start_time || end != scan->asked.end_time)
		for (int i = 0; i < scan->n_partitions; i++)
			scan->partitions[i].has_bounds = false;
	scan->asked.start_time = start;
	scan->asked.end_time = end;
	scan->since = filter->since;
	scan->until = filter->until;
}

static void
ask_for_bounds(TopicScan *scan)
{
	Bytes answer = call_relay(scan->request, &scan->asked);

	for (int i = 0; i < scan->asked.n_partitions; i++)
	{
		ScanPartition *partition = &scan->partitions[scan->asked.partitions[i]];
		Bounds bounds;

		memcpy(&bounds, answer.data + i * sizeof(Bounds), sizeof(Bounds));
		if (partition->has_end)
			bounds.partition_end = partition->bounds.partition_end;
		bounds.end = position_min(bounds.end, bounds.partition_end);
		partition->bounds = bounds;
		partition->has_end = partition->has_bounds = true;
	}
	writer_schemas_note_receipt();
}

static void
find_bounds(TopicScan *scan)
{
	ScanRequest *asked = &scan->asked;

	for (int i = 0; i < scan->n_partitions;)
	{
		begin_job(scan, SCAN_BOUND);
		for (; i < scan->n_partitions &&
			   asked->n_partitions < MAX_BOUNDED_PARTITIONS;
			 i++)
			if (scan->partitions[i].is_wanted &&
				!scan->partitions[i].has_bounds)
				asked->partitions[asked->n_partitions++] = i;
		if (asked->n_partitions > 0)
			ask_for_bounds(scan);
	}
}

void
topic_scan_begin(TopicScan *scan, const ScanFilter *filter)
{
	stop_reading(scan);
	if (scan->request == NULL)
		count_partitions(scan);
	set_keys(scan, filter);
	set_times(scan, filter);
	choose_partitions(scan, filter);
	find_bounds(scan);

	scan->partition = -1;
	scan->asked.cursor = (ScanCursor){0};
	scan->unread = (ByteReader){0};
	scan->n_unread = 0;
}

/* ---- Reading ---- */

static bool
next_partition(TopicScan *scan)
{
	const Bounds *bounds;

	do
	{
		if (scan->partition + 1 == scan->n_partitions)
			return false;
	} while (!scan->partitions[++scan->partition].is_wanted);

	/* A compaction may have replaced messages by some beyond an older end. */
	if (scan->options.is_compacted)
	{
		scan->partitions[scan->partition].has_end = false;
		scan->partitions[scan->partition].has_bounds = false;
		find_bounds(scan);
	}

	bounds = &scan->partitions[scan->partition].bounds;
	begin_job(scan, SCAN_READ);
	scan->asked.partitions[scan->asked.n_partitions++] = scan->partition;
	scan->asked.cursor =
		(ScanCursor){bounds->start, bounds->start, bounds->end};
	scan->current.partition = scan->current.id.partition =
		scan->asked.topic_partitions > 0 ? scan->partition : NOT_PARTITIONED;
	return true;
}

static bool
next_page(TopicScan *scan)
{
	ScanCursor *cursor = &scan->asked.cursor;
	Bytes page;

	while (scan_cursor_is_at_end(cursor))
	{
		if (next_partition(scan))
			continue;

		/* The query may have many more scans to run. */
		scan->page.data = repalloc(scan->page.data, scan->page.maxlen = 1);
		resetStringInfo(&scan->page);
		return false;
	}

	page = call_relay(scan->request, &scan->asked);
	memcpy(cursor, page.data, sizeof(ScanCursor));
	scan->has_reader = !scan_cursor_is_at_end(cursor);

	/* The query may make other requests before it has read the page. */
	resetStringInfo(&scan->page);
	appendBinaryStringInfo(&scan->page,
						   (const char *) page.data + sizeof(ScanCursor),
						   page.len - sizeof(ScanCursor));
	scan->unread = (ByteReader){bytes_of_buffer(&scan->page)};
	channel_release_response(page);
	return true;
}

/* Returns its fault, if it has one. */
static Bytes
take_entry(TopicScan *scan)
{
	PageEntry entry;

	reader_copy(&scan->unread, &entry, sizeof(entry));
	scan->current.id.position = entry.position;
	scan->current.id.publish_time = entry.publish_time;
	scan->n_unread = entry.n_messages;
	scan->current.schema_version = reader_sized(&scan->unread);
	return reader_sized(&scan->unread);
}

static void
take_message(TopicScan *scan)
{
	if (!record_take(&scan->unread, &scan->current.id.batch_index,
					 &scan->current.message, &scan->properties))
		elog(ERROR, "malformed response from the pg_pulsar relay");
	scan->n_unread--;
	scan->counts.n_messages++;
}

static bool
has_wanted_time(const TopicScan *scan)
{
	TimestampTz time = timestamp_from_unix_ms(scan->current.id.publish_time);

	return time >= scan->since &&
		   (time < scan->until || scan->until == DT_NOEND);
}

static bool
is_wanted_key(const TopicScan *scan, Bytes key)
{
	return bsearch(&key, scan->keys, scan->n_keys, sizeof(Bytes),
				   compare_keys) != NULL;
}

static bool
has_wanted_key(const TopicScan *scan)
{
	char *shown;
	const char *utf8;
	bool is_wanted;

	if (scan->n_keys < 0 || scan->current.message.key.data == NULL)
		return scan->n_keys < 0;
	if (!scan->keys_have_escapes)
		return is_wanted_key(scan, scan->current.message.key);

	shown = cstring_from_utf8(scan->current.message.key);
	utf8 = utf8_from_cstring(shown);
	is_wanted = is_wanted_key(scan, bytes_from_string(utf8));
	if (utf8 != shown)
		pfree(unconstify(char *, utf8));
	pfree(shown);
	return is_wanted;
}

/* Returns whether the entry is to pass for a message that has nothing. */
static bool
take_fault(TopicScan *scan, Bytes fault)
{
	char id[MESSAGE_ID_TEXT_SIZE];

	scan->current.id.batch_index = 0;
	scan->current.message = (Message){0};
	if (scan->options.errors_are_null)
		return has_wanted_time(scan) && has_wanted_key(scan);
	if (scan->current.id.publish_time != 0 && !has_wanted_time(scan))
		return false;

	message_id_format(&scan->current.id, id);
	ereport(ERROR,
			(errcode(ERRCODE_DATA_EXCEPTION),
			 errmsg("message \"%s\" of topic \"%s\" cannot be read because %s",
					id, TextDatumGetCString(scan->topic_text),
					cstring_from_bytes(fault)),
			 errhint("Set on_error to 'null' to read past such messages.")));
}

bool
topic_scan_next(TopicScan *scan)
{
	for (;;)
	{
		Bytes fault;

		CHECK_FOR_INTERRUPTS();
		if (scan->n_unread > 0)
		{
			take_message(scan);
			if (has_wanted_time(scan) && has_wanted_key(scan))
				return true;
		}
		else if (scan->unread.rest.len > 0)
		{
			if ((fault = take_entry(scan)).data != NULL &&
				take_fault(scan, fault))
				return true;
		}
		else if (!next_page(scan))
			return false;
	}
}

ScanCounts
topic_scan_counts(const TopicScan *scan)
{
	return scan->counts;
}

/* ---- The current message ---- */

NullableDatum
topic_scan_column(const TopicScan *scan, Meta meta)
{
	StaticAssertStmt((int) META_VALUE == (int) N_MESSAGE_COLUMNS,
					 "the first metas are the columns of pulsar.message");

	if (meta == META_TOPIC)
		return (NullableDatum){scan->topic_text};
	return message_column(&scan->current, (MessageColumn) meta);
}

Jsonb *
topic_scan_decode(TopicScan *scan, PartDecoder decode)
{
	const Message *message = &scan->current.message;

	if (message->payload.data == NULL &&
		(message->key.data == NULL || decode == codec_decode_value))
		return NULL;
	if (!schema_version_number(scan->current.schema_version,
							   &scan->schema.key.version))
		return decode(codec_for_no_schema(), message);
	return writer_schema_decode(
		&scan->schema, timestamp_from_unix_ms(scan->current.id.publish_time),
		message, decode);
}

void
topic_scan_name_message(const TopicScan *scan)
{
	char id[MESSAGE_ID_TEXT_SIZE];

	message_id_format(&scan->current.id, id);
	errcontext("message \"%s\" of topic \"%s\"", id,
			   TextDatumGetCString(scan->topic_text));
}
