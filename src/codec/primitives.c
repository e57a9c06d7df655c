/*-------------------------------------------------------------------------
 *
 * primitives.c
 *	  Pulsar's schemas for one string, number or time.
 *
 * Numbers are big-endian.  An Instant is seconds since 1970 and then
 * nanoseconds; a LocalDateTime is days since then, and nanoseconds of the day.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/int.h"

#include "codec/primitives.h"
#include "codec/times.h"

/* The types that are one integer.  Only times have a unit. */
static const TimeUnit integers[SCHEMA_UNKNOWN] = {
	[SCHEMA_INT8] = {.size = 1},
	[SCHEMA_INT16] = {.size = 2},
	[SCHEMA_INT32] = {.size = 4},
	[SCHEMA_INT64] = {.size = 8},
	[SCHEMA_DATE] = {TIME_INSTANT, MILLIS_PER_SEC, 8},
	[SCHEMA_TIME] = {TIME_OF_DAY, MILLIS_PER_SEC, 8},
	[SCHEMA_TIMESTAMP] = {TIME_INSTANT, MILLIS_PER_SEC, 8},
	[SCHEMA_LOCAL_DATE] = {TIME_DATE, 1, 8},
	[SCHEMA_LOCAL_TIME] = {TIME_OF_DAY, NANOS_PER_SEC, 8},
};

static JsonbValue
decode_integer(Decoder *decoder, SchemaType type)
{
	static const int64 millis_per_day = (int64) SECS_PER_DAY * MILLIS_PER_SEC;
	TimeUnit unit = integers[type];
	int64 count = decoder_signed_big_endian(decoder, unit.size);

	/* A java.sql.Time is an instant whose day means nothing. */
	if (type == SCHEMA_TIME)
		count = (count % millis_per_day + millis_per_day) % millis_per_day;
	return unit.per_second != 0 ? time_value(unit, count)
								: integer_value(count);
}

static JsonbValue
decode_two_parts(Decoder *decoder, SchemaType type)
{
	const uint8 *at = decoder->next;
	int64 first = decoder_signed_big_endian(decoder, 8);
	int64 nanos =
		decoder_signed_big_endian(decoder, type == SCHEMA_INSTANT ? 4 : 8);
	Seconds time = seconds_from_count(nanos, NANOS_PER_SEC);
	char *text = NULL;

	if ((type == SCHEMA_INSTANT ||
		 !pg_mul_s64_overflow(first, SECS_PER_DAY, &first)) &&
		!pg_add_s64_overflow(first, time.whole, &time.whole))
		text = time_to_text(
			type == SCHEMA_INSTANT ? TIME_INSTANT : TIME_LOCAL_TIMESTAMP, time);
	if (text == NULL)
		decoder_fail(decoder, at, "the time is out of PostgreSQL's range");
	return string_value(text);
}

JsonbValue
primitive_decode(Decoder *decoder, SchemaType type)
{
	switch (type)
	{
		case SCHEMA_STRING:
			return decoder_string(
				decoder, decoder_take(decoder, decoder_remaining(decoder)));
		case SCHEMA_BOOLEAN:
			return boolean_value(decoder_signed_big_endian(decoder, 1) != 0);
		case SCHEMA_FLOAT:
			return float_value_from_bits(
				(uint32) decoder_signed_big_endian(decoder, sizeof(float4)));
		case SCHEMA_DOUBLE:
			return double_value_from_bits(
				decoder_signed_big_endian(decoder, sizeof(float8)));
		case SCHEMA_INSTANT:
		case SCHEMA_LOCAL_DATE_TIME:
			return decode_two_parts(decoder, type);
		default:
			Assert(integers[type].size != 0);
			return decode_integer(decoder, type);
	}
}

static bool
encode_integer(Encoder *encoder, TimeUnit unit, const JsonbValue *value)
{
	int64 max = PG_INT64_MAX >> 8 * (sizeof(int64) - unit.size);
	int64 count;

	if (!(unit.per_second != 0
			  ? encoder_get_time_count(encoder, value, unit, &count)
			  : encoder_get_integer(encoder, value, -max - 1, max, &count)))
		return false;
	encoder_put_big_endian(encoder, count, unit.size);
	return true;
}

static bool
encode_two_parts(Encoder *encoder, SchemaType type, const JsonbValue *value)
{
	bool is_instant = type == SCHEMA_INSTANT;
	Seconds time;
	int64 of_day;

	if (!encoder_get_time(encoder, value,
						  is_instant ? TIME_INSTANT : TIME_LOCAL_TIMESTAMP,
						  &time))
		return false;
	of_day = is_instant
				 ? 0
				 : (time.whole % SECS_PER_DAY + SECS_PER_DAY) % SECS_PER_DAY;
	encoder_put_big_endian(
		encoder, is_instant ? time.whole : (time.whole - of_day) / SECS_PER_DAY,
		8);
	encoder_put_big_endian(encoder, of_day * NANOS_PER_SEC + time.nanos,
						   is_instant ? 4 : 8);
	return true;
}

bool
primitive_encode(Encoder *encoder, SchemaType type, const JsonbValue *value)
{
	int size = type == SCHEMA_FLOAT ? sizeof(float4) : sizeof(float8);
	bool fits;
	Bytes text;
	bool boolean;
	uint64 bits;

	switch (type)
	{
		case SCHEMA_STRING:
			fits = encoder_get_utf8(encoder, value, &text);
			encoder_put(encoder, text);
			return fits;
		case SCHEMA_BOOLEAN:
			fits = encoder_get_boolean(encoder, value, &boolean);
			encoder_put_big_endian(encoder, boolean, 1);
			return fits;
		case SCHEMA_FLOAT:
		case SCHEMA_DOUBLE:
			fits = encoder_get_float(encoder, value, size, &bits);
			encoder_put_big_endian(encoder, bits, size);
			return fits;
		case SCHEMA_INSTANT:
		case SCHEMA_LOCAL_DATE_TIME:
			return encode_two_parts(encoder, type, value);
		default:
			Assert(integers[type].size != 0);
			return encode_integer(encoder, integers[type], value);
	}
}
