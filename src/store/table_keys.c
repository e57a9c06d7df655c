/*-------------------------------------------------------------------------
 *
 * table_keys.c
 *	  Finding the keys of users' tables, and writing SQL that compares them.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_index.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "store/table_keys.h"

static List *
columns_of_index(Relation table, HeapTuple tuple)
{
	Form_pg_index index = (Form_pg_index) GETSTRUCT(tuple);
	List *names = NIL;

	if (!index->indisunique || !index->indisvalid || index->indisexclusion ||
		!heap_attisnull(tuple, Anum_pg_index_indpred, NULL))
		return NIL;
	for (int i = 0; i < index->indnkeyatts; i++)
	{
		AttrNumber number = index->indkey.values[i];

		if (number <= 0 ||
			!TupleDescAttr(RelationGetDescr(table), number - 1)->attnotnull)
			return NIL;
		names =
			lappend(names, get_attname(RelationGetRelid(table), number, false));
	}
	return names;
}

static List *
find_key(Relation table, bool is_primary, bool *is_deferrable)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, RelationGetIndexList(table))
	{
		HeapTuple tuple =
			SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		Form_pg_index index;

		if (tuple == NULL)
			continue;
		index = (Form_pg_index) GETSTRUCT(tuple);
		if (index->indisprimary == is_primary)
			names = columns_of_index(table, tuple);
		*is_deferrable = !index->indimmediate;
		ReleaseSysCache(tuple);
		if (names != NIL)
			break;
	}
	return names;
}

List *
primary_key_of(Relation table)
{
	bool is_deferrable;

	return find_key(table, true, &is_deferrable);
}

List *
unique_key_of(Relation table, bool *is_deferrable)
{
	List *names = find_key(table, true, is_deferrable);

	return names ? names : find_key(table, false, is_deferrable);
}

char *
table_in_sql(Relation table, bool with_only)
{
	return psprintf(
		"%s%s",
		with_only && table->rd_rel->relkind == RELKIND_RELATION ? "ONLY " : "",
		quote_qualified_identifier(
			get_namespace_name(RelationGetNamespace(table)),
			RelationGetRelationName(table)));
}

char *
plain_type_of(Form_pg_attribute column)
{
	return format_type_extended(getBaseType(column->atttypid), -1,
								FORMAT_TYPE_TYPEMOD_GIVEN |
									FORMAT_TYPE_FORCE_QUALIFY);
}

char *
equality_of(Form_pg_attribute column)
{
	Oid equals =
		lookup_type_cache(getBaseType(column->atttypid), TYPECACHE_EQ_OPR)
			->eq_opr;
	HeapTuple tuple = SearchSysCache1(OPEROID, ObjectIdGetDatum(equals));
	Form_pg_operator form;
	char *sql;

	if (tuple == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_UNDEFINED_FUNCTION),
			 errmsg(
				 "column \"%s\" cannot be part of a key, because type %s has no equality",
				 NameStr(column->attname), format_type_be(column->atttypid))));
	form = (Form_pg_operator) GETSTRUCT(tuple);
	sql = psprintf("OPERATOR(%s.%s)",
				   quote_identifier(get_namespace_name(form->oprnamespace)),
				   NameStr(form->oprname));
	ReleaseSysCache(tuple);
	return sql;
}

List *
table_with_partitions(Oid table, LOCKMODE mode)
{
	return get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE
			   ? find_all_inheritors(table, mode, NULL)
			   : list_make1_oid(table);
}

AttrNumber
column_number(Oid table, const char *name)
{
	AttrNumber number = strlen(name) < NAMEDATALEN ? get_attnum(table, name)
												   : InvalidAttrNumber;

	return Max(number, InvalidAttrNumber);
}

Form_pg_attribute
column_by_name(Relation table, const char *name)
{
	AttrNumber number = column_number(RelationGetRelid(table), name);

	if (number == InvalidAttrNumber)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_COLUMN),
				 errmsg("column \"%s\" of relation \"%s\" does not exist", name,
						RelationGetRelationName(table))));
	return TupleDescAttr(RelationGetDescr(table), number - 1);
}
