/*-------------------------------------------------------------------------
 *
 * row_query.h
 *	  Reading a published table's rows by their keys.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PUBLISH_ROW_QUERY_H
#define PUBLISH_ROW_QUERY_H

#include "publish/events.h"
#include "store/ranges.h"

/* "row" is NULL if another transaction has locked it, or just changed it. */
typedef bool (*RangeVisitor)(void *arg, List *key, const Row *row);

/*
 * Lock at most "limit" rows of the range, without waiting, and pass them on in
 * order until the visitor returns false.  Returns true if that was all of them.
 * The caller has fixed the settings.
 */
extern bool rows_visit_range(const EventPlan *plan, Relation table,
							 const KeyRange *range, int limit,
							 RangeVisitor visit, void *arg);

/* The row that has the key of this one now; or NULL. */
extern Row *row_with_key(const EventPlan *plan, Relation table, const Row *row);

#endif /* PUBLISH_ROW_QUERY_H */
