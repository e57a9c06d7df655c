/*-------------------------------------------------------------------------
 *
 * decode.c
 *	  decode and decode_key.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/typcache.h"

#include "api/arguments.h"
#include "api/rights.h"
#include "convert.h"
#include "ipc/shared.h"
#include "settings.h"
#include "xact/message_row.h"
#include "xact/writer_schemas.h"

typedef enum SourceKind
{
	SOURCE_SERVER, /* its name */
	SOURCE_SUBSCRIPTION,
	SOURCE_SERVER_ID /* as a bytea */
} SourceKind;

/* The arguments of any of these functions. */
typedef struct Encoded
{
	NullableDatum topic;
	NullableDatum key;
	NullableDatum payload;
	NullableDatum schema_version;
	NullableDatum publish_time;
	NullableDatum source;
	SourceKind source_kind;
} Encoded;

/* What a call has found out, for the next in its statement. */
typedef struct CallCache
{
	TupleDesc message_row;

	TimestampTz statement; /* 0 while the rest is not valid */
	Oid user;
	StringInfoData topic;
	StringInfoData source;
	SchemaSource schema;
} CallCache;

static CallCache *
call_cache(FunctionCallInfo fcinfo)
{
	if (fcinfo->flinfo->fn_extra == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
		CallCache *cache = palloc0(sizeof(CallCache));

		initStringInfo(&cache->topic);
		initStringInfo(&cache->source);
		fcinfo->flinfo->fn_extra = cache;
		MemoryContextSwitchTo(caller);
	}
	return fcinfo->flinfo->fn_extra;
}

static Bytes
optional_bytes(NullableDatum datum)
{
	return datum.isnull ? (Bytes){0} : bytes_of_varlena(datum.value);
}

/* A message does not name its server. */
static NullableDatum
server_of_message(const Encoded *encoded)
{
	NullableDatum source = encoded->source;
	SubscriptionDef def;
	Oid server = InvalidOid;

	if (encoded->source_kind == SOURCE_SERVER_ID)
		server = server_oid_of(
			(const pg_uuid_t *) bytes_of_varlena(source.value).data);
	else if (!source.isnull &&
			 subscription_by_name(TextDatumGetCString(source.value), &def))
		server = server_oid_of(&def.server);
	if (OidIsValid(server))
		return (NullableDatum){
			CStringGetTextDatum(GetForeignServer(server)->servername)};
	if (list_length(server_list_oids()) > 1)
		ereport(
			ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg(
				 "cannot tell the message's server because its subscription does not exist"),
			 errhint(
				 "Pass its topic, payload, schema_version and publish_time, and name the server.")));
	return (NullableDatum){.isnull = true};
}

static void
remember(StringInfo remembered, Bytes bytes)
{
	resetStringInfo(remembered);
	appendBinaryStringInfo(remembered, (const char *) bytes.data, bytes.len);
}

/* Check the user's rights, and set the cache's schema but for its version. */
static void
resolve_topic(CallCache *cache, const Encoded *encoded)
{
	Bytes given = optional_bytes(encoded->topic);
	Bytes source = encoded->source.isnull
					   ? bytes_from_string(encoded->source_kind != SOURCE_SERVER
											   ? ""
											   : pulsar_default_server)
					   : bytes_of_varlena(encoded->source.value);
	LOCAL_FCINFO(arguments, 2);
	char topic[TOPIC_NAME_SIZE];
	const Server *server;

	if (cache->statement == GetCurrentStatementStartTimestamp() &&
		cache->user == GetUserId() &&
		bytes_equal(given, bytes_of_buffer(&cache->topic)) &&
		bytes_equal(source, bytes_of_buffer(&cache->source)))
		return;

	require_preload();
	cache->statement = 0;
	arguments->args[0] = encoded->topic;
	arguments->args[1] = encoded->source_kind != SOURCE_SERVER
							 ? server_of_message(encoded)
							 : encoded->source;
	server = topic_server_argument(arguments, 1, 0, ANY_RIGHT, topic);

	schema_source_set(&cache->schema, server, topic);
	remember(&cache->topic, given);
	remember(&cache->source, source);
	cache->user = GetUserId();
	cache->statement = GetCurrentStatementStartTimestamp();
}

static Jsonb *
decode_by_version(CallCache *cache, const Encoded *encoded,
				  const Message *message, PartDecoder decode)
{
	resolve_topic(cache, encoded);
	cache->schema.key.version = DatumGetInt64(encoded->schema_version.value);
	return writer_schema_decode(
		&cache->schema,
		encoded->publish_time.isnull
			? DT_NOEND
			: DatumGetTimestampTz(encoded->publish_time.value),
		message, decode);
}

static Datum
decode_part(FunctionCallInfo fcinfo, const Encoded *encoded, PartDecoder decode)
{
	Message message = {.payload = optional_bytes(encoded->payload)};
	Jsonb *result = NULL;

	if (decode == codec_decode_key && !encoded->key.isnull)
	{
		Bytes key = bytes_of_varlena(encoded->key.value);

		message.key = utf8_from_server((const char *) key.data, key.len);
	}
	if (message.payload.data != NULL || message.key.data != NULL)
		result = encoded->schema_version.isnull
					 ? decode(codec_for_no_schema(), &message)
					 : decode_by_version(call_cache(fcinfo), encoded, &message,
										 decode);
	if (result == NULL)
		PG_RETURN_NULL();
	PG_RETURN_JSONB_P(result);
}

static Datum
decode_message(FunctionCallInfo fcinfo, PartDecoder decode)
{
	CallCache *cache = call_cache(fcinfo);
	HeapTupleHeader row = PG_GETARG_HEAPTUPLEHEADER(0);
	HeapTupleData tuple = {HeapTupleHeaderGetDatumLength(row), .t_data = row};
	Datum values[N_MESSAGE_COLUMNS];
	bool nulls[N_MESSAGE_COLUMNS];
	SourceKind kind = SOURCE_SUBSCRIPTION;
	MessageId id;

	if (cache->message_row == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);

		cache->message_row = lookup_rowtype_tupdesc_copy(
			HeapTupleHeaderGetTypeId(row), HeapTupleHeaderGetTypMod(row));
		MemoryContextSwitchTo(caller);
	}
	if (cache->message_row->natts != N_MESSAGE_COLUMNS)
		elog(ERROR, "argument type does not match the pg_pulsar library");
	heap_deform_tuple(&tuple, cache->message_row, values, nulls);

	/* From read_topic, whose ids have the server instead. */
	if (nulls[MESSAGE_SUBSCRIPTION] && !nulls[MESSAGE_ID] &&
		message_id_parse(bytes_of_varlena(values[MESSAGE_ID]), &id))
	{
		kind = SOURCE_SERVER_ID;
		values[MESSAGE_SUBSCRIPTION] =
			varlena_from_bytes((Bytes){id.subscription, UUID_LEN});
		nulls[MESSAGE_SUBSCRIPTION] = false;
	}

#define COLUMN(n) ((NullableDatum){values[n], nulls[n]})
	return decode_part(fcinfo,
					   &(Encoded){COLUMN(MESSAGE_TOPIC), COLUMN(MESSAGE_KEY),
								  COLUMN(MESSAGE_PAYLOAD),
								  COLUMN(MESSAGE_SCHEMA_VERSION),
								  COLUMN(MESSAGE_PUBLISH_TIME),
								  COLUMN(MESSAGE_SUBSCRIPTION), kind},
					   decode);
}

PG_FUNCTION_INFO_V1(pg_pulsar_decode_message);
Datum
pg_pulsar_decode_message(PG_FUNCTION_ARGS)
{
	return decode_message(fcinfo, codec_decode_value);
}

PG_FUNCTION_INFO_V1(pg_pulsar_decode_message_key);
Datum
pg_pulsar_decode_message_key(PG_FUNCTION_ARGS)
{
	return decode_message(fcinfo, codec_decode_key);
}

PG_FUNCTION_INFO_V1(pg_pulsar_decode);
Datum
pg_pulsar_decode(PG_FUNCTION_ARGS)
{
	const NullableDatum *args = fcinfo->args;

	return decode_part(
		fcinfo,
		&(Encoded){
			args[0], {.isnull = true}, args[1], args[2], args[3], args[4]},
		codec_decode_value);
}

PG_FUNCTION_INFO_V1(pg_pulsar_decode_key);
Datum
pg_pulsar_decode_key(PG_FUNCTION_ARGS)
{
	const NullableDatum *args = fcinfo->args;

	return decode_part(
		fcinfo,
		&(Encoded){args[0], args[1], args[2], args[3], args[4], args[5]},
		codec_decode_key);
}
