/*-------------------------------------------------------------------------
 *
 * pushdown.c
 *	  From a query's conditions to a scan's filter.
 *
 * A condition is of use if it compares a column of publish time, partition or
 * key with a value that holds for the whole scan.  The executor checks them
 * all again, so a filter need only let through no less than they do.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/typcache.h"

#include "compat.h"
#include "scan/columns.h"
#include "scan/pushdown.h"

/* A kind is the B-tree strategy for the publish time, or one of these. */
#define KIND_PARTITION (BTMaxStrategyNumber + 1)
#define KIND_KEY (BTMaxStrategyNumber + 2)
#define KIND_NONE InvalidStrategy

/* Publish times are in milliseconds, so a column with fewer digits rounds. */
#define EXACT_TIME_PRECISION 3

/* "column op value", or "column op ANY (value)". */
typedef struct Comparison
{
	const Var *column;
	Oid op;
	Oid collation;
	Node *value;
	bool is_any;
} Comparison;

/* ---- Planning ---- */

static const Var *
as_column(Node *node, const RelOptInfo *relation)
{
	const Var *var;

	if (IsA(node, RelabelType))
		node = (Node *) ((RelabelType *) node)->arg;
	var = (Var *) node;
	return IsA(node, Var) && var->varno == relation->relid && var->varattno > 0
			   ? var
			   : NULL;
}

/* The Vars of a lateral reference become parameters. */
static bool
is_steady(PlannerInfo *root, Node *value, const RelOptInfo *relation)
{
	return !bms_is_member(relation->relid, pull_varnos(root, value)) &&
		   !contain_volatile_functions(value) && !contain_subplans(value);
}

static bool
read_comparison(Node *clause, const RelOptInfo *relation, Comparison *result)
{
	OpExpr *op = (OpExpr *) clause;
	ScalarArrayOpExpr *any = (ScalarArrayOpExpr *) clause;

	if (IsA(clause, ScalarArrayOpExpr) && any->useOr)
		*result =
			(Comparison){as_column(linitial(any->args), relation), any->opno,
						 any->inputcollid, lsecond(any->args), true};
	else if (!IsA(clause, OpExpr) || list_length(op->args) != 2)
		return false;
	else if (as_column(linitial(op->args), relation) != NULL)
		*result = (Comparison){as_column(linitial(op->args), relation),
							   op->opno, op->inputcollid, lsecond(op->args)};
	else
		*result = (Comparison){as_column(lsecond(op->args), relation),
							   get_commutator(op->opno), op->inputcollid,
							   linitial(op->args)};
	return result->column != NULL && OidIsValid(result->op);
}

static int
strategy_of(const Comparison *comparison, Oid type)
{
	return get_op_opfamily_strategy(
		comparison->op,
		lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf);
}

static int
kind_of(const Comparison *comparison, Oid table)
{
	const Var *column = comparison->column;
	Meta meta = column_options_of(table, column->varattno).meta;
	Oid type = column->vartype;

	if (meta == META_PUBLISH_TIME && type == TIMESTAMPTZOID &&
		(column->vartypmod < 0 || column->vartypmod >= EXACT_TIME_PRECISION) &&
		!comparison->is_any)
		return strategy_of(comparison, type);
	if (meta == META_PARTITION &&
		(type == INT2OID || type == INT4OID || type == INT8OID) &&
		strategy_of(comparison, type) == BTEqualStrategyNumber)
		return KIND_PARTITION;
	if (meta == META_KEY && (type == TEXTOID || type == VARCHAROID) &&
		column->vartypmod < 0 && comparison->op == TextEqualOperator &&
		OidIsValid(comparison->collation) &&
		get_collation_isdeterministic(comparison->collation))
		return KIND_KEY;
	return KIND_NONE;
}

Pushdown
pushdown_plan(PlannerInfo *root, const RelOptInfo *relation, Oid table,
			  List *clauses)
{
	Pushdown pushdown = {0};
	ListCell *cell;

	foreach(cell, clauses)
	{
		Comparison comparison;
		Node *value;
		int kind;

		if (!read_comparison(lfirst(cell), relation, &comparison) ||
			!is_steady(root, comparison.value, relation) ||
			(kind = kind_of(&comparison, table)) == KIND_NONE ||
			(kind >= KIND_PARTITION && list_member_int(pushdown.kinds, kind)))
			continue;

		value = copyObject(comparison.value);
		if (kind < KIND_PARTITION)
			value = coerce_to_target_type(NULL, value, exprType(value),
										  TIMESTAMPTZOID, -1, COERCION_IMPLICIT,
										  COERCE_EXPLICIT_CAST, -1);
		if (value == NULL)
			continue;
		pushdown.kinds = lappend_int(pushdown.kinds, kind);
		pushdown.values = lappend(pushdown.values, value);
	}
	return pushdown;
}

/* ---- Executing ---- */

static void
limit_times(ScanFilter *filter, int strategy, TimestampTz time)
{
	TimestampTz after = TIMESTAMP_NOT_FINITE(time) ? time : time + 1;

	if (strategy >= BTEqualStrategyNumber)
		filter->since = Max(filter->since,
							strategy == BTGreaterStrategyNumber ? after : time);
	if (strategy <= BTEqualStrategyNumber)
		filter->until =
			Min(filter->until, strategy == BTLessStrategyNumber ? time : after);
}

static void
allow_value(ScanFilter *filter, int kind, Oid type, Datum value)
{
	int64 number;

	if (kind == KIND_KEY)
	{
		filter->keys = lappend(filter->keys, TextDatumGetCString(value));
		return;
	}
	number = type == INT2OID   ? DatumGetInt16(value)
			 : type == INT4OID ? DatumGetInt32(value)
							   : DatumGetInt64(value);
	if (number >= 0 && number <= PG_INT32_MAX)
		filter->partitions = lappend_int(filter->partitions, (int) number);
}

static void
allow_values(ScanFilter *filter, int kind, Oid type, Datum value)
{
	Oid element = get_element_type(type);
	ArrayIterator elements;
	bool is_null;

	filter->has_keys |= kind == KIND_KEY;
	filter->has_partitions |= kind == KIND_PARTITION;
	if (!OidIsValid(element))
	{
		allow_value(filter, kind, type, value);
		return;
	}
	elements = array_create_iterator(DatumGetArrayTypeP(value), 0, NULL);
	while (array_iterate(elements, &value, &is_null))
		if (!is_null)
			allow_value(filter, kind, getBaseType(element), value);
}

ScanFilter
pushdown_evaluate(Pushdown pushdown, ExprContext *context)
{
	ScanFilter filter = SCAN_FILTER_NONE;
	ListCell *kind;
	ListCell *value;

	forboth(kind, pushdown.kinds, value, pushdown.values)
	{
		ExprState *state = lfirst(value);
		bool is_null;
		Datum datum = ExecEvalExpr(state, context, &is_null);

		/* All the operators are strict. */
		if (is_null)
			filter.until = DT_NOBEGIN;
		else if (lfirst_int(kind) < KIND_PARTITION)
			limit_times(&filter, lfirst_int(kind), DatumGetTimestampTz(datum));
		else
			allow_values(&filter, lfirst_int(kind),
						 getBaseType(exprType((Node *) state->expr)), datum);
	}
	return filter;
}

/* ---- Explaining ---- */

/* A wrapper is not told the plan's ancestors, where parameters are set. */
static bool
make_parameters_external(Node *node, void *unused)
{
	if (node != NULL && IsA(node, Param))
		((Param *) node)->paramkind = PARAM_EXTERN;
	return expression_tree_walker(node, make_parameters_external, NULL);
}

void
pushdown_explain(Pushdown pushdown, Plan *plan, ExplainState *state)
{
	static const char *const left_sides[] = {
		[BTLessStrategyNumber] = "publish_time <",
		[BTLessEqualStrategyNumber] = "publish_time <=",
		[BTEqualStrategyNumber] = "publish_time =",
		[BTGreaterEqualStrategyNumber] = "publish_time >=",
		[BTGreaterStrategyNumber] = "publish_time >",
		[KIND_PARTITION] = "partition =",
		[KIND_KEY] = "key =",
	};
	List *context = set_deparse_context_plan(state->deparse_cxt, plan, NIL);
	StringInfoData text;
	ListCell *kind;
	ListCell *cell;

	initStringInfo(&text);
	forboth(kind, pushdown.kinds, cell, pushdown.values)
	{
		Node *value = copyObject(lfirst(cell));
		bool is_any = OidIsValid(get_base_element_type(exprType(value)));

		(void) make_parameters_external(value, NULL);
		appendStringInfo(&text, "%s(%s %s%s%s)", text.len > 0 ? " AND " : "",
						 left_sides[lfirst_int(kind)], is_any ? "ANY (" : "",
						 deparse_expression(value, context, false, false),
						 is_any ? ")" : "");
	}
	if (text.len > 0)
		ExplainPropertyText("Pushed Down", text.data, state);
}
