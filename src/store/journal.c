/*-------------------------------------------------------------------------
 *
 * journal.c
 *	  The journal: committed operations that await delivery.
 *
 * Sessions insert, the relay deletes, and nobody updates.  That is why
 * sessions may look rows up without an MVCC snapshot, and so without predicate
 * locks that would set serializable senders against each other.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heaptoast.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/toast_internals.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "compat.h"
#include "convert.h"
#include "store/journal.h"
#include "store/record.h"
#include "store/schemas.h"

enum
{
	JOURNAL_SERVER,
	JOURNAL_ORDER_NUMBER,
	JOURNAL_ID,
	JOURNAL_COMMITTED_AT,
	JOURNAL_MESSAGES,
	JOURNAL_BYTES,
	JOURNAL_PARTS,
	JOURNAL_OWNER,
	JOURNAL_FORMAT_VERSION,
	JOURNAL_TOPICS,
	JOURNAL_ACKS,
	JOURNAL_SENDS,
	JOURNAL_TICKET
};
enum
{
	PARTS_ID,
	PARTS_SERVER,
	PARTS_PART,
	PARTS_SENDS
};

static Datum
topics_to_array(List *topics)
{
	Datum *names = palloc(sizeof(Datum) * list_length(topics));
	ListCell *cell;

	foreach(cell, topics)
		names[foreach_current_index(cell)] =
			CStringGetTextDatum(cstring_from_utf8_string(lfirst(cell)));
	return PointerGetDatum(construct_array(names, list_length(topics), TEXTOID,
										   -1, false, TYPALIGN_INT));
}

/*
 * The columns are stored uncompressed, for pglz costs far more than it saves.
 * LZ4 saves more in TOAST and WAL than it costs, and reading undoes it unasked.
 * This frees the value if it returns another.
 */
static Datum
compressed(Datum value)
{
#ifdef USE_LZ4
	struct varlena *plain = (struct varlena *) DatumGetPointer(value);
	Datum result;

	if (VARSIZE(plain) < TOAST_TUPLE_THRESHOLD)
		return value;
	result = toast_compress_datum(value, TOAST_LZ4_COMPRESSION);
	if (DatumGetPointer(result) == NULL)
		return value;
	pfree(plain);
	return result;
#else
	return value;
#endif
}

static Datum
sends_datum(const JournalRow *row)
{
	size_t size = VARHDRSZ + row->schemas.len + row->sends.len;
	char *sends = palloc(size);

	SET_VARSIZE(sends, size);
	if (row->schemas.len > 0)
		memcpy(VARDATA(sends), row->schemas.data, row->schemas.len);
	if (row->sends.len > 0)
		memcpy(VARDATA(sends) + row->schemas.len, row->sends.data,
			   row->sends.len);
	return PointerGetDatum(sends);
}

void
journal_insert(const JournalRow *row)
{
	Datum values[] = {
		[JOURNAL_SERVER] = UUIDPGetDatum(&row->server),
		[JOURNAL_ORDER_NUMBER] = Int64GetDatum(row->order_number),
		[JOURNAL_ID] = UUIDPGetDatum(&row->id),
		[JOURNAL_COMMITTED_AT] = TimestampTzGetDatum(row->committed_at),
		[JOURNAL_MESSAGES] = Int64GetDatum(row->n_messages),
		[JOURNAL_BYTES] = Int64GetDatum(row->n_bytes),
		[JOURNAL_PARTS] = Int32GetDatum(row->n_parts),
		[JOURNAL_FORMAT_VERSION] =
			Int16GetDatum(row->schemas.len > 0 ? JOURNAL_FORMAT_WITH_SCHEMAS
											   : JOURNAL_FORMAT),
		[JOURNAL_OWNER] = ObjectIdGetDatum(row->owner),
		[JOURNAL_TOPICS] = topics_to_array(row->topics),
		[JOURNAL_ACKS] = compressed(varlena_from_bytes(row->acks)),
		[JOURNAL_SENDS] = compressed(sends_datum(row)),
		[JOURNAL_TICKET] = UInt64GetDatum(row->ticket),
	};

	table_add_row(TABLE_JOURNAL, values, NULL);
}

void
journal_insert_part(const JournalRow *row, int32 part, Bytes sends)
{
	Datum values[] = {UUIDPGetDatum(&row->id), UUIDPGetDatum(&row->server),
					  Int32GetDatum(part),
					  compressed(varlena_from_bytes(sends))};

	table_add_row(TABLE_PARTS, values, NULL);
	pfree(DatumGetPointer(values[PARTS_SENDS]));
}

static Bytes
copy_bytes(Datum datum)
{
	return bytes_of_varlena(PointerGetDatum(PG_DETOAST_DATUM_COPY(datum)));
}

/* The parts and the doubts are keyed alike. */
static void
scan_dependents(TableScan *scan, TableId table, LOCKMODE mode,
				const JournalRow *row)
{
	scan_prepare(scan, table, VIEW_COMMITTED, mode);
	scan_where_uuid(scan, PARTS_ID, &row->id);
	scan_where_uuid(scan, PARTS_SERVER, &row->server);
}

Bytes
journal_read_part(const JournalRow *row, int32 part)
{
	TableScan scan;
	Bytes sends = {0};

	scan_dependents(&scan, TABLE_PARTS, AccessShareLock, row);
	scan_where(&scan, PARTS_PART, BTEqualStrategyNumber, F_INT4EQ,
			   Int32GetDatum(part));
	if (scan_next(&scan))
		sends = copy_bytes(scan.values[PARTS_SENDS]);
	scan_end(&scan);
	return sends;
}

void
journal_delete_parts(const JournalRow *row)
{
	TableScan scan;

	scan_dependents(&scan, TABLE_PARTS, RowExclusiveLock, row);
	(void) scan_delete_rest(&scan, NO_LIMIT);
}

void
journal_scan_in_order(TableScan *scan, ScanView view, const pg_uuid_t *server,
					  int64 from)
{
	scan_prepare(scan, TABLE_JOURNAL, view, AccessShareLock);
	scan_where_uuid(scan, JOURNAL_SERVER, server);
	scan_where(scan, JOURNAL_ORDER_NUMBER, BTGreaterEqualStrategyNumber,
			   F_INT8GE, Int64GetDatum(from));
}

void
journal_scan_by_id(TableScan *scan, LOCKMODE mode, const pg_uuid_t *id,
				   const pg_uuid_t *server)
{
	scan_prepare(scan, TABLE_JOURNAL, VIEW_COMMITTED, mode);
	scan->by_second_index = true;
	scan_where_uuid(scan, JOURNAL_ID, id);
	if (server != NULL)
		scan_where_uuid(scan, JOURNAL_SERVER, server);
}

/* Counting the rows of prepared transactions, and dead ones. */
int64
journal_last_order_number(const pg_uuid_t *server)
{
	TableScan scan;
	int64 last = 0;

	journal_scan_in_order(&scan, VIEW_ALL, server, 0);
	scan.direction = BackwardScanDirection;
	if (scan_next(&scan))
		last = DatumGetInt64(scan.values[JOURNAL_ORDER_NUMBER]);
	scan_end(&scan);
	return last;
}

int64
journal_count(const pg_uuid_t *server)
{
	TableScan scan;
	journal_scan_in_order(&scan, VIEW_COMMITTED, server, 0);
	return scan_count_rest(&scan);
}

BacklogSize
journal_size(const pg_uuid_t *server)
{
	TableScan scan;
	BacklogSize size = {0};

	journal_scan_in_order(&scan, VIEW_DIRTY, server, 0);
	for (; scan_next(&scan); size.n_rows++)
		size.n_bytes += DatumGetInt64(scan.values[JOURNAL_BYTES]);
	scan_end(&scan);
	return size;
}

/* For a journal that is being dropped, and has lost its indexes already. */
bool
journal_has_rows(Oid relid)
{
	Relation relation = table_open(relid, AccessShareLock);
	SysScanDesc scan =
		systable_beginscan(relation, InvalidOid, false, SnapshotSelf, 0, NULL);
	bool has_rows = systable_getnext(scan) != NULL;

	systable_endscan(scan);
	table_close(relation, NoLock);
	return has_rows;
}

void
journal_get_header(const TableScan *scan, JournalRow *row)
{
	memset(row, 0, sizeof(JournalRow));
	row->server = *DatumGetUUIDP(scan->values[JOURNAL_SERVER]);
	row->order_number = DatumGetInt64(scan->values[JOURNAL_ORDER_NUMBER]);
	row->id = *DatumGetUUIDP(scan->values[JOURNAL_ID]);
	row->committed_at = DatumGetTimestampTz(scan->values[JOURNAL_COMMITTED_AT]);
	row->n_messages = DatumGetInt64(scan->values[JOURNAL_MESSAGES]);
	row->n_bytes = DatumGetInt64(scan->values[JOURNAL_BYTES]);
	row->n_parts = DatumGetInt32(scan->values[JOURNAL_PARTS]);
	row->owner = DatumGetObjectId(scan->values[JOURNAL_OWNER]);
	row->format = DatumGetInt16(scan->values[JOURNAL_FORMAT_VERSION]);
	row->ticket = DatumGetUInt64(scan->values[JOURNAL_TICKET]);
}

void
journal_get_topics(const TableScan *scan, JournalRow *row)
{
	Datum *names;
	int n_names;

	deconstruct_array(DatumGetArrayTypeP(scan->values[JOURNAL_TOPICS]), TEXTOID,
					  -1, false, TYPALIGN_INT, &names, NULL, &n_names);
	for (int i = 0; i < n_names; i++)
		row->topics = lappend(
			row->topics,
			unconstify(char *,
					   utf8_from_cstring(TextDatumGetCString(names[i]))));
}

void
journal_get_acks(const TableScan *scan, JournalRow *row)
{
	row->acks = copy_bytes(scan->values[JOURNAL_ACKS]);
}

void
journal_get_sends(const TableScan *scan, JournalRow *row)
{
	Bytes all = copy_bytes(scan->values[JOURNAL_SENDS]);
	size_t size = row->format == JOURNAL_FORMAT_WITH_SCHEMAS
					  ? sizeof(uint64) * list_length(row->topics)
					  : 0;

	row->schemas = (Bytes){all.data, size <= all.len ? size : 0};
	row->sends =
		(Bytes){all.data + row->schemas.len, all.len - row->schemas.len};
}

/* The copy has a header of four bytes, since detoasting expands a short one. */
void
journal_free_sends(JournalRow *row)
{
	if (row->schemas.data != NULL)
		pfree(unconstify(uint8_t *, row->schemas.data) - VARHDRSZ);
	row->schemas = row->sends = (Bytes){0};
}

bool
journal_format_is_known(const JournalRow *row)
{
	return row->format == JOURNAL_FORMAT ||
		   (row->format == JOURNAL_FORMAT_WITH_SCHEMAS && row->schemas.len > 0);
}

uint64
journal_written_as(const JournalRow *row, int topic_number)
{
	ByteReader reader = {row->schemas};

	(void) reader_take(&reader, sizeof(uint64) * topic_number);
	return row->schemas.len > 0 ? reader_u64(&reader) : WRITTEN_AS_BYTES;
}

bool
journal_try_delete(TableScan *scan, const JournalRow *row, bool may_be_in_doubt)
{
	TableScan dependents;

	if (!scan_try_delete(scan))
		return false;

	if (row->n_parts > 0)
		journal_delete_parts(row);
	if (may_be_in_doubt)
	{
		scan_dependents(&dependents, TABLE_DOUBTS, RowExclusiveLock, row);
		(void) scan_delete_rest(&dependents, NO_LIMIT);
	}
	return true;
}
