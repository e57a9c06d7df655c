/*-------------------------------------------------------------------------
 *
 * debezium.h
 *	  The units in which Debezium's PostgreSQL connector counts, by default.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_DEBEZIUM_H
#define CODEC_DEBEZIUM_H

#include "codec/times.h"

/* In milliseconds.  In microseconds, the infinities are the ends of int64. */
#define DEBEZIUM_INFINITY INT64CONST(9223372036825200000)
#define DEBEZIUM_MINUS_INFINITY INT64CONST(-9223372036832400000)

#define DEBEZIUM_INFINITE_DATE 2146033979
#define DEBEZIUM_MINUS_INFINITE_DATE (-2147472691)

#define DEBEZIUM_USECS_PER_MONTH                                               \
	(DAYS_PER_YEAR / MONTHS_PER_YEAR * USECS_PER_DAY)
#define DEBEZIUM_MONEY_SCALE 2

#define UNIX_EPOCH_USECS (UNIX_EPOCH_DAYS * USECS_PER_DAY)

/*
 * Shapes are in well-known binary: a byte order, a kind, for a polygon a number
 * of rings, for all but a point a number of points, and the points.  A ring
 * ends with its first point.
 */
#define WKB_LITTLE_ENDIAN 1

typedef enum WkbKind
{
	WKB_POINT = 1,
	WKB_LINE_STRING,
	WKB_POLYGON
} WkbKind;

/* Of a time or a timestamp without a zone. */
static inline int
debezium_usecs_per_unit(int32 typmod)
{
	return typmod >= 0 && typmod <= 3 ? 1000 : 1;
}

#endif /* CODEC_DEBEZIUM_H */
