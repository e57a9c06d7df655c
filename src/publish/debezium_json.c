/*-------------------------------------------------------------------------
 *
 * debezium_json.c
 *	  Writing a column's values as Debezium does.
 *
 * That is with its default settings, and Kafka Connect's JSON without schemas.
 * Some values lose something that way; docs/tables.md lists them.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/int.h"
#include "utils/builtins.h"
#include "utils/cash.h"
#include "utils/date.h"
#include "utils/geo_decls.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/varbit.h"

#include "codec/debezium.h"
#include "codec/decimals.h"
#include "convert.h"
#include "publish/debezium_json.h"

bool
debezium_knows(const ValueType *type)
{
	static const char *const known[] = {
		"bool",		 "int2",		"int4",		"int8",		 "oid",
		"float4",	 "float8",		"numeric",	"money",	 "text",
		"varchar",	 "bpchar",		"char",		"name",		 "citext",
		"bytea",	 "uuid",		"xml",		"json",		 "jsonb",
		"hstore",	 "ltree",		"date",		"time",		 "timetz",
		"timestamp", "timestamptz", "interval", "bit",		 "varbit",
		"point",	 "inet",		"cidr",		"macaddr",	 "macaddr8",
		"int4range", "int8range",	"numrange", "daterange", "tsrange",
		"tstzrange", "tsvector",	"isbn"};

	if (type->element != NULL)
		return debezium_knows(type->element);
	for (int i = 0; i < lengthof(known); i++)
		if (value_type_is_named(type, known[i]))
			return true;
	return type_is_enum(type->oid);
}

static void
append_base64(StringInfo json, Bytes bytes)
{
	Bytes text = base64_from_bytes(bytes);

	appendStringInfoChar(json, '"');
	appendBinaryStringInfo(json, (const char *) text.data, text.len);
	appendStringInfoChar(json, '"');
}

static void
append_decimal(StringInfo json, Datum numeric, bool has_fixed_scale, int scale)
{
	JsonbValue number = numeric_value(numeric);
	Bytes unscaled;

	if (numeric_is_nan(number.val.numeric) ||
		numeric_is_inf(number.val.numeric))
	{
		appendStringInfoString(json, "null");
		return;
	}
	scale = has_fixed_scale ? Max(scale, 0) : decimal_scale_of(&number);
	if (!encoder_get_decimal(encoder_create(), &number, PG_INT32_MAX, scale,
							 &unscaled))
		ereport(
			ERROR,
			(errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
			 errmsg(
				 "a number has too many digits for the format \"debezium\"")));
	if (!has_fixed_scale)
		appendStringInfo(json, "{\"scale\":%d,\"value\":", scale);
	append_base64(json, unscaled);
	appendStringInfoString(json, has_fixed_scale ? "" : "}");
}

static void
append_integer(StringInfo json, int64 integer)
{
	char text[MAXINT8LEN + 1];

	appendBinaryStringInfo(json, text, pg_lltoa(integer, text));
}

static int64
count_of_timestamp(Timestamp timestamp, int32 typmod)
{
	int64 unit = debezium_usecs_per_unit(typmod);
	int64 count;

	if (TIMESTAMP_IS_NOBEGIN(timestamp))
		return DEBEZIUM_MINUS_INFINITY;
	if (TIMESTAMP_IS_NOEND(timestamp) ||
		pg_add_s64_overflow(timestamp / unit, UNIX_EPOCH_USECS / unit, &count))
		return DEBEZIUM_INFINITY;
	return count;
}

static int64
count_of_date(DateADT date)
{
	if (DATE_NOT_FINITE(date))
		return DATE_IS_NOEND(date) ? DEBEZIUM_INFINITE_DATE
								   : DEBEZIUM_MINUS_INFINITE_DATE;
	return (int64) date + UNIX_EPOCH_DAYS;
}

static int64
count_of_interval(const Interval *interval)
{
	double count = interval->month * DEBEZIUM_USECS_PER_MONTH +
				   (double) interval->day * USECS_PER_DAY +
				   (double) interval->time;

	if (!FLOAT8_FITS_IN_INT64(count))
		return count > 0 ? PG_INT64_MAX : PG_INT64_MIN;
	return (int64) count;
}

/* Java has a year 0, and puts a sign before a year of more than four digits. */
static void
append_instant(StringInfo json, TimestampTz instant, int32 typmod)
{
	int n_digits = typmod < 0 ? MAX_TIMESTAMP_PRECISION : typmod;
	struct pg_tm tm;
	fsec_t usecs;

	if (TIMESTAMP_NOT_FINITE(instant) ||
		timestamp2tm(instant, NULL, &tm, &usecs, NULL, NULL) != 0)
	{
		escape_json(json, instant > 0 ? "infinity" : "-infinity");
		return;
	}
	appendStringInfo(json, "\"%s%04d-%02d-%02dT%02d:%02d:%02d%s%.*sZ\"",
					 tm.tm_year > 9999 ? "+"
					 : tm.tm_year < 0  ? "-"
									   : "",
					 abs(tm.tm_year), tm.tm_mon, tm.tm_mday, tm.tm_hour,
					 tm.tm_min, tm.tm_sec, n_digits > 0 ? "." : "", n_digits,
					 psprintf("%06d", usecs));
}

static void
append_zoned_time(StringInfo json, const TimeTzADT *time)
{
	int64 usecs = (time->time + time->zone * USECS_PER_SEC + USECS_PER_DAY) %
				  USECS_PER_DAY;

	appendStringInfo(
		json, "\"%sZ\"",
		time_to_text(TIME_OF_DAY, seconds_from_count(usecs, USECS_PER_SEC)));
}

/* As a little-endian number, without the zeroes at its top. */
static void
append_bits(StringInfo json, const VarBit *bits, int32 typmod)
{
	int n_bits = VARBITLEN(bits);
	uint8 *bytes = palloc0(VARBITBYTES(bits) + 1);
	size_t len = 0;

	for (int i = 0; i < n_bits; i++)
	{
		int from = n_bits - 1 - i;

		if (VARBITS(bits)[from / 8] & (0x80 >> from % 8))
		{
			bytes[i / 8] |= 1 << i % 8;
			len = i / 8 + 1;
		}
	}
	if (typmod == 1)
		appendStringInfoString(json, len > 0 ? "true" : "false");
	else
		append_base64(json, (Bytes){bytes, len});
}

static void
append_point(StringInfo json, const Point *point)
{
	Encoder *wkb = encoder_create();
	uint64 bits[2];

	/* Well-known binary: little-endian, and of type 1. */
	memcpy(bits, (float8[]){point->x, point->y}, sizeof(bits));
	encoder_put_little_endian(wkb, 1, 1);
	encoder_put_little_endian(wkb, 1, sizeof(uint32));
	encoder_put_little_endian(wkb, bits[0], sizeof(uint64));
	encoder_put_little_endian(wkb, bits[1], sizeof(uint64));

	appendStringInfoString(json, "{\"x\":");
	append_float(json, FLOAT8OID, Float8GetDatum(point->x));
	appendStringInfoString(json, ",\"y\":");
	append_float(json, FLOAT8OID, Float8GetDatum(point->y));
	appendStringInfoString(json, ",\"wkb\":");
	append_base64(json, bytes_of_buffer(&wkb->output));
	appendStringInfoString(json, ",\"srid\":null}");
}

/* hstore's text is "a"=>"b", "c"=>NULL, with backslashes for escapes. */
static void
append_hstore(StringInfo json, const char *text)
{
	StringInfoData object;
	StringInfoData word;

	initStringInfo(&object);
	initStringInfo(&word);
	appendStringInfoChar(&object, '{');
	for (; *text; text++)
	{
		if (*text != '"')
		{
			appendStringInfoString(&object, *text == '='   ? ":"
											: *text == ',' ? ","
											: *text == 'N' ? "null"
														   : "");
			continue;
		}
		resetStringInfo(&word);
		for (text++; *text != '"' && *text != '\0'; text++)
		{
			text += *text == '\\' && text[1] != '\0';
			appendStringInfoChar(&word, *text);
		}
		escape_json(&object, word.data);
		text -= *text == '\0';
	}
	appendStringInfoChar(&object, '}');
	escape_json(json, object.data);
}

void
append_debezium_value(StringInfo json, ValueType *type, Datum value)
{
	switch (type->oid)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
			append_value(json, type, value, JSON_FLAT);
			break;
		case OIDOID:
			append_integer(json, DatumGetObjectId(value));
			break;
		case FLOAT4OID:
		case FLOAT8OID:
			append_float(json, type->oid, value);
			break;
		case NUMERICOID:
			append_decimal(json, value, type->typmod >= VARHDRSZ,
						   scale_of_typmod(type->typmod));
			break;
		case MONEYOID:
			append_decimal(
				json, NumericGetDatum(int64_to_numeric(DatumGetCash(value))),
				true, 0);
			break;
		case BYTEAOID:
			append_base64(json, bytes_of_varlena(value));
			break;
		case DATEOID:
			append_integer(json, count_of_date(DatumGetDateADT(value)));
			break;
		case TIMEOID:
			append_integer(json, DatumGetTimeADT(value) /
									 debezium_usecs_per_unit(type->typmod));
			break;
		case TIMETZOID:
			append_zoned_time(json, DatumGetTimeTzADTP(value));
			break;
		case TIMESTAMPOID:
			append_integer(json, count_of_timestamp(DatumGetTimestamp(value),
													type->typmod));
			break;
		case TIMESTAMPTZOID:
			append_instant(json, DatumGetTimestampTz(value), type->typmod);
			break;
		case INTERVALOID:
			append_integer(json, count_of_interval(DatumGetIntervalP(value)));
			break;
		case BITOID:
		case VARBITOID:
			append_bits(json, DatumGetVarBitP(value), type->typmod);
			break;
		case POINTOID:
			append_point(json, DatumGetPointP(value));
			break;
		default:
			if (type->element != NULL)
				append_elements(json, type, value, append_debezium_value);
			else if (value_type_is_named(type, "hstore"))
				append_hstore(json, value_text(type, value));
			else
				escape_json(json, value_text(type, value));
	}
}

void
append_debezium_zero(StringInfo json, ValueType *type)
{
	static const struct
	{
		Oid type;
		const char *json;
	} zeroes[] = {{BOOLOID, "false"},
				  {INT2OID, "0"},
				  {INT4OID, "0"},
				  {INT8OID, "0"},
				  {OIDOID, "0"},
				  {FLOAT4OID, "0.0"},
				  {FLOAT8OID, "0.0"},
				  {MONEYOID, "\"AA==\""},
				  {DATEOID, "0"},
				  {TIMEOID, "0"},
				  {TIMESTAMPOID, "0"},
				  {INTERVALOID, "0"},
				  {TIMETZOID, "\"00:00:00Z\""}};
	const char *zero = type->element ? "[]" : "\"\"";

	for (int i = 0; i < lengthof(zeroes); i++)
		if (zeroes[i].type == type->oid)
			zero = zeroes[i].json;
	if (type->oid == NUMERICOID)
		append_debezium_value(json, type, NumericGetDatum(int64_to_numeric(0)));
	else if (type->oid == TIMESTAMPTZOID)
		append_instant(json, -UNIX_EPOCH_USECS, type->typmod);
	else
		appendStringInfoString(json, zero);
}
