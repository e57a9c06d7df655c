/*-------------------------------------------------------------------------
 *
 * row_query.c
 *	  Reading a published table's rows by their keys.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "convert.h"
#include "publish/row_query.h"
#include "store/table_keys.h"

/* The columns of a range's query: these, the rest of the key, and the row. */
enum
{
	RANGE_TABLE,
	RANGE_TID,
	RANGE_KEY
};

/* A query and its parameters. */
typedef struct RowQuery
{
	StringInfoData sql;
	int n_parameters;
	Oid types[2 * INDEX_MAX_KEYS];
	Datum values[2 * INDEX_MAX_KEYS];
} RowQuery;

/* What to go back to after a query. */
typedef struct Caller
{
	Oid user;
	int context;
	int nest_level;
} Caller;

/*
 * Planning may run the owner's code, as of an index.  Like a foreign key's
 * check, this disregards FORCE ROW LEVEL SECURITY.
 */
static Caller
become_owner(Relation table)
{
	Caller caller;

	GetUserIdAndSecContext(&caller.user, &caller.context);
	SetUserIdAndSecContext(table->rd_rel->relowner,
						   caller.context | SECURITY_RESTRICTED_OPERATION |
							   SECURITY_NOFORCE_RLS);
	caller.nest_level = NewGUCNestLevel();
	return caller;
}

static void
become_caller(Caller caller)
{
	AtEOXact_GUC(false, caller.nest_level);
	SetUserIdAndSecContext(caller.user, caller.context);
}

static void
append_names(StringInfo sql, const char *alias, List *names)
{
	ListCell *cell;

	foreach(cell, names)
		appendStringInfo(sql, "%s%s.%s",
						 foreach_current_index(cell) > 0 ? ", " : "", alias,
						 quote_identifier(lfirst(cell)));
}

static List *
column_names(const EventPlan *plan)
{
	List *names = NIL;

	for (int i = 0; i < plan->n_columns; i++)
		names = lappend(names, unconstify(char *, plan->columns[i].name));
	return names;
}

static int
add_parameter(RowQuery *query, Oid type, Datum value)
{
	query->types[query->n_parameters] = type;
	query->values[query->n_parameters] = value;
	return ++query->n_parameters;
}

static void
run(RowQuery *query)
{
	if (SPI_execute_with_args(query->sql.data, query->n_parameters,
							  query->types, query->values, NULL, false,
							  0) != SPI_OK_SELECT)
		elog(ERROR, "could not run \"%s\"", query->sql.data);
}

/* Casts keep others' operators, for a domain say, from being chosen. */
static void
append_operand(StringInfo sql, const char *alias, Form_pg_attribute column)
{
	appendStringInfo(sql, "%s.%s::%s", alias,
					 quote_identifier(NameStr(column->attname)),
					 plain_type_of(column));
}

static void
append_bound(RowQuery *query, Relation table, List *columns,
			 const char *comparison, List *bound)
{
	ListCell *name;
	ListCell *text;

	if (bound == NIL)
		return;
	appendStringInfoString(&query->sql, " AND (");
	foreach(name, columns)
	{
		appendStringInfoString(&query->sql,
							   foreach_current_index(name) > 0 ? ", " : "");
		append_operand(&query->sql, "t", column_by_name(table, lfirst(name)));
	}
	appendStringInfo(&query->sql, ") %s (", comparison);
	forboth(name, columns, text, bound)
	{
		Oid type = getBaseType(column_by_name(table, lfirst(name))->atttypid);
		Oid input;
		Oid parameter;

		getTypeInputInfo(type, &input, &parameter);
		appendStringInfo(&query->sql, "%s$%d",
						 name == list_head(columns) ? "" : ", ",
						 add_parameter(query, type,
									   OidInputFunctionCall(input, lfirst(text),
															parameter, -1)));
	}
	appendStringInfoChar(&query->sql, ')');
}

/* A comparison of rows cannot name a schema for each column's operator. */
static void
find_key_operators(Relation table, List *columns)
{
	StringInfoData path;
	ListCell *cell;

	initStringInfo(&path);
	appendStringInfoString(&path, "pg_catalog, ");
	foreach(cell, columns)
	{
		Oid type = getBaseType(column_by_name(table, lfirst(cell))->atttypid);
		Oid less = lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr;
		HeapTuple tuple = SearchSysCache1(OPEROID, ObjectIdGetDatum(less));

		if (tuple == NULL)
			continue;
		appendStringInfo(
			&path, "%s, ",
			quote_identifier(get_namespace_name(
				((Form_pg_operator) GETSTRUCT(tuple))->oprnamespace)));
		ReleaseSysCache(tuple);
	}
	appendStringInfoString(&path, "pg_temp");
	(void) override_settings((const char *[]){"search_path", path.data, NULL});
}

static void
build_range_query(RowQuery *query, const EventPlan *plan, Relation table,
				  const KeyRange *range, int limit)
{
	StringInfo sql = &query->sql;

	initStringInfo(sql);
	appendStringInfoString(sql, "SELECT t.tableoid, t.ctid, ");
	append_names(sql, "t",
				 list_concat_copy(range->columns, column_names(plan)));
	appendStringInfo(sql, " FROM %s t WHERE %s", table_in_sql(table, true),
					 range->condition[0] ? psprintf("(%s)", range->condition)
										 : "true");
	append_bound(query, table, range->columns,
				 range->includes_lower ? ">=" : ">", range->lower);
	append_bound(query, table, range->columns, "<=", range->upper);
	appendStringInfoString(sql, " ORDER BY ");
	append_names(sql, "t", range->columns);
	appendStringInfo(sql, " LIMIT %d", limit);
}

/* The table or partition of the last row that was locked. */
typedef struct RowLocker
{
	Relation relation;
	TupleTableSlot *slot;
} RowLocker;

static void
locker_close(RowLocker *locker)
{
	if (locker->relation == NULL)
		return;
	ExecDropSingleTupleTableSlot(locker->slot);
	table_close(locker->relation, NoLock);
}

/*
 * Lock the very version that the query has read, as FOR SHARE would.  Returns
 * false if another transaction has it locked, or has changed it since.
 */
static bool
try_lock_row(RowLocker *locker, Oid relation, ItemPointer tid)
{
	TM_FailureData failure;

	if (locker->relation == NULL ||
		RelationGetRelid(locker->relation) != relation)
	{
		locker_close(locker);
		locker->relation = table_open(relation, RowShareLock);
		if (locker->relation->rd_tableam == NULL)
			ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
							errmsg("cannot lock rows in foreign table \"%s\"",
								   RelationGetRelationName(locker->relation))));
		locker->slot = table_slot_create(locker->relation, NULL);
	}
	return table_tuple_lock(locker->relation, tid, GetActiveSnapshot(),
							locker->slot, GetCurrentCommandId(true),
							LockTupleShare, LockWaitSkip, 0, &failure) == TM_Ok;
}

bool
rows_visit_range(const EventPlan *plan, Relation table, const KeyRange *range,
				 int limit, RangeVisitor visit, void *arg)
{
	int n_key_columns = list_length(range->columns);
	int first_of_row = RANGE_KEY + n_key_columns;
	Datum *values = palloc(sizeof(Datum) * (first_of_row + plan->n_columns));
	bool *nulls = palloc(first_of_row + plan->n_columns);
	Row row = {values + first_of_row, nulls + first_of_row};
	RowLocker locker = {0};
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext row_memory =
		AllocSetContextCreate(caller, "pg_pulsar row", ALLOCSET_DEFAULT_SIZES);
	ValueType key_types[INDEX_MAX_KEYS];
	RowQuery query = {0};
	uint64 n_visited = 0;
	bool goes_on = true;
	Caller user;

	for (int i = 0; i < n_key_columns; i++)
		value_type_init(
			&key_types[i],
			column_by_name(table, list_nth(range->columns, i))->atttypid, -1);
	user = become_owner(table);
	build_range_query(&query, plan, table, range, limit);
	find_key_operators(table, range->columns);
	run(&query);
	become_caller(user);

	for (; goes_on && n_visited < SPI_processed; n_visited++)
	{
		List *key = NIL;
		bool is_locked;

		CHECK_FOR_INTERRUPTS();
		heap_deform_tuple(SPI_tuptable->vals[n_visited], SPI_tuptable->tupdesc,
						  values, nulls);
		MemoryContextSwitchTo(caller);
		for (int i = 0; i < n_key_columns; i++)
			key =
				lappend(key, value_text(&key_types[i], values[RANGE_KEY + i]));
		is_locked =
			try_lock_row(&locker, DatumGetObjectId(values[RANGE_TABLE]),
						 (ItemPointer) DatumGetPointer(values[RANGE_TID]));
		MemoryContextSwitchTo(row_memory);
		goes_on = visit(arg, key, is_locked ? &row : NULL);
		MemoryContextReset(row_memory);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(row_memory);
	locker_close(&locker);
	return n_visited == SPI_processed && SPI_processed < limit;
}

Row *
row_with_key(const EventPlan *plan, Relation table, const Row *row)
{
	Row *found = NULL;
	RowQuery query = {0};
	HeapTuple tuple;
	ListCell *cell;
	Caller user;

	initStringInfo(&query.sql);
	appendStringInfoString(&query.sql, "SELECT ");
	append_names(&query.sql, "t", column_names(plan));
	appendStringInfo(&query.sql, " FROM %s t WHERE true",
					 table_in_sql(table, true));
	foreach(cell, plan->key)
	{
		const EventColumn *key = &plan->columns[lfirst_int(cell)];
		Form_pg_attribute column = column_by_name(table, key->name);

		appendStringInfoString(&query.sql, " AND ");
		append_operand(&query.sql, "t", column);
		if (row->nulls[lfirst_int(cell)])
			appendStringInfoString(&query.sql, " IS NULL");
		else
			appendStringInfo(&query.sql, " %s $%d", equality_of(column),
							 add_parameter(&query, key->type.oid,
										   row->values[lfirst_int(cell)]));
	}

	user = become_owner(table);
	if (SPI_connect() != SPI_OK_CONNECT)
		elog(ERROR, "could not connect to SPI");
	run(&query);
	if (SPI_processed > 0)
	{
		tuple = SPI_copytuple(SPI_tuptable->vals[0]);
		found = SPI_palloc(sizeof(Row));
		*found = (Row){SPI_palloc(sizeof(Datum) * plan->n_columns),
					   SPI_palloc(plan->n_columns)};
		heap_deform_tuple(tuple, SPI_tuptable->tupdesc, found->values,
						  found->nulls);
	}
	(void) SPI_finish();
	become_caller(user);
	return found;
}
