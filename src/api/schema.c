/*-------------------------------------------------------------------------
 *
 * schema.c
 *	  set_schema, set_validation and avro_schema.
 *
 * For which schema a message gets, see relay/send/delivery_schemas.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "api/arguments.h"
#include "api/server.h"
#include "codec/attempt.h"
#include "codec/definition.h"
#include "codec/row_schema.h"
#include "convert.h"
#include "ipc/channel.h"
#include "ipc/relays.h"
#include "settings.h"
#include "store/blocked.h"
#include "store/schemas.h"
#include "xact/flags.h"
#include "xact/state.h"
#include "xact/writer_schemas.h"

enum
{
	ARG_TOPIC,
	ARG_TYPE,
	ARG_DEFINITION,
	ARG_SERVER
};

/* It has to fit in a frame. */
#define MAX_DEFINITION_SIZE (1024 * 1024)

#define BACKLOG_POLL_MS 50

static SchemaType
type_argument(FunctionCallInfo fcinfo)
{
	char *name;
	SchemaType type;

	if (PG_ARGISNULL(ARG_TYPE))
		return SCHEMA_NONE;
	name = text_argument(fcinfo, ARG_TYPE, "type");
	type = schema_type_by_name(bytes_from_string(name));
	if (type == SCHEMA_NONE || type == SCHEMA_PROTOBUF ||
		type == SCHEMA_UNKNOWN)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("invalid schema type \"%s\"", excerpt(name)),
			 errhint(
				 "Give \"string\", \"json\", \"avro\", \"protobuf_native\", \"key_value\" or a primitive type such as \"int64\"; or NULL for no schema.")));
	if (schema_type_is_binary(type) && type != SCHEMA_AVRO &&
		type != SCHEMA_PROTOBUF_NATIVE)
		tables_require_update("this schema type");
	return type;
}

static const char *
definition_hint(SchemaType type)
{
	if (type == SCHEMA_KEY_VALUE)
		return "Give a JSON object with \"key\" and \"value\", each with a \"type\" and perhaps a \"schema\", and with an \"encoding\" of inline or separated.";
	return type == SCHEMA_PROTOBUF_NATIVE
			   ? "Give a JSON object with fileDescriptorSet, rootMessageTypeName and rootFileDescriptorName."
			   : "Give an Avro schema, in JSON; Pulsar describes JSON messages that way too.";
}

static void
parse_as_json(void *arg)
{
	const TopicSchema *schema = arg;

	(void) DirectFunctionCall1(json_in, CStringGetDatum(schema->definition));
}

static void
make_schema(void *arg)
{
	const TopicSchema *schema = arg;

	(void) schema_from_definition(schema->type, schema_definition(*schema));
}

/* Refuse only what could not even be shown to the broker. */
static void
check_can_be_presented(TopicSchema schema)
{
	ErrorData *error = attempt(parse_as_json, &schema);

	if (error == NULL && (error = attempt(make_schema, &schema)) != NULL)
		error->detail = psprintf("As a schema of type \"%s\", %s.",
								 schema_type_name(schema.type), error->message);
	if (error != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("invalid schema definition \"%s\"",
						excerpt(schema.definition)),
				 error->detail ? errdetail_internal("%s", error->detail) : 0,
				 errhint("%s", definition_hint(schema.type))));
}

/* The broker is the judge, and bytea can be sent whatever we make of it. */
static void
warn_if_malformed(TopicSchema schema, const char *topic)
{
	const char *flaw = codec_find_flaw(
		codec_from_definition(schema.type, schema_definition(schema)));

	if (flaw != NULL)
		ereport(WARNING, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						  errmsg("schema of topic \"%s\" is malformed: %s",
								 cstring_from_utf8_string(topic), flaw),
						  errhint("%s", definition_hint(schema.type))));
}

static void
raise_no_definition(SchemaType type, const char *detail)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("schema type \"%s\" needs a definition",
						   schema_type_name(type)),
					detail ? errdetail("%s", detail) : 0,
					errhint("%s", definition_hint(type))));
}

static const char *
latest_definition(const Server *server, const char *topic, SchemaType type)
{
	Failure closed;
	Bytes packed;
	Schema schema;
	Bytes offset;
	Bytes definition;

	if (server_is_closed(server, &closed))
		raise_no_definition(
			type, psprintf("The broker cannot be asked: %s.", closed.message));
	if ((packed = latest_schema(server, topic)).data == NULL)
		raise_no_definition(type, "The topic has no schema on the broker.");

	schema = schema_from_packed(packed);
	offset = schema_property(&schema, READ_OFFSET_PROPERTY);
	if (schema.type != type)
		raise_no_definition(
			type,
			psprintf("The topic's schema on the broker is of type \"%s\".",
					 schema_type_name(schema.type)));
	if (offset.len > 0 && !bytes_equal(offset, bytes_from_string("0")))
		raise_no_definition(
			type,
			"The topic's schema on the broker puts a prefix before each payload.");

	definition = definition_of_schema(&schema);
	return pg_any_to_server(cstring_from_bytes(definition), definition.len,
							PG_UTF8);
}

static const char *
definition_argument(FunctionCallInfo fcinfo, const Server *server,
					const char *topic, SchemaType type)
{
	bool is_needed = schema_type_has_definition(type);
	const char *definition =
		!PG_ARGISNULL(ARG_DEFINITION)
			? text_argument(fcinfo, ARG_DEFINITION, "definition")
		: is_needed ? latest_definition(server, topic, type)
					: "";

	if (!is_needed && definition[0] != '\0')
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("unexpected schema definition \"%s\"", excerpt(definition)),
			 errhint(
				 "Only the types \"json\", \"avro\", \"protobuf_native\" and \"key_value\" take one.")));
	if (is_needed && definition[0] == '\0')
		raise_no_definition(type, NULL);
	if (strlen(definition) > MAX_DEFINITION_SIZE)
		ereport(
			ERROR,
			(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			 errmsg("schema definition of %zu bytes exceeds the limit of %d",
					strlen(definition), MAX_DEFINITION_SIZE)));

	/* The relay must not be the one to find that it is not valid UTF-8. */
	(void) utf8_from_cstring(definition);
	if (is_needed)
		check_can_be_presented((TopicSchema){type, definition});
	return definition;
}

static bool
has_bytes_for_topic(const JournalRow *row, const char *topic)
{
	char used[TOPIC_NAME_SIZE];
	ListCell *cell;

	foreach(cell, row->topics)
	{
		topic_of_partition(lfirst(cell), used);
		if (strcmp(used, topic) == 0 &&
			journal_written_as(row, foreach_current_index(cell)) ==
				WRITTEN_AS_BYTES)
			return true;
	}
	return false;
}

static bool
waits_for_schema(const JournalRow *row)
{
	Failure refusal;

	return blocked_topics_explain(row, &refusal) &&
		   (refusal.sqlstate ==
				ERRCODE_FROM_BROKER(SERVER_INCOMPATIBLE_SCHEMA) ||
			refusal.sqlstate == ERRCODE_FROM_BROKER(SERVER_UNKNOWN_ERROR));
}

/*
 * Find an undelivered transaction with bytes for the topic that is not just
 * waiting for a schema that the broker will take.
 */
static bool
find_undelivered(const Server *server, const char *topic, pg_uuid_t *id)
{
	MemoryContext row_memory = AllocSetContextCreate(
		CurrentMemoryContext, "pg_pulsar row", ALLOCSET_DEFAULT_SIZES);
	bool found = false;
	TableScan scan;

	journal_scan_in_order(&scan, VIEW_COMMITTED, &server->id, 0);
	while (!found && scan_next(&scan))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_memory);
		JournalRow row;

		journal_get_header(&scan, &row);
		journal_get_topics(&scan, &row);
		*id = row.id;

		/* Until its sends have been read, all of them count as bytes. */
		if (has_bytes_for_topic(&row, topic))
			journal_get_sends(&scan, &row);
		found = has_bytes_for_topic(&row, topic) && !waits_for_schema(&row);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_memory);
	}
	scan_end(&scan);
	MemoryContextDelete(row_memory);
	return found;
}

static bool
has_sent_bytes(const Server *server, const char *topic)
{
	const Outbox *outbox = txn_find_outbox(&server->id);
	StagedOutbox sent;

	if (outbox == NULL)
		return false;
	sent = outbox_describe(outbox);
	return has_bytes_for_topic(
		&(JournalRow){.topics = sent.topics, .schemas = sent.schemas}, topic);
}

/*
 * Avro can only be read with the very schema that it was written with, and a
 * bytea payload does not say which that was.
 */
static void
wait_for_old_messages(const Server *server, const char *topic)
{
	TimestampTz deadline = time_after_ms(pulsar_operation_timeout_ms);
	const char *name = cstring_from_utf8_string(topic);
	pg_uuid_t id;
	char text[UUID_TEXT_SIZE];

	if (has_sent_bytes(server, topic))
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_IN_USE),
			 errmsg(
				 "cannot change the Avro schema of topic \"%s\" in a transaction that has operations",
				 name),
			 errhint("Call pulsar.set_schema() before the first send.")));

	while (find_undelivered(server, topic, &id))
	{
		if (GetCurrentTimestamp() >= deadline)
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg(
					 "cannot change the Avro schema of topic \"%s\" because it has a backlog",
					 name),
				 errdetail("Transaction %s was written for the present schema.",
						   uuid_format(&id, text)),
				 errhint(
					 "Stop sending bytea to the topic, and let pulsar.backlog empty.")));
		session_sleep_until(time_after_ms(BACKLOG_POLL_MS));
	}
}

static void
whole_topic_argument(FunctionCallInfo fcinfo, const Server *server,
					 char topic[TOPIC_NAME_SIZE])
{
	char named[TOPIC_NAME_SIZE];

	topic_argument(fcinfo, ARG_TOPIC, server, named);
	topic_of_partition(named, topic);
}

PG_FUNCTION_INFO_V1(pg_pulsar_set_schema);
Datum
pg_pulsar_set_schema(PG_FUNCTION_ARGS)
{
	const Server *server = server_to_update(fcinfo, ARG_SERVER, "set_schema()");
	char topic[TOPIC_NAME_SIZE];
	TopicSchema schema = {0};
	TopicSchema old;

	whole_topic_argument(fcinfo, server, topic);
	schema.type = type_argument(fcinfo);
	schema.definition = definition_argument(fcinfo, server, topic, schema.type);
	warn_if_malformed(schema, topic);

	old = schema_read(&server->id, topic);
	if (old.type == schema.type &&
		strcmp(old.definition, schema.definition) == 0)
		PG_RETURN_VOID();
	if (old.type == SCHEMA_AVRO || old.type == SCHEMA_KEY_VALUE)
		wait_for_old_messages(server, topic);
	schema_write(&server->id, topic, schema);
	if (schema.type == SCHEMA_NONE && tables_are_updated())
		validation_write(&server->id, topic, false);

	/* What the old schema has blocked is worth another try at once. */
	xact_post_at_commit(NEWS_RETRY_OR_DISCARD);
	PG_RETURN_VOID();
}

static void
check_can_validate(TopicSchema schema, const char *topic)
{
	const char *problem = schema.type == SCHEMA_JSON
							  ? codec_problem(codec_from_definition(
									schema.type, schema_definition(schema)))
							  : NULL;

	if (schema.type != SCHEMA_JSON || problem != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("topic \"%s\" has no valid schema of type \"json\"",
					cstring_from_utf8_string(topic)),
			 problem ? errdetail("Its schema is malformed: %s.", problem) : 0,
			 schema_type_is_binary(schema.type)
				 ? errhint(
					   "Under its schema, json and jsonb payloads are always checked.")
				 : errhint("Call pulsar.set_schema() first.")));
}

PG_FUNCTION_INFO_V1(pg_pulsar_set_validation);
Datum
pg_pulsar_set_validation(PG_FUNCTION_ARGS)
{
	const Server *server = server_to_update(fcinfo, 2, "set_validation()");
	bool is_enabled = bool_argument(fcinfo, 1, "enabled");
	char topic[TOPIC_NAME_SIZE];

	whole_topic_argument(fcinfo, server, topic);
	if (is_enabled)
		check_can_validate(schema_read(&server->id, topic), topic);
	validation_write(&server->id, topic, is_enabled);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pg_pulsar_avro_schema);
Datum
pg_pulsar_avro_schema(PG_FUNCTION_ARGS)
{
	return CStringGetTextDatum(row_avro_schema(PG_GETARG_OID(0)));
}
