/*-------------------------------------------------------------------------
 *
 * topic_scan.h
 *	  Reading a topic without consuming it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef SCAN_TOPIC_SCAN_H
#define SCAN_TOPIC_SCAN_H

#include "scan/source.h"
#include "xact/writer_schemas.h"

/* Which messages a scan returns. */
typedef struct ScanFilter
{
	TimestampTz since; /* the first publish time */
	TimestampTz until; /* the first after the last */
	bool has_keys;
	List *keys; /* strings */
	bool has_partitions;
	List *partitions; /* integers */
} ScanFilter;

#define SCAN_FILTER_NONE ((ScanFilter){DT_NOBEGIN, DT_NOEND})

typedef struct ScanCounts
{
	int64 n_partitions; /* not ruled out */
	int64 n_messages;	/* taken from the relay and looked at */
} ScanCounts;

typedef struct TopicScan TopicScan;

/* It checks the right to read, and lasts as long as the memory context. */
extern TopicScan *topic_scan_create(const Source *source);

/* Begin, or begin again.  The filter is copied. */
extern void topic_scan_begin(TopicScan *scan, const ScanFilter *filter);

/* Go to the next message; false at the end. */
extern bool topic_scan_next(TopicScan *scan);

/* Of all the times that it has begun. */
extern ScanCounts topic_scan_counts(const TopicScan *scan);

/* The rest is about the current message. */

/* One of the columns of pulsar.message. */
extern NullableDatum topic_scan_column(const TopicScan *scan, Meta meta);

/* Its value or key; NULL for null.  The caller becomes the source's role. */
extern Jsonb *topic_scan_decode(TopicScan *scan, PartDecoder decode);

/* For error context callbacks. */
extern void topic_scan_name_message(const TopicScan *scan);

/* The full names, in UTF-8, of the topics and partitions in a namespace. */
extern List *list_topics(const Server *server, const char *namespace);

#endif /* SCAN_TOPIC_SCAN_H */
