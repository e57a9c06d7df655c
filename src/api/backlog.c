/*-------------------------------------------------------------------------
 *
 * backlog.c
 *	  backlog_messages, retry and discard.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "storage/lmgr.h"

#include "api/arguments.h"
#include "api/rights.h"
#include "api/rows.h"
#include "compat.h"
#include "convert.h"
#include "ipc/channel.h"
#include "ipc/relays.h"
#include "ipc/reports.h"
#include "settings.h"
#include "store/blocked.h"
#include "store/history.h"
#include "store/outcome.h"
#include "xact/flags.h"

#define DELIVERY_POLL_MS 5

/* Long enough for a topic to refuse a retry that is under way. */
#define REFUSAL_WAIT_MS 1000

/* One of a transaction's journal rows, as a scan has reached it. */
typedef struct BacklogEntry
{
	TableScan scan;
	pg_uuid_t only_server; /* the scan's key, if the caller named one */
	JournalRow row;
	Oid server;	 /* invalid if the row was restored without it */
	bool is_own; /* it belongs to a role of the caller's */
	char id[UUID_TEXT_SIZE];
} BacklogEntry;

static void
begin_entries(BacklogEntry *entry, FunctionCallInfo fcinfo, LOCKMODE mode)
{
	bool is_narrowed = PG_NARGS() > 1 && !PG_ARGISNULL(1);

	require_argument(fcinfo, 0, "id");
	uuid_format(PG_GETARG_UUID_P(0), entry->id);
	if (is_narrowed)
		entry->only_server = granted_server_argument(fcinfo, 1, TXN_RIGHTS)->id;
	journal_scan_by_id(&entry->scan, mode, PG_GETARG_UUID_P(0),
					   is_narrowed ? &entry->only_server : NULL);
}

static bool
next_entry(BacklogEntry *entry)
{
	if (!scan_next(&entry->scan))
	{
		scan_end(&entry->scan);
		return false;
	}
	journal_get_header(&entry->scan, &entry->row);
	entry->is_own = has_privs_of_role(GetUserId(), entry->row.owner);
	entry->server = server_oid_of(&entry->row.server);
	return true;
}

static void
check_right(const BacklogEntry *entry, bool server_owner_may)
{
	if (!entry->is_own && !(server_owner_may && OidIsValid(entry->server) &&
							server_ownercheck(entry->server, GetUserId())))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied for transaction %s", entry->id),
				 errhint_owner(entry->row.owner)));
}

static void
add_messages(Rows *rows, BacklogEntry *entry)
{
	JournalRow *row = &entry->row;
	const char *server = OidIsValid(entry->server)
							 ? GetForeignServer(entry->server)->servername
							 : NULL;
	MemoryContext part_memory = AllocSetContextCreate(
		CurrentMemoryContext, "pg_pulsar part", ALLOCSET_DEFAULT_SIZES);

	journal_get_topics(&entry->scan, row);
	for (int32 part = 0; part < row->n_parts; part++)
	{
		MemoryContext caller = MemoryContextSwitchTo(part_memory);

		rows_add_sends(rows, server, row->topics, journal_read_part(row, part));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(part_memory);
	}
	journal_get_sends(&entry->scan, row);
	rows_add_sends(rows, server, row->topics, row->sends);
}

/* For a transaction that has no journal row, or only those of other servers. */
static void
refuse_unless_delivered(const pg_uuid_t *id)
{
	Failure failure;
	Outcome outcome = outcome_of(id, &failure);

	if (outcome == OUTCOME_NOT_FOUND || outcome == OUTCOME_DISCARDED)
		failure_report(ERROR, &failure);
}

/*
 * A transaction that has left the journal yields no rows and no error, so that
 * this can be joined to the view.
 */
PG_FUNCTION_INFO_V1(pg_pulsar_backlog_messages);
Datum
pg_pulsar_backlog_messages(PG_FUNCTION_ARGS)
{
	BacklogEntry entry;
	Rows rows;

	require_preload();
	rows_begin(&rows, fcinfo);
	begin_entries(&entry, fcinfo, AccessShareLock);
	while (next_entry(&entry))
	{
		check_right(&entry, false);
		add_messages(&rows, &entry);
	}
	return (Datum) 0;
}

PG_FUNCTION_INFO_V1(pg_pulsar_retry);
Datum
pg_pulsar_retry(PG_FUNCTION_ARGS)
{
	BacklogEntry entry;
	bool found = false;

	require_writable("retry()");
	begin_entries(&entry, fcinfo, AccessShareLock);
	for (; next_entry(&entry); found = true)
	{
		check_right(&entry, true);
		doubt_remove(&entry.row);
	}

	/* A blocked transaction may have got through by itself a moment ago. */
	if (!found)
		refuse_unless_delivered(PG_GETARG_UUID_P(0));
	xact_post_at_commit(NEWS_RETRY_OR_DISCARD);
	PG_RETURN_VOID();
}

static const DeliveryRange *
range_in_flight(const BacklogEntry *entry, InFlight *in_flight)
{
	*in_flight = server_in_flight(&entry->row.server);
	return in_flight_range(in_flight, entry->row.order_number);
}

static void
refuse_to_discard(const BacklogEntry *entry, int sqlstate, const char *state)
{
	ereport(ERROR, (errcode(sqlstate),
					errmsg("cannot discard transaction %s because it %s",
						   entry->id, state),
					errhint("See what pulsar.txn_status() says of it.")));
}

/*
 * Wait while the relay may be delivering the row, but only for "wait_ms" once
 * it is known to be.  Returns true if it may have been delivered.
 */
static bool
wait_for_relay(const BacklogEntry *entry, int wait_ms)
{
	TimestampTz deadline = time_after_ms(pulsar_operation_timeout_ms);
	TimestampTz give_up_at = time_after_ms(wait_ms);
	InFlight in_flight;
	const DeliveryRange *range;

	while ((range = range_in_flight(entry, &in_flight)) != NULL)
	{
		if (in_flight.outcome_unknown || !relay_is_running())
			return true;
		if (GetCurrentTimestamp() >= deadline ||
			(GetCurrentTimestamp() >= give_up_at &&
			 range->below != PG_INT64_MAX))
			refuse_to_discard(entry, ERRCODE_OBJECT_IN_USE,
							  "is being delivered");
		session_sleep_until(time_after_ms(DELIVERY_POLL_MS));
	}
	return false;
}

/*
 * The relay does not pick up a row that is being deleted.  So once ours is, it
 * only remains to be sure that the relay did not pick it up just before.  If it
 * did and delivers it, it waits for us in turn.
 */
static void
discard_entry(Rows *rows, BacklogEntry *entry)
{
	LockDatabaseObject(ForeignServerRelationId, entry->server, 0,
					   AccessShareLock);

	if (entry->is_own)
		add_messages(rows, entry);
	else
		ereport(NOTICE,
				(errmsg("the messages of transaction %s are not returned",
						entry->id),
				 errhint_owner(entry->row.owner)));

	(void) wait_for_relay(entry, pulsar_operation_timeout_ms);
	if (!journal_try_delete(&entry->scan, &entry->row, true))
		refuse_to_discard(entry, ERRCODE_INVALID_TXN_STATUS,
						  "has just been settled");
	if (wait_for_relay(entry, REFUSAL_WAIT_MS) && entry->row.n_messages > 0)
		ereport(WARNING,
				(errmsg("transaction %s may have been delivered already",
						entry->id),
				 errdetail("The relay has not been able to ask the broker.")));

	history_record(&entry->row.server, &entry->row.id, 1, true);
}

PG_FUNCTION_INFO_V1(pg_pulsar_discard);
Datum
pg_pulsar_discard(PG_FUNCTION_ARGS)
{
	BacklogEntry entry;
	Rows rows;
	bool found = false;

	require_writable("discard()");
	rows_begin(&rows, fcinfo);
	begin_entries(&entry, fcinfo, RowExclusiveLock);
	for (; next_entry(&entry); found = true)
	{
		check_right(&entry, true);
		discard_entry(&rows, &entry);
	}

	if (!found)
	{
		refuse_unless_delivered(PG_GETARG_UUID_P(0));
		refuse_to_discard(&entry, ERRCODE_INVALID_TXN_STATUS,
						  PG_ARGISNULL(1) ? "has been delivered"
										  : "is not in that server's backlog");
	}
	xact_post_at_commit(NEWS_RETRY_OR_DISCARD);
	return (Datum) 0;
}
