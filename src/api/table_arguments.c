/*-------------------------------------------------------------------------
 *
 * table_arguments.c
 *	  Checking the arguments that name tables and their columns.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/catalog.h"
#include "utils/array.h"

#include "api/arguments.h"
#include "api/table_arguments.h"
#include "convert.h"
#include "store/table_keys.h"
#include "store/tables.h"

Relation
open_table_argument(Oid oid, LOCKMODE mode)
{
	Relation table = try_relation_open(oid, mode);

	if (table == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("relation with OID %u does not exist", oid)));
	if (table->rd_rel->relkind != RELKIND_RELATION &&
		table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("\"%s\" is not a table",
							   RelationGetRelationName(table))));
	if (table->rd_rel->relpersistence == RELPERSISTENCE_TEMP)
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("\"%s\" is a temporary table",
							   RelationGetRelationName(table))));
	if (IsSystemRelation(table) || is_our_table(oid))
		ereport(ERROR,
				(errcode(ERRCODE_WRONG_OBJECT_TYPE),
				 errmsg("\"%s\" is a table of PostgreSQL's, or of pg_pulsar's",
						RelationGetRelationName(table))));
	return table;
}

List *
names_argument(FunctionCallInfo fcinfo, int n, const char *name)
{
	ArrayType *array = PG_ARGISNULL(n) ? NULL : PG_GETARG_ARRAYTYPE_P(n);
	List *names;
	ListCell *cell;

	if (array == NULL)
		return NIL;
	if (ARR_NDIM(array) != 1 || ARR_DIMS(array)[0] > MaxHeapAttributeNumber ||
		array_contains_nulls(array))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("%s must be a list of 1 to %d column names, without nulls",
					name, MaxHeapAttributeNumber)));
	names = strings_from_array(PointerGetDatum(array));
	foreach(cell, names)
		if (string_index(names, lfirst(cell)) != foreach_current_index(cell))
			ereport(ERROR, (errcode(ERRCODE_DUPLICATE_COLUMN),
							errmsg("column \"%s\" appears twice in %s",
								   excerpt(lfirst(cell)), name)));
	return names;
}

int
choice_argument(FunctionCallInfo fcinfo, int n, const char *name,
				const char *const *choices, int n_choices)
{
	const char *text = text_argument(fcinfo, n, name);
	StringInfoData all;

	initStringInfo(&all);
	for (int i = 0; i < n_choices; i++)
	{
		if (pg_strcasecmp(text, choices[i]) == 0)
			return i;
		appendStringInfo(&all, "%s\"%s\"",
						 i == 0				 ? ""
						 : i + 1 < n_choices ? ", "
											 : " or ",
						 choices[i]);
	}
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("invalid %s \"%s\"", name, excerpt(text)),
					errhint("Use %s.", all.data)));
}

void
check_key_columns(Relation table, List *names)
{
	ListCell *cell;

	if (list_length(names) > INDEX_MAX_KEYS)
		ereport(ERROR, (errcode(ERRCODE_TOO_MANY_COLUMNS),
						errmsg("a key cannot have more than %d columns",
							   INDEX_MAX_KEYS)));
	foreach(cell, names)
		(void) equality_of(column_by_name(table, lfirst(cell)));
}
