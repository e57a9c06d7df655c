/*-------------------------------------------------------------------------
 *
 * sink_event.c
 *	  Finding the row, and what is to be done with it, in a sink's message.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "codec/json_text.h"
#include "consumer/debezium_text.h"
#include "consumer/sink_event.h"
#include "convert.h"
#include "xact/message_row.h"

Fields
fields_of(const JsonbValue *object)
{
	Fields fields = {0};
	JsonbIterator *iterator;
	JsonbPair pair;

	if (!is_object(object))
		return fields;
	fields.pairs = palloc(sizeof(JsonbPair) * container_size(object));
	for (iterator = iterate(object); next_member(&iterator, &pair);)
		fields.pairs[fields.n_pairs++] = pair;
	return fields;
}

static Jsonb *
decode_key_fields(const Codec *codec, const Message *message)
{
	return codec_is_key_value(codec) ? codec_decode_key(codec, message) : NULL;
}

static Jsonb *
decode_by_schema(const EventReader *reader, const Received *received,
				 PartDecoder decode)
{
	SchemaSource source;
	int64 version;

	if (!schema_version_number(received->schema_version, &version))
		return decode(codec_for_no_schema(), &received->message);
	source = reader->source;
	version_key_set(&source.key, &reader->source.key.server,
					cstring_from_bytes(received->topic), version);
	return writer_schema_decode(
		&source, timestamp_from_unix_ms(received->id.publish_time),
		&received->message, decode);
}

/* JSON may be under the schema STRING, and within Kafka Connect's wrapper. */
static const JsonbValue *
decode(const EventReader *reader, const Received *received, PartDecoder part)
{
	Jsonb *json = decode_by_schema(reader, received, part);
	const JsonbValue *value;

	if (json == NULL)
		return NULL;
	value = root_value(json);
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

/* The last of that name; or absent. */
static Bytes
find_property(const Message *message, const char *name)
{
	for (size_t i = message->n_properties; i > 0; i--)
		if (bytes_equal(message->properties[i - 1].name,
						bytes_from_string(name)))
			return message->properties[i - 1].value;
	return (Bytes){0};
}

static const Layout *
read_layout(EventReader *reader, Bytes text)
{
	MemoryContext caller;

	if (reader->layout != NULL && bytes_equal(text, reader->layout_text))
		return reader->layout;
	caller = MemoryContextSwitchTo(reader->memory);
	reader->layout = palloc(sizeof(Layout));
	reader->layout_text = text;
	if (!layout_parse(cstring_from_utf8(text), reader->layout))
		raise_bad_property(LAYOUT_PROPERTY);
	if (reader->has_many_sources)
		reader->layout->since = 0;
	MemoryContextSwitchTo(caller);
	return reader->layout;
}

static SinkEvent
read_properties(EventReader *reader, const Message *message)
{
	Bytes layout = find_property(message, LAYOUT_PROPERTY);
	Bytes truncated_at = find_property(message, TRUNCATED_PROPERTY);
	SinkEvent event = {.make_text = plain_text};
	char *end;

	if (layout.data == NULL)
		return event;
	event.layout = read_layout(reader, layout);
	event.make_text = published_text;
	if (truncated_at.data != NULL && !reader->has_many_sources &&
		((event.truncated_at =
			  strtoll(cstring_from_utf8(truncated_at), &end, 10)) <= 0 ||
		 *end != '\0'))
		raise_bad_property(TRUNCATED_PROPERTY);
	return event;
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

static Envelope
envelope_of(const JsonbValue *value)
{
	Envelope envelope = {
		find_member(value, "op"), fields_of(find_member(value, "before")),
		fields_of(find_member(value, "after")),
		.is_debezium =
			find_member(find_member(value, "source"), "connector") != NULL};

	if (value_to_integer(find_member(value, "ts_ms"), 0, PG_INT64_MAX / 1000,
						 &envelope.sent_at))
		envelope.sent_at *= 1000;
	return envelope;
}

/* To compaction, an empty payload is a tombstone too.  That gives NULL. */
static const JsonbValue *
decode_value(const EventReader *reader, const Received *received)
{
	return received->message.payload.len > 0
			   ? decode(reader, received, codec_decode_for_columns)
			   : NULL;
}

static void
read_change(const EventReader *reader, const Received *received,
			SinkEvent *event)
{
	Envelope envelope;

	if (event->layout == NULL || received->schema_version.len > 0 ||
		!published_event_read(received->message.payload, &envelope))
	{
		const JsonbValue *value = decode_value(reader, received);

		if (value == NULL)
			return;
		envelope = envelope_of(value);
	}

	event->kind = kind_of_operation(envelope.operation);
	event->row = event->kind == EVENT_DELETE ? envelope.before : envelope.after;
	event->sent_at = envelope.sent_at;
	if (event->kind == EVENT_TRUNCATE && reader->has_many_sources)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "cannot apply the truncation of topic \"%s\" to a table that a pattern fills",
				 cstring_from_utf8(received->topic)),
			 errhint("Delete that topic's rows, and skip the message.")));
	if ((event->kind == EVENT_WRITE || event->kind == EVENT_DELETE) &&
		event->row.pairs == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the change event has no row in \"%s\"",
						event->kind == EVENT_DELETE ? "before" : "after")));

	/* Debezium makes up the old values that it does not have. */
	if (envelope.is_debezium)
	{
		event->make_text = debezium_text;
		event->may_be_unavailable = event->layout == NULL;
	}
	else if (event->kind == EVENT_WRITE)
		event->old_row = envelope.before;
}

static void
read_flat_row(const EventReader *reader, const Received *received,
			  SinkEvent *event)
{
	const Message *message = &received->message;
	const JsonbValue *value = decode_value(reader, received);
	Received for_key = *received;
	const JsonbValue *key;

	if (value != NULL && !is_object(value))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the message is %s, not a row",
							   value_kind_name(value))));
	event->row = fields_of(value);

	if (message->payload.len == 0)
		for_key.message.payload = (Bytes){0};
	key = decode(reader, &for_key, decode_key_fields);
	if (is_object(key))
		event->key_fields = fields_of(key);
	else if (key != NULL)
		event->tombstone_key = published_text(&(ValueType){0}, key);
	else if (message->key.data != NULL)
		event->tombstone_key = cstring_from_utf8(message->key);

	if (value != NULL && !bytes_equal(find_property(message, "ACTION"),
									  bytes_from_string("DELETE")))
		event->kind = EVENT_WRITE;
	else if (reader->mode == SINK_UPSERT)
		event->kind = EVENT_DELETE;
}

EventReader
event_reader_create(const ConsumerXact *xact, SinkMode mode)
{
	EventReader reader = {mode, CurrentMemoryContext,
						  .has_many_sources = xact->subscription.is_pattern};

	schema_source_set(&reader.source, batch_server(xact),
					  xact->subscription.topic);
	return reader;
}

SinkEvent
event_read(EventReader *reader, const Received *received)
{
	SinkEvent event = read_properties(reader, &received->message);

	if (reader->mode == SINK_MIRROR)
		read_change(reader, received, &event);
	else
		read_flat_row(reader, received, &event);
	return event;
}

/* The event of a truncation has no key. */
SinkEvent
event_preview(EventReader *reader, const Received *received)
{
	return received->message.key.data == NULL && reader->mode == SINK_MIRROR
			   ? event_read(reader, received)
			   : read_properties(reader, &received->message);
}
