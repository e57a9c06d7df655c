/*-------------------------------------------------------------------------
 *
 * parked.c
 *	  Messages that wait in the database behind a failing one of their key.
 *
 * relay/receive/parking.c has the protocol.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "store/parked.h"
#include "store/record.h"

enum
{
	PARKED_SUBSCRIPTION,
	PARKED_PARTITION,
	PARKED_BATCH_INDEX,
	PARKED_LEDGER,
	PARKED_ENTRY,
	PARKED_PUBLISH_TIME,
	PARKED_KEY,
	PARKED_NUMBER,
	PARKED_SIZE,
	PARKED_FORMAT,
	PARKED_SCHEMA_VERSION,
	PARKED_RECORD
};

/* A row's other columns, its header and its index entries. */
#define ROW_OVERHEAD 220

void
parked_add(ParkedMessage *parked)
{
	const MessageId *id = &parked->id;
	ByteBuffer record = {0};
	Datum stored;

	record_put(&record, 0, &parked->message);
	parked->size = record.len + ROW_OVERHEAD;
	stored = varlena_from_bytes(buffer_bytes(&record));
	buffer_free(&record);

	table_add_row(TABLE_PARKED,
				  (Datum[]){
					  [PARKED_SUBSCRIPTION] = PointerGetDatum(id->subscription),
					  [PARKED_PARTITION] = Int32GetDatum(id->partition),
					  [PARKED_BATCH_INDEX] = UInt32GetDatum(id->batch_index),
					  [PARKED_LEDGER] = UInt64GetDatum(id->position.ledger),
					  [PARKED_ENTRY] = UInt64GetDatum(id->position.entry),
					  [PARKED_PUBLISH_TIME] = UInt64GetDatum(id->publish_time),
					  [PARKED_KEY] = Int64GetDatum(parked->key),
					  [PARKED_NUMBER] = Int64GetDatum(parked->number),
					  [PARKED_SIZE] = Int32GetDatum(parked->size),
					  [PARKED_FORMAT] = Int16GetDatum(JOURNAL_FORMAT),
					  [PARKED_SCHEMA_VERSION] =
						  varlena_from_bytes(parked->schema_version),
					  [PARKED_RECORD] = stored,
				  },
				  NULL);
	pfree(DatumGetPointer(stored));
}

static void
scan_subscription(TableScan *scan, LOCKMODE mode, const void *subscription)
{
	scan_prepare(scan, TABLE_PARKED, VIEW_LATEST, mode);
	scan_where_uuid(scan, PARKED_SUBSCRIPTION, subscription);
}

static void
scan_partition(TableScan *scan, LOCKMODE mode, const void *subscription,
			   int32 partition)
{
	scan_subscription(scan, mode, subscription);
	scan_where(scan, PARKED_PARTITION, BTEqualStrategyNumber, F_INT4EQ,
			   Int32GetDatum(partition));
}

static void
where_equal(TableScan *scan, int column, int64 value)
{
	scan_where(scan, column, BTEqualStrategyNumber, F_INT8EQ,
			   Int64GetDatum(value));
}

static void
scan_entry(TableScan *scan, LOCKMODE mode, const MessageId *id)
{
	scan_partition(scan, mode, id->subscription, id->partition);
	where_equal(scan, PARKED_LEDGER, id->position.ledger);
	where_equal(scan, PARKED_ENTRY, id->position.entry);
	where_equal(scan, PARKED_PUBLISH_TIME, id->publish_time);
}

static void
scan_message(TableScan *scan, LOCKMODE mode, const MessageId *id)
{
	scan_entry(scan, mode, id);
	scan_where(scan, PARKED_BATCH_INDEX, BTEqualStrategyNumber, F_INT4EQ,
			   UInt32GetDatum(id->batch_index));
}

void
parked_scan_for(TableScan *scan, const MessageId *id)
{
	scan_message(scan, AccessShareLock, id);
}

void
parked_scan_key(TableScan *scan, const pg_uuid_t *subscription, int64 key,
				int64 after_number)
{
	scan_subscription(scan, AccessShareLock, subscription);
	scan->by_second_index = true;
	where_equal(scan, PARKED_KEY, key);
	scan_where(scan, PARKED_NUMBER, BTGreaterStrategyNumber, F_INT8GT,
			   Int64GetDatum(after_number));
}

void
parked_scan_later_keys(TableScan *scan, const pg_uuid_t *subscription,
					   int64 key)
{
	scan_subscription(scan, AccessShareLock, subscription);
	scan->by_second_index = true;
	scan_where(scan, PARKED_KEY, BTGreaterStrategyNumber, F_INT8GT,
			   Int64GetDatum(key));
}

static Position
position_of(const TableScan *scan)
{
	return (Position){DatumGetUInt64(scan->values[PARKED_LEDGER]),
					  DatumGetUInt64(scan->values[PARKED_ENTRY])};
}

void
parked_get_header(const TableScan *scan, ParkedMessage *parked)
{
	const Datum *values = scan->values;

	memcpy(parked->id.subscription, DatumGetUUIDP(values[PARKED_SUBSCRIPTION]),
		   UUID_LEN);
	parked->id.partition = DatumGetInt32(values[PARKED_PARTITION]);
	parked->id.batch_index = DatumGetUInt32(values[PARKED_BATCH_INDEX]);
	parked->id.position = position_of(scan);
	parked->id.publish_time = DatumGetUInt64(values[PARKED_PUBLISH_TIME]);
	parked->key = DatumGetInt64(values[PARKED_KEY]);
	parked->number = DatumGetInt64(values[PARKED_NUMBER]);
	parked->size = DatumGetInt32(values[PARKED_SIZE]);
}

bool
parked_get_contents(const TableScan *scan, ParkedMessage *parked)
{
	static ByteBuffer scratch;
	ByteReader record = {bytes_of_varlena(scan->values[PARKED_RECORD]),
						 DatumGetInt16(scan->values[PARKED_FORMAT]) !=
							 JOURNAL_FORMAT};
	uint32 no_topic;

	parked->schema_version =
		bytes_of_varlena(scan->values[PARKED_SCHEMA_VERSION]);
	return record_take(&record, &no_topic, &parked->message, &scratch);
}

void
parked_visit_entry(const MessageId *id, ParkedVisitor visit, void *arg)
{
	TableScan scan;

	scan_entry(&scan, AccessShareLock, id);
	while (scan_next(&scan))
		visit(arg, DatumGetUInt32(scan.values[PARKED_BATCH_INDEX]),
			  scan_row_xmin(&scan));
	scan_end(&scan);
}

bool
parked_delete_range(const pg_uuid_t *subscription, int32 partition,
					Position start, Position end, uint64 since_ms, int limit)
{
	TableScan scan;
	int n_deleted = 0;

	scan_partition(&scan, RowExclusiveLock, subscription, partition);
	scan_where(&scan, PARKED_LEDGER, BTGreaterEqualStrategyNumber, F_INT8GE,
			   UInt64GetDatum(start.ledger));
	while (n_deleted < limit && scan_next(&scan) &&
		   position_compare(position_of(&scan), end) < 0)
		if (position_compare(position_of(&scan), start) >= 0 &&
			DatumGetUInt64(scan.values[PARKED_PUBLISH_TIME]) >= since_ms)
			n_deleted += scan_try_delete(&scan);
	scan_end(&scan);
	return n_deleted == limit;
}

static bool
next_row(TableScan *scan)
{
	return tables_are_updated() && scan_next(scan);
}

static bool
finds_a_row(TableScan *scan)
{
	bool found = next_row(scan);

	scan_end(scan);
	return found;
}

bool
parked_exists(const MessageId *id)
{
	TableScan scan;

	scan_message(&scan, AccessShareLock, id);
	return finds_a_row(&scan);
}

bool
parked_exist(const pg_uuid_t *subscription)
{
	TableScan scan;

	scan_subscription(&scan, AccessShareLock, subscription);
	return finds_a_row(&scan);
}

int32
parked_delete(const MessageId *id)
{
	TableScan scan;
	int32 size = 0;

	scan_message(&scan, RowExclusiveLock, id);
	if (next_row(&scan) && scan_try_delete(&scan))
		size = DatumGetInt32(scan.values[PARKED_SIZE]);
	scan_end(&scan);
	return size;
}

int64
parked_delete_all(const pg_uuid_t *subscription)
{
	TableScan scan;

	scan_subscription(&scan, RowExclusiveLock, subscription);
	return tables_are_updated() ? scan_delete_rest(&scan, NO_LIMIT) : 0;
}

Position
parked_lowest(const pg_uuid_t *subscription, int32 partition, Position position)
{
	TableScan scan;

	scan_partition(&scan, AccessShareLock, subscription, partition);
	if (next_row(&scan) && position_compare(position_of(&scan), position) < 0)
		position = position_of(&scan);
	scan_end(&scan);
	return position;
}

/* A redriven letter stays in any case, as it would if it were not parked. */
void
parked_move(const pg_uuid_t *from, const pg_uuid_t *to, TimestampTz since)
{
	uint64 since_ms = Max(unix_ms_from_timestamp(since), 0);
	TableScan scan;

	scan_subscription(&scan, RowExclusiveLock, from);
	while (next_row(&scan))
	{
		ParkedMessage parked;

		parked_get_header(&scan, &parked);
		scan.values[PARKED_SUBSCRIPTION] = UUIDPGetDatum(to);
		if (parked.id.publish_time >= since_ms ||
			message_id_is_redriven(&parked.id))
			scan_update(&scan);
		else
			(void) scan_try_delete(&scan);
	}
	scan_end(&scan);
}
