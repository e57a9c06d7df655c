/*-------------------------------------------------------------------------
 *
 * sinks.c
 *	  The definitions of sinks, and what they have learned of their sources.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "convert.h"
#include "store/sinks.h"
#include "store/table_keys.h"

enum
{
	SINK_SUBSCRIPTION,
	SINK_RELATION,
	SINK_MODE,
	SINK_KEY,
	SINK_ON_NEW_COLUMN,
	SINK_CREATED_AT,
	SINK_TRUNCATED_AT,
	SINK_LAYOUT,
	SINK_AWAITED_COLUMN,
	SINK_STOP_REASON
};

const char *const sink_mode_names[] = {"mirror", "upsert", "append"};
const char *const new_column_action_names[] = {"stop", "add", "ignore"};

static void
scan_for(TableScan *scan, LOCKMODE mode, const pg_uuid_t *subscription)
{
	scan_prepare(scan, TABLE_SINKS, VIEW_LATEST, mode);
	scan_where_uuid(scan, SINK_SUBSCRIPTION, subscription);
}

static int
number_of(Datum name, const char *const *names, int n_names)
{
	const char *given = TextDatumGetCString(name);

	while (--n_names > 0 && strcmp(given, names[n_names]) != 0)
		continue;
	return n_names;
}

Sink *
sink_read(const pg_uuid_t *subscription)
{
	Sink *sink = NULL;
	TableScan scan;

	scan_for(&scan, AccessShareLock, subscription);
	if (scan_next(&scan))
	{
		const Datum *values = scan.values;

		sink = palloc(sizeof(Sink));
		*sink = (Sink){
			.subscription = *subscription,
			.relation = DatumGetObjectId(values[SINK_RELATION]),
			.mode = number_of(values[SINK_MODE], sink_mode_names, N_SINK_MODES),
			.key = strings_from_array(values[SINK_KEY]),
			.on_new_column =
				number_of(values[SINK_ON_NEW_COLUMN], new_column_action_names,
						  N_NEW_COLUMN_ACTIONS),
			.created_at = DatumGetInt64(values[SINK_CREATED_AT]),
			.truncated_at = DatumGetInt64(values[SINK_TRUNCATED_AT]),
			.awaited_column = TextDatumGetCString(values[SINK_AWAITED_COLUMN]),
			.stop_reason = TextDatumGetCString(values[SINK_STOP_REASON])};
		(void) layout_parse(TextDatumGetCString(values[SINK_LAYOUT]),
							&sink->layout);
	}
	scan_end(&scan);
	return sink;
}

void
sink_lock(const pg_uuid_t *subscription, LOCKMODE mode)
{
	LockDatabaseObject(table_lock(TABLE_SINKS, AccessShareLock),
					   hash_bytes(subscription->data, UUID_LEN), 0, mode);
}

void
sink_write(const Sink *sink)
{
	Datum values[] = {
		UUIDPGetDatum(&sink->subscription),
		ObjectIdGetDatum(sink->relation),
		CStringGetTextDatum(sink_mode_names[sink->mode]),
		array_from_strings(sink->key),
		CStringGetTextDatum(new_column_action_names[sink->on_new_column]),
		Int64GetDatum(sink->created_at),
		Int64GetDatum(sink->truncated_at),
		CStringGetTextDatum(layout_format(&sink->layout)),
		CStringGetTextDatum(sink->awaited_column),
		CStringGetTextDatum(sink->stop_reason),
	};
	TableScan scan;

	sink_lock(&sink->subscription, ExclusiveLock);
	scan_for(&scan, RowExclusiveLock, &sink->subscription);
	scan_upsert(&scan, values, NULL);
}

void
sink_delete(const pg_uuid_t *subscription)
{
	if (!tables_are_updated() || sink_read(subscription) == NULL)
		return;
	sink_lock(subscription, ExclusiveLock);
	table_delete_by_uuid(TABLE_SINKS, subscription);
}

/* No worker is writing such a row, since it would have the table locked. */
void
sinks_forget_table(Oid relation)
{
	TableScan scan;

	scan_prepare(&scan, TABLE_SINKS, VIEW_LATEST, RowExclusiveLock);
	while (scan_next(&scan))
	{
		if (DatumGetObjectId(scan.values[SINK_RELATION]) != relation)
			continue;
		scan.values[SINK_RELATION] = ObjectIdGetDatum(InvalidOid);
		scan_update(&scan);
	}
	scan_end(&scan);
}

static List *
present_key(const Sink *sink, Relation table)
{
	ListCell *cell;

	foreach(cell, sink->key)
		if (get_attnum(sink->relation, lfirst(cell)) <= 0)
			return NIL;
	return sink->key ? sink->key : primary_key_of(table);
}

List *
sink_key(const Sink *sink, Relation table)
{
	List *key = sink->mode == SINK_APPEND ? NIL : present_key(sink, table);

	if (key == NIL && sink->mode != SINK_APPEND)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("table \"%s\" has no %s", RelationGetRelationName(table),
					sink->key ? "column of the sink's key" : "primary key"),
			 errhint("Give pulsar.create_sink() the argument \"key\".")));
	return key;
}

/* A right on some columns may be enough.  The table may be gone by now. */
static bool
has_right(const Sink *sink, Oid role, AclMode right)
{
	bool is_missing = false;

	return pg_class_aclcheck_ext(sink->relation, role, right, &is_missing) ==
			   ACLCHECK_OK ||
		   (!is_missing &&
			pg_attribute_aclcheck_all(sink->relation, role, right,
									  ACLMASK_ANY) == ACLCHECK_OK);
}

static bool
may_write(const Sink *sink, Oid role)
{
	return has_right(sink, role, ACL_INSERT) &&
		   (sink->mode == SINK_APPEND || (has_right(sink, role, ACL_SELECT) &&
										  has_right(sink, role, ACL_UPDATE)));
}

Oid
sink_check(const pg_uuid_t *subscription, Oid role, Failure *failure)
{
	const Sink *sink = sink_read(subscription);
	const char *name = sink ? get_rel_name(sink->relation) : NULL;

	if (name == NULL)
		failure_set(
			failure, ERRCODE_UNDEFINED_TABLE,
			"the sink's table has been dropped; call pulsar.create_sink() again, or pulsar.drop_consumer()");
	else if (!may_write(sink, role))
		failure_set(failure, ERRCODE_INSUFFICIENT_PRIVILEGE,
					"role \"%s\" needs %s on table \"%s\" for the sink",
					GetUserNameFromId(role, false),
					sink->mode == SINK_APPEND ? "INSERT"
											  : "SELECT, INSERT and UPDATE",
					name);
	else if (sink->stop_reason[0] != '\0' &&
			 get_attnum(sink->relation, sink->awaited_column) <= 0)
		failure_set(failure, ERRCODE_UNDEFINED_COLUMN, "%s",
					utf8_from_cstring(sink->stop_reason));
	return failure->sqlstate == 0 && sink != NULL ? sink->relation : InvalidOid;
}
