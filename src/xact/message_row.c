/*-------------------------------------------------------------------------
 *
 * message_row.c
 *	  A received message as a value of the type pulsar.message.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/jsonb.h"

#include "convert.h"
#include "xact/message_row.h"

bool
schema_version_number(Bytes version, int64 *number)
{
	ByteReader reader = {version};

	*number = (int64) reader_u64(&reader);
	return version.len == sizeof(uint64);
}

static void
push_string(JsonbParseState **state, JsonbIteratorToken token, Bytes utf8)
{
	JsonbValue value = {.type = jbvString};

	value.val.string.val = cstring_from_utf8(utf8);
	value.val.string.len = strlen(value.val.string.val);
	(void) pushJsonbValue(state, token, &value);
}

Datum
properties_to_jsonb(const Message *message)
{
	JsonbParseState *state = NULL;

	(void) pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	for (size_t i = 0; i < message->n_properties; i++)
	{
		push_string(&state, WJB_KEY, message->properties[i].name);
		push_string(&state, WJB_VALUE, message->properties[i].value);
	}
	return JsonbPGetDatum(
		JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL)));
}

static NullableDatum
text_column(Bytes utf8)
{
	return (NullableDatum){
		utf8.data ? CStringGetTextDatum(cstring_from_utf8(utf8)) : 0,
		utf8.data == NULL};
}

static NullableDatum
time_column(uint64 unix_ms)
{
	return (NullableDatum){TimestampTzGetDatum(timestamp_from_unix_ms(unix_ms)),
						   unix_ms == 0};
}

static NullableDatum
id_column(const MessageId *id)
{
	char text[MESSAGE_ID_TEXT_SIZE];

	message_id_format(id, text);
	return (NullableDatum){CStringGetTextDatum(text)};
}

void
message_row_fill(const Received *received, const SubscriptionDef *subscription,
				 Datum *values, bool *nulls)
{
	const Message *message = &received->message;
	const MessageId *id = &received->id;
	int64 version;
	bool has_version =
		schema_version_number(received->schema_version, &version);
	const NullableDatum columns[N_MESSAGE_COLUMNS] = {
		[MESSAGE_ID] = id_column(id),
		[MESSAGE_TOPIC] = text_column(received->topic),
		[MESSAGE_KEY] = text_column(message->key),
		[MESSAGE_PAYLOAD] = {varlena_from_bytes(message->payload),
							 message->payload.data == NULL},
		[MESSAGE_PROPERTIES] = {properties_to_jsonb(message)},
		[MESSAGE_PUBLISH_TIME] = time_column(id->publish_time),
		[MESSAGE_EVENT_TIME] = time_column(message->event_time),
		[MESSAGE_ATTEMPT] = {Int32GetDatum(received->attempt)},
		[MESSAGE_SCHEMA_VERSION] = {Int64GetDatum(version), !has_version},
		[MESSAGE_ORDERING_KEY] = text_column(message->ordering_key),
		[MESSAGE_PARTITION] = {Int32GetDatum(received->partition),
							   received->partition == NOT_PARTITIONED},
		[MESSAGE_SUBSCRIPTION] = {CStringGetTextDatum(subscription->name)},
	};

	for (int i = 0; i < N_MESSAGE_COLUMNS; i++)
	{
		values[i] = columns[i].value;
		nulls[i] = columns[i].isnull;
	}
}
