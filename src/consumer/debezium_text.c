/*-------------------------------------------------------------------------
 *
 * debezium_text.c
 *	  From a field of Debezium's to the text of a column's value.
 *
 * The event does not say what a number counts, or what scale it has.  The
 * column's type does, and so must be the one that it has at the source.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/shortest_dec.h"
#include "utils/builtins.h"
#include "utils/date.h"

#include "codec/debezium.h"
#include "codec/decimals.h"
#include "codec/json_text.h"
#include "consumer/debezium_text.h"
#include "convert.h"

#define UNAVAILABLE "__debezium_unavailable_value"

static bool
is_unavailable_text(const JsonbValue *value)
{
	/* As text, as bytes in JSON and in Avro, as a UUID, and as an hstore. */
	static const char *const forms[] = {
		UNAVAILABLE, "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
		"\\x5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
		"b68a35a7-17ad-35b3-af2a-ae46edb4545a",
		"{\"" UNAVAILABLE "\":\"" UNAVAILABLE "\"}"};

	for (int i = 0; i < lengthof(forms); i++)
		if (string_equals(value, forms[i]))
			return true;
	return false;
}

/* An array of numbers has one for each of the text's bytes. */
bool
debezium_is_unavailable(const JsonbValue *value)
{
	int64 byte;

	if (!is_array(value))
		return is_unavailable_text(value);
	if (container_size(value) == 1)
		return is_unavailable_text(
			getIthJsonbValueFromContainer(value->val.binary.data, 0));
	if (container_size(value) != strlen(UNAVAILABLE))
		return false;
	for (int i = 0; i < container_size(value); i++)
		if (!value_to_integer(
				getIthJsonbValueFromContainer(value->val.binary.data, i),
				UNAVAILABLE[i], UNAVAILABLE[i], &byte))
			return false;
	return true;
}

static __attribute__((noreturn)) void
raise_misfit(const ValueType *type, const JsonbValue *value)
{
	ereport(ERROR,
			(errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
			 errmsg("Debezium's event has %s that is no value of type %s",
					value_kind_name(value),
					format_type_with_typemod(type->oid, type->typmod))));
}

static Bytes
bytes_of(const ValueType *type, const JsonbValue *value)
{
	Bytes bytes = value_to_bytes(value);

	if (bytes.data == NULL && is_string(value))
		bytes = bytes_from_base64(string_bytes(value));
	if (bytes.data == NULL)
		raise_misfit(type, value);
	return bytes;
}

static char *
unscaled_text(const ValueType *type, const JsonbValue *value, int64 scale)
{
	Bytes unscaled = bytes_of(type, value);
	Decoder decoder = decoder_create("decimal", unscaled);
	JsonbValue number =
		decimal_decode(&decoder, unscaled.data, unscaled, scale);

	return published_text(type, &number);
}

static char *
decimal_text(const ValueType *type, const JsonbValue *value)
{
	const JsonbValue *unscaled = find_member(value, "value");
	int64 scale;

	if (unscaled != NULL &&
		value_to_integer(find_member(value, "scale"), PG_INT32_MIN,
						 PG_INT32_MAX, &scale))
		return unscaled_text(type, unscaled, scale);
	if (!is_string(value))
		return published_text(type, value);
	if (type->oid == MONEYOID)
		return unscaled_text(type, value, DEBEZIUM_MONEY_SCALE);
	if (type->typmod < VARHDRSZ)
		ereport(
			ERROR,
			(errcode(ERRCODE_DATATYPE_MISMATCH),
			 errmsg(
				 "Debezium's event does not have the scale of a number, and neither does its column"),
			 errhint("Give the column the type that it has at the source.")));
	return unscaled_text(type, value, Max(scale_of_typmod(type->typmod), 0));
}

/* NULL if PostgreSQL has no such time. */
static char *
count_text(const ValueType *type, int64 count)
{
	int32 per_second = USECS_PER_SEC / debezium_usecs_per_unit(type->typmod);

	switch (type->oid)
	{
		case DATEOID:
			if (count == DEBEZIUM_INFINITE_DATE ||
				count == DEBEZIUM_MINUS_INFINITE_DATE)
				return count == DEBEZIUM_INFINITE_DATE ? "infinity"
													   : "-infinity";
			return count == (int32) count
					   ? time_to_text(TIME_DATE,
									  (Seconds){count * SECS_PER_DAY})
					   : NULL;
		case TIMESTAMPOID:
			if (count >= DEBEZIUM_INFINITY || count <= DEBEZIUM_MINUS_INFINITY)
				return count > 0 ? "infinity" : "-infinity";
			return time_to_text(TIME_LOCAL_TIMESTAMP,
								seconds_from_count(count, per_second));
		case TIMEOID:
			if (count == (int64) SECS_PER_DAY * per_second)
				return "24:00:00";
			return time_to_text(TIME_OF_DAY,
								seconds_from_count(count, per_second));
		default:
			return psprintf(INT64_FORMAT " days " INT64_FORMAT " microseconds",
							count / USECS_PER_DAY, count % USECS_PER_DAY);
	}
}

static char *
time_text(const ValueType *type, const JsonbValue *value)
{
	int64 count;
	char *text;

	if (!value_to_integer(value, PG_INT64_MIN, PG_INT64_MAX, &count))
		return published_text(type, value);
	if ((text = count_text(type, count)) == NULL)
		raise_misfit(type, value);
	return text;
}

/* Java has a year 0, and puts a sign before a year of more than four digits. */
static char *
instant_text(const char *text)
{
	char *rest;
	long year = strtol(text, &rest, 10);

	if (rest == text || *rest != '-' || year < PG_INT32_MIN)
		return unconstify(char *, text);
	return year > 0 ? psprintf("%04ld%s", year, rest)
					: psprintf("%04ld%s BC", 1 - year, rest);
}

/* A little-endian number.  Without a fixed length, the zeroes before it are
 * lost. */
static char *
bits_text(const ValueType *type, Bytes bytes)
{
	int64 n_bits = bytes.len * 8;
	StringInfoData text;

	while (n_bits > 0 &&
		   (bytes.data[(n_bits - 1) / 8] & 1 << (n_bits - 1) % 8) == 0)
		n_bits--;
	initStringInfo(&text);
	for (int64 i = Max(n_bits, type->oid == BITOID ? type->typmod : 0) - 1;
		 i >= 0; i--)
		appendStringInfoChar(
			&text, i < n_bits && bytes.data[i / 8] & 1 << i % 8 ? '1' : '0');
	return text.data;
}

static char *
member_text(const ValueType *type, const JsonbValue *object, const char *name)
{
	const JsonbValue *member = find_member(object, name);

	if (member == NULL || member->type == jbvNull)
		raise_misfit(type, object);
	return published_text(type, member);
}

static char *
point_text(const ValueType *type, const JsonbValue *point)
{
	return psprintf("(%s,%s)", member_text(type, point, "x"),
					member_text(type, point, "y"));
}

static char *
circle_text(const ValueType *type, const JsonbValue *circle)
{
	const JsonbValue *center = find_member(circle, "center");

	if (center == NULL)
		raise_misfit(type, circle);
	return psprintf("<%s,%s>", point_text(type, center),
					member_text(type, circle, "radius"));
}

static uint64
little_endian(const uint8 *bytes, int len)
{
	uint64 number = 0;

	while (len-- > 0)
		number = number << 8 | bytes[len];
	return number;
}

static char *
coordinate_text(const uint8 *bytes)
{
	uint64 bits = little_endian(bytes, sizeof(uint64));
	float8 number;

	memcpy(&number, &bits, sizeof(number));
	return double_to_shortest_decimal(number);
}

/* Of an lseg, a path, a box or a polygon. */
static char *
shape_text(const ValueType *type, const JsonbValue *shape)
{
	const size_t point_size = 2 * sizeof(float8);
	bool is_ring = type->oid == BOXOID || type->oid == POLYGONOID;
	size_t header_size = 1 + (is_ring ? 3 : 2) * sizeof(uint32);
	const JsonbValue *member = find_member(shape, "wkb");
	const JsonbValue *extensions = find_member(shape, "extensions");
	const JsonbValue *closed =
		extensions ? find_member(extensions, "closed") : NULL;
	bool is_closed =
		is_ring || (closed != NULL && string_equals(closed, "true"));
	Bytes wkb = member ? bytes_of(type, member) : (Bytes){0};
	StringInfoData text;
	size_t n_points;

	if (wkb.len < header_size + point_size ||
		wkb.data[0] != WKB_LITTLE_ENDIAN ||
		little_endian(wkb.data + 1, sizeof(uint32)) !=
			(is_ring ? WKB_POLYGON : WKB_LINE_STRING))
		raise_misfit(type, shape);
	n_points =
		little_endian(wkb.data + header_size - sizeof(uint32), sizeof(uint32));
	if (wkb.len != header_size + (uint64) n_points * point_size)
		raise_misfit(type, shape);
	if (is_ring && n_points > 1)
		n_points--;

	/* A box has every other corner. */
	initStringInfo(&text);
	for (size_t i = 0; i < n_points; i += type->oid == BOXOID ? 2 : 1)
	{
		const uint8 *point = wkb.data + header_size + i * point_size;

		appendStringInfo(&text, "%s(%s,%s)", i > 0 ? "," : "",
						 coordinate_text(point),
						 coordinate_text(point + sizeof(float8)));
	}
	return is_closed ? psprintf("(%s)", text.data)
					 : psprintf("[%s]", text.data);
}

char *
debezium_text(const ValueType *type, const JsonbValue *value)
{
	JsonbValue converted;
	Jsonb *object;

	if (value->type == jbvNull)
		return NULL;
	switch (type->oid)
	{
		case NUMERICOID:
		case MONEYOID:
			return decimal_text(type, value);
		case BYTEAOID:
			converted = bytes_value(bytes_of(type, value));
			return string_copy(&converted);
		case DATEOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case INTERVALOID:
			return time_text(type, value);
		case TIMESTAMPTZOID:
			return instant_text(published_text(type, value));
		case BITOID:
		case VARBITOID:
			if (value->type == jbvBool)
				return value->val.boolean ? "1" : "0";
			return bits_text(type, bytes_of(type, value));
		case POINTOID:
			return point_text(type, value);
		case CIRCLEOID:
			return circle_text(type, value);
		case LINEOID:
			return psprintf("{%s,%s,%s}", member_text(type, value, "a"),
							member_text(type, value, "b"),
							member_text(type, value, "c"));
		case LSEGOID:
		case PATHOID:
		case BOXOID:
		case POLYGONOID:
			return shape_text(type, value);
		default:
			break;
	}
	if (type->element != NULL && is_array(value))
		return array_text(type, value, debezium_text, true);
	if (is_string(value) && value_type_is_named(type, "hstore") &&
		(object = json_try_parse(utf8_from_server(
			 value->val.string.val, value->val.string.len))) != NULL)
		value = root_value(object);
	return is_object(value) ? plain_text(type, value)
							: published_text(type, value);
}
