/*-------------------------------------------------------------------------
 *
 * sink_ddl.c
 *	  Changing a sink's table as its source has changed.
 *
 * This is on_new_column = 'add'.  Columns are added, renamed and given other
 * types.  One that the source has dropped keeps its values, and may be null
 * from then on.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "executor/spi.h"
#include "parser/parse_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "consumer/sink_ddl.h"
#include "convert.h"
#include "store/table_keys.h"
#include "subxact.h"

typedef struct Alteration
{
	Sink *sink;
	const char *table; /* as SQL */
	const LayoutColumn *old;
	const LayoutColumn *new;
} Alteration;

static bool
has_column(const Sink *sink, const char *name)
{
	return column_number(sink->relation, name) != InvalidAttrNumber;
}

bool
sink_lacks_columns(const Sink *sink, const Layout *layout)
{
	ListCell *cell;

	foreach(cell, layout->columns)
		if (!has_column(sink, ((LayoutColumn *) lfirst(cell))->name))
			return true;
	return false;
}

/* It comes from a message, so only what it means goes into a statement. */
static char *
type_in_sql(const char *text)
{
	Oid type;
	int32 typmod;

	parse_type_string(text, &type, &typmod);
	return format_type_extended(
		type, typmod, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
}

static void
alter(const Alteration *alteration, const char *action)
{
	if (SPI_execute(psprintf("ALTER TABLE %s %s", alteration->table, action),
					false, 0) != SPI_OK_UTILITY)
		elog(ERROR, "could not alter table %s", alteration->table);
}

static void
add_column(const Alteration *alteration)
{
	alter(alteration,
		  psprintf("ADD COLUMN %s %s", quote_identifier(alteration->new->name),
				   type_in_sql(alteration->new->type)));
}

static void
rename_column(const Alteration *alteration)
{
	int in_key = string_index(alteration->sink->key, alteration->old->name);

	alter(alteration, psprintf("RENAME COLUMN %s TO %s",
							   quote_identifier(alteration->old->name),
							   quote_identifier(alteration->new->name)));
	if (in_key >= 0)
		lfirst(list_nth_cell(alteration->sink->key, in_key)) =
			unconstify(char *, alteration->new->name);
}

/* A column that was given another type than its source's keeps that. */
static void
retype_column(const Alteration *alteration)
{
	const char *name = quote_identifier(alteration->new->name);
	const char *new_type = type_in_sql(alteration->new->type);
	Oid types[2];
	int32 typmods[2];
	Oid collation;

	get_atttypetypmodcoll(
		alteration->sink->relation,
		get_attnum(alteration->sink->relation, alteration->new->name),
		&types[0], &typmods[0], &collation);
	parse_type_string(alteration->old->type, &types[1], &typmods[1]);
	if (types[0] == types[1] && typmods[0] == typmods[1])
		alter(alteration,
			  psprintf("ALTER COLUMN %s TYPE %s USING %s::pg_catalog.text::%s",
					   name, new_type, name, new_type));
}

static void
make_nullable(const Alteration *alteration)
{
	alter(alteration, psprintf("ALTER COLUMN %s DROP NOT NULL",
							   quote_identifier(alteration->old->name)));
}

typedef struct Step
{
	void (*work)(const Alteration *);
	const Alteration *alteration;
} Step;

static void
take_step(void *step)
{
	((Step *) step)->work(((Step *) step)->alteration);
}

/* Returns its error, unless trying again may help. */
static const char *
try_to(void (*work)(const Alteration *), const Alteration *alteration)
{
	ErrorData *error = attempt_in_subxact(take_step, &(Step){work, alteration});

	if (error == NULL)
		return NULL;
	if (error_is_of_timing(error))
		ReThrowError(error);
	ereport(LOG,
			(errcode(error->sqlerrcode),
			 errmsg("sink could not change column \"%s\" of table %s: %s",
					(alteration->new ? alteration->new : alteration->old)->name,
					alteration->table, error->message)));
	return error->message;
}

static const char *
follow_column(Alteration *alteration, const Layout *layout)
{
	const Sink *sink = alteration->sink;
	const LayoutColumn *new = alteration->new;
	const char *problem = NULL;

	alteration->old = layout_find_id(&sink->layout, new->id);
	if (has_column(sink, new->name))
		alteration->old = layout_find_name(&sink->layout, new->name);
	else if (alteration->old != NULL &&
			 has_column(sink, alteration->old->name) &&
			 layout_find_name(layout, alteration->old->name) == NULL)
		problem = try_to(rename_column, alteration);
	else
		return try_to(add_column, alteration);

	if (problem == NULL && alteration->old != NULL &&
		strcmp(alteration->old->type, new->type) != 0)
		(void) try_to(retype_column, alteration);
	return problem;
}

const char *
sink_alter_table(Sink *sink, const Layout *layout)
{
	Relation table = table_open(sink->relation, AccessShareLock);
	Alteration alteration = {sink, table_in_sql(table, false)};
	const char *problem = NULL;
	ListCell *cell;

	table_close(table, NoLock);
	foreach(cell, layout->columns)
	{
		const char *of_column;

		alteration.new = lfirst(cell);
		of_column = follow_column(&alteration, layout);
		problem = problem ? problem : of_column;
	}
	alteration.new = NULL;
	foreach(cell, sink->layout.columns)
	{
		alteration.old = lfirst(cell);
		if (layout_find_name(layout, alteration.old->name) == NULL &&
			has_column(sink, alteration.old->name))
			(void) try_to(make_nullable, &alteration);
	}
	return problem;
}
