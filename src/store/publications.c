/*-------------------------------------------------------------------------
 *
 * publications.c
 *	  Published tables, and the changes that they have missed.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/partition.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "convert.h"
#include "store/publications.h"

enum
{
	PUBLICATION_RELATION,
	PUBLICATION_SERVER,
	PUBLICATION_OWNER,
	PUBLICATION_TOPIC,
	PUBLICATION_FORMAT,
	PUBLICATION_TOMBSTONES,
	PUBLICATION_KEY,
	PUBLICATION_FOLLOWS_KEY,
	PUBLICATION_LAYOUT,
	PUBLICATION_LAST_COLUMN_ID,
	PUBLICATION_FOLLOWS_COLUMNS,
	PUBLICATION_TRUNCATED_AT,
	PUBLICATION_ROWS_SENT,
	PUBLICATION_PREVIOUS_CHUNK,
	PUBLICATION_LAST_CHUNK,
	PUBLICATION_ERROR
};
enum
{
	GAP_REASON = 2
};

const char *const event_format_names[] = {"json", "avro", "debezium", "row"};

static uint64 change_count = 1;
static Oid catalog;

static void
count_change(Datum unused, Oid relid)
{
	if (!OidIsValid(relid) || relid == catalog)
		change_count++;
}

uint64
publications_change_count(void)
{
	return change_count;
}

bool
publications_exist(void)
{
	static uint64 checked_at;
	static bool exist;
	Oid table;
	uint64 seen;
	TableScan scan;

	if (checked_at == change_count)
		return exist;
	if (!tables_are_updated())
		return false;

	table = table_lock(TABLE_PUBLICATIONS, AccessShareLock);
	if (!OidIsValid(catalog))
		CacheRegisterRelcacheCallback(count_change, 0);
	catalog = table;
	seen = change_count;
	scan_prepare(&scan, TABLE_PUBLICATIONS, VIEW_LATEST, AccessShareLock);
	exist = scan_next(&scan);
	scan_end(&scan);

	/* A restore adds rows without a word, so only a yes can be kept. */
	checked_at = exist ? seen : 0;
	return exist;
}

void
publication_scan(TableScan *scan, TableId table, LOCKMODE mode, Oid relation)
{
	scan_prepare(scan, table, VIEW_LATEST, mode);
	scan_where(scan, PUBLICATION_RELATION, BTEqualStrategyNumber, F_OIDEQ,
			   ObjectIdGetDatum(relation));
}

static TablePublication *
current_publication(const TableScan *scan)
{
	const Datum *values = scan->values;
	const char *format = TextDatumGetCString(values[PUBLICATION_FORMAT]);
	const char *error = TextDatumGetCString(values[PUBLICATION_ERROR]);
	TablePublication *publication = palloc(sizeof(TablePublication));

	*publication = (TablePublication){
		.relation = DatumGetObjectId(values[PUBLICATION_RELATION]),
		.server = *DatumGetUUIDP(values[PUBLICATION_SERVER]),
		.owner = DatumGetObjectId(values[PUBLICATION_OWNER]),
		.topic =
			utf8_from_cstring(TextDatumGetCString(values[PUBLICATION_TOPIC])),
		.has_tombstones = DatumGetBool(values[PUBLICATION_TOMBSTONES]),
		.key = strings_from_array(values[PUBLICATION_KEY]),
		.follows_primary_key = DatumGetBool(values[PUBLICATION_FOLLOWS_KEY]),
		.last_column_id = DatumGetInt32(values[PUBLICATION_LAST_COLUMN_ID]),
		.follows_new_columns =
			DatumGetBool(values[PUBLICATION_FOLLOWS_COLUMNS]),
		.truncated_at = DatumGetInt64(values[PUBLICATION_TRUNCATED_AT]),
		.rows_sent = DatumGetInt64(values[PUBLICATION_ROWS_SENT]),
		.chunks = {*DatumGetUUIDP(values[PUBLICATION_PREVIOUS_CHUNK]),
				   *DatumGetUUIDP(values[PUBLICATION_LAST_CHUNK])},
		.error = error[0] ? error : NULL};
	for (EventFormat each = 0; each < N_EVENT_FORMATS; each++)
		if (strcmp(format, event_format_names[each]) == 0)
			publication->format = each;
	(void) layout_parse(TextDatumGetCString(values[PUBLICATION_LAYOUT]),
						&publication->layout);
	return publication;
}

TablePublication *
publication_read(Oid relation)
{
	TablePublication *publication;
	TableScan scan;

	publication_scan(&scan, TABLE_PUBLICATIONS, AccessShareLock, relation);
	publication = scan_next(&scan) ? current_publication(&scan) : NULL;
	scan_end(&scan);
	return publication;
}

TablePublication *
publication_covering(Oid relation)
{
	TablePublication *publication;

	/* One that is being detached still counts. */
	while ((publication = publication_read(relation)) == NULL &&
		   get_rel_relispartition(relation))
		relation = get_partition_parent(relation, true);
	return publication;
}

List *
publications_read_all(void)
{
	List *publications = NIL;
	TableScan scan;

	scan_prepare(&scan, TABLE_PUBLICATIONS, VIEW_LATEST, AccessShareLock);
	while (scan_next(&scan))
		publications = lappend(publications, current_publication(&scan));
	scan_end(&scan);
	return publications;
}

void
publication_lock(Oid relation)
{
	LockDatabaseObject(table_lock(TABLE_PUBLICATIONS, RowExclusiveLock),
					   relation, 0, ExclusiveLock);
}

void
publication_write_progress(const TablePublication *publication)
{
	Datum values[] = {
		ObjectIdGetDatum(publication->relation),
		UUIDPGetDatum(&publication->server),
		ObjectIdGetDatum(publication->owner),
		CStringGetTextDatum(cstring_from_utf8_string(publication->topic)),
		CStringGetTextDatum(event_format_names[publication->format]),
		BoolGetDatum(publication->has_tombstones),
		array_from_strings(publication->key),
		BoolGetDatum(publication->follows_primary_key),
		CStringGetTextDatum(layout_format(&publication->layout)),
		Int32GetDatum(publication->last_column_id),
		BoolGetDatum(publication->follows_new_columns),
		Int64GetDatum(publication->truncated_at),
		Int64GetDatum(publication->rows_sent),
		UUIDPGetDatum(&publication->chunks[0]),
		UUIDPGetDatum(&publication->chunks[1]),
		CStringGetTextDatum(publication->error ? publication->error : ""),
	};
	TableScan scan;

	publication_scan(&scan, TABLE_PUBLICATIONS, RowExclusiveLock,
					 publication->relation);
	scan_upsert(&scan, values, NULL);
}

static void
announce_change(void)
{
	CacheInvalidateRelcacheByRelid(
		table_lock(TABLE_PUBLICATIONS, AccessShareLock));
	CommandCounterIncrement();
}

void
publication_write(const TablePublication *publication)
{
	publication_write_progress(publication);
	announce_change();
}

static void
delete_rows(TableId table, Oid relation)
{
	TableScan scan;

	publication_scan(&scan, table, RowExclusiveLock, relation);
	(void) scan_delete_rest(&scan, NO_LIMIT);
}

void
publication_delete(Oid relation)
{
	delete_rows(TABLE_PUBLICATIONS, relation);
	delete_rows(TABLE_GAPS, relation);
	delete_rows(TABLE_RANGES, relation);
	announce_change();
}

void
publications_move(const pg_uuid_t *from, const pg_uuid_t *to)
{
	ListCell *cell;

	foreach(cell, publications_exist() ? publications_read_all() : NIL)
	{
		TablePublication *publication = lfirst(cell);

		if (!uuid_equal(&publication->server, from))
			continue;
		publication_lock(publication->relation);
		if ((publication = publication_read(publication->relation)) == NULL)
			continue;
		publication->server = *to;
		publication_write(publication);
	}
}

char *
gap_reason(Oid relation)
{
	char *reason;
	TableScan scan;

	publication_scan(&scan, TABLE_GAPS, AccessShareLock, relation);
	reason =
		scan_next(&scan) ? TextDatumGetCString(scan.values[GAP_REASON]) : NULL;
	scan_end(&scan);
	return reason;
}

/* Each has an id of its own, so that writers never wait for each other. */
void
gap_add(Oid relation, const char *reason)
{
	pg_uuid_t id;

	if (gap_reason(relation) != NULL)
		return;
	uuid_generate_ordered(&id);
	table_add_row(TABLE_GAPS,
				  (Datum[]){ObjectIdGetDatum(relation), UUIDPGetDatum(&id),
							CStringGetTextDatum(reason)},
				  NULL);
}

void
gaps_delete(Oid relation)
{
	delete_rows(TABLE_GAPS, relation);
}
