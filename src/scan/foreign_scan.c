/*-------------------------------------------------------------------------
 *
 * foreign_scan.c
 *	  The wrapper's handler, and planning and running a foreign table's scan.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"

#include "compat.h"
#include "scan/columns.h"
#include "scan/import.h"
#include "scan/insert.h"
#include "scan/pushdown.h"

/* Planning asks no broker.  Guess high, so that rescans are avoided. */
#define ASSUMED_MESSAGES 100000
#define STARTUP_COST 100

/* What a plan's fdw_private holds. */
enum
{
	PRIVATE_COLUMNS,
	PRIVATE_KINDS
};

typedef struct TableScanState
{
	Source source;
	TopicScan *scan; /* NULL for EXPLAIN alone */
	List *columns;
	Pushdown pushdown;
	bool has_begun;
} TableScanState;

static void
estimate_size(PlannerInfo *root, RelOptInfo *relation, Oid table)
{
	relation->tuples = ASSUMED_MESSAGES;
	set_baserel_size_estimates(root, relation);
}

static void
add_paths(PlannerInfo *root, RelOptInfo *relation, Oid table)
{
	QualCost quals = relation->baserestrictcost;
	Cost startup = STARTUP_COST + quals.startup;

	add_path(relation, (Path *) plain_foreign_path(
						   root, relation, startup,
						   startup + relation->tuples *
										 (cpu_tuple_cost + quals.per_tuple)));
}

static List *
needed_columns(const RelOptInfo *relation, List *clauses)
{
	List *numbers = NIL;
	Bitmapset *used = NULL;

	pull_varattnos((Node *) relation->reltarget->exprs, relation->relid, &used);
	pull_varattnos((Node *) clauses, relation->relid, &used);
	if (bms_is_member(0 - FirstLowInvalidHeapAttributeNumber, used))
		return column_numbers(relation->max_attr);
	for (int number = 1; number <= relation->max_attr; number++)
		if (bms_is_member(number - FirstLowInvalidHeapAttributeNumber, used))
			numbers = lappend_int(numbers, number);
	return numbers;
}

static ForeignScan *
make_plan(PlannerInfo *root, RelOptInfo *relation, Oid table, ForeignPath *path,
		  List *targets, List *restrictions, Plan *outer)
{
	List *clauses = extract_actual_clauses(restrictions, false);
	Pushdown pushdown = pushdown_plan(root, relation, table, clauses);

	return make_foreignscan(
		targets, clauses, relation->relid, pushdown.values,
		list_make2(needed_columns(relation, clauses), pushdown.kinds), NIL, NIL,
		outer);
}

static void
begin_scan(ForeignScanState *node, int flags)
{
	ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	Relation table = node->ss.ss_currentRelation;
	TableScanState *state = palloc0(sizeof(TableScanState));

	node->fdw_state = state;
	state->source = source_of_table(table, foreign_scan_role(node));
	state->pushdown.kinds = list_nth(plan->fdw_private, PRIVATE_KINDS);
	if (flags & EXEC_FLAG_EXPLAIN_ONLY)
		return;

	state->scan = topic_scan_create(&state->source);
	state->columns =
		columns_describe(table, list_nth(plan->fdw_private, PRIVATE_COLUMNS));
	state->pushdown.values = ExecInitExprList(plan->fdw_exprs, &node->ss.ps);
}

static TupleTableSlot *
next_row(ForeignScanState *node)
{
	TableScanState *state = node->fdw_state;
	TupleTableSlot *slot = ExecClearTuple(node->ss.ss_ScanTupleSlot);

	if (!state->has_begun)
	{
		ScanFilter filter =
			pushdown_evaluate(state->pushdown, node->ss.ps.ps_ExprContext);

		topic_scan_begin(state->scan, &filter);
		state->has_begun = true;
	}
	if (topic_scan_next(state->scan))
		columns_store(state->columns, &state->source, state->scan, slot);
	return slot;
}

static void
rescan(ForeignScanState *node)
{
	((TableScanState *) node->fdw_state)->has_begun = false;
}

/* The scan ends with the query's memory, as it has to after an error. */
static void
end_scan(ForeignScanState *node)
{
}

static void
explain_scan(ForeignScanState *node, ExplainState *explain)
{
	ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	const TableScanState *state = node->fdw_state;
	const TableOptions *options = &state->source.options;

	ExplainPropertyText("Topic", options->topic, explain);
	if (options->is_compacted)
		ExplainPropertyBool("Compacted", true, explain);
	if (options->has_hashing)
		ExplainPropertyText(
			"Hashing", options->hashing == HASHING_JAVA ? "java" : "murmur3",
			explain);
	pushdown_explain((Pushdown){state->pushdown.kinds, plan->fdw_exprs},
					 node->ss.ps.plan, explain);
	if (explain->analyze && state->scan != NULL)
	{
		ScanCounts counts = topic_scan_counts(state->scan);

		ExplainPropertyInteger("Partitions Read", NULL, counts.n_partitions,
							   explain);
		ExplainPropertyInteger("Messages Read", NULL, counts.n_messages,
							   explain);
	}
}

PG_FUNCTION_INFO_V1(pg_pulsar_handle_foreign_tables);
Datum
pg_pulsar_handle_foreign_tables(PG_FUNCTION_ARGS)
{
	FdwRoutine *routine = makeNode(FdwRoutine);

	routine->GetForeignRelSize = estimate_size;
	routine->GetForeignPaths = add_paths;
	routine->GetForeignPlan = make_plan;
	routine->BeginForeignScan = begin_scan;
	routine->IterateForeignScan = next_row;
	routine->ReScanForeignScan = rescan;
	routine->EndForeignScan = end_scan;
	routine->ExplainForeignScan = explain_scan;
	routine->ExecForeignInsert = insert_row;
	routine->ImportForeignSchema = import_namespace;
	PG_RETURN_POINTER(routine);
}
