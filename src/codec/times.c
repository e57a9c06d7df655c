/*-------------------------------------------------------------------------
 *
 * times.c
 *	  Between counts of time since 1970 and ISO 8601 text.
 *
 * PostgreSQL reads and writes the whole seconds.  It has only microseconds, so
 * the fraction is handled here.  Instants are written in UTC, whatever the
 * session's time zone.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/int.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/json.h"

#include "codec/attempt.h"
#include "codec/times.h"

#define UNIX_EPOCH_SECS ((int64) UNIX_EPOCH_DAYS * SECS_PER_DAY)
#define NANOS_DIGITS 9
#define DIGITS "0123456789"

static const struct
{
	Oid type;
	PGFunction input;
	const char *name;
} kinds[] = {
	[TIME_DATE] = {DATEOID, date_in, "a date"},
	[TIME_OF_DAY] = {TIMEOID, time_in, "a time of day"},
	[TIME_LOCAL_TIMESTAMP] = {TIMESTAMPOID, timestamp_in, "a timestamp"},
	[TIME_INSTANT] = {TIMESTAMPTZOID, timestamptz_in, "a timestamp"},
};

static int64
divide_down(int64 dividend, int64 divisor)
{
	return dividend / divisor - (dividend % divisor < 0);
}

Seconds
seconds_from_count(int64 count, int32 per_second)
{
	int32 rest = count % per_second;

	return (Seconds){divide_down(count, per_second),
					 (rest < 0 ? rest + per_second : rest) *
						 (NANOS_PER_SEC / per_second)};
}

int
print_fraction(char text[FRACTION_SIZE], int32 nanos)
{
	char *end = text;

	if (nanos != 0)
	{
		*end++ = '.';
		end = pg_ultostr_zeropad(end, nanos, NANOS_DIGITS);
		while (end[-1] == '0')
			end--;
	}
	*end = '\0';
	return end - text;
}

static bool
whole_seconds_to_datum(TimeKind kind, Seconds time, Datum *datum)
{
	int64 count;

	if (kind == TIME_DATE)
	{
		count = divide_down(time.whole, SECS_PER_DAY) - UNIX_EPOCH_DAYS;
		*datum = DateADTGetDatum((DateADT) count);
		return IS_VALID_DATE(count);
	}
	if (kind == TIME_OF_DAY)
	{
		if (time.whole < 0 || time.whole > SECS_PER_DAY - (time.nanos > 0))
			return false;
		*datum = TimeADTGetDatum(time.whole * USECS_PER_SEC);
		return true;
	}
	if (pg_sub_s64_overflow(time.whole, UNIX_EPOCH_SECS, &count) ||
		pg_mul_s64_overflow(count, USECS_PER_SEC, &count))
		return false;
	*datum = TimestampGetDatum(count);
	return IS_VALID_TIMESTAMP(count);
}

char *
time_to_text(TimeKind kind, Seconds time)
{
	static const int utc = 0;
	char whole[MAXDATELEN + 1];
	const char *rest;
	char *text;
	char *end;
	Datum datum;

	if (time.nanos < 0 || time.nanos >= NANOS_PER_SEC ||
		!whole_seconds_to_datum(kind, time, &datum))
		return NULL;
	(void) JsonEncodeDateTime(whole, datum, kinds[kind].type, &utc);
	if (time.nanos == 0 || kind == TIME_DATE)
		return pstrdup(whole);

	rest = strchr(whole, ':') + strlen(":MM:SS");
	text = palloc(strlen(whole) + FRACTION_SIZE);
	end = (char *) memcpy(text, whole, rest - whole) + (rest - whole);
	end += print_fraction(end, time.nanos);
	memcpy(end, rest, strlen(rest) + 1);
	return text;
}

static int64
largest_count(TimeUnit unit)
{
	return unit.size == sizeof(int32) ? PG_INT32_MAX : PG_INT64_MAX;
}

/* With nanoseconds, the extreme counts are times that people may mean. */
static bool
has_infinity(TimeUnit unit)
{
	return unit.kind != TIME_OF_DAY && unit.per_second != NANOS_PER_SEC;
}

JsonbValue
time_value(TimeUnit unit, int64 count)
{
	Seconds time = {0};
	char *text;

	if (has_infinity(unit) && count == largest_count(unit))
		return string_value(LATE);
	if (has_infinity(unit) && count == -largest_count(unit) - 1)
		return string_value(EARLY);

	if (unit.kind != TIME_DATE)
		time = seconds_from_count(count, unit.per_second);
	else if (pg_mul_s64_overflow(count, SECS_PER_DAY, &time.whole))
		return integer_value(count);
	text = time_to_text(unit.kind, time);
	return text ? string_value(text) : integer_value(count);
}

static int32
parse_nanos(const char *digits, int n_digits)
{
	int32 nanos = 0;

	for (int i = 0; i < NANOS_DIGITS; i++)
		nanos = nanos * 10 + (i < n_digits ? digits[i] - '0' : 0);
	return nanos;
}

/* Take the fraction of a second out of the text, lest it be rounded. */
static int32
cut_fraction(char *text)
{
	char *minutes = strchr(text, ':');
	char *point;
	int n_digits;
	int32 nanos;

	if (minutes == NULL || strlen(minutes) <= strlen(":MM:SS.") ||
		minutes[3] != ':' || *(point = minutes + strlen(":MM:SS")) != '.')
		return 0;
	n_digits = strspn(point + 1, DIGITS);
	nanos = parse_nanos(point + 1, n_digits);
	if (n_digits > 0)
		memmove(point, point + 1 + n_digits, strlen(point + n_digits));
	return nanos;
}

static Seconds
seconds_from_datum(TimeKind kind, Datum datum)
{
	int64 count;
	Seconds time;

	if (kind == TIME_DATE)
	{
		count = DatumGetDateADT(datum);
		return (Seconds){DATE_IS_NOEND(count) ? PG_INT64_MAX
						 : DATE_IS_NOBEGIN(count)
							 ? PG_INT64_MIN
							 : count * SECS_PER_DAY + UNIX_EPOCH_SECS};
	}
	count = DatumGetInt64(datum);
	if (TIMESTAMP_NOT_FINITE(count))
		return (Seconds){count};
	time = seconds_from_count(count, USECS_PER_SEC);
	time.whole += kind == TIME_OF_DAY ? 0 : UNIX_EPOCH_SECS;
	return time;
}

static bool
is_infinite(Seconds time)
{
	return time.whole == PG_INT64_MAX || time.whole == PG_INT64_MIN;
}

static bool
parse_time(Encoder *encoder, const JsonbValue *value, TimeKind kind,
		   Seconds *time)
{
	char *text;
	int32 nanos;
	Datum datum;

	*time = (Seconds){0};
	if (!is_string(value))
		return encoder_expected(encoder, kinds[kind].name, value);
	text = string_copy(value);
	nanos = cut_fraction(text);
	if (!attempt_input(kinds[kind].input, text, &datum))
		return encoder_misfit(encoder, "the string is not %s",
							  kinds[kind].name);
	*time = seconds_from_datum(kind, datum);
	if (nanos != 0 && kind != TIME_DATE)
		time->nanos = nanos;
	return true;
}

static bool
out_of_range(Encoder *encoder)
{
	return encoder_misfit(encoder, "the time is out of its type's range");
}

bool
encoder_get_time(Encoder *encoder, const JsonbValue *value, TimeKind kind,
				 Seconds *time)
{
	return parse_time(encoder, value, kind, time) &&
		   (!is_infinite(*time) || out_of_range(encoder));
}

bool
encoder_get_time_count(Encoder *encoder, const JsonbValue *value, TimeUnit unit,
					   int64 *count)
{
	int64 largest = largest_count(unit);
	Seconds time;
	int64 rest;

	*count = 0;
	if (value->type == jbvNumeric)
		return encoder_get_integer(encoder, value, -largest - 1, largest,
								   count);
	if (!parse_time(encoder, value, unit.kind, &time))
		return false;
	if (is_infinite(time))
	{
		*count = time.whole > 0 ? largest : -largest - 1;
		return has_infinity(unit) || out_of_range(encoder);
	}
	if (unit.kind == TIME_DATE)
	{
		*count = time.whole / SECS_PER_DAY;
		return true;
	}

	/* The whole seconds alone would overflow for the earliest times. */
	rest = time.nanos / (NANOS_PER_SEC / unit.per_second);
	if (time.whole < 0)
	{
		time.whole++;
		rest -= unit.per_second;
	}
	return (!pg_mul_s64_overflow(time.whole, unit.per_second, count) &&
			!pg_add_s64_overflow(*count, rest, count)) ||
		   out_of_range(encoder);
}

bool
encoder_get_interval(Encoder *encoder, const JsonbValue *value,
					 Interval *interval)
{
	Datum datum;

	*interval = (Interval){0};
	if (!is_string(value))
		return encoder_expected(encoder, "an interval", value);
	if (!attempt_input(interval_in, string_copy(value), &datum))
		return encoder_misfit(encoder, "the string is not an interval");
	*interval = *DatumGetIntervalP(datum);
	return true;
}

const char *
seconds_parse(const char *text, Seconds *seconds)
{
	bool is_negative = text[0] == '-';
	const char *next = text + is_negative;
	int n_digits = strspn(next, DIGITS);

	/* Eighteen digits cannot overflow. */
	if (n_digits == 0 || n_digits > 18)
		return NULL;
	*seconds = (Seconds){strtoll(text, NULL, 10)};
	next += n_digits;
	if (*next == '.')
	{
		n_digits = strspn(++next, DIGITS);
		seconds->nanos = parse_nanos(next, n_digits);
		next += n_digits;
	}
	if (is_negative && seconds->nanos != 0)
		*seconds =
			(Seconds){seconds->whole - 1, NANOS_PER_SEC - seconds->nanos};
	return next;
}
