/*-------------------------------------------------------------------------
 *
 * times.h
 *	  Between counts of time since 1970 and ISO 8601 text.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_TIMES_H
#define CODEC_TIMES_H

#include "datatype/timestamp.h"

#include "codec/encoder.h"

#define UNIX_EPOCH_DAYS (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE)
#define MILLIS_PER_SEC 1000
#define NANOS_PER_SEC 1000000000

typedef enum TimeKind
{
	TIME_DATE,
	TIME_OF_DAY,
	TIME_LOCAL_TIMESTAMP,
	TIME_INSTANT
} TimeKind;

/* Since the start of 1970, or of the day; or a length of time. */
typedef struct Seconds
{
	int64 whole; /* rounded down; the largest and smallest are infinite */
	int32 nanos;
} Seconds;

/* How one integer stands for a time. */
typedef struct TimeUnit
{
	TimeKind kind;
	int32 per_second; /* but dates are counted in days */
	int size;		  /* of the integer: 4 or 8 bytes */
} TimeUnit;

extern Seconds seconds_from_count(int64 count, int32 per_second);

/* NULL if PostgreSQL has no such time. */
extern char *time_to_text(TimeKind kind, Seconds time);

/* Its text; or the count itself, if PostgreSQL has no such time. */
extern JsonbValue time_value(TimeUnit unit, int64 count);

/* These read the value at hand, or else note a misfit. */
extern bool encoder_get_time(Encoder *encoder, const JsonbValue *value,
							 TimeKind kind, Seconds *time);
/* It may be the count itself.  What is finer than the unit is dropped. */
extern bool encoder_get_time_count(Encoder *encoder, const JsonbValue *value,
								   TimeUnit unit, int64 *count);
extern bool encoder_get_interval(Encoder *encoder, const JsonbValue *value,
								 Interval *interval);

/* Read a decimal such as -1.5.  Returns what follows it, or NULL for none. */
extern const char *seconds_parse(const char *text, Seconds *seconds);

/* Such as ".25", and nothing for 0.  Returns the length. */
#define FRACTION_SIZE sizeof(".123456789")
extern int print_fraction(char text[FRACTION_SIZE], int32 nanos);

#endif /* CODEC_TIMES_H */
