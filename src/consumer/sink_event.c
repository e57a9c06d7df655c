/*-------------------------------------------------------------------------
 *
 * sink_event.c
 *	  Finding the row, and what is to be done with it, in a sink's message.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "codec/json_text.h"
#include "consumer/debezium_text.h"
#include "consumer/sink_event.h"
#include "convert.h"
#include "xact/receiving.h"

/* The columns of a pulsar.message. */
typedef struct MessageRow
{
	Datum values[N_MESSAGE_COLUMNS];
	bool nulls[N_MESSAGE_COLUMNS];
} MessageRow;

EventReader
event_reader_create(const ConsumerXact *xact, SinkMode mode)
{
	EventReader reader = {xact, mode,
						  lookup_rowtype_tupdesc_copy(message_type_oid(), -1)};

	reader.decoding_memory =
		AllocSetContextCreate(CurrentMemoryContext, "pg_pulsar decoding",
							  64 * 1024, 64 * 1024, ALLOCSET_DEFAULT_MAXSIZE);
	if (reader.message_row->natts != N_MESSAGE_COLUMNS)
		elog(ERROR, "pulsar.message does not match the pg_pulsar library");
	return reader;
}

static Jsonb *
decode_key_fields(const Codec *codec, const Message *message)
{
	return codec_is_key_value(codec) ? codec_decode_key(codec, message) : NULL;
}

static Jsonb *
decode_by_schema(EventReader *reader, const MessageRow *row,
				 const Message *message, PartDecoder decode)
{
	const SubscriptionDef *subscription = &reader->xact->subscription;
	bool registered;

	if (row->nulls[MESSAGE_SCHEMA_VERSION])
		return decode(codec_for_no_schema(), message);
	if (!reader->knows_source)
		schema_source_set(
			&reader->source,
			server_use(GetForeignServer(server_oid_of(&subscription->server))
						   ->servername,
					   &registered),
			subscription->topic);
	reader->knows_source = true;
	reader->source.key.version =
		DatumGetInt64(row->values[MESSAGE_SCHEMA_VERSION]);
	return writer_schema_decode(
		&reader->source, DatumGetTimestampTz(row->values[MESSAGE_PUBLISH_TIME]),
		message, decode);
}

/* JSON may be under the schema STRING, and within Kafka Connect's wrapper. */
static const JsonbValue *
decode(EventReader *reader, const MessageRow *row, const Message *message,
	   PartDecoder part)
{
	MemoryContext caller = MemoryContextSwitchTo(reader->decoding_memory);
	Jsonb *json = decode_by_schema(reader, row, message, part);
	const JsonbValue *value;

	/* Decoding takes many times the memory that its result does. */
	MemoryContextSwitchTo(caller);
	value = json
				? root_value(memcpy(palloc(VARSIZE(json)), json, VARSIZE(json)))
				: NULL;
	MemoryContextReset(reader->decoding_memory);

	if (is_string(value) &&
		(json = json_try_parse(utf8_from_server(
			 value->val.string.val, value->val.string.len))) != NULL)
		value = root_value(json);
	if (is_object(value) && container_size(value) == 2 &&
		find_member(value, "payload") != NULL &&
		find_member(find_member(value, "schema"), "type") != NULL)
		value = find_member(value, "payload");
	return value != NULL && value->type == jbvNull ? NULL : value;
}

static void
raise_bad_property(const char *name)
{
	ereport(ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("the message's property \"%s\" is malformed", name)));
}

static void
read_properties(EventReader *reader, const JsonbValue *properties,
				SinkEvent *event)
{
	const JsonbValue *layout = find_member(properties, LAYOUT_PROPERTY);
	const JsonbValue *truncated_at =
		find_member(properties, TRUNCATED_PROPERTY);
	char *end;

	if (!is_string(layout))
		return;
	if (reader->layout_text == NULL ||
		!bytes_equal(string_bytes(layout), string_bytes(reader->layout_text)))
	{
		reader->layout = palloc(sizeof(Layout));
		reader->layout_text = layout;
		if (!layout_parse(string_copy(layout), reader->layout))
			raise_bad_property(LAYOUT_PROPERTY);
	}
	event->layout = reader->layout;
	event->make_text = published_text;
	if (is_string(truncated_at) &&
		((event->truncated_at = strtoll(string_copy(truncated_at), &end, 10)) <=
			 0 ||
		 *end != '\0'))
		raise_bad_property(TRUNCATED_PROPERTY);
}

static EventKind
kind_of_operation(const JsonbValue *operation)
{
	if (is_string(operation) && operation->val.string.len == 1)
		switch (operation->val.string.val[0])
		{
			case 'c':
			case 'r':
			case 'u':
				return EVENT_WRITE;
			case 'd':
				return EVENT_DELETE;
			case 't':
				return EVENT_TRUNCATE;
			case 'm':
				return EVENT_NONE;
			default:
				break;
		}
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		 errmsg(
			 "the message is not a change event: it has no \"op\" that is c, r, u, d or t"),
		 errhint(
			 "For flat rows, create the sink with mode \"upsert\" or \"append\".")));
}

static void
read_envelope(const JsonbValue *envelope, SinkEvent *event)
{
	const JsonbValue *before = find_member(envelope, "before");

	event->kind = kind_of_operation(find_member(envelope, "op"));
	event->row =
		event->kind == EVENT_DELETE ? before : find_member(envelope, "after");
	if ((event->kind == EVENT_WRITE || event->kind == EVENT_DELETE) &&
		!is_object(event->row))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the change event has no row in \"%s\"",
						event->kind == EVENT_DELETE ? "before" : "after")));
	if (value_to_integer(find_member(envelope, "ts_ms"), 0, PG_INT64_MAX / 1000,
						 &event->sent_at))
		event->sent_at *= 1000;

	/* Debezium makes up the old values that it does not have. */
	if (find_member(find_member(envelope, "source"), "connector") != NULL)
	{
		event->make_text = debezium_text;
		event->may_be_unavailable = event->layout == NULL;
	}
	else if (event->kind == EVENT_WRITE && is_object(before))
		event->old_row = before;
}

SinkEvent
event_read(EventReader *reader, Datum datum)
{
	HeapTupleHeader header = DatumGetHeapTupleHeader(datum);
	HeapTupleData tuple = {HeapTupleHeaderGetDatumLength(header),
						   .t_data = header};
	SinkEvent event = {.make_text = plain_text};
	const JsonbValue *properties = NULL;
	const JsonbValue *value = NULL;
	Message message = {0};
	const char *key = NULL;
	MessageRow row;

	heap_deform_tuple(&tuple, reader->message_row, row.values, row.nulls);
	if (!row.nulls[MESSAGE_PROPERTIES])
		properties = root_value(DatumGetJsonbP(row.values[MESSAGE_PROPERTIES]));
	read_properties(reader, properties, &event);

	/* To compaction, an empty payload is a tombstone too. */
	if (!row.nulls[MESSAGE_PAYLOAD] &&
		bytes_of_varlena(row.values[MESSAGE_PAYLOAD]).len > 0)
	{
		message.payload = bytes_of_varlena(row.values[MESSAGE_PAYLOAD]);
		value = decode(reader, &row, &message, codec_decode_for_columns);
	}
	if (reader->mode == SINK_MIRROR)
	{
		if (value != NULL)
			read_envelope(value, &event);
		return event;
	}

	if (value != NULL && !is_object(value))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the message is %s, not a row",
							   value_kind_name(value))));
	if (!row.nulls[MESSAGE_KEY])
	{
		key = TextDatumGetCString(row.values[MESSAGE_KEY]);
		message.key = bytes_from_string(utf8_from_cstring(key));
	}
	event.row = value;
	event.key_fields = decode(reader, &row, &message, decode_key_fields);
	if (!is_object(event.key_fields))
	{
		event.tombstone_key =
			event.key_fields ? published_text(&(ValueType){0}, event.key_fields)
							 : key;
		event.key_fields = NULL;
	}
	if (value != NULL &&
		!string_equals(find_member(properties, "ACTION"), "DELETE"))
		event.kind = EVENT_WRITE;
	else if (reader->mode == SINK_UPSERT)
		event.kind = EVENT_DELETE;
	return event;
}
