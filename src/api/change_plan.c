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
#include "access/relation.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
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
#include "store/table_keys.h"
#include "store/tables.h"

#define DEFINITION_HINT                                                        \
	"Write AFTER INSERT OR UPDATE OR DELETE ON ... FOR EACH ROW EXECUTE FUNCTION pulsar.publish_change('topic')."

/* A fault in the definition is an ERROR when it fires, and a WARNING before. */
typedef struct Planning
{
	Relation table;
	const Trigger *trigger;
	int elevel;
} Planning;

static int
errdetail_consequence(const Planning *planning)
{
	return planning->elevel < ERROR
			   ? errdetail("Every change that fires the trigger will fail.")
			   : 0;
}

/* The table named in CREATE TRIGGER, if this is one of its partitions. */
static Oid
defining_table(const Planning *planning)
{
	Oid table = RelationGetRelid(planning->table);
	Relation catalog;

	if (!planning->trigger->tgisclone)
		return table;

	catalog = table_open(TriggerRelationId, AccessShareLock);
	for (Oid oid = planning->trigger->tgoid; OidIsValid(oid);)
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

		if (column_is_stored(column))
			names = lappend(names, pstrdup(NameStr(column->attname)));
		ReleaseSysCache(tuple);
	}
	return names;
}

/* Rows that swap deferrable keys would end in a delete of one of them. */
static List *
primary_key_names(const Planning *planning, Oid table)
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
			planning->elevel,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("table \"%s\" has no key for trigger \"%s\" to send",
					get_rel_name(table), planning->trigger->tgname),
			 errdetail_consequence(planning),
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

/* Returns false after a WARNING. */
static bool
find_columns(const Planning *planning, ChangePlan *plan, List *names,
			 Columns *found)
{
	Relation table = planning->table;
	Columns columns = {CreateTemplateTupleDesc(list_length(names)),
					   palloc(sizeof(AttrNumber) * list_length(names))};
	ListCell *cell;

	foreach(cell, names)
	{
		AttrNumber number = get_attnum(RelationGetRelid(table), lfirst(cell));
		Form_pg_attribute column =
			number > 0 ? TupleDescAttr(RelationGetDescr(table), number - 1)
					   : NULL;

		if (column == NULL || !column_is_stored(column))
		{
			ereport(
				planning->elevel,
				(errcode(ERRCODE_UNDEFINED_COLUMN),
				 errmsg(
					 "trigger \"%s\" names column \"%s\", which table \"%s\" does not store",
					 planning->trigger->tgname, (char *) lfirst(cell),
					 RelationGetRelationName(table)),
				 errdetail_consequence(planning),
				 errhint(
					 "Create the trigger again, with the columns' present names.")));
			return false;
		}
		columns.numbers[foreach_current_index(cell)] = number;
		TupleDescInitEntry(columns.descriptor, foreach_current_index(cell) + 1,
						   NameStr(column->attname), column->atttypid,
						   column->atttypmod, 0);
		plan->needs_fixed_settings |=
			text_depends_on_settings(column->atttypid);
	}
	BlessTupleDesc(columns.descriptor);
	*found = columns;
	return true;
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

/* Returns NULL after a WARNING. */
static ChangePlan *
make_plan(const Planning *planning)
{
	const Trigger *definition = planning->trigger;
	ChangePlan *plan = palloc0(sizeof(ChangePlan));
	Oid table = defining_table(planning);
	List *key = NIL;
	List *columns = NIL;
	List *server = NIL;

	if (!TRIGGER_FOR_AFTER(definition->tgtype) ||
		!TRIGGER_FOR_ROW(definition->tgtype) || definition->tgnargs == 0)
	{
		ereport(
			planning->elevel,
			(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			 definition->tgnargs == 0
				 ? errmsg("trigger \"%s\" names no topic", definition->tgname)
				 : errmsg(
					   "trigger \"%s\" must be an AFTER trigger for each row",
					   definition->tgname),
			 errdetail_consequence(planning), errhint(DEFINITION_HINT)));
		return NULL;
	}

	for (int i = 1; i < definition->tgnargs; i++)
	{
		const char *argument = definition->tgargs[i];

		if (!take_option(argument, "key", &key) &&
			!take_option(argument, "columns", &columns) &&
			!(take_option(argument, "server", &server) &&
			  list_length(server) == 1))
		{
			ereport(
				planning->elevel,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("invalid argument \"%s\" of trigger \"%s\"",
						excerpt(argument), definition->tgname),
				 errdetail_consequence(planning),
				 errhint(
					 "The topic may be followed by 'key=a,b', 'columns=a,b,c' and 'server=name', once each.")));
			return NULL;
		}
	}

	plan->topic = pstrdup(definition->tgargs[0]);
	plan->server = server ? linitial(server) : NULL;
	plan->source = source_as_json(table);

	/* Whoever called a SECURITY DEFINER function can list what it has sent. */
	if (!may_read_whole(GetUserId(), table) ||
		!may_read_whole(GetOuterUserId(), table))
		plan->reader = planning->table->rd_rel->relowner;
	if (key == NIL && (key = primary_key_names(planning, table)) == NIL)
		return NULL;
	if (columns == NIL)
		columns = all_column_names(table);
	return find_columns(planning, plan, key, &plan->key) &&
				   find_columns(planning, plan, columns, &plan->columns)
			   ? plan
			   : NULL;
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
		const TriggerData *trigger = (TriggerData *) fcinfo->context;
		MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);

		fcinfo->flinfo->fn_extra = make_plan(
			&(Planning){trigger->tg_relation, trigger->tg_trigger, ERROR});
		MemoryContextSwitchTo(caller);
	}
	return fcinfo->flinfo->fn_extra;
}

static bool
is_publish_change(Oid function)
{
	return get_func_namespace(function) ==
			   get_namespace_oid(SCHEMA_NAME, true) &&
		   strcmp(get_func_name(function), "publish_change") == 0;
}

void
change_plans_check(Oid oid)
{
	Relation table =
		OidIsValid(oid) ? try_relation_open(oid, AccessShareLock) : NULL;
	TriggerDesc *triggers;

	if (table == NULL)
		return;

	/* An invalidation could free the relation cache's own. */
	triggers = CopyTriggerDesc(table->trigdesc);
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
		if (triggers->triggers[i].tgenabled != TRIGGER_DISABLED &&
			is_publish_change(triggers->triggers[i].tgfoid))
			(void) make_plan(
				&(Planning){table, &triggers->triggers[i], WARNING});
	relation_close(table, AccessShareLock);
}
