/*-------------------------------------------------------------------------
 *
 * jackson.c
 *	  JSON as the Java client writes it, on a topic of type JSON.
 *
 * Such a topic has an Avro schema, but its messages are not Avro's JSON
 * encoding.  They are what the library Jackson makes of a Java object:
 *
 * - bytes are Base64;
 * - a date, a time of day or a local timestamp is an array of its parts;
 * - an instant is seconds, always with a point, whatever unit the schema names.
 *
 * Kafka Connect, and so Debezium, writes times as integers in the schema's
 * unit, and decimals as Base64.  Nothing holds a writer to the schema, so
 * whatever has none of these forms is left as it is.  So is the value of a
 * union that has several types besides null, since nothing says which is
 * meant.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datetime.h"

#include "codec/decimals.h"
#include "codec/jackson.h"
#include "codec/names.h"
#include "convert.h"

/* Year, month, day, hour, minute, second, nanosecond. */
#define N_TIME_PARTS 7
#define HOUR_PART 3

typedef JsonbValue (*Conversion)(const AvroType *type, const JsonbValue *value);

/* NULL if it is not such an array. */
static char *
text_of_time_parts(TimeKind kind, const JsonbValue *array)
{
	static const int64 largest[N_TIME_PARTS] = {
		9999, 12, 31, 23, 59, 59, NANOS_PER_SEC - 1};
	int64 parts[N_TIME_PARTS] = {1970, 1, 1};
	int next = kind == TIME_OF_DAY ? HOUR_PART : 0;
	int end = next + container_size(array);
	JsonbIterator *iterator = iterate(array);
	JsonbValue part;
	int64 days;

	if (kind == TIME_DATE ? end != HOUR_PART
						  : end < HOUR_PART + 2 || end > N_TIME_PARTS)
		return NULL;
	for (; next_element(&iterator, &part); next++)
		if (!value_to_integer(&part, next < HOUR_PART, largest[next],
							  &parts[next]))
			return NULL;
	if (parts[2] > day_tab[isleap(parts[0])][parts[1] - 1])
		return NULL;

	days = date2j(parts[0], parts[1], parts[2]) - UNIX_EPOCH_JDATE;
	return time_to_text(
		kind, (Seconds){days * SECS_PER_DAY + parts[3] * SECS_PER_HOUR +
							parts[4] * SECS_PER_MINUTE + parts[5],
						parts[6]});
}

static JsonbValue
time_to_sql(TimeUnit unit, const JsonbValue *value)
{
	char *text = NULL;
	Seconds time;
	int64 count;

	if (is_array(value) && unit.kind != TIME_INSTANT)
		text = text_of_time_parts(unit.kind, value);
	else if (value->type == jbvNumeric && unit.kind == TIME_INSTANT &&
			 decimal_scale_of(value) > 0)
		text = seconds_parse(number_text(value), &time)
				   ? time_to_text(unit.kind, time)
				   : NULL;
	else if (value_to_integer(value, PG_INT64_MIN, PG_INT64_MAX, &count))
		return time_value(unit, count);
	return text ? string_value(text) : *value;
}

static bool
is_of_bytes(const AvroType *type)
{
	return type->kind == AVRO_BYTES || type->kind == AVRO_FIXED;
}

JsonbValue
jackson_value_to_sql(const AvroType *type, const JsonbValue *value)
{
	Bytes bytes;

	if (type->logical == LOGICAL_TIME)
		return time_to_sql(type->time, value);
	if (!is_of_bytes(type) || !is_string(value) ||
		(bytes = bytes_from_base64(string_bytes(value))).data == NULL)
		return *value;
	if (type->logical == LOGICAL_NONE)
		return bytes_value(bytes);

	/* From any other writer, "1000" would be a thousand. */
	if (type->logical == LOGICAL_DECIMAL && type->is_from_connect &&
		bytes.len > 0 && bytes.len <= MAX_DECIMAL_SIZE)
	{
		Decoder decoder = decoder_create("JSON", bytes);

		return decimal_decode(&decoder, bytes.data, bytes, type->scale);
	}
	return *value;
}

/* Jackson reads times as ISO text too, so only bytes need to go back. */
static JsonbValue
value_from_sql(const AvroType *type, const JsonbValue *value)
{
	Bytes bytes = is_of_bytes(type) ? value_to_bytes(value) : (Bytes){0};

	return bytes.data
			   ? string_value(cstring_from_bytes(base64_from_bytes(bytes)))
			   : *value;
}

/* "type" is NULL for a member that the schema does not have. */
static JsonbValue
convert(const AvroSchema *schema, const AvroType *type, const JsonbValue *value,
		Conversion conversion)
{
	JsonbIterator *iterator;
	JsonbValue converted;
	int n = 0;

	check_stack_depth();
	if (type != NULL && type->kind == AVRO_UNION)
		type = type->only_branch < 0 ? NULL : type->branches[type->only_branch];
	if (type == NULL)
		return unpacked_value(value);

	if (is_array(value) && type->kind == AVRO_ARRAY)
	{
		JsonbValue *elements =
			palloc(sizeof(JsonbValue) * container_size(value));
		JsonbValue element;

		for (iterator = iterate(value); next_element(&iterator, &element);)
			elements[n++] = convert(schema, type->items, &element, conversion);
		return array_value(elements, n);
	}
	if (is_object(value) &&
		(type->kind == AVRO_RECORD || type->kind == AVRO_MAP))
	{
		JsonbPair *pairs = palloc(sizeof(JsonbPair) * container_size(value));
		JsonbPair member;

		for (iterator = iterate(value); next_member(&iterator, &member);)
		{
			const AvroField *field =
				names_find(schema->names, type, string_bytes(&member.key));

			member.value = convert(schema, field ? field->type : type->items,
								   &member.value, conversion);
			pairs[n++] = member;
		}
		return object_value(pairs, n);
	}
	converted = conversion(type, value);
	return unpacked_value(&converted);
}

static Jsonb *
convert_all(const AvroSchema *schema, Jsonb *jsonb, Conversion conversion)
{
	JsonbValue converted;

	if (schema == NULL || !schema->has_bytes_or_times)
		return jsonb;
	converted = convert(schema, schema->root, root_value(jsonb), conversion);
	return JsonbValueToJsonb(&converted);
}

Jsonb *
jackson_to_sql(const AvroSchema *schema, Jsonb *jsonb)
{
	return convert_all(schema, jsonb, jackson_value_to_sql);
}

Jsonb *
jackson_from_sql(const AvroSchema *schema, Jsonb *jsonb)
{
	return convert_all(schema, jsonb, value_from_sql);
}
