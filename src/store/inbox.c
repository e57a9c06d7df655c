/*-------------------------------------------------------------------------
 *
 * inbox.c
 *	  The inbox: one claim for each acknowledged message.
 *
 * A claim is a row under a unique key, inserted in the acknowledging
 * transaction.  So it commits with that transaction's other rows, and of two
 * transactions at most one gets it; that, and not the broker, is what makes an
 * acknowledgement happen once.
 *
 * Claims cannot be kept for ever.  Pruning raises a floor in the transaction
 * that deletes them, and a session reads the floor only after it has claimed.
 * It therefore meets either the old claim or the new floor.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/subtrans.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "store/inbox.h"
#include "store/subscription.h"
#include "store/tables.h"

enum
{
	INBOX_SUBSCRIPTION,
	INBOX_PARTITION,
	INBOX_BATCH_INDEX,
	INBOX_LEDGER,
	INBOX_ENTRY,
	INBOX_PUBLISH_TIME,
	INBOX_COLUMNS
};
enum
{
	FLOORS_SUBSCRIPTION,
	FLOORS_PARTITION,
	FLOORS_LEDGER,
	FLOORS_ENTRY
};

/* Claims that are inserted together share a WAL record for each page. */
#define CLAIMS_AT_ONCE 100

#define SUBSCRIPTIONS_PER_SWEEP 100

/* Both tables begin with these two columns. */
static void
scan_partition(TableScan *scan, TableId table, ScanView view, LOCKMODE mode,
			   const void *subscription, int32 partition)
{
	scan_prepare(scan, table, view, mode);
	scan_where_uuid(scan, INBOX_SUBSCRIPTION, subscription);
	scan_where(scan, INBOX_PARTITION, BTEqualStrategyNumber, F_INT4EQ,
			   Int32GetDatum(partition));
}

static void
scan_entry(TableScan *scan, LOCKMODE mode, const MessageId *id)
{
	scan_partition(scan, TABLE_INBOX, VIEW_DIRTY, mode, id->subscription,
				   id->partition);
	scan_where(scan, INBOX_LEDGER, BTEqualStrategyNumber, F_INT8EQ,
			   UInt64GetDatum(id->position.ledger));
	scan_where(scan, INBOX_ENTRY, BTEqualStrategyNumber, F_INT8EQ,
			   UInt64GetDatum(id->position.entry));
	scan_where(scan, INBOX_PUBLISH_TIME, BTEqualStrategyNumber, F_INT8EQ,
			   UInt64GetDatum(id->publish_time));
}

static void
scan_message(TableScan *scan, LOCKMODE mode, const MessageId *id)
{
	scan_entry(scan, mode, id);
	scan_where(scan, INBOX_BATCH_INDEX, BTEqualStrategyNumber, F_INT4EQ,
			   UInt32GetDatum(id->batch_index));
}

static bool
is_own_claim(const TableScan *scan)
{
	return TransactionIdIsCurrentTransactionId(
		HeapTupleHeaderGetXmin(scan->tuple->t_data));
}

/* The index saw another claim when we inserted "mine": whose is it? */
static ClaimResult
judge_collision(Relation inbox, const MessageId *id, ItemPointer mine)
{
	ClaimResult result = CLAIM_MADE; /* if the rival has since aborted */
	TableScan scan;

	scan_message(&scan, RowExclusiveLock, id);
	while (result != CLAIM_REPEATED && scan_next(&scan))
		if (!ItemPointerEquals(&scan.tuple->t_self, mine))
			result = is_own_claim(&scan) ? CLAIM_REPEATED : CLAIM_CONFLICT;
	scan_end(&scan);

	if (result != CLAIM_MADE)
		simple_heap_delete(inbox, mine);
	return result;
}

/*
 * As for a deferred constraint: insert anyway, and return false if the key may
 * be taken.
 */
static bool
index_claim(Relation inbox, List *indexes, TupleTableSlot *claim)
{
	IndexInfo index_info = {.type = T_IndexInfo}; /* which btree ignores */
	bool is_unique = true;
	ListCell *cell;

	slot_getallattrs(claim);
	foreach(cell, indexes)
	{
		Relation index = lfirst(cell);
		Form_pg_index form = index->rd_index;
		Datum key[INDEX_MAX_KEYS];
		bool nulls[INDEX_MAX_KEYS] = {0};

		for (int i = 0; i < form->indnatts; i++)
			key[i] = claim->tts_values[form->indkey.values[i] - 1];
		if (form->indisready &&
			!index_insert(index, key, nulls, &claim->tts_tid, inbox,
						  form->indisunique ? UNIQUE_CHECK_PARTIAL
											: UNIQUE_CHECK_NO,
						  false, &index_info))
			is_unique &= !form->indisunique;
	}
	return is_unique;
}

static void
store_claim(TupleTableSlot *slot, const MessageId *id)
{
	Datum *values = ExecClearTuple(slot)->tts_values;

	values[INBOX_SUBSCRIPTION] = PointerGetDatum(id->subscription);
	values[INBOX_PARTITION] = Int32GetDatum(id->partition);
	values[INBOX_BATCH_INDEX] = UInt32GetDatum(id->batch_index);
	values[INBOX_LEDGER] = UInt64GetDatum(id->position.ledger);
	values[INBOX_ENTRY] = UInt64GetDatum(id->position.entry);
	values[INBOX_PUBLISH_TIME] = UInt64GetDatum(id->publish_time);
	memset(slot->tts_isnull, 0, sizeof(bool) * INBOX_COLUMNS);
	ExecStoreVirtualTuple(slot);
}

static void
insert_claims(Relation inbox, TupleTableSlot **slots, const MessageId *ids,
			  int n_ids)
{
	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < n_ids; i++)
		store_claim(slots[i], &ids[i]);
	table_multi_insert(inbox, slots, n_ids, GetCurrentCommandId(true), 0, NULL);
}

void
inbox_claim(const MessageId *ids, int n_ids, ClaimResult *results)
{
	MemoryContext memory = AllocSetContextCreate(
		CurrentMemoryContext, "pg_pulsar claims", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);
	Relation inbox = table_use(TABLE_INBOX, RowExclusiveLock);
	TupleTableSlot *slots[CLAIMS_AT_ONCE];
	int n_slots = Min(n_ids, CLAIMS_AT_ONCE);
	List *indexes = NIL;
	ListCell *cell;

	/* There is more than one during REINDEX CONCURRENTLY. */
	foreach(cell, RelationGetIndexList(inbox))
		indexes =
			lappend(indexes, index_open(lfirst_oid(cell), RowExclusiveLock));
	for (int i = 0; i < n_slots; i++)
		slots[i] = table_slot_create(inbox, NULL);

	/* Going on after a conflict could make the rival fail too. */
	for (int i = 0; i < n_ids && (i == 0 || results[i - 1] != CLAIM_CONFLICT);
		 i++)
	{
		TupleTableSlot *claim = slots[i % n_slots];

		if (i % n_slots == 0)
			insert_claims(inbox, slots, &ids[i], Min(n_slots, n_ids - i));
		results[i] = index_claim(inbox, indexes, claim)
						 ? CLAIM_MADE
						 : judge_collision(inbox, &ids[i], &claim->tts_tid);
	}

	for (int i = 0; i < n_slots; i++)
		ExecDropSingleTupleTableSlot(slots[i]);
	foreach(cell, indexes)
		index_close(lfirst(cell), NoLock);
	table_close(inbox, NoLock);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(memory);
}

void
inbox_unclaim(const MessageId *id)
{
	TableScan scan;

	/* A row cannot be deleted by the command that inserted it. */
	CommandCounterIncrement();
	scan_message(&scan, RowExclusiveLock, id);
	while (scan_next(&scan))
		if (is_own_claim(&scan))
			(void) scan_try_delete(&scan);
	scan_end(&scan);
}

static void
visit_claims(TableScan *scan, ClaimVisitor visit, void *arg)
{
	while (scan_next(scan))
	{
		Claim claim = {DatumGetUInt32(scan->values[INBOX_BATCH_INDEX]),
					   !TransactionIdIsValid(scan->dirty.xmin),
					   scan_row_xmin(scan)};

		if (!claim.committed)
			claim.xid = SubTransGetTopmostTransaction(claim.xid);
		visit(arg, &claim);
	}
	scan_end(scan);
}

void
inbox_visit_entry(const MessageId *id, ClaimVisitor visit, void *arg)
{
	TableScan scan;

	scan_entry(&scan, AccessShareLock, id);
	visit_claims(&scan, visit, arg);
}

void
inbox_visit_message(const MessageId *id, ClaimVisitor visit, void *arg)
{
	TableScan scan;

	scan_message(&scan, AccessShareLock, id);
	visit_claims(&scan, visit, arg);
}

List *
inbox_list_redriven(const pg_uuid_t *subscription, int limit)
{
	List *ids = NIL;
	TableScan scan;

	scan_partition(&scan, TABLE_INBOX, VIEW_LATEST, AccessShareLock,
				   subscription, NOT_PARTITIONED);
	scan_where(&scan, INBOX_LEDGER, BTEqualStrategyNumber, F_INT8EQ,
			   Int64GetDatum(REDRIVEN_LEDGER));
	while (list_length(ids) < limit && scan_next(&scan))
	{
		MessageId *id = palloc(sizeof(MessageId));

		*id = (MessageId){
			.position = {REDRIVEN_LEDGER,
						 DatumGetUInt64(scan.values[INBOX_ENTRY])},
			.publish_time = DatumGetUInt64(scan.values[INBOX_PUBLISH_TIME]),
			.partition = NOT_PARTITIONED,
			.batch_index = DatumGetUInt32(scan.values[INBOX_BATCH_INDEX])};
		memcpy(id->subscription, subscription, UUID_LEN);
		ids = lappend(ids, id);
	}
	scan_end(&scan);
	return ids;
}

void
inbox_prune_redriven(const MessageId *id)
{
	TableScan scan;

	Assert(message_id_is_redriven(id));
	scan_message(&scan, RowExclusiveLock, id);
	scan.view = VIEW_LATEST;
	(void) scan_delete_rest(&scan, NO_LIMIT);
}

Position
inbox_floor(const pg_uuid_t *subscription, int32 partition)
{
	TableScan scan;
	Position floor = {0, 0};

	scan_partition(&scan, TABLE_FLOORS, VIEW_LATEST, AccessShareLock,
				   subscription, partition);
	if (scan_next(&scan))
		floor = (Position){DatumGetUInt64(scan.values[FLOORS_LEDGER]),
						   DatumGetUInt64(scan.values[FLOORS_ENTRY])};
	scan_end(&scan);
	return floor;
}

Position
inbox_end(const pg_uuid_t *subscription, int32 partition)
{
	TableScan scan;
	Position end = {0, 0};

	scan_partition(&scan, TABLE_INBOX, VIEW_LATEST, AccessShareLock,
				   subscription, partition);
	scan.direction = BackwardScanDirection;
	if (scan_next(&scan))
		end = (Position){DatumGetUInt64(scan.values[INBOX_LEDGER]),
						 DatumGetUInt64(scan.values[INBOX_ENTRY]) + 1};
	scan_end(&scan);
	return end;
}

bool
inbox_prune(const pg_uuid_t *subscription, int32 partition, Position floor,
			int limit)
{
	Datum values[] = {UUIDPGetDatum(subscription), Int32GetDatum(partition),
					  UInt64GetDatum(floor.ledger),
					  UInt64GetDatum(floor.entry)};
	TableScan scan;
	int n_deleted = 0;

	scan_partition(&scan, TABLE_INBOX, VIEW_LATEST, RowExclusiveLock,
				   subscription, partition);
	while (n_deleted < limit && scan_next(&scan))
	{
		Position position = {DatumGetUInt64(scan.values[INBOX_LEDGER]),
							 DatumGetUInt64(scan.values[INBOX_ENTRY])};

		if (position_compare(position, floor) >= 0)
			break;
		n_deleted += scan_try_delete(&scan);
	}
	scan_end(&scan);

	if (n_deleted > 0 &&
		position_compare(floor, inbox_floor(subscription, partition)) > 0)
	{
		scan_partition(&scan, TABLE_FLOORS, VIEW_LATEST, RowExclusiveLock,
					   subscription, partition);
		scan_upsert(&scan, values, NULL);
	}
	return n_deleted == limit;
}

/* Step "id" to the next subscription that has claims. */
static bool
next_subscription(pg_uuid_t *id)
{
	pg_uuid_t previous = *id;
	TableScan scan;
	bool found;

	scan_prepare(&scan, TABLE_INBOX, VIEW_LATEST, AccessShareLock);
	scan_where(&scan, INBOX_SUBSCRIPTION, BTGreaterStrategyNumber, F_UUID_GT,
			   UUIDPGetDatum(&previous));
	found = scan_next(&scan);
	if (found)
		*id = *DatumGetUUIDP(scan.values[INBOX_SUBSCRIPTION]);
	scan_end(&scan);
	return found;
}

bool
inbox_sweep_dropped(pg_uuid_t *last, int limit)
{
	for (int i = 0; i < SUBSCRIPTIONS_PER_SWEEP; i++)
	{
		pg_uuid_t id = *last;
		SubscriptionDef def;
		TableScan scan;

		if (!next_subscription(&id))
		{
			*last = (pg_uuid_t){{0}};
			break;
		}
		if (!subscription_by_id(&id, &def))
		{
			scan_prepare(&scan, TABLE_INBOX, VIEW_LATEST, RowExclusiveLock);
			scan_where_uuid(&scan, INBOX_SUBSCRIPTION, &id);
			limit -= scan_delete_rest(&scan, limit);
		}
		if (limit == 0)
			return true;
		*last = id;
	}
	return false;
}
