/*-------------------------------------------------------------------------
 *
 * sink_table.c
 *	  Applying changes to a sink's table, by sets.
 *
 * The changes of each key are merged into one.  Then there is a DELETE, a
 * SELECT that finds which rows exist, and an UPDATE and an INSERT for each set
 * of columns that rows have.  Values are passed as arrays of text.
 *
 * INSERT ... ON CONFLICT would not do: it checks NOT NULL for the columns that
 * an update leaves alone, and needs a unique index that is not deferrable.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "consumer/sink_table.h"
#include "store/table_keys.h"

typedef struct KeyEntry
{
	const char *key;
	RowChange *change;
} KeyEntry;

/* Changes, as the relation "u" of a statement. */
typedef struct RowSet
{
	const SinkTable *table;
	List *changes;
	List *columns; /* indexes into the table's */
} RowSet;

static uint32
hash_key(const void *key, Size size)
{
	const char *text = *(const char *const *) key;

	return hash_bytes((const unsigned char *) text, strlen(text));
}

static int
compare_keys(const void *a, const void *b, Size size)
{
	return strcmp(*(const char *const *) a, *(const char *const *) b);
}

static void
forget_changes(SinkTable *table)
{
	HASHCTL control = {.keysize = sizeof(char *),
					   .entrysize = sizeof(KeyEntry),
					   .hash = hash_key,
					   .match = compare_keys,
					   .hcxt = CurrentMemoryContext};

	table->changes = NIL;
	table->changes_by_key =
		hash_create("pg_pulsar sink", 256, &control,
					HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
}

SinkTable *
sink_table_open(const Sink *sink)
{
	SinkTable *table = palloc0(sizeof(SinkTable));
	ListCell *cell;

	table->relation = table_open(sink->relation, RowExclusiveLock);
	table->n_columns = RelationGetNumberOfAttributes(table->relation);
	table->columns = palloc0(sizeof(SinkColumn) * table->n_columns);
	for (int i = 0; i < table->n_columns; i++)
	{
		Form_pg_attribute attribute = palloc(sizeof(FormData_pg_attribute));

		memcpy(attribute, TupleDescAttr(RelationGetDescr(table->relation), i),
			   ATTRIBUTE_FIXED_PART_SIZE);
		table->columns[i].attribute = attribute;
		if (!attribute->attisdropped)
			value_type_init(&table->columns[i].type, attribute->atttypid,
							attribute->atttypmod);
	}
	foreach(cell, sink_key(sink, table->relation))
	{
		int i = column_by_name(table->relation, lfirst(cell))->attnum - 1;
		Oid input;

		getTypeInputInfo(table->columns[i].type.oid, &input,
						 &table->columns[i].input_parameter);
		fmgr_info(input, &table->columns[i].input);
		table->columns[i].is_key = true;
		table->key = lappend_int(table->key, i);
	}
	forget_changes(table);
	return table;
}

RowChange *
row_change_create(const SinkTable *table)
{
	RowChange *change = palloc0(sizeof(RowChange));

	change->has_column = palloc0(table->n_columns);
	change->texts = palloc0(sizeof(char *) * table->n_columns);
	return change;
}

/* As the columns would store it, so that 7 and "07" are one key. */
static const char *
key_text(SinkTable *table, RowChange *change)
{
	const char *key = NULL;
	ListCell *cell;

	foreach(cell, table->key)
	{
		SinkColumn *column = &table->columns[lfirst_int(cell)];
		char **text = &change->texts[lfirst_int(cell)];

		*text =
			value_text(&column->type, InputFunctionCall(&column->input, *text,
														column->input_parameter,
														column->type.typmod));
		key =
			key == NULL ? *text : psprintf("%zu:%s%s", strlen(key), key, *text);
	}
	return key;
}

void
sink_table_add(SinkTable *table, RowChange *change)
{
	const char *key = key_text(table, change);
	bool found = false;
	KeyEntry *entry =
		key ? hash_search(table->changes_by_key, &key, HASH_ENTER, &found)
			: NULL;
	RowChange *earlier = found ? entry->change : NULL;

	if (earlier == NULL)
	{
		table->changes = lappend(table->changes, change);
		if (entry != NULL)
			entry->change = change;
		return;
	}
	for (int i = 0; change->writes && earlier->writes && i < table->n_columns;
		 i++)
	{
		if (!change->has_column[i])
			change->texts[i] = earlier->texts[i];
		change->has_column[i] |= earlier->has_column[i];
	}
	change->deletes |= earlier->deletes;
	*earlier = *change;
}

/* ---- Statements ---- */

static char *
name_of(const SinkTable *table, int column)
{
	return pstrdup(
		quote_identifier(NameStr(table->columns[column].attribute->attname)));
}

/* It is the assignment that applies a column's domain, and its modifier. */
static char *
value_of(const SinkTable *table, int column)
{
	return psprintf("u.c%d::%s", column,
					plain_type_of(table->columns[column].attribute));
}

static char *
name_of_set_column(const SinkTable *table, int column)
{
	return psprintf("c%d", column);
}

static char *
assignment_of(const SinkTable *table, int column)
{
	return psprintf("%s = %s", name_of(table, column), value_of(table, column));
}

static char *
comparison_of(const SinkTable *table, int column)
{
	Form_pg_attribute attribute = table->columns[column].attribute;

	return psprintf("t.%s::%s %s %s", name_of(table, column),
					plain_type_of(attribute), equality_of(attribute),
					value_of(table, column));
}

static char *
join(const SinkTable *table, List *columns,
	 char *(*text_of)(const SinkTable *, int), const char *separator)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	foreach(cell, columns)
		appendStringInfo(&sql, "%s%s", sql.len > 0 ? separator : "",
						 text_of(table, lfirst_int(cell)));
	return sql.data;
}

static char *
same_key(const SinkTable *table)
{
	return join(table, table->key, comparison_of, " AND ");
}

static char *
set_in_sql(const RowSet *set)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 1; i <= list_length(set->columns); i++)
		appendStringInfo(&sql, "%spg_catalog.unnest($%d)", i > 1 ? ", " : "",
						 i);
	return psprintf("ROWS FROM (%s) WITH ORDINALITY u (%s, n)", sql.data,
					join(set->table, set->columns, name_of_set_column, ", "));
}

static Datum
column_as_array(const RowSet *set, int column)
{
	int n_rows = list_length(set->changes);
	Datum *values = palloc(sizeof(Datum) * n_rows);
	bool *nulls = palloc(n_rows);

	for (int i = 0; i < n_rows; i++)
	{
		const char *text =
			((RowChange *) list_nth(set->changes, i))->texts[column];

		nulls[i] = text == NULL;
		values[i] = text ? CStringGetTextDatum(text) : 0;
	}
	return PointerGetDatum(construct_md_array(values, nulls, 1, &n_rows,
											  (int[]){1}, TEXTOID, -1, false,
											  TYPALIGN_INT));
}

/*
 * A generic plan expects few rows, and so looks each up by its key.  Told their
 * number, the planner would often rather read the whole table.
 */
static void
run(const RowSet *set, const char *sql)
{
	int n_columns = list_length(set->columns);
	Oid *types = palloc(sizeof(Oid) * n_columns);
	Datum *arrays = palloc(sizeof(Datum) * n_columns);
	SPIPlanPtr plan;

	for (int i = 0; i < n_columns; i++)
	{
		types[i] = TEXTARRAYOID;
		arrays[i] = column_as_array(set, list_nth_int(set->columns, i));
	}
	if ((plan = SPI_prepare_cursor(sql, n_columns, types,
								   CURSOR_OPT_GENERIC_PLAN)) == NULL ||
		SPI_execute_plan(plan, arrays, NULL, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql);
	(void) SPI_freeplan(plan);
}

void
sink_table_empty(SinkTable *table)
{
	forget_changes(table);
	run(&(RowSet){table},
		psprintf("DELETE FROM %s", table_in_sql(table->relation, true)));
}

static void
delete_rows(const SinkTable *table, List *changes)
{
	RowSet set = {table, changes, table->key};

	run(&set, psprintf("DELETE FROM %s t USING %s WHERE %s",
					   table_in_sql(table->relation, true), set_in_sql(&set),
					   same_key(table)));
}

static void
find_rows(const SinkTable *table, List *changes)
{
	RowSet set = {table, changes, table->key};
	bool is_null;

	run(&set, psprintf("SELECT u.n FROM %s t, %s WHERE %s",
					   table_in_sql(table->relation, true), set_in_sql(&set),
					   same_key(table)));
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		int n = DatumGetInt64(SPI_getbinval(
			SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1, &is_null));

		((RowChange *) list_nth(changes, n - 1))->exists = true;
	}
}

/* No UPDATE can set such a column, and leaving it would go unnoticed. */
static void
check_identity_is_unchanged(const SinkTable *table, List *changes, int column)
{
	RowSet set = {table, changes, lappend_int(list_copy(table->key), column)};

	run(&set, psprintf("SELECT FROM %s t, %s WHERE %s AND NOT %s",
					   table_in_sql(table->relation, true), set_in_sql(&set),
					   same_key(table), comparison_of(table, column)));
	if (SPI_processed > 0)
		ereport(
			ERROR,
			(errcode(ERRCODE_GENERATED_ALWAYS),
			 errmsg(
				 "cannot change column %s, which is GENERATED ALWAYS AS IDENTITY",
				 name_of(table, column)),
			 errhint("Make it GENERATED BY DEFAULT.")));
}

/* These all have the same columns, and either all exist or none does. */
static void
write_rows(const SinkTable *table, List *changes)
{
	const RowChange *first = linitial(changes);
	RowSet set = {table, changes};
	List *written = NIL;

	for (int i = 0; i < table->n_columns; i++)
	{
		const SinkColumn *column = &table->columns[i];

		if (!first->has_column[i])
			continue;
		set.columns = lappend_int(set.columns, i);
		if (column->attribute->attgenerated != '\0' ||
			(first->exists && column->is_key))
			continue;
		if (first->exists &&
			column->attribute->attidentity == ATTRIBUTE_IDENTITY_ALWAYS)
			check_identity_is_unchanged(table, changes, i);
		else
			written = lappend_int(written, i);
	}

	if (!first->exists && written == NIL)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the row has no value for any column of table \"%s\"",
						RelationGetRelationName(table->relation))));
	if (!first->exists)
		run(&set,
			psprintf(
				"INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s",
				table_in_sql(table->relation, false),
				join(table, written, name_of, ", "),
				join(table, written, value_of, ", "), set_in_sql(&set)));
	else if (written != NIL)
		run(&set, psprintf("UPDATE %s t SET %s FROM %s WHERE %s",
						   table_in_sql(table->relation, true),
						   join(table, written, assignment_of, ", "),
						   set_in_sql(&set), same_key(table)));
}

/* Updates come first, since they may free the values of a unique index. */
static int
compare_statements(const SinkTable *table, const RowChange *a,
				   const RowChange *b)
{
	return a->exists != b->exists
			   ? b->exists - a->exists
			   : memcmp(a->has_column, b->has_column, table->n_columns);
}

typedef struct Sorting
{
	const SinkTable *table;
	List *changes;
} Sorting;

static int
compare_places(const void *a, const void *b, void *arg)
{
	const Sorting *sorting = arg;
	int first = *(const int *) a;
	int second = *(const int *) b;
	int order =
		compare_statements(sorting->table, list_nth(sorting->changes, first),
						   list_nth(sorting->changes, second));

	return order != 0 ? order : first - second;
}

static void
write_in_groups(const SinkTable *table, List *changes)
{
	int *places = palloc(sizeof(int) * list_length(changes));
	List *group = NIL;

	for (int i = 0; i < list_length(changes); i++)
		places[i] = i;
	if (table->key != NIL)
		qsort_arg(places, list_length(changes), sizeof(int), compare_places,
				  &(Sorting){table, changes});
	for (int i = 0; i < list_length(changes); i++)
	{
		RowChange *change = list_nth(changes, places[i]);

		if (group != NIL &&
			compare_statements(table, linitial(group), change) != 0)
		{
			write_rows(table, group);
			group = NIL;
		}
		group = lappend(group, change);
	}
	write_rows(table, group);
}

void
sink_table_close(SinkTable *table)
{
	List *deleted = NIL;
	List *written = NIL;
	ListCell *cell;

	foreach(cell, table->changes)
	{
		if (((RowChange *) lfirst(cell))->deletes)
			deleted = lappend(deleted, lfirst(cell));
		if (((RowChange *) lfirst(cell))->writes)
			written = lappend(written, lfirst(cell));
	}
	if (deleted != NIL)
		delete_rows(table, deleted);
	if (written != NIL && table->key != NIL)
		find_rows(table, written);
	if (written != NIL)
		write_in_groups(table, written);
	table_close(table->relation, NoLock);
}
