/*-------------------------------------------------------------------------
 *
 * snapshot.c
 *	  The background worker that sends the rows of one role's published tables.
 *
 * What is left of a snapshot is stored as ranges of keys.  Each transaction of
 * this worker takes a chunk from those that are due:
 *
 * 1. It locks the chunk's rows FOR SHARE, and sends them.  A writer of one of
 *    those either has committed, and then we have its change, or commits after
 *    us.  So the journal has the two in the right order.
 * 2. It never waits for a row.  Those that are locked become ranges of their
 *    own, for a little later.
 * 3. What is left of the ranges commits with the messages.  So after a crash or
 *    a failover, the snapshot goes on where it was.
 *
 * A chunk waits until the last but one has been delivered, which keeps both the
 * backlog small and the relay busy.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "executor/spi.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "convert.h"
#include "ipc/channel.h"
#include "publish/row_query.h"
#include "relay/snapshot_workers.h"
#include "store/journal.h"
#include "store/table_keys.h"
#include "worker/identity.h"
#include "xact/state.h"

#define CHUNK_ROWS 5000
#define CHUNK_BYTES (4 * 1024 * 1024)
/* Each takes a query, while the rows of earlier ones stay locked. */
#define CHUNK_RANGES 500

#define SKIPPED_RETRY_MS 100
#define FAILED_RETRY_MS 2000
#define LONGEST_SLEEP_MS 500

/* After this long, it gives way to another role's tables. */
#define TURN_MS 2000

typedef struct Chunk
{
	const EventPlan *plan;
	List *last_key; /* that has been visited */
	KeyRange
		skipped; /* the run of locked rows that is growing, if it has bounds */
	int n_visited;
	int n_sent;
	bool is_full;
} Chunk;

extern PGDLLEXPORT void pg_pulsar_snapshot_main(Datum unused);

/* Shorter than any usual deadlock_timeout, so that it is we who give way. */
static const char *const worker_settings[][2] = {
	{"lock_timeout", "100ms"},
	{"default_transaction_isolation", "read committed"},
	{"default_transaction_read_only", "off"},
	{"jit", "off"},
};

static void
end_skipped_run(Chunk *chunk)
{
	if (chunk->skipped.lower != NIL)
		range_add(&chunk->skipped);
	chunk->skipped.lower = NIL;
}

static bool
visit_row(void *arg, List *key, const Row *row)
{
	Chunk *chunk = arg;

	chunk->last_key = key;
	chunk->is_full = ++chunk->n_visited >= CHUNK_ROWS;
	if (row == NULL)
	{
		if (chunk->skipped.lower == NIL)
			chunk->skipped.lower = key;
		chunk->skipped.upper = key;
		return true;
	}
	end_skipped_run(chunk);
	event_send(chunk->plan, OP_READ, NULL, row);
	chunk->n_sent++;
	chunk->is_full |=
		outbox_size(txn_find_outbox(&chunk->plan->publication->server)) >=
		CHUNK_BYTES;
	return !chunk->is_full;
}

static KeyRange
range_by_present_key(const KeyRange *stored, Relation table)
{
	KeyRange range = *stored;
	bool is_deferrable;

	range.columns = unique_key_of(table, &is_deferrable);
	if (range.columns == NIL)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg(
				 "a snapshot needs a primary key, or a unique index of columns that are not null")));
	if (!strings_equal(range.columns, stored->columns))
		range.lower = range.upper = NIL;
	return range;
}

static void
send_range(Chunk *chunk, Relation table, const KeyRange *stored)
{
	KeyRange range = range_by_present_key(stored, table);
	bool is_done;

	chunk->skipped = range;
	chunk->skipped.lower = NIL;
	chunk->skipped.includes_lower = true;
	chunk->skipped.due_at = time_after_ms(SKIPPED_RETRY_MS);

	is_done = rows_visit_range(chunk->plan, table, &range,
							   CHUNK_ROWS - chunk->n_visited, visit_row, chunk);
	end_skipped_run(chunk);
	range_delete(stored);
	if (!is_done)
	{
		range.lower = chunk->last_key;
		range.includes_lower = false;
		range_add(&range);
	}
}

/* Returns false if it has only found rows to be locked still. */
static bool
send_chunk(TablePublication *publication, Relation table, List *ranges)
{
	Chunk chunk = {event_plan_create(publication, table)};
	const char *problem = event_plan_problem(chunk.plan);
	int nest_level = NewGUCNestLevel();

	if (problem != NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg_internal("%s", problem)));
	(void) events_fix_settings();
	for (int i = 0; i < list_length(ranges) && !chunk.is_full; i++)
		send_range(&chunk, table, list_nth(ranges, i));
	AtEOXact_GUC(true, nest_level);

	if (chunk.n_sent > 0)
	{
		publication->chunks[0] = publication->chunks[1];
		publication->chunks[1] = txn_state()->id;
	}
	publication->rows_sent += chunk.n_sent;
	publication->error = NULL;
	publication_write_progress(publication);
	return chunk.n_sent > 0 || chunk.n_visited == 0 ||
		   ((KeyRange *) linitial(ranges))->upper == NIL;
}

static bool
is_in_backlog(const TablePublication *publication, const pg_uuid_t *id)
{
	TableScan scan;

	journal_scan_by_id(&scan, AccessShareLock, id, &publication->server);
	return scan_count_rest(&scan) > 0;
}

/* After an error they go one by one, so that its range holds up no other. */
static List *
due_ranges(const TablePublication *publication, int limit)
{
	if (publication == NULL || publication->owner != GetUserId() ||
		is_in_backlog(publication, &publication->chunks[0]))
		return NIL;
	return ranges_due(publication->relation, GetCurrentTimestamp(),
					  publication->error != NULL ? 1 : limit);
}

static void
begin_xact(void)
{
	identity_start_transaction();
	PushActiveSnapshot(GetTransactionSnapshot());
	if (!tables_are_updated())
		proc_exit(0);
	if (SPI_connect() != SPI_OK_CONNECT)
		elog(ERROR, "could not connect to SPI");
}

static void
commit_xact(void)
{
	(void) SPI_finish();
	PopActiveSnapshot();
	CommitTransactionCommand();
}

/* Returns false if there was nothing to do just now. */
static bool
advance(Oid relation, const char *error)
{
	Relation table = NULL;
	TablePublication *publication = NULL;
	List *ranges = NIL;
	bool has_advanced = false;

	begin_xact();
	if (due_ranges(publication_read(relation), 1) != NIL &&
		(table = try_table_open(relation, RowShareLock)) != NULL)
	{
		publication_lock(relation);
		publication = publication_read(relation);
		ranges = due_ranges(publication, CHUNK_RANGES);
	}
	if (ranges != NIL && error == NULL)
		has_advanced = send_chunk(publication, table, ranges);
	else if (ranges != NIL)
	{
		KeyRange *range = linitial(ranges);

		range_delete(range);
		range->due_at = time_after_ms(FAILED_RETRY_MS);
		range_add(range);
		publication->error = error;
		publication_write_progress(publication);
	}
	if (table != NULL)
		table_close(table, NoLock);
	commit_xact();
	return has_advanced;
}

/* "error" is one to record, in place of sending a chunk. */
static bool
try_to_advance(Oid relation, const char *error)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorData *volatile caught = NULL;
	volatile bool has_advanced = false;

	PG_TRY();
	{
		has_advanced = advance(relation, error);
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		MemoryContextSwitchTo(caller);
		caught = CopyErrorData();
		FlushErrorState();
		AbortCurrentTransaction();
		RESUME_INTERRUPTS();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);

	if (caught != NULL && error == NULL && !error_is_of_timing(caught))
		(void) try_to_advance(relation, caught->message);
	return has_advanced;
}

/* Its own tables that have ranges; and whether another role's have any. */
static List *
list_work(bool *others_wait)
{
	MemoryContext caller = CurrentMemoryContext;
	List *own = NIL;
	ListCell *cell;

	begin_xact();
	MemoryContextSwitchTo(caller);
	*others_wait = false;
	foreach(cell, ranges_list_relations())
	{
		const TablePublication *publication =
			publication_read(lfirst_oid(cell));

		if (publication != NULL && publication->owner == GetUserId())
			own = lappend_oid(own, lfirst_oid(cell));
		else
			*others_wait = true;
	}
	commit_xact();
	MemoryContextSwitchTo(caller);
	return own;
}

void
pg_pulsar_snapshot_main(Datum unused)
{
	MemoryContext round_memory = AllocSetContextCreate(
		TopMemoryContext, "pg_pulsar round", ALLOCSET_DEFAULT_SIZES);
	TimestampTz turn_ends_at = time_after_ms(TURN_MS);
	SnapshotWorkerArgs args;
	int sleep_ms = 0;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	memcpy(&args, MyBgworkerEntry->bgw_extra, sizeof(args));
	identity_connect(args.database, args.role);
	for (int i = 0; i < lengthof(worker_settings); i++)
		SetConfigOption(worker_settings[i][0], worker_settings[i][1], PGC_SUSET,
						PGC_S_OVERRIDE);

	for (;;)
	{
		bool has_advanced = false;
		bool others_wait;
		List *relations;
		ListCell *cell;

		MemoryContextSwitchTo(round_memory);
		MemoryContextReset(round_memory);
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}
		if ((relations = list_work(&others_wait)) == NIL)
			proc_exit(0);
		foreach(cell, relations)
			has_advanced |= try_to_advance(lfirst_oid(cell), NULL);
		pgstat_report_stat(false);
		if (others_wait && GetCurrentTimestamp() > turn_ends_at)
			proc_exit(0);

		sleep_ms = has_advanced
					   ? 0
					   : Min(sleep_ms + 1 + sleep_ms / 4, LONGEST_SLEEP_MS);
		session_sleep_until(time_after_ms(sleep_ms));
	}
}
