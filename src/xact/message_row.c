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

	/* Most messages have none, and building that is much of a scan's work. */
	if (message->n_properties == 0)
	{
		Jsonb *empty = palloc(sizeof(Jsonb));

		SET_VARSIZE(empty, sizeof(Jsonb));
		empty->root.header = JB_FOBJECT;
		return JsonbPGetDatum(empty);
	}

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

NullableDatum
message_column(const Received *received, MessageColumn column)
{
	const Message *message = &received->message;
	const MessageId *id = &received->id;
	int64 version;

	switch (column)
	{
		case MESSAGE_ID:
			return id_column(id);
		case MESSAGE_KEY:
			return text_column(message->key);
		case MESSAGE_PAYLOAD:
			return (NullableDatum){varlena_from_bytes(message->payload),
								   message->payload.data == NULL};
		case MESSAGE_PROPERTIES:
			return (NullableDatum){properties_to_jsonb(message)};
		case MESSAGE_PUBLISH_TIME:
			return time_column(id->publish_time);
		case MESSAGE_EVENT_TIME:
			return time_column(message->event_time);
		case MESSAGE_SCHEMA_VERSION:
			if (schema_version_number(received->schema_version, &version))
				return (NullableDatum){Int64GetDatum(version)};
			break;
		case MESSAGE_ORDERING_KEY:
			return text_column(message->ordering_key);
		case MESSAGE_PARTITION:
			return (NullableDatum){Int32GetDatum(received->partition),
								   received->partition == NOT_PARTITIONED};
		default:
			break;
	}
	return (NullableDatum){.isnull = true};
}

void
message_row_fill(const Received *received, const SubscriptionDef *subscription,
				 Datum *values, bool *nulls)
{
	for (MessageColumn i = 0; i < N_MESSAGE_COLUMNS; i++)
	{
		NullableDatum column = message_column(received, i);

		values[i] = column.value;
		nulls[i] = column.isnull;
	}
	values[MESSAGE_TOPIC] = text_column(received->topic).value;
	values[MESSAGE_ATTEMPT] = Int32GetDatum(received->attempt);
	values[MESSAGE_SUBSCRIPTION] = CStringGetTextDatum(subscription->name);
	nulls[MESSAGE_TOPIC] = nulls[MESSAGE_ATTEMPT] =
		nulls[MESSAGE_SUBSCRIPTION] = false;
}
