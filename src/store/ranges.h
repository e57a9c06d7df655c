/*-------------------------------------------------------------------------
 *
 * ranges.h
 *	  The rows that snapshots have yet to send.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_RANGES_H
#define STORE_RANGES_H

#include "nodes/pg_list.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

/* Rows, by the columns of a unique index.  Its bounds are their text. */
typedef struct KeyRange
{
	Oid relation;
	pg_uuid_t id;
	TimestampTz due_at;
	const char *condition; /* SQL that the rows must also meet; or "" */
	List *columns;
	List *lower; /* NIL for none */
	bool includes_lower;
	List *upper; /* likewise; it is included */
} KeyRange;

/* These need the publication's lock.  This gives the range its id. */
extern void range_add(KeyRange *range);
extern void range_delete(const KeyRange *range);
extern void ranges_delete(Oid relation);

/* The first of those that are due by that time, in that order. */
extern List *ranges_due(Oid relation, TimestampTz time, int limit);

/* The OIDs of the relations that have any. */
extern List *ranges_list_relations(void);

#endif /* STORE_RANGES_H */
