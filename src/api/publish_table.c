/*-------------------------------------------------------------------------
 *
 * publish_table.c
 *	  Publishing whole tables.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "parser/parse_clause.h"
#include "parser/parse_collate.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "api/arguments.h"
#include "api/rights.h"
#include "api/table_arguments.h"
#include "compat.h"
#include "convert.h"
#include "ipc/shared.h"
#include "publish/changes.h"
#include "publish/definition.h"
#include "publish/events.h"
#include "publish/triggers.h"
#include "store/ranges.h"
#include "store/table_keys.h"

enum
{
	ARG_RELATION,
	ARG_TOPIC,
	ARG_FORMAT,
	ARG_KEY,
	ARG_COLUMNS,
	ARG_SNAPSHOT,
	ARG_TOMBSTONES,
	ARG_SERVER
};

/* Others must not get as far as waiting for the lock. */
static Relation
open_own_table(FunctionCallInfo fcinfo, const char *function, LOCKMODE mode)
{
	const char *name;

	require_writable(function);
	require_argument(fcinfo, ARG_RELATION, "relation");
	name = get_rel_name(PG_GETARG_OID(ARG_RELATION));
	if (name != NULL &&
		!table_ownercheck(PG_GETARG_OID(ARG_RELATION), GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, name);
	return open_table_argument(PG_GETARG_OID(ARG_RELATION), mode);
}

static TablePublication *
lock_publication(Relation table)
{
	TablePublication *publication;

	publication_lock(RelationGetRelid(table));
	if ((publication = publication_read(RelationGetRelid(table))) == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("table \"%s\" is not published",
							   RelationGetRelationName(table))));
	return publication;
}

static void
refuse_overlap(Relation table)
{
	List *members =
		table_with_partitions(RelationGetRelid(table), ShareRowExclusiveLock);
	ListCell *cell;

	foreach(cell, members)
	{
		const TablePublication *other = publication_covering(lfirst_oid(cell));

		if (other != NULL && other->relation != RelationGetRelid(table))
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg(
					 "rows of table \"%s\" are published already, as table \"%s\"",
					 RelationGetRelationName(table),
					 get_rel_name(other->relation))));
	}
}

static void
require_unique_key(Relation table)
{
	bool is_deferrable;

	if (unique_key_of(table, &is_deferrable) == NIL)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg(
				 "a snapshot of table \"%s\" needs a primary key, or a unique index of columns that are not null",
				 RelationGetRelationName(table))));
}

/* A table's name is a topic's only if it cannot be taken for a path. */
static const char *
topic_of(FunctionCallInfo fcinfo, Relation table, const char *server)
{
	char topic[TOPIC_NAME_SIZE];

	if (PG_ARGISNULL(ARG_TOPIC) &&
		strchr(RelationGetRelationName(table), '/') != NULL)
		require_argument(fcinfo, ARG_TOPIC, "topic");
	(void) topic_server(server,
						PG_ARGISNULL(ARG_TOPIC)
							? RelationGetRelationName(table)
							: text_argument(fcinfo, ARG_TOPIC, "topic"),
						RIGHT_SEND, topic);
	return pstrdup(topic);
}

/* Those that it had before keep their ids. */
static void
choose_columns(TablePublication *publication, Relation table, List *names)
{
	Layout before = publication->layout;
	ListCell *cell;

	publication->follows_new_columns = names == NIL;
	for (int i = 0; publication->follows_new_columns &&
					i < RelationGetNumberOfAttributes(table);
		 i++)
		if (column_is_stored(TupleDescAttr(RelationGetDescr(table), i)))
			names = lappend(
				names,
				pstrdup(NameStr(
					TupleDescAttr(RelationGetDescr(table), i)->attname)));

	publication->layout.columns = NIL;
	foreach(cell, names)
	{
		Form_pg_attribute column = column_by_name(table, lfirst(cell));

		if (!column_is_stored(column))
			ereport(ERROR,
					(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					 errmsg("cannot publish virtual generated column \"%s\"",
							NameStr(column->attname))));
		if (layout_find_name(&before, lfirst(cell)) != NULL)
			publication->layout.columns =
				lappend(publication->layout.columns,
						layout_find_name(&before, lfirst(cell)));
		else
			publication_add_column(publication, column);
	}
	if (strcmp(layout_format(&before), layout_format(&publication->layout)) !=
		0)
		publication->layout.since = unix_us_after(before.since);
}

static void
choose_key(TablePublication *publication, Relation table, List *names)
{
	ListCell *cell;

	publication->follows_primary_key = names == NIL;
	publication->key = names ? names : primary_key_of(table);
	if (publication->key == NIL)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("table \"%s\" has no primary key",
					RelationGetRelationName(table)),
			 errhint(
				 "Name the columns that tell its rows apart in the argument \"key\".")));
	check_key_columns(table, publication->key);
	foreach(cell, publication->key)
		if (layout_find_name(&publication->layout, lfirst(cell)) == NULL)
			ereport(
				ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg(
					 "column \"%s\" of the key is not among the published columns",
					 (char *) lfirst(cell))));
}

static Remedy
remedy_for_update(const TablePublication *old, const TablePublication *new)
{
	if (!uuid_equal(&old->server, &new->server) ||
		strcmp(old->topic, new->topic) != 0)
		return REMEDY_SNAPSHOT;
	if (!strings_equal(old->key, new->key) ||
		(old->format == FORMAT_DEBEZIUM) != (new->format == FORMAT_DEBEZIUM))
		return REMEDY_ANEW;
	return old->format != new->format ||
				   old->last_column_id != new->last_column_id
			   ? REMEDY_SNAPSHOT
			   : REMEDY_NONE;
}

PG_FUNCTION_INFO_V1(pg_pulsar_publish_table);

Datum
pg_pulsar_publish_table(PG_FUNCTION_ARGS)
{
	Relation table =
		open_own_table(fcinfo, "publish_table()", ShareRowExclusiveLock);
	Oid oid = RelationGetRelid(table);
	Server server = *granted_server_argument(fcinfo, ARG_SERVER, ANY_RIGHT);
	bool wants_snapshot = bool_argument(fcinfo, ARG_SNAPSHOT, "snapshot");
	TablePublication new = {oid};
	const TablePublication *old;
	const char *problem;
	Remedy remedy;

	refuse_overlap(table);
	publication_lock(oid);
	if ((old = publication_read(oid)) != NULL)
		new = *old;
	new.server = server.id;
	new.owner = GetUserId();
	new.topic = topic_of(fcinfo, table, NameStr(server.name));
	new.format = choice_argument(fcinfo, ARG_FORMAT, "format",
								 event_format_names, N_EVENT_FORMATS);
	new.has_tombstones = bool_argument(fcinfo, ARG_TOMBSTONES, "tombstones");
	new.error = NULL;
	choose_columns(&new, table, names_argument(fcinfo, ARG_COLUMNS, "columns"));
	choose_key(&new, table, names_argument(fcinfo, ARG_KEY, "key"));
	remedy = old ? remedy_for_update(old, &new) : REMEDY_SNAPSHOT;

	/* ALTER TABLE refuses a table that is open. */
	table_close(table, NoLock);
	triggers_create(oid);
	table = table_open(oid, NoLock);
	if ((problem = publication_problem(&new, table)) != NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot publish table \"%s\": %s",
							   RelationGetRelationName(table), problem)));

	if (gap_reason(oid) != NULL)
		remedy = new.format == FORMAT_ROW ? REMEDY_SNAPSHOT : REMEDY_ANEW;
	gaps_delete(oid);
	if (wants_snapshot)
		require_unique_key(table);
	else
		ranges_delete(oid);
	publication_apply(&new, table, wants_snapshot ? remedy : REMEDY_NONE);
	table_close(table, NoLock);
	PG_RETURN_VOID();
}

/* It runs as the table's owner, and must mean the same with any search_path. */
static const char *
compile_condition(Relation table, const char *condition)
{
	const char *query = psprintf("SELECT (%s\n)", condition);
	List *statements = raw_parser(query, RAW_PARSE_DEFAULT);
	const SelectStmt *select =
		(SelectStmt *) linitial_node(RawStmt, statements)->stmt;
	ParseState *state = make_parsestate(NULL);
	Node *expression;
	const char *sql;
	int nest_level;

	if (list_length(statements) != 1 || list_length(select->targetList) != 1 ||
		select->fromClause != NIL || select->whereClause != NULL ||
		select->sortClause != NIL || select->limitCount != NULL)
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR),
						errmsg("condition must be one expression")));
	addNSItemToQuery(state,
					 addRangeTableEntryForRelation(
						 state, table, AccessShareLock, NULL, false, true),
					 false, true, true);
	expression = transformWhereClause(
		state, linitial_node(ResTarget, select->targetList)->val,
		EXPR_KIND_WHERE, "WHERE");
	assign_expr_collations(state, expression);

	nest_level = events_fix_settings();
	sql = deparse_expression(expression,
							 deparse_context_for("t", RelationGetRelid(table)),
							 true, false);
	AtEOXact_GUC(true, nest_level);
	return sql;
}

static void
name_condition(void *condition)
{
	(void) errposition(0);
	errcontext("condition \"%s\"", excerpt(condition));
}

PG_FUNCTION_INFO_V1(pg_pulsar_snapshot_table);

Datum
pg_pulsar_snapshot_table(PG_FUNCTION_ARGS)
{
	Relation table =
		open_own_table(fcinfo, "snapshot_table()", AccessShareLock);
	TablePublication *publication = lock_publication(table);
	const char *condition = "";

	require_unique_key(table);
	if (!PG_ARGISNULL(1))
	{
		ErrorContextCallback context = {error_context_stack, name_condition,
										text_argument(fcinfo, 1, "condition")};

		error_context_stack = &context;
		condition = compile_condition(table, context.arg);
		error_context_stack = context.previous;
	}
	publication->error = NULL;
	publication_write_progress(publication);
	publish_snapshot(publication, condition);
	table_close(table, NoLock);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pg_pulsar_unpublish_table);

Datum
pg_pulsar_unpublish_table(PG_FUNCTION_ARGS)
{
	Relation table =
		open_own_table(fcinfo, "unpublish_table()", AccessExclusiveLock);
	Oid oid = lock_publication(table)->relation;

	table_close(table, NoLock);
	publication_delete(oid);
	triggers_drop(oid);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pg_pulsar_publish_event);

/* A trigger that has been renamed does nothing, and its publication says so. */
Datum
pg_pulsar_publish_event(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(
			ERROR,
			(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			 errmsg(
				 "publish_event() is only for the triggers that publish_table() creates")));
	if (!trigger_is_ours(trigger->tg_trigger))
		return PointerGetDatum(TRIGGER_FIRED_BY_UPDATE(trigger->tg_event)
								   ? trigger->tg_newtuple
								   : trigger->tg_trigtuple);
	require_preload();
	if (TRIGGER_FIRED_BY_TRUNCATE(trigger->tg_event))
		publish_truncation(trigger->tg_relation);
	else
		publish_row_change(trigger, &fcinfo->flinfo->fn_extra);
	return PointerGetDatum(NULL);
}
