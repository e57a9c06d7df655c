/*-------------------------------------------------------------------------
 *
 * store.c
 *	  Stand-ins for the extension's tables, on the model of a database.
 *
 * No session's transaction stays open, so a scan sees only committed rows, and
 * none that is being deleted.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "ipc/order.h"
#include "relay/loop/wal_wait.h"
#include "relay/receive/acks.h"
#include "relay/send/commit_group.h"
#include "relay/send/journal_update.h"
#include "simulation/planted.h"
#include "simulation/receiving.h"
#include "simulation/store.h"
#include "store/blocked.h"
#include "store/bookmark.h"
#include "store/inbox.h"
#include "store/tables.h"

#define MAX_GROUP_ROWS 12

/* More than any topic's allowance. */
#define HEAVY_BYTES (100 * 1024 * 1024)

/* The loop has one scan open at a time, and fills one group. */
static RowSet unscanned;
static int scanned;
static int group_limit;

void
journal_scan_in_order(TableScan *scan, ScanView view, const pg_uuid_t *server,
					  int64 from)
{
	unscanned = database_journal(host_database()) & ~rows_below(from);
}

bool
scan_next(TableScan *scan)
{
	if (unscanned == 0)
		return false;
	scanned = __builtin_ctzll(unscanned);
	unscanned &= ~BIT(scanned);
	return true;
}

void
scan_end(TableScan *scan)
{
}

bool
scan_row_is_visible(TableScan *scan, Snapshot snapshot)
{
	return true;
}

bool
scan_row_is_being_deleted(const TableScan *scan)
{
	return false;
}

void
journal_get_header(const TableScan *scan, JournalRow *row)
{
	*row = (JournalRow){.order_number = ORDER_NUMBER(scanned),
						.id.data = {scanned},
						.n_messages = row_contents(scanned)->n_messages,
						.n_bytes =
							row_contents(scanned)->is_heavy ? HEAVY_BYTES : 0,
						.ticket = row_ticket(scanned)};
}

List *
store_topic_names(uint64_t topics)
{
	List *names = NIL;

	if (topics & PARTITIONS)
		names = lappend(names, (char *) parent_name(1));
	if ((topics & BIT(0)) &&
		(names == NIL || !is_planted(PLANT_ONE_TOPIC_BLOCKED)))
		names = lappend(names, (char *) parent_name(0));
	return names;
}

void
journal_get_topics(const TableScan *scan, JournalRow *row)
{
	row->topics = store_topic_names(row_topics(scanned));
}

void
journal_free_sends(JournalRow *row)
{
}

int64
journal_last_order_number(const pg_uuid_t *server)
{
	return 0; /* the model's numbers never start over */
}

BacklogSize
journal_size(const pg_uuid_t *server)
{
	return (BacklogSize){0};
}

void
order_number_skip_past(int64 number)
{
}

int64
order_number_next(void)
{
	return ORDER_NUMBER(rows_count());
}

int64
order_number_horizon(void)
{
	return order_number_next();
}

bool
doubts_exist(void)
{
	return host_database()->settled->in_doubt != 0;
}

bool
doubt_exists(const JournalRow *row)
{
	return (host_database()->settled->in_doubt & BIT(row->id.data[0])) != 0;
}

void
doubt_describe(const JournalRow *row, Failure *failure)
{
	*failure = (Failure){.sqlstate = ERRCODE_DATA_EXCEPTION};
}

void
blocked_topics_clear(const pg_uuid_t *server)
{
}

void
blocked_topics_add(const pg_uuid_t *server, const BlockedTopicRow *blocked)
{
}

bool
tables_exist(void)
{
	return true;
}

void
inbox_visit_entry(const MessageId *id,
				  void (*visit)(void *arg, const Claim *claim), void *arg)
{
	MessageSet members = subscription_members(id->position.entry);

	if (is_planted(PLANT_INBOX_UNREAD))
		return;
	for_each_bit(row, host_database()->committed)
		for_each_bit(message, row_contents(row)->claims & members)
			visit(arg,
				  &(Claim){message % MAX_MEMBERS, true, ORDER_NUMBER(row)});
}

Position
inbox_floor(const pg_uuid_t *subscription, int32 partition)
{
	return (Position){0, 0}; /* nothing is pruned */
}

static Bytes
acks_of(RowSet rows)
{
	return messages_to_ids(
		is_planted(PLANT_ROW_ACKS_DROPPED) ? 0 : rows_claims(rows));
}

bool
bookmark_read(const pg_uuid_t *server, StoredBookmark *bookmark)
{
	const Settled *settled = host_database()->settled;

	*bookmark =
		(StoredBookmark){settled->epoch, settled->is_superseded,
						 settled->bookmark.position, settled->bookmark.stamp};
	return bookmark->stamp != 0;
}

bool
journal_update_delivered(const Server *server, Bytes ids, Bookmark bookmark,
						 List *subscriptions, bool *found_any)
{
	Database *database = host_database();
	Settled *settled = database_settle(database);
	RowSet rows =
		rows_from_ids(ids) & database_journal(database) & ~settled->unverified;

	if (subscriptions != NIL)
		acks_queue_row(subscriptions, acks_of(rows));
	*found_any |= rows != 0;
	settled->delivered |= rows;
	settled->in_doubt &= ~rows;
	if (bookmark.stamp == 0)
		return true;
	settled->bookmark = bookmark;
	settled->epoch = database->writer.epoch;

	/* Without any bookmark, a wiped history would look like a new one. */
	if (database->durable->bookmark.stamp == 0 &&
		!is_planted(PLANT_FIRST_BOOKMARK_UNFLUSHED))
		database_flush(database);
	return true;
}

bool
journal_update_in_doubt(const Server *server, Bytes ids, int64 below,
						bool is_gap)
{
	Database *database = host_database();
	Settled *settled = database_settle(database);
	RowSet rows = database_journal(database) &
				  (ids.data != NULL ? rows_from_ids(ids) : rows_below(below));

	rows = rows_with_messages(rows);
	if (!is_gap)
		settled->unverified |= rows & ~settled->in_doubt;
	settled->in_doubt |= rows;
	database_flush(database);
	return true;
}

CommitGroup *
commit_group_create(void)
{
	group_limit = draw_between(1, MAX_GROUP_ROWS);
	return world_alloc0(sizeof(CommitGroup));
}

JournalRow *
commit_group_read_row(const CommitGroup *group, const TableScan *scan,
					  const JournalRow *row)
{
	JournalRow *copy = palloc(sizeof(JournalRow));

	*copy = *row;
	copy->acks = acks_of(BIT(row->id.data[0]));
	wal_flush_commit(row->order_number);
	return copy;
}

void
commit_group_add_row(CommitGroup *group, JournalRow *row)
{
	Assert(group->rows == NIL || commit_group_last_row(group)->order_number <
									 row->order_number); /* I2 */
	group->rows = lappend(group->rows, row);
	group->n_messages += row->n_messages;
	group->is_full |= list_length(group->rows) >= group_limit;
}

void
commit_group_seal(CommitGroup *group)
{
	group->ids = palloc(sizeof(pg_uuid_t) * list_length(group->rows));
	for (int i = 0; i < list_length(group->rows); i++)
		group->ids[i] = ((JournalRow *) list_nth(group->rows, i))->id;
	group->durable_at = wal_flushed_lsn();
}

Bytes
commit_group_ids(const CommitGroup *group)
{
	return (Bytes){group->ids->data,
				   sizeof(pg_uuid_t) * list_length(group->rows)};
}

void
commit_group_free(CommitGroup *group)
{
}

/* Only the arguments of a report use this, and nothing is reported. */
char *
uuid_format(const pg_uuid_t *uuid, char text[UUID_TEXT_SIZE])
{
	abort();
}
