/*-------------------------------------------------------------------------
 *
 * scan_request.h
 *	  What a scan asks of its relay.
 *
 * For the protocol, see scan/topic_scan.c.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_LOOP_SCAN_REQUEST_H
#define RELAY_LOOP_SCAN_REQUEST_H

#include "wire/address.h"
#include "wire/message.h"

typedef enum ScanStep
{
	SCAN_COUNT, /* the response is a u32; or empty, if there is no such topic */
	SCAN_BOUND, /* it is a Bounds for each partition */
	SCAN_READ,	/* it is a page */
	SCAN_LIST	/* it is the names of a namespace's topics, each with a NUL */
} ScanStep;

/* A broker that is asked about thousands at once answers none in time. */
#define MAX_BOUNDED_PARTITIONS 32

/* A scan wants the entries from "start" on, and before "end". */
typedef struct Bounds
{
	Position start;
	Position end;
	Position partition_end; /* whatever the times */
} Bounds;

/* How far a scan has got in a partition. */
typedef struct ScanCursor
{
	Position next; /* all messages that end before it have been passed on */
	Position first_chunk; /* of those that end later; at most "next" */
	Position end;
	uint32 n_permits; /* with which to go on; 0 at first */
} ScanCursor;

static inline bool
scan_cursor_is_at_end(const ScanCursor *cursor)
{
	return position_compare(cursor->next, cursor->end) >= 0;
}

/* The body of a REQUEST_SCAN. */
typedef struct ScanRequest
{
	ScanStep step;
	uint64 job; /* the session's number; the pages of a partition share one */
	char topic[TOPIC_NAME_SIZE]; /* for SCAN_LIST, the namespace */
	bool is_compacted;
	uint32 topic_partitions; /* 0 for an unpartitioned topic */

	/* SCAN_READ has only one. */
	int n_partitions;
	uint32 partitions[MAX_BOUNDED_PARTITIONS];

	/* SCAN_BOUND: publish times to seek to, in Unix milliseconds; or 0. */
	uint64 start_time;
	uint64 end_time;

	/* SCAN_READ */
	ScanCursor cursor;
} ScanRequest;

/*
 * A page is the ScanCursor that follows it, and then entries.  Each is this
 * header, its sized schema version, its sized fault, and its messages.  Those
 * are records (see store/record.h) with the batch index in place of the topic.
 * An entry with a fault has none.
 */
typedef struct PageEntry
{
	Position position;
	uint64 publish_time;
	uint64 n_messages;
} PageEntry;

#endif /* RELAY_LOOP_SCAN_REQUEST_H */
