/*-------------------------------------------------------------------------
 *
 * tables.c
 *	  Direct access to the extension's tables.
 *
 * The tables are treated like system catalogs rather than through SQL.  That
 * works at PRE_COMMIT, is quick, and owes nothing to the caller's rights,
 * search_path, snapshot or isolation level.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/relscan.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "store/tables.h"

typedef struct TableInfo
{
	const char *name;
	int n_columns;
	const char *second_index_name;
	Oid oid;
	Oid primary_key;
	Oid second_index;
	uint64 checked_at;
} TableInfo;

static TableInfo tables[N_TABLES] = {
	[TABLE_SERVERS] = {"servers", 4, "servers_name_key"},
	[TABLE_HOMES] = {"homes", 2},
	[TABLE_BOOKMARKS] = {"bookmarks", 6},
	[TABLE_JOURNAL] = {"journal", 13, "journal_id_idx"},
	[TABLE_PARTS] = {"journal_parts", 4},
	[TABLE_DOUBTS] = {"doubts", 3},
	[TABLE_HOLDS] = {"holds", 8},
	[TABLE_HISTORY] = {"history", 5},
	[TABLE_SUBSCRIPTIONS] = {"subscription_catalog", 12,
							 "subscription_catalog_name_key"},
	[TABLE_INBOX] = {"inbox", 6},
	[TABLE_FLOORS] = {"inbox_floors", 4},
	[TABLE_DEAD_LETTERS] = {"dead_letter_store", 9},
	[TABLE_SCHEMAS] = {"topic_schemas", 4},
	[TABLE_CONSUMERS] = {"consumer_catalog", 8},
	[TABLE_CORRELATIONS] = {"correlation_store", 12,
							"correlation_store_id_idx"},
	[TABLE_SERVER_VERSIONS] = {"server_versions", 2},
	[TABLE_PINS] = {"pin_catalog", 3},
	[TABLE_PARKED] = {"parked_store", 12, "parked_store_key_idx"},
	[TABLE_POSITIONS] = {"subscription_positions", 5},
	[TABLE_SUBSCRIPTION_OPTIONS] = {"subscription_options", 5},
	[TABLE_MATCHES] = {"subscription_matches", 6},
	[TABLE_REPLACED_SCHEMAS] = {"replaced_schemas", 6},
	[TABLE_VALIDATED_TOPICS] = {"validated_topics", 2},
	[TABLE_REGISTRY] = {"registry_schemas", 9},
	[TABLE_PUBLICATIONS] = {"publication_catalog", 16},
	[TABLE_GAPS] = {"publication_gaps", 3},
	[TABLE_RANGES] = {"snapshot_ranges", 8},
	[TABLE_SINKS] = {"sink_catalog", 10},
	[TABLE_GRANTS] = {"grant_catalog", 6},
};

/* The OIDs are good while these two are equal. */
static uint64 invalidations = 1;
static uint64 resolved_at;

static void
invalidate_oids(Datum unused, Oid relid)
{
	for (int i = 0; i < N_TABLES; i++)
		if (!OidIsValid(relid) || relid == tables[i].oid)
			invalidations++;
}

static bool
resolve_oids(void)
{
	Oid schema = get_namespace_oid(SCHEMA_NAME, true);

	if (!OidIsValid(schema) ||
		!OidIsValid(get_extension_oid(EXTENSION_NAME, true)))
		return false;

	for (TableInfo *table = tables; table < tables + N_TABLES; table++)
	{
		char primary_key[NAMEDATALEN];

		snprintf(primary_key, sizeof(primary_key), "%s_pkey", table->name);
		table->oid = get_relname_relid(table->name, schema);
		table->primary_key = get_relname_relid(primary_key, schema);
		table->second_index =
			table->second_index_name
				? get_relname_relid(table->second_index_name, schema)
				: table->primary_key;
		if (!OidIsValid(table->oid) && table >= tables + FIRST_TABLE_OF_UPDATE)
			continue;
		if (!OidIsValid(table->oid) || !OidIsValid(table->primary_key) ||
			!OidIsValid(table->second_index))
			return false;
	}
	return true;
}

bool
tables_exist(void)
{
	static bool watching;

	if (!watching)
	{
		CacheRegisterRelcacheCallback(invalidate_oids, 0);
		watching = true;
	}

	while (resolved_at != invalidations)
	{
		uint64 seen = invalidations;

		if (!resolve_oids())
			return false;
		resolved_at = seen;
	}
	return true;
}

bool
tables_are_updated(void)
{
	for (int i = FIRST_TABLE_OF_UPDATE; i < N_TABLES; i++)
	{
		if (!tables_exist())
			return false;

		/* No invalidation tells of a table whose OID we have never seen. */
		if (!OidIsValid(tables[i].oid) &&
			OidIsValid(get_relname_relid(tables[i].name,
										 get_namespace_oid(SCHEMA_NAME, true))))
			invalidations++;
		if (!tables_exist() || !OidIsValid(tables[i].oid))
			return false;
	}
	return true;
}

void
tables_require_update(const char *feature)
{
	if (!tables_are_updated())
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("%s needs a later version of extension \"%s\"",
							   feature, EXTENSION_NAME),
						errhint("Run ALTER EXTENSION pg_pulsar UPDATE.")));
}

bool
tables_try_lock(void)
{
	for (int i = 0; i < N_TABLES; i++)
		if (OidIsValid(tables[i].oid) &&
			!ConditionalLockRelationOid(tables[i].oid, RowExclusiveLock))
			return false;

	/* Taking the locks may have brought news of a DROP. */
	return resolved_at == invalidations;
}

bool
is_extension_table(Oid relid, TableId table)
{
	char *name = get_rel_name(relid);
	Oid extension;

	if (name == NULL || strcmp(name, tables[table].name) != 0)
		return false;
	extension = getExtensionOfObject(RelationRelationId, relid);
	return OidIsValid(extension) &&
		   extension == get_extension_oid(EXTENSION_NAME, true);
}

bool
is_our_table(Oid relid)
{
	for (TableId table = 0; table < N_TABLES; table++)
		if (is_extension_table(relid, table))
			return true;
	return false;
}

Oid
table_lock(TableId table, LOCKMODE mode)
{
	do
	{
		if (!tables_exist())
			ereport(ERROR,
					(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					 errmsg("the tables of extension \"%s\" do not exist",
							EXTENSION_NAME)));
		if (table >= FIRST_TABLE_OF_UPDATE)
			tables_require_update("this operation");
		LockRelationOid(tables[table].oid, mode);
	} while (resolved_at != invalidations);

	return tables[table].oid;
}

/* Only the executor could maintain any other kind of index. */
static bool
is_plain_btree(Oid oid)
{
	Relation index = index_open(oid, AccessShareLock);
	bool is_plain = index->rd_rel->relam == BTREE_AM_OID &&
					RelationGetIndexExpressions(index) == NIL &&
					RelationGetIndexPredicate(index) == NIL;

	index_close(index, AccessShareLock);
	return is_plain;
}

static void
check_layout(Relation relation, const TableInfo *table)
{
	ListCell *cell;

	if (RelationGetNumberOfAttributes(relation) != table->n_columns)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("table \"%s.%s\" does not match the pg_pulsar library",
						SCHEMA_NAME, table->name),
				 errhint("Run ALTER EXTENSION pg_pulsar UPDATE.")));

	foreach(cell, RelationGetIndexList(relation))
		if (!is_plain_btree(lfirst_oid(cell)))
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg(
					 "pg_pulsar cannot maintain index \"%s\" of table \"%s.%s\"",
					 get_rel_name(lfirst_oid(cell)), SCHEMA_NAME, table->name),
				 errhint(
					 "Drop it. Only B-tree indexes on columns, without a predicate, may be added.")));
}

Relation
table_use(TableId table, LOCKMODE mode)
{
	Relation relation = table_open(table_lock(table, mode), NoLock);
	uint64 seen = invalidations;

	if (tables[table].checked_at != seen)
		check_layout(relation, &tables[table]);
	tables[table].checked_at = seen;
	return relation;
}

void
table_add_row(TableId table, Datum *values, bool *nulls)
{
	bool no_nulls[MAX_TABLE_COLUMNS] = {0};
	Relation relation = table_use(table, RowExclusiveLock);
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(relation), values,
									  nulls ? nulls : no_nulls);

	CatalogTupleInsert(relation, tuple);
	heap_freetuple(tuple);
	table_close(relation, NoLock);
	CommandCounterIncrement();
}

void
scan_prepare(TableScan *scan, TableId table, ScanView view, LOCKMODE mode)
{
	scan->table = table;
	scan->view = view;
	scan->lock_mode = mode;
	scan->by_second_index = false;
	scan->direction = ForwardScanDirection;
	scan->n_keys = 0;
	scan->scan = NULL;
}

/* Columns count from 0 here, as they do in scan->values. */
void
scan_where(TableScan *scan, int column, StrategyNumber strategy,
		   RegProcedure comparison, Datum value)
{
	Assert(scan->n_keys < lengthof(scan->keys));
	ScanKeyInit(&scan->keys[scan->n_keys++], column + 1, strategy, comparison,
				value);
}

void
scan_where_uuid(TableScan *scan, int column, const pg_uuid_t *uuid)
{
	scan_where(scan, column, BTEqualStrategyNumber, F_UUID_EQ,
			   UUIDPGetDatum(uuid));
}

static void
scan_begin(TableScan *scan)
{
	TableInfo *table = &tables[scan->table];

	scan->relation = table_use(scan->table, scan->lock_mode);
	scan->index = index_open(scan->by_second_index ? table->second_index
												   : table->primary_key,
							 AccessShareLock);

	switch (scan->view)
	{
		case VIEW_LATEST:
			/* The first is just as new, and is allowed in a parallel plan. */
			scan->snapshot = RegisterSnapshot(
				IsInParallelMode()
					? GetCatalogSnapshot(RelationGetRelid(scan->relation))
					: GetLatestSnapshot());
			break;
		case VIEW_COMMITTED:
			scan->snapshot = SnapshotSelf;
			break;
		case VIEW_DIRTY:
			InitDirtySnapshot(scan->dirty);
			scan->snapshot = &scan->dirty;
			break;
		case VIEW_ALL:
			scan->snapshot = SnapshotAny;
			break;
	}
	scan->scan = systable_beginscan_ordered(
		scan->relation, scan->index, scan->snapshot, scan->n_keys, scan->keys);
}

bool
scan_next(TableScan *scan)
{
	CHECK_FOR_INTERRUPTS();
	if (scan->scan == NULL)
		scan_begin(scan);

	scan->tuple = systable_getnext_ordered(scan->scan, scan->direction);
	if (scan->tuple == NULL)
		return false;
	heap_deform_tuple(scan->tuple, RelationGetDescr(scan->relation),
					  scan->values, scan->nulls);
	return true;
}

bool
scan_row_is_visible(TableScan *scan, Snapshot snapshot)
{
	return table_tuple_satisfies_snapshot(scan->relation, scan->scan->slot,
										  snapshot);
}

TransactionId
scan_row_xmin(const TableScan *scan)
{
	return HeapTupleHeaderGetXmin(scan->tuple->t_data);
}

bool
scan_row_is_being_deleted(const TableScan *scan)
{
	Assert(scan->view == VIEW_DIRTY);
	return TransactionIdIsValid(scan->dirty.xmax);
}

void
scan_end(TableScan *scan)
{
	if (scan->scan == NULL)
		return;

	systable_endscan_ordered(scan->scan);
	if (scan->view == VIEW_LATEST)
		UnregisterSnapshot(scan->snapshot);
	index_close(scan->index, NoLock);
	table_close(scan->relation, NoLock);
	scan->scan = NULL;

	if (scan->lock_mode == RowExclusiveLock)
		CommandCounterIncrement();
}

static void
overwrite(TableScan *scan, Datum *values, bool *nulls)
{
	HeapTuple tuple =
		heap_form_tuple(RelationGetDescr(scan->relation), values, nulls);

	CatalogTupleUpdate(scan->relation, &scan->tuple->t_self, tuple);
	heap_freetuple(tuple);
}

void
scan_update(TableScan *scan)
{
	overwrite(scan, scan->values, scan->nulls);
}

void
scan_upsert(TableScan *scan, Datum *values, bool *nulls)
{
	if (scan_next(scan))
		overwrite(scan, values, nulls ? nulls : scan->nulls);
	else
		table_add_row(scan->table, values, nulls);
	scan_end(scan);
}

bool
scan_try_delete(TableScan *scan)
{
	TM_FailureData failure;

	return table_tuple_delete(scan->relation, &scan->tuple->t_self,
							  GetCurrentCommandId(true), scan->snapshot,
							  InvalidSnapshot, false, &failure, false) == TM_Ok;
}

int64
scan_delete_rest(TableScan *scan, int64 limit)
{
	int64 n_deleted = 0;

	while (n_deleted < limit && scan_next(scan))
		n_deleted += scan_try_delete(scan);
	scan_end(scan);
	return n_deleted;
}

int64
scan_count_rest(TableScan *scan)
{
	int64 n_rows = 0;

	while (scan_next(scan))
		n_rows++;
	scan_end(scan);
	return n_rows;
}

void
table_delete_by_uuid(TableId table, const pg_uuid_t *uuid)
{
	TableScan scan;

	scan_prepare(&scan, table, VIEW_LATEST, RowExclusiveLock);
	scan_where_uuid(&scan, 0, uuid);
	(void) scan_delete_rest(&scan, NO_LIMIT);
}

void
table_change_uuid(TableId table, const pg_uuid_t *from, const pg_uuid_t *to)
{
	TableScan scan;

	scan_prepare(&scan, table, VIEW_LATEST, RowExclusiveLock);
	scan_where_uuid(&scan, 0, from);
	while (scan_next(&scan))
	{
		scan.values[0] = UUIDPGetDatum(to);
		scan_update(&scan);
	}
	scan_end(&scan);
}

bool
table_overwrite_by_uuid(TableId table, const pg_uuid_t *uuid, Datum *values,
						bool *replace)
{
	bool no_nulls[MAX_TABLE_COLUMNS] = {0};
	Relation relation = table_use(table, RowExclusiveLock);
	ScanKeyData key;
	HeapTuple tuple;
	void *update;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_UUID_EQ, UUIDPGetDatum(uuid));
	systable_inplace_update_begin(relation, tables[table].primary_key, true,
								  NULL, 1, &key, &tuple, &update);
	if (tuple != NULL)
		systable_inplace_update_finish(
			update, heap_modify_tuple(tuple, RelationGetDescr(relation), values,
									  no_nulls, replace));
	table_close(relation, NoLock);
	return tuple != NULL;
}
