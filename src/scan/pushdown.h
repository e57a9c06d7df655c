/*-------------------------------------------------------------------------
 *
 * pushdown.h
 *	  From a query's conditions to a scan's filter.
 *
 *-------------------------------------------------------------------------
 */
#ifndef SCAN_PUSHDOWN_H
#define SCAN_PUSHDOWN_H

#include "commands/explain.h"
#include "nodes/pathnodes.h"

#include "scan/topic_scan.h"

/* Parallel lists, which a plan can hold. */
typedef struct Pushdown
{
	List *kinds;  /* integers */
	List *values; /* expressions; or for pushdown_evaluate(), their states */
} Pushdown;

/* "clauses" are bare expressions about the table. */
extern Pushdown pushdown_plan(PlannerInfo *root, const RelOptInfo *relation,
							  Oid table, List *clauses);

extern ScanFilter pushdown_evaluate(Pushdown pushdown, ExprContext *context);
extern void pushdown_explain(Pushdown pushdown, Plan *plan,
							 ExplainState *state);

#endif /* SCAN_PUSHDOWN_H */
