/*-------------------------------------------------------------------------
 *
 * definition.c
 *	  Bringing a publication up to date with its table.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "convert.h"
#include "publish/changes.h"
#include "publish/definition.h"
#include "publish/event_plan.h"
#include "publish/triggers.h"
#include "store/table_keys.h"

/* A reader need not have the table's domains. */
static const char *
type_of(Form_pg_attribute column)
{
	int32 typmod = column->atttypmod;
	Oid type = getBaseTypeAndTypmod(column->atttypid, &typmod);

	return format_type_extended(
		type, typmod, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
}

void
publication_add_column(TablePublication *publication, Form_pg_attribute column)
{
	LayoutColumn *added;

	if (layout_find_name(&publication->layout, NameStr(column->attname)) !=
		NULL)
		return;
	added = palloc(sizeof(LayoutColumn));
	*added = (LayoutColumn){++publication->last_column_id,
							pstrdup(NameStr(column->attname)), type_of(column)};
	publication->layout.columns = lappend(publication->layout.columns, added);
}

/* Whether what readers have for the old type may be no value of the new. */
static bool
changes_category(const char *old_type, Form_pg_attribute column)
{
	LOCAL_FCINFO(name, 1);
	char categories[2];
	bool is_preferred;
	Datum old;

	InitFunctionCallInfoData(*name, NULL, 1, InvalidOid, NULL, NULL);
	name->args[0] = (NullableDatum){CStringGetTextDatum(old_type)};
	old = to_regtype(name);
	if (name->isnull)
		return true; /* it has been renamed */
	get_type_category_preferred(DatumGetObjectId(old), &categories[0],
								&is_preferred);
	get_type_category_preferred(getBaseType(column->atttypid), &categories[1],
								&is_preferred);
	return categories[0] != categories[1];
}

static Remedy
adapt_column(const TablePublication *publication, LayoutColumn *column,
			 Form_pg_attribute now, const ColumnChanges *changes)
{
	const char *old_type = column->type;

	/* Even if the type was only renamed, a sink skips the events from before.
	 */
	column->type = type_of(now);
	if (string_index(changes->rewritten, column->name) < 0)
		return strcmp(old_type, column->type) == 0 ? REMEDY_NONE
												   : REMEDY_SNAPSHOT;
	if (string_index(publication->key, column->name) >= 0 ||
		changes_category(old_type, now))
		return REMEDY_ANEW;
	return REMEDY_SNAPSHOT;
}

static Remedy
rename_column(TablePublication *publication, const ColumnChanges *changes)
{
	LayoutColumn *column =
		changes->old_name
			? layout_find_name(&publication->layout, changes->old_name)
			: NULL;
	int in_key =
		column ? string_index(publication->key, changes->old_name) : -1;

	if (column == NULL)
		return REMEDY_NONE;
	column->name = changes->new_name;
	publication->last_column_id++; /* see add_new_columns() */
	if (in_key < 0)
		return REMEDY_SNAPSHOT;
	lfirst(list_nth_cell(publication->key, in_key)) =
		unconstify(char *, changes->new_name);

	/* Where a message's key has the names, its rows go to other partitions. */
	return list_length(publication->key) > 1 ||
				   publication->format == FORMAT_DEBEZIUM
			   ? REMEDY_ANEW
			   : REMEDY_SNAPSHOT;
}

/*
 * A reader may also have values from an earlier column of that name.  There is
 * an unused id for each name that has been given up.
 */
static Remedy
add_new_columns(TablePublication *publication, Relation table)
{
	bool may_reuse_name =
		publication->last_column_id > list_length(publication->layout.columns);
	Remedy remedy = REMEDY_NONE;

	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table), i);

		if (!column_is_stored(column) ||
			layout_find_name(&publication->layout, NameStr(column->attname)) !=
				NULL)
			continue;
		publication_add_column(publication, column);
		if (may_reuse_name || column->atthasdef || column->atthasmissing ||
			column->attnotnull ||
			get_typtype(column->atttypid) == TYPTYPE_DOMAIN)
			remedy = REMEDY_SNAPSHOT;
	}
	return remedy;
}

/* While it has no primary key, the old one's columns go on serving. */
static Remedy
adapt_key(TablePublication *publication, Relation table)
{
	List *key = publication->follows_primary_key ? primary_key_of(table) : NIL;
	ListCell *cell;

	if (key == NIL || strings_equal(key, publication->key))
		return REMEDY_NONE;
	publication->key = key;
	foreach(cell, key)
		publication_add_column(publication,
							   column_by_name(table, lfirst(cell)));
	return REMEDY_ANEW;
}

static Remedy
greater(Remedy a, Remedy b)
{
	return Max(a, b);
}

Remedy
publication_adapt(TablePublication *publication, Relation table,
				  const ColumnChanges *changes)
{
	const char *before = layout_format(&publication->layout);
	Remedy remedy = rename_column(publication, changes);
	ListCell *cell;

	foreach(cell, publication->layout.columns)
	{
		LayoutColumn *column = lfirst(cell);

		if (string_index(changes->dropped, column->name) < 0 &&
			get_attnum(publication->relation, column->name) > 0)
		{
			remedy = greater(remedy,
							 adapt_column(publication, column,
										  column_by_name(table, column->name),
										  changes));
			continue;
		}
		if (string_index(publication->key, column->name) >= 0)
			remedy = REMEDY_ANEW;
		publication->layout.columns =
			foreach_delete_current(publication->layout.columns, cell);
	}
	if (publication->follows_new_columns)
		remedy = greater(remedy, add_new_columns(publication, table));
	remedy = greater(remedy, adapt_key(publication, table));

	if (strcmp(before, layout_format(&publication->layout)) != 0)
		publication->layout.since = unix_us_after(publication->layout.since);
	return remedy;
}

const char *
publication_problem(const TablePublication *publication, Relation table)
{
	const char *problem =
		event_plan_problem(event_plan_create(publication, table));

	return problem ? problem : triggers_problem(publication->relation);
}

void
publication_apply(TablePublication *publication, Relation table, Remedy remedy)
{
	const char *problem = publication_problem(publication, table);
	const char *gap = gap_reason(publication->relation);

	publication_write(publication);
	event_schema_keep(publication, table);
	if (problem != NULL)
	{
		if (gap == NULL)
			ereport(
				WARNING,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("publication of table \"%s\" has failed: %s",
						RelationGetRelationName(table), problem),
				 errhint(
					 "Once that is put right, all its rows are sent anew.")));
		gap_add(publication->relation, problem);
	}
	else if (remedy == REMEDY_ANEW ||
			 (gap != NULL && publication->format != FORMAT_ROW))
		publish_anew(publication,
					 "DDL has removed rows, or changed their keys");
	else if (remedy == REMEDY_SNAPSHOT)
		publish_snapshot(publication, "");
}
