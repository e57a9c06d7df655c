/*-------------------------------------------------------------------------
 *
 * send.c
 *	  txn_send and txn_messages.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_type.h"
#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"

#include "api/arguments.h"
#include "api/correlation.h"
#include "api/rights.h"
#include "api/rows.h"
#include "api/send.h"
#include "codec/json_text.h"
#include "compat.h"
#include "convert.h"
#include "settings.h"
#include "store/schemas.h"
#include "xact/flags.h"
#include "xact/properties.h"
#include "xact/send_schemas.h"
#include "xact/transaction.h"

typedef Bytes (*PayloadEncoder)(Datum payload);

static Bytes
encode_bytea(Datum payload)
{
	/* Refuse a huge value without reading it. */
	check_message_size(toast_raw_datum_size(payload) - VARHDRSZ);
	return bytes_of_varlena(payload);
}

static Bytes
encode_text(Datum text)
{
	Bytes bytes = encode_bytea(text);

	return utf8_from_server((const char *) bytes.data, bytes.len);
}

static Bytes
encode_jsonb(Datum payload)
{
	Jsonb *jsonb = DatumGetJsonbP(payload);
	StringInfoData text;

	initStringInfo(&text);
	(void) JsonbToCString(&text, &jsonb->root, VARSIZE(jsonb));
	return utf8_from_server(text.data, text.len);
}

/* That is how a binary key travels, and how it is hashed. */
static Bytes
encode_base64(Datum key)
{
	Bytes bytes = encode_bytea(key);

	check_metadata_size(bytes.len);
	return base64_from_bytes(bytes);
}

static Bytes
encode_bigint(Datum key)
{
	return bytes_from_string(
		DatumGetCString(DirectFunctionCall1(int8out, key)));
}

static Bytes
encode_uuid(Datum key)
{
	return bytes_from_string(
		uuid_format(DatumGetUUIDP(key), palloc(UUID_TEXT_SIZE)));
}

static Bytes
optional_argument(FunctionCallInfo fcinfo, int n, PayloadEncoder encode)
{
	return PG_ARGISNULL(n) ? (Bytes){0} : encode(PG_GETARG_DATUM(n));
}

static uint64
time_argument(FunctionCallInfo fcinfo, int n, const char *name)
{
	TimestampTz time;

	if (PG_ARGISNULL(n))
		return 0;

	/* To Pulsar, 0 means that there is none. */
	time = PG_GETARG_TIMESTAMPTZ(n);
	if (TIMESTAMP_NOT_FINITE(time) || unix_ms_from_timestamp(time) <= 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("%s is out of range: \"%s\"", name,
						DatumGetCString(DirectFunctionCall1(
							timestamptz_out, PG_GETARG_DATUM(n)))),
				 errhint("Give a finite time after the start of 1970.")));
	return unix_ms_from_timestamp(time);
}

static void
refuse_payload(const SendSchema *schema, const char *topic, Oid payload_type)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		 errmsg("topic \"%s\" takes only %s payloads",
				cstring_from_utf8_string(topic),
				schema->may_encode ? "json, jsonb or bytea" : "bytea"),
		 errdetail("Its schema is of type \"%s\".",
				   schema_type_name(schema->type)),
		 payload_type == TEXTOID && schema->may_encode
			 ? errhint("Cast the payload to jsonb.")
			 : errhint(
				   "After ALTER EXTENSION pg_pulsar UPDATE, json and jsonb are encoded with it.")));
}

static void
name_topic(void *topic)
{
	errcontext("message for topic \"%s\"", cstring_from_utf8_string(topic));
}

static Jsonb *
payload_as_jsonb(FunctionCallInfo fcinfo, Oid payload_type)
{
	Decoder decoder;

	if (PG_ARGISNULL(SEND_PAYLOAD))
		return NULL;
	if (payload_type == JSONBOID)
		return PG_GETARG_JSONB_P(SEND_PAYLOAD);
	decoder =
		decoder_create("JSON", encode_text(PG_GETARG_DATUM(SEND_PAYLOAD)));
	return json_decode(&decoder);
}

/* Returns how it is written; see store/schemas.h. */
static uint64
set_payload(FunctionCallInfo fcinfo, Oid payload_type, const Server *server,
			char *topic, Message *message)
{
	const SendSchema *schema = send_schema_of(&server->id, topic);
	bool is_json = payload_type == JSONOID || payload_type == JSONBOID;
	bool is_encoded =
		schema_type_is_binary(schema->type) && payload_type != BYTEAOID;
	ErrorContextCallback context = {error_context_stack, name_topic, topic};

	if (is_encoded && !(is_json && schema->may_encode) &&
		!PG_ARGISNULL(SEND_PAYLOAD))
		refuse_payload(schema, topic, payload_type);
	is_encoded &= schema->may_encode;
	if (!is_encoded)
		message->payload =
			optional_argument(fcinfo, SEND_PAYLOAD,
							  payload_type == BYTEAOID	 ? encode_bytea
							  : payload_type == JSONBOID ? encode_jsonb
														 : encode_text);

	error_context_stack = &context;
	if (is_encoded)
		codec_encode(schema->codec, payload_as_jsonb(fcinfo, payload_type),
					 message);
	else if (schema->is_validated && message->payload.data != NULL)
		codec_validate(schema->codec, message->payload);
	error_context_stack = context.previous;

	if (is_encoded)
		return schema->fingerprint;
	return is_json && schema->may_encode ? WRITTEN_AS_JSON : WRITTEN_AS_BYTES;
}

static Datum
send_message(FunctionCallInfo fcinfo, Oid payload_type,
			 PayloadEncoder encode_key)
{
	const Server *server;
	char topic[TOPIC_NAME_SIZE];
	Message message = {0};
	uint64 written_as;

	require_writable("txn_send()");
	if (!PG_ARGISNULL(SEND_CORRELATION_ID))
		return forward_call(fcinfo, SEND_CORRELATION_ID);
	server = topic_server_argument(fcinfo, SEND_SERVER, SEND_TOPIC, RIGHT_SEND,
								   topic);

	message.key = optional_argument(fcinfo, SEND_KEY, encode_key);
	message.key_is_base64 =
		encode_key == encode_base64 && !PG_ARGISNULL(SEND_KEY);
	written_as = set_payload(fcinfo, payload_type, server, topic, &message);
	message.ordering_key =
		optional_argument(fcinfo, SEND_ORDERING_KEY, encode_text);
	message.event_time = time_argument(fcinfo, SEND_EVENT_TIME, "event_time");
	message.deliver_at = time_argument(fcinfo, SEND_DELIVER_AT, "deliver_at");
	if (!PG_ARGISNULL(SEND_PROPERTIES))
		properties_from_jsonb(PG_GETARG_JSONB_P(SEND_PROPERTIES), &message);
	check_message_limits(&message);

	return uuid_result(txn_add_send(server, topic, written_as, &message));
}

#define DEFINE_SEND(name, payload_type, encode_key)                            \
	PG_FUNCTION_INFO_V1(name);                                                 \
	Datum name(PG_FUNCTION_ARGS)                                               \
	{                                                                          \
		return send_message(fcinfo, payload_type, encode_key);                 \
	}                                                                          \
	extern int no_such_variable

#define DEFINE_SENDS(name, payload_type)                                       \
	DEFINE_SEND(name, payload_type, encode_text);                              \
	DEFINE_SEND(name##_by_bytea, payload_type, encode_base64);                 \
	DEFINE_SEND(name##_by_int8, payload_type, encode_bigint);                  \
	DEFINE_SEND(name##_by_uuid, payload_type, encode_uuid)

DEFINE_SENDS(pg_pulsar_txn_send_text, TEXTOID);
DEFINE_SENDS(pg_pulsar_txn_send_json, JSONOID);
DEFINE_SENDS(pg_pulsar_txn_send_bytea, BYTEAOID);
DEFINE_SENDS(pg_pulsar_txn_send_jsonb, JSONBOID);

typedef struct Listing
{
	Rows rows;
	const char *server;
} Listing;

static void
list_sends(void *arg, List *topics, Bytes sends)
{
	Listing *listing = arg;

	rows_add_sends(&listing->rows, listing->server, topics, sends);
}

PG_FUNCTION_INFO_V1(pg_pulsar_txn_messages);
Datum
pg_pulsar_txn_messages(PG_FUNCTION_ARGS)
{
	Listing listing;

	require_preload();
	xact_join();
	rows_begin(&listing.rows, fcinfo);
	foreach_outbox_number(i)
	{
		Oid server = outbox_server_oid(txn_outbox(i));

		outbox_check_rights(txn_outbox(i), true);
		listing.server = GetForeignServer(server)->servername;
		outbox_visit_sends(txn_outbox(i), list_sends, &listing);
	}
	return (Datum) 0;
}
