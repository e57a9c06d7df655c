/*-------------------------------------------------------------------------
 *
 * journal_update.c
 *	  Recording in the database what has become of journal rows.
 *
 * Most of these commits do not wait for their flush.  If a crash undoes one, it
 * undoes the new bookmark too, and recovery finds the same things out again.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"

#include "ipc/relays.h"
#include "ipc/reports.h"
#include "relay/loop/loop.h"
#include "relay/receive/acks.h"
#include "relay/send/journal_update.h"
#include "store/blocked.h"
#include "store/bookmark.h"
#include "store/history.h"

#define DISCARD_POLL_MS 100

static void
store_bookmark(const Server *server, Bookmark bookmark, bool superseded)
{
	bookmark_write(&server->id,
				   &(StoredBookmark){server->epoch, superseded,
									 bookmark.position, bookmark.stamp});
}

/*
 * A witness does not settle a doubt about whether a commit reached its topics.
 */
static bool
find_delivered(TableScan *scan, JournalRow *row, bool any_doubts)
{
	if (!scan_next(scan))
		return false;
	journal_get_header(scan, row);
	return !any_doubts || !doubt_outlasts_witness(row);
}

/* The row's acknowledgements must have been read. */
static void
count_as_sent(const JournalRow *row, TimestampTz now, SentTotals *sent)
{
	sent->n_messages += row->n_messages;
	sent->n_bytes += row->n_bytes - row->acks.len;
	sent->delivery_us +=
		Max((double) now - row->committed_at, 0) * row->n_messages;
}

bool
journal_update_delivered(const Server *server, Bytes ids, Bookmark bookmark,
						 List *subscriptions, bool *found_any)
{
	pg_uuid_t *deleted = palloc(ids.len);
	int n_deleted = 0;
	int64 n_bytes = 0;
	TimestampTz now = GetCurrentTimestamp();
	SentTotals sent = {0};
	bool complete = true;
	bool any_doubts;

	if (!loop_begin_server_xact(server->oid))
		return false;

	any_doubts = doubts_exist();
	for (size_t offset = 0; offset < ids.len; offset += UUID_LEN)
	{
		TableScan scan;
		JournalRow row;

		journal_scan_by_id(&scan, RowExclusiveLock,
						   (const pg_uuid_t *) (ids.data + offset),
						   &server->id);
		if (find_delivered(&scan, &row, any_doubts))
		{
			if (subscriptions != NIL || row.n_messages > 0)
				journal_get_acks(&scan, &row);
			if (journal_try_delete(&scan, &row, any_doubts))
			{
				if (subscriptions != NIL)
					acks_queue_row(subscriptions, row.acks);
				if (row.n_messages > 0)
					count_as_sent(&row, now, &sent);
				deleted[n_deleted++] = row.id;
				n_bytes += row.n_bytes;
			}
			else
				complete = false;
		}
		scan_end(&scan);
	}

	/* Before the commit, so that whoever sees the rows gone sees this too. */
	(void) sent_totals_add(&server->id, sent);
	history_record(&server->id, deleted, n_deleted, false);
	if (complete && bookmark.stamp != 0)
		store_bookmark(server, bookmark, false);

	/* Without a bookmark no gap could be noticed, so flush a recovery's. */
	if (ids.len == 0)
		ForceSyncCommit();
	loop_commit_xact();

	backlog_add(&server->id, (BacklogSize){-n_deleted, -n_bytes});
	waiters_need_answers |= n_deleted > 0;
	*found_any |= n_deleted > 0;

	/* Someone is discarding a row; if that is rolled back, we delete it. */
	if (!complete)
		(void) loop_wake_in_ms(DISCARD_POLL_MS);
	return complete;
}

/* Ends the scan, and returns how many rows it put in doubt. */
static int64
doubt_rows(TableScan *scan, int64 below, bool is_gap)
{
	int64 n_rows = 0;
	JournalRow row;

	while (scan_next(scan))
	{
		journal_get_header(scan, &row);
		if (row.order_number >= below)
			break;
		if (row.n_messages == 0)
			continue;
		doubt_add(&row, !is_gap);
		n_rows++;
	}
	scan_end(scan);
	return n_rows;
}

bool
journal_update_in_doubt(const Server *server, Bytes ids, int64 below,
						bool is_gap)
{
	TableScan scan;
	int64 n_rows = 0;

	if (!loop_begin_server_xact(server->oid))
		return false;

	if (ids.data == NULL)
	{
		journal_scan_in_order(&scan, VIEW_COMMITTED, &server->id, 0);
		n_rows = doubt_rows(&scan, below, is_gap);
	}
	for (size_t offset = 0; ids.data != NULL && offset < ids.len;
		 offset += UUID_LEN)
	{
		journal_scan_by_id(&scan, AccessShareLock,
						   (const pg_uuid_t *) (ids.data + offset),
						   &server->id);
		n_rows += doubt_rows(&scan, PG_INT64_MAX, is_gap);
	}

	/* A later relay could not find this out again. */
	ForceSyncCommit();
	loop_commit_xact();

	waiters_need_answers = true;
	ereport(
		n_rows > 0 ? WARNING : LOG,
		(is_gap
			 ? errmsg(
				   "the witness topic of pulsar server \"%s\" has lost part of its history",
				   NameStr(server->name))
			 : errmsg(
				   "a delivery of pulsar server \"%s\" may not have reached all its topics",
				   NameStr(server->name)),
		 errdetail_plural("%lld transaction is in doubt.",
						  "%lld transactions are in doubt.", n_rows,
						  (long long) n_rows)));
	return true;
}

bool
journal_update_superseded(const Server *server, Bookmark bookmark)
{
	if (!loop_begin_server_xact(server->oid))
		return false;

	store_bookmark(server, bookmark, true);
	servers_invalidate();
	ForceSyncCommit();
	loop_commit_xact();
	relay_notify_if_running(NEWS_CATALOG);
	return true;
}
