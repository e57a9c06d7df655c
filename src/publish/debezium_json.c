/*-------------------------------------------------------------------------
 *
 * debezium_json.c
 *	  Writing a column's values as Debezium does.
 *
 * That is with its default settings, and Kafka Connect's JSON without schemas.
 * Some values lose something that way; docs/whole-tables.md lists them.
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

static bool
is_among(const ValueType *type, const char *const *names)
{
	while (*names != NULL && !value_type_is_named(type, *names))
		names++;
	return *names != NULL;
}

/* Types that Debezium knows; and what it does with arrays of them. */
static const char *const with_arrays[] = {
	"bool",		"int2",		 "int4",	"int8",		 "oid",		  "float4",
	"float8",	"numeric",	 "text",	"varchar",	 "bpchar",	  "char",
	"citext",	"bytea",	 "uuid",	"json",		 "jsonb",	  "hstore",
	"ltree",	"date",		 "time",	"timetz",	 "timestamp", "timestamptz",
	"inet",		"cidr",		 "macaddr", "macaddr8",	 "int4range", "int8range",
	"numrange", "daterange", "tsrange", "tstzrange", "tsvector",  "isbn",
	NULL};
static const char *const with_null_arrays[] = {
	"bit", "box", "circle", "line", "lseg", "path", "polygon", NULL};
static const char *const without_arrays[] = {
	"interval", "money", "name", "point", "varbit", "xml", NULL};

bool
debezium_knows(const ValueType *type)
{
	const ValueType *scalar = type->element ? type->element : type;

	/* Nor does it know arrays of domains. */
	if (type->element != NULL && get_element_type(type->oid) != scalar->oid)
		return false;
	return is_among(scalar, with_arrays) ||
		   is_among(scalar, with_null_arrays) ||
		   is_among(type, without_arrays) || type_is_enum(scalar->oid);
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
	if (!has_fixed_scale)
		number =
			numeric_value(DirectFunctionCall1(numeric_trim_scale, numeric));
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
		return unit == 1 ? PG_INT64_MIN : DEBEZIUM_MINUS_INFINITY;
	if (TIMESTAMP_IS_NOEND(timestamp) ||
		pg_add_s64_overflow(timestamp / unit, UNIX_EPOCH_USECS / unit, &count))
		return unit == 1 ? PG_INT64_MAX : DEBEZIUM_INFINITY;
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

	if (time->time == USECS_PER_DAY && time->zone == 0)
	{
		appendStringInfoString(json, "\"24:00:00Z\"");
		return;
	}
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
		appendStringInfoString(json, n_bits == 0 ? "null"
									 : len > 0	 ? "true"
												 : "false");
	else
		append_base64(json, (Bytes){bytes, len});
}

/* "before" is the JSON that leads up to it. */
static void
append_member(StringInfo json, const char *before, float8 number)
{
	appendStringInfoString(json, before);
	append_float(json, FLOAT8OID, Float8GetDatum(number));
}

static void
put_point(Encoder *wkb, const Point *point)
{
	uint64 bits[2];

	memcpy(bits, (float8[]){point->x, point->y}, sizeof(bits));
	encoder_put_little_endian(wkb, bits[0], sizeof(uint64));
	encoder_put_little_endian(wkb, bits[1], sizeof(uint64));
}

static void
append_wkb(StringInfo json, WkbKind kind, const Point *points, int n_points)
{
	Encoder *wkb = encoder_create();
	const Point *last = &points[n_points - 1];
	bool needs_closing =
		kind == WKB_POLYGON && (last->x != points->x || last->y != points->y);

	encoder_put_little_endian(wkb, WKB_LITTLE_ENDIAN, 1);
	encoder_put_little_endian(wkb, kind, sizeof(uint32));
	if (kind == WKB_POLYGON)
		encoder_put_little_endian(wkb, 1, sizeof(uint32)); /* rings */
	if (kind != WKB_POINT)
		encoder_put_little_endian(wkb, n_points + needs_closing,
								  sizeof(uint32));
	for (int i = 0; i < n_points; i++)
		put_point(wkb, &points[i]);
	if (needs_closing)
		put_point(wkb, points);

	appendStringInfoString(json, "\"wkb\":");
	append_base64(json, bytes_of_buffer(&wkb->output));
	appendStringInfoString(json, ",\"srid\":null");
}

static void
append_point(StringInfo json, const Point *point)
{
	append_member(json, "{\"x\":", point->x);
	append_member(json, ",\"y\":", point->y);
	appendStringInfoChar(json, ',');
	append_wkb(json, WKB_POINT, point, 1);
	appendStringInfoChar(json, '}');
}

static void
append_circle(StringInfo json, const CIRCLE *circle)
{
	appendStringInfoString(json, "{\"center\":");
	append_point(json, &circle->center);
	append_member(json, ",\"radius\":", circle->radius);
	appendStringInfoChar(json, '}');
}

static void
append_line(StringInfo json, const LINE *line)
{
	append_member(json, "{\"a\":", line->A);
	append_member(json, ",\"b\":", line->B);
	append_member(json, ",\"c\":", line->C);
	appendStringInfoChar(json, '}');
}

/* "closed" is NULL for a shape that does not say. */
static void
append_shape(StringInfo json, const ValueType *type, const Point *points,
			 int n_points, const char *closed)
{
	appendStringInfoChar(json, '{');
	append_wkb(json,
			   type->oid == BOXOID || type->oid == POLYGONOID ? WKB_POLYGON
															  : WKB_LINE_STRING,
			   points, n_points);
	appendStringInfo(json, ",\"extensions\":{\"type\":\"%s\"", type->name);
	if (closed != NULL)
		appendStringInfo(json, ",\"closed\":\"%s\"", closed);
	appendStringInfoString(json, "}}");
}

static void
append_box(StringInfo json, const ValueType *type, const BOX *box)
{
	Point ring[] = {box->high,
					{box->high.x, box->low.y},
					box->low,
					{box->low.x, box->high.y},
					box->high};

	append_shape(json, type, ring, lengthof(ring), NULL);
}

static void
append_path(StringInfo json, const ValueType *type, const PATH *path)
{
	append_shape(json, type, path->p, path->npts,
				 path->closed ? "true" : "false");
}

static void
append_polygon(StringInfo json, const ValueType *type, const POLYGON *polygon)
{
	append_shape(json, type, polygon->p, polygon->npts, NULL);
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
		case CIRCLEOID:
			append_circle(json, DatumGetCircleP(value));
			break;
		case LINEOID:
			append_line(json, DatumGetLineP(value));
			break;
		case LSEGOID:
			append_shape(json, type, DatumGetLsegP(value)->p, 2, NULL);
			break;
		case BOXOID:
			append_box(json, type, DatumGetBoxP(value));
			break;
		case PATHOID:
			append_path(json, type, DatumGetPathP(value));
			break;
		case POLYGONOID:
			append_polygon(json, type, DatumGetPolygonP(value));
			break;
		default:
			if (type->element != NULL &&
				is_among(type->element, with_null_arrays))
				appendStringInfoString(json, "null");
			else if (type->element != NULL)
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
	static const Point corners[] = {{0, 0}, {1, 0}, {0, 1}};

	switch (type->oid)
	{
		case BOOLOID:
			appendStringInfoString(json, "false");
			break;
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case OIDOID:
		case DATEOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case INTERVALOID:
			appendStringInfoString(json, "0");
			break;
		case FLOAT4OID:
		case FLOAT8OID:
			appendStringInfoString(json, "0.0");
			break;
		case NUMERICOID:
		case MONEYOID:
			append_decimal(json, NumericGetDatum(int64_to_numeric(0)),
						   type->oid == MONEYOID || type->typmod >= VARHDRSZ,
						   0);
			break;
		case TIMETZOID:
			escape_json(json, "00:00:00Z");
			break;
		case TIMESTAMPTZOID:
			escape_json(json, "1970-01-01T00:00:00Z");
			break;
		case BITOID:
		case VARBITOID:
			appendStringInfoString(json, type->typmod == 1 ? "false" : "\"\"");
			break;
		case POINTOID:
			append_point(json, corners);
			break;
		case CIRCLEOID:
			append_circle(json, &(CIRCLE){.radius = 0});
			break;
		case LINEOID:
			append_line(json, &(LINE){.B = 1});
			break;
		case BOXOID:
			append_box(json, type, &(BOX){.low = {1, 1}});
			break;
		case LSEGOID:
		case PATHOID:
		case POLYGONOID:
			append_shape(json, type, corners, type->oid == POLYGONOID ? 3 : 2,
						 NULL);
			break;
		default:
			appendStringInfoString(json, type->element ? "[]"
										 : value_type_is_named(type, "hstore")
											 ? "\"{}\""
											 : "\"\"");
	}
}
