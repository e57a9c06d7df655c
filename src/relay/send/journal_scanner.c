/*-------------------------------------------------------------------------
 *
 * journal_scanner.c
 *	  Choosing which of a server's journal rows are delivered next.
 *
 * Rows go in the order of their numbers, as one snapshot shows them, but for
 * those that have to wait; see topic_order.c.  A row with a lower number may
 * still commit later, but then no transaction that has committed so far can
 * have depended on it.
 *
 * A scan starts where the last one left off, so that it passes neither the
 * dead rows of past deliveries nor the waiting ones again.  That point never
 * moves past a number that a running transaction has drawn.  The scan goes
 * back only for rows that there is a reason to look at again.  Among those are
 * always the rows of prepared transactions, which may stay for days.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "convert.h"
#include "ipc/order.h"
#include "relay/loop/loop.h"
#include "relay/send/journal_scanner.h"
#include "store/blocked.h"

#define DISCARD_POLL_MS 100
#define UNCOMMITTED_POLL_MS 1000
/* A prepared transaction can discard a row that holds topics, with no news. */
#define WAKE_ALL_MS 5000

#define UNBATCHED_MS (5 * 60 * 1000)

/* This leaves the journal loop room for others; see MAX_DELIVERIES. */
#define MAX_HEAVY_GROUPS 8

/* A scan stops after deferring this many rows, since the next passes them. */
#define MAX_DEFERRED_ROWS 1000

/* What follows a discarded row is likely to be refused as well. */
#define ROWS_AFTER_DISCARD 16

/* One scan of the journal. */
typedef struct Scan
{
	JournalScanner *scanner;
	StageLookup is_staged;
	RowOffer offer; /* NULL unless the group's delivery has begun */
	void *arg;
	Snapshot snapshot;
	bool any_doubts;
	bool may_be_heavy;
	BlockedXact *retried; /* or NULL */

	TableScan table;
	CommitGroup *group;
	bool saw_rows;
	int n_deferred;
	ByteBuffer undecided; /* the numbers of rows for the next scan too */
} Scan;

void
journal_scanner_init(JournalScanner *scanner, MemoryContext memory,
					 const Server *server)
{
	*scanner = (JournalScanner){.server = server, .row_limit = PG_INT32_MAX};
	blocked_init(&scanner->blocked, memory);
	paces_init(&scanner->paces, memory);
	topic_order_init(&scanner->order, memory, &scanner->blocked,
					 &scanner->paces);
}

void
journal_scanner_free(JournalScanner *scanner)
{
	topic_order_free(&scanner->order);
}

void
scanner_wake(JournalScanner *scanner)
{
	scanner->scan_at = 0;
}

void
scanner_start_over(JournalScanner *scanner, bool retry_now)
{
	if (retry_now)
		blocked_retry_all(&scanner->blocked);
	scanner->blocked.has_changed |= !topic_order_is_empty(&scanner->order);
	topic_order_wake_all(&scanner->order);
	scanner_wake(scanner);
}

bool
scanner_is_awake(const JournalScanner *scanner)
{
	return loop_is_due(scanner->scan_at);
}

bool
scanner_has_work(const JournalScanner *scanner)
{
	/* Ask each, since asking is what sets the timer. */
	bool has_retries = blocked_has_work(&scanner->blocked);
	bool wakes_all = !topic_order_is_empty(&scanner->order) &&
					 loop_is_due(scanner->wake_all_at);

	return scanner_is_awake(scanner) || has_retries || wakes_all;
}

/* ---- What becomes of a group ---- */

static void
add_group(JournalScanner *scanner, CommitGroup *group)
{
	MemoryContext caller = MemoryContextSwitchTo(scanner->order.memory);

	group->taken_at = loop_time;
	scanner->groups = lappend(scanner->groups, group);
	MemoryContextSwitchTo(caller);
}

void
scanner_add_stage(JournalScanner *scanner, CommitGroup *group)
{
	topic_order_use(&scanner->order, commit_group_first_row(group), group);
	add_group(scanner, group);
}

/*
 * If the broker does not say which message it refuses, narrow that down.  A
 * topic's size limit applies to a whole batch, so first try without batching;
 * then halve the group until one row is left.
 */
void
scanner_refused(JournalScanner *scanner, const CommitGroup *group,
				const Refusal *refusal)
{
	const JournalRow *row = refusal->row;
	int n_rows = list_length(group->rows);

	if (row == NULL && group->unbatched && n_rows == 1)
		row = commit_group_first_row(group);

	/* An earlier row of this group has just been refused too. */
	if (row != NULL && topic_order_has_earlier(&scanner->order, row))
		return;

	if (row != NULL)
	{
		blocked_add(&scanner->blocked, row, &refusal->failure)->unbatched =
			group->unbatched;
		topic_order_hold(&scanner->order, row);
	}
	else if (!group->unbatched)
		scanner->unbatched_until = loop_time + MS_TO_USECS(UNBATCHED_MS);
	else
		scanner->row_limit = n_rows / 2;
}

void
scanner_delayed(JournalScanner *scanner, CommitGroup *group,
				const Failure *reason)
{
	if (reason->sqlstate == group->delay.sqlstate &&
		(reason->sqlstate == 0 ||
		 strcmp(group->delay.message, reason->message) == 0))
		return;
	group->delay = *reason;
	scanner->blocked.has_changed = true;
	loop_run_again();
}

static void
release_topics(JournalScanner *scanner, CommitGroup *group, bool is_delivered)
{
	topic_order_release(&scanner->order, group, is_delivered);
	topic_order_wake_deferred(&scanner->order);
	group->delay.sqlstate = 0;
	scanner_wake(scanner);
}

/* A row may be blocked, and its retry be due, before its group is given up. */
static void
resume_retries(JournalScanner *scanner, const CommitGroup *group)
{
	ListCell *cell;

	foreach(cell, group->rows)
	{
		BlockedXact *xact = blocked_find(
			&scanner->blocked, ((JournalRow *) lfirst(cell))->order_number);

		if (xact != NULL && xact->retry_at == DT_NOEND)
			blocked_retry_now(&scanner->blocked, xact);
	}
}

void
scanner_give_up(JournalScanner *scanner, CommitGroup *group)
{
	resume_retries(scanner, group);
	if (!group->is_uncommitted)
		topic_order_rescan(&scanner->order,
						   commit_group_first_row(group)->order_number,
						   commit_group_last_row(group)->order_number);
	release_topics(scanner, group, false);
	scanner_deleted(scanner, group);
}

void
scanner_delivered(JournalScanner *scanner, CommitGroup *group)
{
	BlockedXact *retried = blocked_find(
		&scanner->blocked, commit_group_first_row(group)->order_number);

	if (retried != NULL)
		blocked_remove(&scanner->blocked, retried);
	if (scanner->row_limit < PG_INT32_MAX / 2)
		scanner->row_limit *= 2;
	release_topics(scanner, group, true);
}

void
scanner_deleted(JournalScanner *scanner, CommitGroup *group)
{
	scanner->groups = list_delete_ptr(scanner->groups, group);
	scanner_wake(scanner);
}

/* ---- Scanning ---- */

static int
compare_with_row(const void *number, const void *cell)
{
	int64 a = *(const int64 *) number;
	int64 b =
		((const JournalRow *) lfirst((const ListCell *) cell))->order_number;

	return (a > b) - (a < b);
}

bool
scanner_has_taken(const JournalScanner *scanner, int64 order_number)
{
	ListCell *cell;

	foreach(cell, scanner->groups)
	{
		const List *rows = ((CommitGroup *) lfirst(cell))->rows;

		if (bsearch(&order_number, list_head(rows), list_length(rows),
					sizeof(ListCell), compare_with_row) != NULL)
			return true;
	}
	return false;
}

static void
scan_again(Scan *scan, const JournalRow *row, int after_ms)
{
	buffer_put(&scan->undecided, &row->order_number, sizeof(int64));
	scan->scanner->scan_at =
		Min(scan->scanner->scan_at, loop_wake_in_ms(after_ms));
}

static void
add_row(Scan *scan, JournalRow *copy)
{
	commit_group_add_row(scan->group, copy);
	topic_order_use(&scan->scanner->order, copy, scan->group);
	scan->group->is_full |=
		list_length(scan->group->rows) >= scan->scanner->row_limit;
}

static void
take_row(Scan *scan, const JournalRow *row)
{
	add_row(scan, commit_group_read_row(scan->group, &scan->table, row));
}

/* If earlier rows are free to go, its retry stays due. */
static void
visit_blocked_row(Scan *scan, const JournalRow *row, BlockedXact *xact)
{
	JournalScanner *scanner = scan->scanner;
	bool must_wait = topic_order_row_must_wait(&scanner->order, row, NULL);

	if (!must_wait)
		topic_order_hold(&scanner->order, row);
	if (xact != scan->retried || scan->group->rows != NIL)
		return;

	if (scanner_has_taken(scanner, row->order_number))
		xact->retry_at = DT_NOEND;
	else if (must_wait || scan_row_is_being_deleted(&scan->table))
		blocked_put_off_retry(&scanner->blocked, xact);
	else if (!blocked_add_if_in_doubt(&scanner->blocked, row))
	{
		take_row(scan, row);
		scan->group->is_full = scanner->just_retried = true;
		scan->group->unbatched = xact->unbatched;
		xact->retry_at = DT_NOEND;
	}
}

/* Returns false if the row has to begin the next group. */
static bool
visit_free_row(Scan *scan, const JournalRow *row)
{
	TopicOrder *order = &scan->scanner->order;
	bool goes_alone = scan->is_staged(scan->arg, row->ticket);

	if (goes_alone && scan->group->rows != NIL)
		return false;
	if (goes_alone ||
		topic_order_row_fits(order, row, scan->group, scan->may_be_heavy))
	{
		take_row(scan, row);
		scan->group->is_full |= goes_alone;
		return true;
	}
	if (row->topics == NIL)
		scan_again(scan, row, 0);
	topic_order_defer(order, row);
	return true;
}

/* Likewise. */
static bool
visit_joining_row(Scan *scan, const JournalRow *row)
{
	CommitGroup *group = scan->group;
	JournalRow *copy;

	if (row->order_number < commit_group_last_row(group)->order_number ||
		scan->is_staged(scan->arg, row->ticket) ||
		!topic_order_row_may_join(&scan->scanner->order, row, group))
		return false;

	copy = commit_group_read_row(group, &scan->table, row);
	if (!scan->offer(scan->arg, copy))
		return false;
	add_row(scan, copy);
	group->joined_at = loop_time;
	return true;
}

/* Likewise. */
static bool
visit_row(Scan *scan, JournalRow *row)
{
	JournalScanner *scanner = scan->scanner;
	BlockedXact *xact = blocked_find(&scanner->blocked, row->order_number);

	/* Logical replication's COMMIT PREPARED would not wake us. */
	if (!scan_row_is_visible(&scan->table, scan->snapshot))
	{
		scan_again(scan, row, UNCOMMITTED_POLL_MS);
		return true;
	}
	if (xact == NULL && scanner_has_taken(scanner, row->order_number))
		return true;

	journal_get_topics(&scan->table, row);
	if (xact != NULL)
		visit_blocked_row(scan, row, xact);
	else if (topic_order_row_must_wait(&scanner->order, row, scan->group))
		return true;
	else if (scan_row_is_being_deleted(&scan->table))
	{
		topic_order_hold(&scanner->order, row);
		scan_again(scan, row, DISCARD_POLL_MS);
	}
	else if (scan->any_doubts &&
			 blocked_add_if_in_doubt(&scanner->blocked, row))
		topic_order_hold(&scanner->order, row);
	else
		return scan->offer ? visit_joining_row(scan, row)
						   : visit_free_row(scan, row);
	return true;
}

static int64
next_to_visit(JournalScanner *scanner, int64 position)
{
	int64 again = topic_order_advance(&scanner->order, position);

	return Min(again, Max(position, scanner->scan_from));
}

/* A dirty scan, since the rows of prepared transactions show in no other. */
static void
begin_at(Scan *scan, int64 position)
{
	journal_scan_in_order(&scan->table, VIEW_DIRTY, &scan->scanner->server->id,
						  position);
}

/* Returns true if the scan had to begin anew, past "position". */
static bool
skip_unwanted(Scan *scan, int64 position)
{
	int64 next = next_to_visit(scan->scanner, position);

	if (next == position)
		return false;
	scan_end(&scan->table);
	begin_at(scan, next);
	return true;
}

/* Returns the number before which it stopped; PG_INT64_MAX at the end. */
static int64
visit_rows(Scan *scan)
{
	MemoryContext row_memory = AllocSetContextCreate(
		CurrentMemoryContext, "pg_pulsar row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = CurrentMemoryContext;
	int64 end = PG_INT64_MAX;

	begin_at(scan, next_to_visit(scan->scanner, 0));
	while (end == PG_INT64_MAX && scan_next(&scan->table))
	{
		int n_rows = list_length(scan->group->rows);
		JournalRow row;

		scan->saw_rows = true;
		journal_get_header(&scan->table, &row);
		if (skip_unwanted(scan, row.order_number))
			continue;

		MemoryContextSwitchTo(row_memory);
		if (!visit_row(scan, &row))
			end = row.order_number;
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_memory);

		if (scan->may_be_heavy && scan->scanner->order.deferred != NIL)
			scan->n_deferred += list_length(scan->group->rows) == n_rows;
		if (scan->group->is_full || scan->n_deferred >= MAX_DEFERRED_ROWS)
			end = Min(end, row.order_number + 1);

		/* Only dead rows may follow, and the scan would not stop at those. */
		if (end == PG_INT64_MAX)
			(void) skip_unwanted(scan, row.order_number + 1);
	}
	scan_end(&scan->table);
	MemoryContextDelete(row_memory);
	return end;
}

/* Returns false if it has stopped before the end. */
static bool
scan_journal(Scan *scan)
{
	JournalScanner *scanner = scan->scanner;
	int64 horizon = order_number_horizon();
	int64 end;

	scanner->scan_at = DT_NOEND;
	scan->snapshot = RegisterSnapshot(GetLatestSnapshot());
	end = visit_rows(scan);
	UnregisterSnapshot(scan->snapshot);

	topic_order_end_scan(&scanner->order, end);
	scanner->scan_from = Max(scanner->scan_from, Min(horizon, end));
	for (size_t n = scan->undecided.len / sizeof(int64); n > 0; n--)
	{
		int64 number = ((const int64 *) scan->undecided.data)[n - 1];

		topic_order_rescan(&scanner->order, number, number);
	}
	buffer_free(&scan->undecided);

	if (end != PG_INT64_MAX ||
		(scan->may_be_heavy && scanner->order.deferred != NIL))
		scanner_wake(scanner);
	if (scan->may_be_heavy)
		topic_order_wake_deferred(&scanner->order);

	if (scanner->blocked.has_changed)
	{
		topic_order_store(&scanner->order, scanner->server);
		scanner->blocked.has_changed = false;
		waiters_need_answers = true;
	}
	return end == PG_INT64_MAX;
}

static bool
is_in_journal(const JournalScanner *scanner, const BlockedXact *xact)
{
	TableScan scan;
	JournalRow row = {0};

	journal_scan_in_order(&scan, VIEW_DIRTY, &scanner->server->id,
						  xact->order_number);
	if (scan_next(&scan))
		journal_get_header(&scan, &row);
	scan_end(&scan);
	return row.order_number == xact->order_number;
}

/* This is also how we learn that a blocked transaction has been discarded. */
static BlockedXact *
choose_retry(JournalScanner *scanner)
{
	BlockedXact *xact;

	while ((xact = blocked_next_to_retry(&scanner->blocked)) != NULL &&
		   !is_in_journal(scanner, xact))
	{
		topic_order_wake(&scanner->order, &xact->row);
		blocked_remove(&scanner->blocked, xact);
		scanner->row_limit = Min(scanner->row_limit, ROWS_AFTER_DISCARD);
	}

	/* However many retries are due, they get only every other delivery. */
	if (xact == NULL || scanner->just_retried)
		return NULL;
	topic_order_rescan(&scanner->order, xact->order_number, xact->order_number);
	return xact;
}

static int
count_heavy_groups(const JournalScanner *scanner)
{
	int n_heavy = 0;
	ListCell *cell;

	foreach(cell, scanner->groups)
	{
		const CommitGroup *group = lfirst(cell);

		n_heavy += group->is_heavy && group->topics != NIL;
	}
	return n_heavy;
}

CommitGroup *
scanner_next_group(JournalScanner *scanner, StageLookup is_staged, void *arg,
				   bool *journal_is_empty)
{
	Scan scan = {.scanner = scanner,
				 .is_staged = is_staged,
				 .arg = arg,
				 .any_doubts = doubts_exist(),
				 .may_be_heavy = count_heavy_groups(scanner) < MAX_HEAVY_GROUPS,
				 .retried = choose_retry(scanner),
				 .group = commit_group_create()};

	if (loop_time >= scanner->wake_all_at)
	{
		topic_order_wake_all(&scanner->order);
		scanner->wake_all_at = loop_time + MS_TO_USECS(WAKE_ALL_MS);
	}
	scanner->just_retried = false;
	(void) scan_journal(&scan);
	*journal_is_empty = !scan.saw_rows && scanner->groups == NIL &&
						topic_order_is_empty(&scanner->order);
	if (scan.group->rows == NIL)
	{
		commit_group_free(scan.group);
		return NULL;
	}
	scan.group->unbatched |= loop_time < scanner->unbatched_until;
	commit_group_seal(scan.group);
	add_group(scanner, scan.group);
	return scan.group;
}

bool
scanner_extend_group(JournalScanner *scanner, CommitGroup *group,
					 StageLookup is_staged, RowOffer offer, void *arg)
{
	Scan scan = {.scanner = scanner,
				 .is_staged = is_staged,
				 .offer = offer,
				 .arg = arg,
				 .any_doubts = doubts_exist(),
				 .group = group};
	bool has_taken_all = scan_journal(&scan);

	commit_group_seal(group);
	return has_taken_all;
}
