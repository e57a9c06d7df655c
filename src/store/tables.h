/*-------------------------------------------------------------------------
 *
 * tables.h
 *	  Direct access to the extension's tables.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_TABLES_H
#define STORE_TABLES_H

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/skey.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/uuid.h"

#define EXTENSION_NAME "pg_pulsar"
#define SCHEMA_NAME "pulsar"
#define MAX_TABLE_COLUMNS 16

typedef enum TableId
{
	TABLE_SERVERS,
	TABLE_HOMES,
	TABLE_BOOKMARKS,
	TABLE_JOURNAL,
	TABLE_PARTS,
	TABLE_DOUBTS,
	TABLE_HOLDS,
	TABLE_HISTORY,
	TABLE_SUBSCRIPTIONS,
	TABLE_INBOX,
	TABLE_FLOORS,
	TABLE_DEAD_LETTERS,
	TABLE_SCHEMAS,
	TABLE_CONSUMERS,
	TABLE_CORRELATIONS,

	/* These are missing until ALTER EXTENSION UPDATE to 0.2.0. */
	TABLE_SERVER_VERSIONS,
	TABLE_PINS,
	TABLE_PARKED,
	TABLE_POSITIONS,
	TABLE_SUBSCRIPTION_OPTIONS,
	TABLE_MATCHES,
	TABLE_REPLACED_SCHEMAS,
	TABLE_VALIDATED_TOPICS,
	TABLE_REGISTRY,
	TABLE_PUBLICATIONS,
	TABLE_GAPS,
	TABLE_RANGES,
	TABLE_SINKS,
	TABLE_GRANTS,
	N_TABLES
} TableId;

#define FIRST_TABLE_OF_UPDATE TABLE_SERVER_VERSIONS

/* Whether the extension exists, as far as this transaction can see. */
extern bool tables_exist(void);

/*
 * Whether it has the SQL objects of this release.  If not, nothing may be
 * stored that release 0.1.0 cannot read, in the tables or on the broker.
 */
extern bool tables_are_updated(void);

/* Raise an error unless it has. */
extern void tables_require_update(const char *feature);

/* Lock every table for writing, unless that would mean waiting. */
extern bool tables_try_lock(void);

/* These work halfway through DROP EXTENSION, when tables_exist() does not. */
extern bool is_extension_table(Oid relid, TableId table);
extern bool is_our_table(Oid relid);
#define is_journal_table(relid) is_extension_table(relid, TABLE_JOURNAL)

/* Locks last until the transaction ends. */
extern Oid table_lock(TableId table, LOCKMODE mode);
extern Relation table_use(TableId table, LOCKMODE mode);

/* "nulls" may be NULL. */
extern void table_add_row(TableId table, Datum *values, bool *nulls);

/* Which rows a scan returns; none uses the transaction's own snapshot. */
typedef enum ScanView
{
	/* What was committed when the scan began. */
	VIEW_LATEST,

	/*
	 * What is committed when the scan reaches it.  This takes no predicate
	 * locks, but can miss a row that is being updated.
	 */
	VIEW_COMMITTED,

	/* Likewise, with changes in progress, which "dirty" then describes. */
	VIEW_DIRTY,

	/* Every row that has not been vacuumed away. */
	VIEW_ALL
} ScanView;

/* Set up with scan_prepare() and any scan_where(), in index column order. */
typedef struct TableScan
{
	TableId table;
	ScanView view;
	LOCKMODE lock_mode;
	bool by_second_index;
	ScanDirection direction;
	int n_keys;
	ScanKeyData keys[6];

	Relation relation;
	Relation index;
	Snapshot snapshot;
	SnapshotData dirty;
	SysScanDesc scan;

	/* The current row, by column number less one. */
	HeapTuple tuple;
	Datum values[MAX_TABLE_COLUMNS];
	bool nulls[MAX_TABLE_COLUMNS];
} TableScan;

extern void scan_prepare(TableScan *scan, TableId table, ScanView view,
						 LOCKMODE mode);
extern void scan_where(TableScan *scan, int column, StrategyNumber strategy,
					   RegProcedure comparison, Datum value);
extern void scan_where_uuid(TableScan *scan, int column, const pg_uuid_t *uuid);
extern bool scan_next(TableScan *scan);
extern void scan_end(TableScan *scan);

/* Whether another snapshot sees the current row too. */
extern bool scan_row_is_visible(TableScan *scan, Snapshot snapshot);

/* The transaction that inserted the current row. */
extern TransactionId scan_row_xmin(const TableScan *scan);

/*
 * With VIEW_DIRTY: whether a running transaction has deleted the current row.
 */
extern bool scan_row_is_being_deleted(const TableScan *scan);

/* Store scan->values and scan->nulls over the current row. */
extern void scan_update(TableScan *scan);

/* Returns false if another transaction has deleted it, or is deleting it. */
extern bool scan_try_delete(TableScan *scan);

/* Delete the remaining rows, at most "limit", end the scan, and count them. */
extern int64 scan_delete_rest(TableScan *scan, int64 limit);

#define NO_LIMIT PG_INT64_MAX

/* Count the remaining rows, and end the scan. */
extern int64 scan_count_rest(TableScan *scan);

/* For the many tables whose first key column is a UUID in the first column. */
extern void table_delete_by_uuid(TableId table, const pg_uuid_t *uuid);
extern void table_change_uuid(TableId table, const pg_uuid_t *from,
							  const pg_uuid_t *to);

/*
 * Change columns of such a row in place, so that no abort undoes it.  Their
 * sizes must stay the same.  Returns false if there is no such row.
 */
extern bool table_overwrite_by_uuid(TableId table, const pg_uuid_t *uuid,
									Datum *values, bool *replace);

/* Insert, or overwrite the row that "scan" finds.  Ends the scan. */
extern void scan_upsert(TableScan *scan, Datum *values, bool *nulls);

#endif /* STORE_TABLES_H */
