/*-------------------------------------------------------------------------
 *
 * change_plan.c
 *	  What a publish_change trigger's definition asks for.
 *
 * A partition may number its columns in its own way, so they go by name.  The
 * key, the order of columns and the source are those of the table that the
 * trigger was created on.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/indexing.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "api/arguments.h"
#include "api/change_plan.h"

#define DEFINITION_HINT                                                        \
	"Write AFTER INSERT OR UPDATE OR DELETE ON ... FOR EACH ROW EXECUTE FUNCTION pulsar.publish_change('topic')."

/* The table named in CREATE TRIGGER, if this is one of its partitions. */
static Oid
defining_table(const TriggerData *trigger)
{
	Oid table = RelationGetRelid(trigger->tg_relation);
	Relation catalog;

	if (!trigger->tg_trigger->tgisclone)
		return table;

	catalog = table_open(TriggerRelationId, AccessShareLock);
	for (Oid oid = trigger->tg_trigger->tgoid; OidIsValid(oid);)
	{
		ScanKeyData key;
		SysScanDesc scan;
		HeapTuple tuple;

		ScanKeyInit(&key, Anum_pg_trigger_oid, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(oid));
		scan =
			systable_beginscan(catalog, TriggerOidIndexId, true, NULL, 1, &key);
		if ((tuple = systable_getnext(scan)) == NULL)
			elog(ERROR, "could not find trigger %u", oid);
		table = ((Form_pg_trigger) GETSTRUCT(tuple))->tgrelid;
		oid = ((Form_pg_trigger) GETSTRUCT(tuple))->tgparentid;
		systable_endscan(scan);
	}
	table_close(catalog, AccessShareLock);
	return table;
}

/* A virtual generated column has no value in a trigger's rows. */
static bool
has_values(Form_pg_attribute column)
{
	return !column->attisdropped &&
		   (column->attgenerated == '\0' ||
			column->attgenerated == ATTRIBUTE_GENERATED_STORED);
}

static List *
all_column_names(Oid table)
{
	List *names = NIL;
	HeapTuple tuple;

	for (int16 number = 1;
		 (tuple = SearchSysCache2(ATTNUM, ObjectIdGetDatum(table),
								  Int16GetDatum(number))) != NULL;
		 number++)
	{
		Form_pg_attribute column = (Form_pg_attribute) GETSTRUCT(tuple);

		if (has_values(column))
			names = lappend(names, pstrdup(NameStr(column->attname)));
		ReleaseSysCache(tuple);
	}
	return names;
}

/* Rows that swap deferrable keys would end in a delete of one of them. */
static List *
primary_key_names(Oid table, const char *trigger)
{
	Oid constraint;
	Bitmapset *members = get_primary_key_attnos(table, false, &constraint);
	List *names = NIL;

	for (int i = -1; (i = bms_next_member(members, i)) >= 0;)
		names = lappend(
			names,
			get_attname(table, i + FirstLowInvalidHeapAttributeNumber, false));
	if (names == NIL)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("table \"%s\" has no key for trigger \"%s\" to send",
					get_rel_name(table), trigger),
			 errhint(
				 "Add a primary key that is not deferrable, or name the key in the trigger: pulsar.publish_change('topic', 'key=a,b').")));
	return names;
}

static bool
text_depends_on_settings(Oid type)
{
	static const Oid steady[] = {BOOLOID,	 INT2OID, INT4OID,	  INT8OID,
								 NUMERICOID, TEXTOID, VARCHAROID, BPCHAROID,
								 UUIDOID,	 JSONOID, JSONBOID};

	for (int i = 0; i < lengthof(steady); i++)
		if (type == steady[i])
			return false;
	return true;
}

static Columns
find_columns(ChangePlan *plan, const TriggerData *trigger, List *names)
{
	Relation table = trigger->tg_relation;
	Columns columns = {CreateTemplateTupleDesc(list_length(names)),
					   palloc(sizeof(AttrNumber) * list_length(names))};
	ListCell *cell;

	foreach(cell, names)
	{
		AttrNumber number = get_attnum(RelationGetRelid(table), lfirst(cell));
		Form_pg_attribute column =
			number > 0 ? TupleDescAttr(RelationGetDescr(table), number - 1)
					   : NULL;

		if (column == NULL || !has_values(column))
			ereport(
				ERROR,
				(errcode(ERRCODE_UNDEFINED_COLUMN),
				 errmsg(
					 "trigger \"%s\" names column \"%s\", which table \"%s\" does not store",
					 trigger->tg_trigger->tgname, (char *) lfirst(cell),
					 RelationGetRelationName(table)),
				 errhint(
					 "Create the trigger again, with the columns' present names.")));
		columns.numbers[foreach_current_index(cell)] = number;
		TupleDescInitEntry(columns.descriptor, foreach_current_index(cell) + 1,
						   NameStr(column->attname), column->atttypid,
						   column->atttypmod, 0);
		plan->needs_fixed_settings |=
			text_depends_on_settings(column->atttypid);
	}
	BlessTupleDesc(columns.descriptor);
	return columns;
}

/* Take "name=a,b", with names as SQL writes them, unless it is given twice. */
static bool
take_option(const char *argument, const char *name, List **values)
{
	List *words;
	const char *equals = strchr(argument, '=');

	return equals != NULL && *values == NIL &&
		   SplitIdentifierString(pnstrdup(argument, equals - argument), ',',
								 &words) &&
		   list_length(words) == 1 && strcmp(linitial(words), name) == 0 &&
		   SplitIdentifierString(pstrdup(equals + 1), ',', values) &&
		   *values != NIL;
}

static char *
source_as_json(Oid table)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoString(&json, "{\"schema\":");
	escape_json(&json, get_namespace_name(get_rel_namespace(table)));
	appendStringInfoString(&json, ",\"table\":");
	escape_json(&json, get_rel_name(table));
	appendStringInfoChar(&json, '}');
	return json.data;
}

static bool
may_read_whole(Oid role, Oid table)
{
	return pg_class_aclcheck(table, role, ACL_SELECT) == ACLCHECK_OK &&
		   check_enable_rls(table, role, true) != RLS_ENABLED;
}

static ChangePlan *
make_plan(const TriggerData *trigger)
{
	const Trigger *definition = trigger->tg_trigger;
	ChangePlan *plan = palloc0(sizeof(ChangePlan));
	Oid table = defining_table(trigger);
	List *key = NIL;
	List *columns = NIL;
	List *server = NIL;

	if (!TRIGGER_FIRED_AFTER(trigger->tg_event) ||
		!TRIGGER_FIRED_FOR_ROW(trigger->tg_event) || definition->tgnargs == 0)
		ereport(
			ERROR,
			(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			 definition->tgnargs == 0
				 ? errmsg("trigger \"%s\" names no topic", definition->tgname)
				 : errmsg(
					   "trigger \"%s\" must be an AFTER trigger for each row",
					   definition->tgname),
			 errhint(DEFINITION_HINT)));

	for (int i = 1; i < definition->tgnargs; i++)
	{
		const char *argument = definition->tgargs[i];

		if (!take_option(argument, "key", &key) &&
			!take_option(argument, "columns", &columns) &&
			!(take_option(argument, "server", &server) &&
			  list_length(server) == 1))
			ereport(
				ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("invalid argument \"%s\" of trigger \"%s\"",
						excerpt(argument), definition->tgname),
				 errhint(
					 "The topic may be followed by 'key=a,b', 'columns=a,b,c' and 'server=name', once each.")));
	}

	plan->topic = pstrdup(definition->tgargs[0]);
	plan->server = server ? linitial(server) : NULL;
	plan->source = source_as_json(table);

	/* Whoever called a SECURITY DEFINER function can list what it has sent. */
	if (!may_read_whole(GetUserId(), table) ||
		!may_read_whole(GetOuterUserId(), table))
		plan->reader = trigger->tg_relation->rd_rel->relowner;
	plan->key =
		find_columns(plan, trigger,
					 key ? key : primary_key_names(table, definition->tgname));
	plan->columns = find_columns(plan, trigger,
								 columns ? columns : all_column_names(table));
	return plan;
}

const ChangePlan *
change_plan_for(FunctionCallInfo fcinfo)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("publish_change() must be called as a trigger"),
						errhint(DEFINITION_HINT)));

	if (fcinfo->flinfo->fn_extra == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);

		fcinfo->flinfo->fn_extra = make_plan((TriggerData *) fcinfo->context);
		MemoryContextSwitchTo(caller);
	}
	return fcinfo->flinfo->fn_extra;
}
