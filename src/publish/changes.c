/*-------------------------------------------------------------------------
 *
 * changes.c
 *	  Turning the changes of a published table into events.
 *
 * The last event of each key must be its row's present state.  PostgreSQL fires
 * triggers in another order in two cases, and then the row is looked up:
 *
 * - A trigger or a function changes rows of the statement that has called it,
 *   and that later change is reported first.
 * - Rows exchange the values of a deferrable key, so that a key's delete may
 *   come after its new row.
 *
 * Rows that go without row events are sent as deletes if they are few.
 * Otherwise the whole table is sent anew, after an event that truncates it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "convert.h"
#include "ipc/relays.h"
#include "publish/changes.h"
#include "publish/row_query.h"
#include "publish/triggers.h"
#include "store/table_keys.h"
#include "xact/flags.h"

#define MAX_REMOVAL_SIZE (16 * 1024 * 1024)
#define N_LATEST 64

/* The partitions of a table whose truncation has been sent as a whole. */
static List *truncated_partitions;

/* Whether a change by a later command than the running one may have been sent.
 */
static bool
may_be_overtaken(Oid relation)
{
	static TransactionId xid;
	static CommandId
		latest[N_LATEST]; /* tables may share one, which costs only time */
	CommandId command =
		ActiveSnapshotSet() ? GetActiveSnapshot()->curcid : FirstCommandId;
	CommandId *mine = &latest[relation % N_LATEST];

	if (xid != GetTopTransactionId())
		memset(latest, 0, sizeof(latest));
	xid = GetTopTransactionId();
	*mine = Max(*mine, command);
	return *mine > command;
}

/* Send a change of one key, or else what has become of that key since. */
static void
send_latest(const EventPlan *plan, Relation table, Operation operation,
			const Row *before, const Row *after)
{
	const Row *row = after ? after : before;
	const Row *latest = row_with_key(plan, table, row);

	if (latest == NULL)
		event_send(plan, OP_DELETE, row, NULL);
	else
		event_send(plan, operation == OP_DELETE ? OP_UPDATE : operation, before,
				   latest);
}

static void
send_change(const EventPlan *plan, Operation operation, const Row *before,
			const Row *after)
{
	Relation root;

	if (!plan->key_is_unique ||
		!(may_be_overtaken(plan->publication->relation) ||
		  (plan->key_is_deferrable && after == NULL)))
	{
		event_send(plan, operation, before, after);
		return;
	}
	root = table_open(plan->publication->relation, AccessShareLock);
	send_latest(plan, root, operation, before, after);
	table_close(root, NoLock);
}

static bool
have_same_key(const EventPlan *plan, const Row *a, const Row *b)
{
	const char *first = event_key(plan, a);
	const char *second = event_key(plan, b);

	return first == NULL || second == NULL ? first == second
										   : strcmp(first, second) == 0;
}

/* A write must not fail because its publication has. */
static bool
can_send(const EventPlan *plan)
{
	const char *problem = event_plan_problem(plan);

	if (problem != NULL)
		gap_add(plan->publication->relation, problem);
	return problem == NULL;
}

void
publish_row_change(const TriggerData *trigger, void **state)
{
	static bool rights_are_checked; /* only its address is used */
	const EventPlan *plan = event_plan_of(trigger->tg_relation);
	int nest_level;
	Row row;
	Row new_row;

	if (plan == NULL ||
		((*state == NULL || plan->problem != NULL) && !can_send(plan)))
		return;
	*state = &rights_are_checked;

	nest_level = plan->needs_settings ? events_fix_settings() : 0;
	row = row_from_slot(plan, trigger->tg_trigslot);
	new_row = TRIGGER_FIRED_BY_UPDATE(trigger->tg_event)
				  ? row_from_slot(plan, trigger->tg_newslot)
				  : row;
	if (TRIGGER_FIRED_BY_UPDATE(trigger->tg_event) &&
		have_same_key(plan, &row, &new_row))
		send_change(plan, OP_UPDATE, &row, &new_row);
	else
	{
		if (!TRIGGER_FIRED_BY_INSERT(trigger->tg_event))
			send_change(plan, OP_DELETE, &row, NULL);
		if (!TRIGGER_FIRED_BY_DELETE(trigger->tg_event))
			send_change(plan, OP_CREATE, NULL, &new_row);
	}
	if (nest_level != 0)
		AtEOXact_GUC(true, nest_level);
}

static void
send_deletes(const TablePublication *publication, Relation table)
{
	const EventPlan *plan = event_plan_create(publication, table);
	Snapshot snapshot;
	TupleTableSlot *slot;
	TableScanDesc scan;
	MemoryContext row_memory;
	int nest_level;

	if (!can_send(plan))
		return;
	row_memory = AllocSetContextCreate(CurrentMemoryContext, "pg_pulsar row",
									   ALLOCSET_DEFAULT_SIZES);
	nest_level = events_fix_settings();
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	slot = table_slot_create(table, NULL);
	scan = table_beginscan(table, snapshot, 0, NULL);
	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_memory);
		Row row = row_from_slot(plan, slot);

		CHECK_FOR_INTERRUPTS();
		event_send(plan, OP_DELETE, &row, NULL);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_memory);
	}
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	UnregisterSnapshot(snapshot);
	AtEOXact_GUC(true, nest_level);
	MemoryContextDelete(row_memory);
}

static List *
leaves_of(Oid table, LOCKMODE mode)
{
	List *leaves = NIL;
	ListCell *cell;

	foreach(cell, table_with_partitions(table, mode))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION)
			leaves = lappend_oid(leaves, lfirst_oid(cell));
	return leaves;
}

bool
is_too_large_for_deletes(Oid partition)
{
	int64 size = 0;
	ListCell *cell;

	foreach(cell, leaves_of(partition, AccessShareLock))
		size += DatumGetInt64(DirectFunctionCall1(
			pg_table_size, ObjectIdGetDatum(lfirst_oid(cell))));
	return size > MAX_REMOVAL_SIZE;
}

bool
publish_removal(const TablePublication *publication, Oid partition)
{
	List *leaves = leaves_of(partition, ShareLock);
	ListCell *cell;

	if (is_too_large_for_deletes(partition))
		return false;
	foreach(cell, leaves)
	{
		Relation leaf = table_open(lfirst_oid(cell), NoLock);

		send_deletes(publication, leaf);
		table_close(leaf, NoLock);
	}
	return true;
}

void
publish_snapshot(TablePublication *publication, const char *condition)
{
	if (condition[0] == '\0')
		ranges_delete(publication->relation);
	range_add(&(KeyRange){publication->relation,
						  .due_at = GetCurrentTimestamp(),
						  .condition = condition});
	xact_post_at_commit(NEWS_CATALOG);
}

/* No writer may be under way, or its events would have the old time. */
static void
send_truncation(TablePublication *publication)
{
	Relation table = table_open(publication->relation, ShareRowExclusiveLock);
	const EventPlan *plan;
	const char *problem;

	(void) table_with_partitions(publication->relation, ShareRowExclusiveLock);
	publication->truncated_at = unix_us_after(publication->truncated_at);
	publication_write(publication);
	gaps_delete(publication->relation);
	if ((problem = triggers_problem(publication->relation)) != NULL)
		gap_add(publication->relation, problem);

	plan = event_plan_create(publication, table);
	if (can_send(plan))
		event_send(plan, OP_TRUNCATE, NULL, NULL);
	table_close(table, NoLock);
}

void
publish_anew(TablePublication *publication, const char *reason)
{
	if (publication->format == FORMAT_ROW)
		gap_add(publication->relation, reason);
	else
		send_truncation(publication);
	publish_snapshot(publication, "");
}

void
truncations_forget(void)
{
	list_free(truncated_partitions);
	truncated_partitions = NIL;
}

void
publish_truncation(Relation table)
{
	Oid oid = RelationGetRelid(table);
	TablePublication *publication =
		publications_exist() ? publication_covering(oid) : NULL;
	bool sends_deletes;
	List *partitions;
	MemoryContext caller;

	if (publication == NULL || list_member_oid(truncated_partitions, oid))
	{
		truncated_partitions = list_delete_oid(truncated_partitions, oid);
		return;
	}

	/* The trigger fires for each partition that has rows, too. */
	sends_deletes =
		oid != publication->relation || publication->format == FORMAT_ROW;
	if (sends_deletes && (table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ||
						  publish_removal(publication, oid)))
		return;

	publication_lock(publication->relation);
	if ((publication = publication_read(publication->relation)) == NULL)
		return;
	if (sends_deletes)
	{
		publish_anew(
			publication,
			"TRUNCATE has removed too many rows to send a delete for each");
		return;
	}
	send_truncation(publication);
	ranges_delete(oid);
	if (table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
		return;
	partitions = list_delete_first(find_all_inheritors(oid, NoLock, NULL));
	caller = MemoryContextSwitchTo(TopMemoryContext);
	truncated_partitions = list_concat(truncated_partitions, partitions);
	MemoryContextSwitchTo(caller);
}
