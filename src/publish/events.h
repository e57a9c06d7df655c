/*-------------------------------------------------------------------------
 *
 * events.h
 *	  Sending a published table's events.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PUBLISH_EVENTS_H
#define PUBLISH_EVENTS_H

#include "executor/tuptable.h"

#include "publish/event_plan.h"

/* The values of a plan's columns. */
typedef struct Row
{
	Datum *values;
	bool *nulls;
} Row;

/* The letters are those in the events. */
typedef enum Operation
{
	OP_CREATE = 'c',
	OP_UPDATE = 'u',
	OP_DELETE = 'd',
	OP_READ = 'r',
	OP_TRUNCATE = 't'
} Operation;

/*
 * Needed around the functions below if the plan says so.  The settings last
 * until AtEOXact_GUC() is called with the result.
 */
extern int events_fix_settings(void);

extern Row row_from_slot(const EventPlan *plan, TupleTableSlot *slot);

/* NULL for a key of one column that is null. */
extern char *event_key(const EventPlan *plan, const Row *row);

/* The plan must have no problem.  A row that the operation lacks is NULL. */
extern void event_send(const EventPlan *plan, Operation operation,
					   const Row *before, const Row *after);

#endif /* PUBLISH_EVENTS_H */
