/*-------------------------------------------------------------------------
 *
 * follow.c
 *	  Following the DDL that concerns published tables.
 *
 * Before and while a statement runs, we note which tables it touches, and what
 * of that will not show in the catalogs.  Afterwards, in the same transaction,
 * each publication that covers one of them is compared with its table; see
 * definition.c.  None of this refuses a statement.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "convert.h"
#include "publish/changes.h"
#include "publish/definition.h"
#include "publish/events.h"
#include "publish/follow.h"
#include "publish/triggers.h"
#include "store/server.h"
#include "store/sinks.h"

/* A table that the statement has done something to. */
typedef struct Touched
{
	Oid table;
	ColumnChanges columns;
	Remedy remedy;
	Oid attached; /* a partition; or InvalidOid */
	Oid detached;
} Touched;

struct Following
{
	MemoryContext memory; /* a statement may span transactions */
	Following *outer;
	Node *statement;
	List *touched;
	List *emptied; /* partitions whose rows have been sent as deletes */
};

static Following *current;

static Touched *
touch(Oid table)
{
	MemoryContext caller;
	Touched *touched;
	ListCell *cell;

	foreach(cell, current->touched)
		if (((Touched *) lfirst(cell))->table == table)
			return lfirst(cell);
	caller = MemoryContextSwitchTo(current->memory);
	touched = palloc0(sizeof(Touched));
	touched->table = table;
	current->touched = lappend(current->touched, touched);
	MemoryContextSwitchTo(caller);
	return touched;
}

static bool
is_table(Oid oid)
{
	return get_rel_relkind(oid) == RELKIND_RELATION ||
		   get_rel_relkind(oid) == RELKIND_PARTITIONED_TABLE;
}

/* A dump has the triggers itself, and after the rows. */
static bool
is_being_restored(const TablePublication *publication)
{
	Server server;
	Failure ignored;

	return !check_function_bodies &&
		   (!server_read(server_oid_of(&publication->server), &server,
						 &ignored) ||
			server.is_copy);
}

/* ---- Before the statement ---- */

/* Once DROP has begun, a partition's long values can no longer be read. */
static void
empty_partitions(const DropStmt *statement)
{
	ListCell *cell;

	foreach(cell, statement->objects)
	{
		Oid oid = RangeVarGetRelid(makeRangeVarFromNameList(lfirst(cell)),
								   NoLock, true);
		const TablePublication *publication =
			is_table(oid) ? publication_covering(oid) : NULL;
		MemoryContext caller;

		if (publication == NULL || publication->relation == oid ||
			!table_ownercheck(oid, GetUserId()))
			continue;
		LockRelationOid(get_partition_parent(oid, true), AccessExclusiveLock);
		LockRelationOid(oid, AccessExclusiveLock);
		if (!is_table(oid) ||
			(publication = publication_covering(oid)) == NULL ||
			!publish_removal(publication, oid))
			continue;
		caller = MemoryContextSwitchTo(current->memory);
		current->emptied = list_concat(current->emptied,
									   find_all_inheritors(oid, NoLock, NULL));
		MemoryContextSwitchTo(caller);
	}
}

/*
 * Sending a table anew waits for its writers.  Were the partition locked first,
 * one of those might be waiting for that.
 */
static void
lock_roots(const TruncateStmt *statement)
{
	ListCell *cell;

	foreach(cell, statement->relations)
	{
		Oid oid = RangeVarGetRelid(lfirst(cell), NoLock, true);
		const TablePublication *publication =
			is_table(oid) ? publication_covering(oid) : NULL;
		bool is_large;

		if (publication == NULL || publication->relation == oid ||
			pg_class_aclcheck(oid, GetUserId(), ACL_TRUNCATE) != ACLCHECK_OK)
			continue;
		LockRelationOid(oid, AccessShareLock);
		is_large = is_too_large_for_deletes(oid);
		UnlockRelationOid(oid, AccessShareLock);
		if (is_large)
			LockRelationOid(publication->relation, ShareRowExclusiveLock);
	}
}

static bool
may_concern_tables(Node *statement)
{
	switch (nodeTag(statement))
	{
		case T_AlterTableStmt:
		case T_AlterEnumStmt:
		case T_CreateStmt:
		case T_CreateTrigStmt:
		case T_CreateForeignTableStmt:
		case T_DropStmt:
		case T_DropOwnedStmt:
		case T_RenameStmt:
		case T_TruncateStmt:
			return true;
		default:
			return false;
	}
}

Following *
follow_begin(Node *statement)
{
	MemoryContext memory;
	MemoryContext caller;
	Following *following;

	if (!may_concern_tables(statement) || triggers_are_changing() ||
		IsBinaryUpgrade || RecoveryInProgress() || !publications_exist())
		return NULL;

	/* Until it is filled, an error frees it with the caller's. */
	memory = AllocSetContextCreate(CurrentMemoryContext, "pg_pulsar DDL",
								   ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(memory);
	following = palloc0(sizeof(Following));
	*following = (Following){memory, current, copyObject(statement)};
	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(memory, TopMemoryContext);
	return current = following;
}

void
follow_prepare(Following *following)
{
	if (IsA(following->statement, DropStmt) &&
		((DropStmt *) following->statement)->removeType == OBJECT_TABLE)
		empty_partitions((DropStmt *) following->statement);
	else if (IsA(following->statement, TruncateStmt))
		lock_roots((TruncateStmt *) following->statement);
}

void
follow_end(Following *following)
{
	current = following->outer;
	MemoryContextDelete(following->memory);
	truncations_forget();
}

/* ---- During it ---- */

static Oid
table_of_trigger(Oid trigger)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	Oid table = InvalidOid;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_oid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(trigger));
	scan = systable_beginscan(catalog, TriggerOidIndexId, true, NULL, 1, &key);
	if ((tuple = systable_getnext(scan)) != NULL)
		table = ((Form_pg_trigger) GETSTRUCT(tuple))->tgrelid;
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return table;
}

static void
before_table_dropped(Oid oid)
{
	const TablePublication *publication;

	if (get_rel_persistence(oid) == RELPERSISTENCE_TEMP || is_our_table(oid) ||
		!tables_are_updated())
		return;
	sinks_forget_table(oid);
	if ((publication = publication_covering(oid)) == NULL)
		return;
	if (publication->relation == oid)
	{
		publication_lock(oid);
		publication_delete(oid);
	}
	else if (current != NULL && !list_member_oid(current->emptied, oid))
		touch(publication->relation)->remedy = REMEDY_ANEW;
}

void
follow_drop(Oid catalog, Oid oid, int sub_id)
{
	if (catalog == RelationRelationId && sub_id == 0 && is_table(oid))
		before_table_dropped(oid);
	else if (current != NULL && catalog == TriggerRelationId)
		(void) touch(table_of_trigger(oid));
	else if (current != NULL && catalog == RelationRelationId && sub_id > 0)
	{
		ColumnChanges *columns = &touch(oid)->columns;
		MemoryContext caller = MemoryContextSwitchTo(current->memory);

		columns->dropped =
			lappend(columns->dropped, get_attname(oid, sub_id, false));
		MemoryContextSwitchTo(caller);
	}
}

/* ---- After it ---- */

/* Plain inheritance passes changes of columns on. */
static List *
table_and_children(const RangeVar *name)
{
	Oid oid = name ? RangeVarGetRelid(name, NoLock, true) : InvalidOid;

	if (name == NULL || !is_table(oid))
		return NIL;
	return get_rel_relkind(oid) == RELKIND_RELATION && name->inh
			   ? find_all_inheritors(oid, NoLock, NULL)
			   : list_make1_oid(oid);
}

static void
note_command(Touched *touched, const AlterTableCmd *command)
{
	if (command_rewrites_column(command))
		touched->columns.rewritten =
			lappend(touched->columns.rewritten, command->name);
	else if (command->subtype == AT_AttachPartition)
		touched->attached = RangeVarGetRelid(
			((PartitionCmd *) command->def)->name, NoLock, true);
	else if (command->subtype == AT_DetachPartition ||
			 command->subtype == AT_DetachPartitionFinalize)
		touched->detached = RangeVarGetRelid(
			((PartitionCmd *) command->def)->name, NoLock, true);
}

static bool
type_contains(Oid type, Oid part)
{
	TupleDesc descriptor;

	check_stack_depth();
	if (!OidIsValid(type) || (type = getBaseType(type)) == part)
		return OidIsValid(type);
	if (type_contains(get_element_type(type), part) ||
		type_contains(get_multirange_range(type), part) ||
		type_contains(get_range_subtype(type), part))
		return true;
	descriptor = get_typtype(type) == TYPTYPE_COMPOSITE
					 ? lookup_rowtype_tupdesc_copy(type, -1)
					 : NULL;
	for (int i = 0; descriptor != NULL && i < descriptor->natts; i++)
		if (type_contains(TupleDescAttr(descriptor, i)->atttypid, part))
			return true;
	return false;
}

/* Its values have another text now. */
static void
touch_tables_with_type(Oid changed)
{
	ListCell *cell;
	ListCell *column;

	foreach(cell, publications_read_all())
	{
		const TablePublication *publication = lfirst(cell);

		foreach(column, publication->layout.columns)
		{
			const char *name = ((LayoutColumn *) lfirst(column))->name;
			Oid type = get_atttype(publication->relation,
								   get_attnum(publication->relation, name));

			if (type_contains(type, changed))
			{
				Touched *touched = touch(publication->relation);

				touched->remedy = Max(touched->remedy,
									  string_index(publication->key, name) >= 0
										  ? REMEDY_ANEW
										  : REMEDY_SNAPSHOT);
			}
		}
	}
}

static void
note_alter_table(const AlterTableStmt *statement)
{
	bool changes_row_type = false;
	ListCell *table;
	ListCell *cell;

	foreach(cell, statement->cmds)
	{
		const AlterTableCmd *command = lfirst(cell);

		changes_row_type |= command->subtype == AT_AddColumn ||
							command->subtype == AT_DropColumn;
		foreach(table, table_and_children(statement->relation))
			note_command(touch(lfirst_oid(table)), command);
	}
	if (changes_row_type)
		touch_tables_with_type(get_rel_type_id(
			RangeVarGetRelid(statement->relation, NoLock, true)));
}

static void
note_statement(Node *node)
{
	ListCell *table;

	if (IsA(node, AlterTableStmt))
		note_alter_table((AlterTableStmt *) node);
	else if (IsA(node, RenameStmt))
	{
		const RenameStmt *statement = (RenameStmt *) node;

		foreach(table, table_and_children(statement->relation))
		{
			ColumnChanges *columns = &touch(lfirst_oid(table))->columns;

			columns->old_name = statement->renameType == OBJECT_COLUMN
									? statement->subname
									: NULL;
			columns->new_name = statement->newname;
		}
	}
	else if (IsA(node, CreateTrigStmt) && ((CreateTrigStmt *) node)->replace)
		(void) touch(RangeVarGetRelid(((CreateTrigStmt *) node)->relation,
									  NoLock, true));
	else if ((IsA(node, CreateStmt) || IsA(node, CreateForeignTableStmt)) &&
			 ((CreateStmt *) node)->partbound != NULL)
		(void) touch(RangeVarGetRelid(
			linitial(((CreateStmt *) node)->inhRelations), NoLock, true));
	else if (IsA(node, AlterEnumStmt) &&
			 ((AlterEnumStmt *) node)->oldVal != NULL)
		touch_tables_with_type(typenameTypeId(
			NULL,
			makeTypeNameFromNameList(((AlterEnumStmt *) node)->typeName)));
}

/* The bounds of a hash partition have an OID, which a dump would not keep. */
static const char *
condition_of_partition(Oid partition)
{
	int nest_level = events_fix_settings();
	char *condition = pg_get_partconstrdef_string(partition, "t");

	AtEOXact_GUC(true, nest_level);
	return condition == NULL ||
				   strstr(condition, "satisfies_hash_partition") != NULL
			   ? ""
			   : condition;
}

static void
follow_table(const Touched *touched)
{
	static const ColumnChanges no_changes;
	TablePublication *publication =
		is_table(touched->table) ? publication_covering(touched->table) : NULL;
	Remedy remedy = touched->remedy;
	Relation table;

	if (publication == NULL || is_being_restored(publication))
		return;
	if (touched->table != publication->relation)
	{
		/* Other partitions are not locked without need, for they may have DDL
		 * too. */
		triggers_complete(touched->table);
		if (touched->columns.rewritten != NIL)
			remedy = Max(remedy, REMEDY_SNAPSHOT);
		if (remedy == REMEDY_NONE && !OidIsValid(touched->attached) &&
			!OidIsValid(touched->detached) &&
			triggers_problem(touched->table) == NULL &&
			gap_reason(publication->relation) == NULL)
			return;
	}
	triggers_complete(publication->relation);
	table = table_open(publication->relation, AccessShareLock);
	publication_lock(publication->relation);
	if ((publication = publication_read(publication->relation)) != NULL)
	{
		Remedy of_columns = publication_adapt(
			publication, table,
			touched->table == publication->relation ? &touched->columns
													: &no_changes);

		remedy = Max(remedy, of_columns);
		if (OidIsValid(touched->detached) &&
			!publish_removal(publication, touched->detached))
			remedy = REMEDY_ANEW;
		publication_apply(publication, table, remedy);
		if (OidIsValid(touched->attached))
			publish_snapshot(publication,
							 condition_of_partition(touched->attached));
	}
	table_close(table, NoLock);
	if (OidIsValid(touched->detached))
		triggers_drop(touched->detached);
}

void
follow_finish(Following *following)
{
	ListCell *cell;

	CommandCounterIncrement();
	if (!publications_exist())
		return;
	PushActiveSnapshot(GetTransactionSnapshot());
	note_statement(following->statement);
	foreach(cell, list_copy(following->touched))
		follow_table(lfirst(cell));
	PopActiveSnapshot();
}
