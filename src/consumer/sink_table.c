/*-------------------------------------------------------------------------
 *
 * sink_table.c
 *	  Applying changes to a sink's table, by sets.
 *
 * The changes of each key are merged into one.  Then there is a DELETE, a
 * SELECT that finds which rows exist, and an UPDATE and an INSERT for each set
 * of columns that rows have.  Each reads the rows from a tuplestore.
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
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "consumer/sink_table.h"
#include "store/table_keys.h"

/* The outcome of a key's changes. */
typedef struct MergedChange
{
	bool deletes; /* first */
	bool writes;
	bool exists;
	bool *has_column;
	NullableDatum values[FLEXIBLE_ARRAY_MEMBER];
} MergedChange;

typedef struct KeyEntry
{
	const char *key;
	MergedChange *change;
} KeyEntry;

/* A statement reads a RowSet under this name. */
#define SET_NAME "pg_pulsar_rows"
#define SET_IN_SQL SET_NAME " u"

/*
 * Told of few rows, the planner looks each up by its key.  Told their number,
 * it would often rather read the whole table.
 */
#define ESTIMATED_ROWS 10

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
					   .hcxt = table->memory};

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

	table->memory = CurrentMemoryContext;
	table->relation = table_open(sink->relation, RowExclusiveLock);
	table->n_columns = RelationGetNumberOfAttributes(table->relation);
	table->columns = palloc0(sizeof(SinkColumn) * table->n_columns);
	for (int i = 0; i < table->n_columns; i++)
	{
		Form_pg_attribute attribute = palloc(sizeof(FormData_pg_attribute));
		Oid input;

		memcpy(attribute, TupleDescAttr(RelationGetDescr(table->relation), i),
			   ATTRIBUTE_FIXED_PART_SIZE);
		table->columns[i].attribute = attribute;
		if (attribute->attisdropped)
			continue;
		value_type_init(&table->columns[i].type, attribute->atttypid,
						attribute->atttypmod);
		getTypeInputInfo(table->columns[i].type.oid, &input,
						 &table->columns[i].input_parameter);
		fmgr_info(input, &table->columns[i].input);
	}
	foreach(cell, sink_key(sink, table->relation))
	{
		int i = column_by_name(table->relation, lfirst(cell))->attnum - 1;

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

/*
 * A key is read as its column would store it, so that 7 and "07" are one.  For
 * the others, it is the assignment that applies the column's modifier.
 */
static NullableDatum
read_value(SinkTable *table, int i, char *text)
{
	SinkColumn *column = &table->columns[i];
	MemoryContext caller;
	Datum value;

	if (text == NULL || (column->attribute->attgenerated && !column->is_key))
		return (NullableDatum){.isnull = true};
	value = InputFunctionCall(&column->input, text, column->input_parameter,
							  column->is_key ? column->type.typmod : -1);
	caller = MemoryContextSwitchTo(table->memory);
	value = datumCopy(value, column->attribute->attbyval,
					  column->attribute->attlen);
	MemoryContextSwitchTo(caller);
	return (NullableDatum){value};
}

static const char *
key_text(SinkTable *table, const MergedChange *change)
{
	const char *key = NULL;
	ListCell *cell;

	foreach(cell, table->key)
	{
		const char *text = value_text(&table->columns[lfirst_int(cell)].type,
									  change->values[lfirst_int(cell)].value);

		key = key == NULL ? text : psprintf("%zu:%s%s", strlen(key), key, text);
	}
	return key ? MemoryContextStrdup(table->memory, key) : NULL;
}

static MergedChange *
read_change(SinkTable *table, const RowChange *change)
{
	MergedChange *read = MemoryContextAlloc(
		table->memory,
		offsetof(MergedChange, values) +
			(sizeof(NullableDatum) + sizeof(bool)) * table->n_columns);

	read->deletes = change->deletes;
	read->writes = !change->deletes;
	read->exists = false;
	read->has_column = memcpy(&read->values[table->n_columns],
							  change->has_column, table->n_columns);
	for (int i = 0; i < table->n_columns; i++)
		read->values[i] = read_value(table, i, change->texts[i]);
	return read;
}

static void
merge(const SinkTable *table, MergedChange *earlier, const MergedChange *later)
{
	bool keeps_values = earlier->writes && later->writes;

	for (int i = 0; i < table->n_columns; i++)
	{
		if (keeps_values && !later->has_column[i])
			continue;
		earlier->values[i] = later->values[i];
		earlier->has_column[i] = later->has_column[i];
	}
	earlier->deletes |= later->deletes;
	earlier->writes = later->writes;
}

void
sink_table_add(SinkTable *table, const RowChange *change)
{
	MergedChange *read = read_change(table, change);
	const char *key = key_text(table, read);
	bool found = false;
	KeyEntry *entry =
		key ? hash_search(table->changes_by_key, &key, HASH_ENTER, &found)
			: NULL;
	MemoryContext caller;

	if (found)
	{
		merge(table, entry->change, read);
		return;
	}
	if (entry != NULL)
		entry->change = read;
	caller = MemoryContextSwitchTo(table->memory);
	table->changes = lappend(table->changes, read);
	MemoryContextSwitchTo(caller);
}

/* ---- Statements ---- */

static char *
name_of(const SinkTable *table, int column)
{
	return pstrdup(
		quote_identifier(NameStr(table->columns[column].attribute->attname)));
}

static char *
value_of(const SinkTable *table, int column)
{
	return psprintf("u.c%d", column);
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

/* Its first column, "n", is each row's place in the set. */
static TupleDesc
describe_set(const RowSet *set)
{
	TupleDesc descriptor =
		CreateTemplateTupleDesc(1 + list_length(set->columns));
	ListCell *cell;

	TupleDescInitEntry(descriptor, 1, "n", INT4OID, -1, 0);
	foreach(cell, set->columns)
		TupleDescInitEntry(descriptor, foreach_current_index(cell) + 2,
						   psprintf("c%d", lfirst_int(cell)),
						   set->table->columns[lfirst_int(cell)].type.oid, -1,
						   0);
	return descriptor;
}

/* The rows are in memory already, so they never go to a file. */
static Tuplestorestate *
store_set(const RowSet *set, TupleDesc descriptor)
{
	Tuplestorestate *store = tuplestore_begin_heap(false, false, MAX_KILOBYTES);
	Datum *values = palloc(sizeof(Datum) * descriptor->natts);
	bool *nulls = palloc0(descriptor->natts);
	ListCell *cell;

	foreach(cell, set->changes)
	{
		const MergedChange *change = lfirst(cell);

		values[0] = Int32GetDatum(foreach_current_index(cell));
		for (int i = 1; i < descriptor->natts; i++)
		{
			NullableDatum value =
				change->values[list_nth_int(set->columns, i - 1)];

			values[i] = value.value;
			nulls[i] = value.isnull;
		}
		tuplestore_putvalues(store, descriptor, values, nulls);
	}
	return store;
}

static void
run(const RowSet *set, const char *sql)
{
	TupleDesc descriptor = describe_set(set);
	EphemeralNamedRelation rows = palloc(sizeof(EphemeralNamedRelationData));

	*rows = (EphemeralNamedRelationData){{.name = SET_NAME,
										  .tupdesc = descriptor,
										  .enrtype = ENR_NAMED_TUPLESTORE,
										  .enrtuples = ESTIMATED_ROWS},
										 store_set(set, descriptor)};
	if (SPI_register_relation(rows) != SPI_OK_REL_REGISTER ||
		SPI_execute(sql, false, 0) < 0 ||
		SPI_unregister_relation(SET_NAME) != SPI_OK_REL_UNREGISTER)
		elog(ERROR, "could not run \"%s\"", sql);
	tuplestore_end(rows->reldata);
}

void
sink_table_empty(SinkTable *table)
{
	/* SPI keeps, until it finishes, what it allocates for the first set. */
	MemoryContext caller = MemoryContextSwitchTo(table->memory);

	forget_changes(table);
	run(&(RowSet){table},
		psprintf("DELETE FROM %s", table_in_sql(table->relation, true)));
	MemoryContextSwitchTo(caller);
}

static void
delete_rows(const SinkTable *table, List *changes)
{
	RowSet set = {table, changes, table->key};

	run(&set, psprintf("DELETE FROM %s t USING %s WHERE %s",
					   table_in_sql(table->relation, true), SET_IN_SQL,
					   same_key(table)));
}

static void
find_rows(const SinkTable *table, List *changes)
{
	RowSet set = {table, changes, table->key};
	bool is_null;

	run(&set, psprintf("SELECT u.n FROM %s t, %s WHERE %s",
					   table_in_sql(table->relation, true), SET_IN_SQL,
					   same_key(table)));
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		int n = DatumGetInt32(SPI_getbinval(
			SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1, &is_null));

		((MergedChange *) list_nth(changes, n))->exists = true;
	}
}

/* No UPDATE can set such a column, and leaving it would go unnoticed. */
static void
check_identity_is_unchanged(const SinkTable *table, List *changes, int column)
{
	RowSet set = {table, changes, lappend_int(list_copy(table->key), column)};

	run(&set, psprintf("SELECT FROM %s t, %s WHERE %s AND NOT %s",
					   table_in_sql(table->relation, true), SET_IN_SQL,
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
	const MergedChange *first = linitial(changes);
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
				join(table, written, value_of, ", "), SET_IN_SQL));
	else if (written != NIL)
		run(&set, psprintf("UPDATE %s t SET %s FROM %s WHERE %s",
						   table_in_sql(table->relation, true),
						   join(table, written, assignment_of, ", "),
						   SET_IN_SQL, same_key(table)));
}

/* Updates come first, since they may free the values of a unique index. */
static int
compare_statements(const SinkTable *table, const MergedChange *a,
				   const MergedChange *b)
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
		MergedChange *change = list_nth(changes, places[i]);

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
		if (((MergedChange *) lfirst(cell))->deletes)
			deleted = lappend(deleted, lfirst(cell));
		if (((MergedChange *) lfirst(cell))->writes)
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
