/*-------------------------------------------------------------------------
 *
 * reports.c
 *	  What a relay tells sessions about each of its servers.
 *
 * A slot outlasts a relay's restart, so counters run until the cluster stops.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"

#include "convert.h"
#include "ipc/relays.h"
#include "ipc/reports.h"
#include "settings.h"

/* The caller holds the lock.  A NULL server matches any. */
static ServerSlot *
find_slot(Oid database, const pg_uuid_t *server)
{
	Assert(LWLockHeldByMe(pulsar_shared->lock));

	for (int i = 0; i < pulsar_max_servers; i++)
	{
		ServerSlot *slot = &pulsar_shared->servers[i];

		if (slot->database == database &&
			(server == NULL || uuid_equal(&slot->server, server)))
			return slot;
	}
	return NULL;
}

ServerSlot *
server_slot_acquire(const pg_uuid_t *server)
{
	ServerSlot *slot;

	LWLockAcquire(pulsar_shared->lock, LW_EXCLUSIVE);
	slot = find_slot(MyDatabaseId, server);
	if (slot == NULL && (slot = find_slot(InvalidOid, NULL)) != NULL)
	{
		slot->database = MyDatabaseId;
		slot->server = *server;
		slot->is_counted = false;
		memset(&slot->report, 0, sizeof(ServerReport));
		slot->sent = (SentTotals){0};
		slot->in_flight = (InFlight){0};
	}
	LWLockRelease(pulsar_shared->lock);
	return slot;
}

void
server_slot_free(ServerSlot *slot)
{
	LWLockAcquire(pulsar_shared->lock, LW_EXCLUSIVE);
	slot->database = InvalidOid;
	LWLockRelease(pulsar_shared->lock);
}

void
server_slots_free_all(Oid database)
{
	ServerSlot *slot;

	Assert(LWLockHeldByMeInMode(pulsar_shared->lock, LW_EXCLUSIVE));

	while ((slot = find_slot(database, NULL)) != NULL)
		slot->database = InvalidOid;
}

void
server_slot_publish(ServerSlot *slot, const ServerReport *report)
{
	SpinLockAcquire(&slot->mutex);
	slot->report = *report;
	SpinLockRelease(&slot->mutex);
}

bool
server_reports_equal(const ServerReport *a, const ServerReport *b)
{
	return a->state == b->state && a->is_stalled == b->is_stalled &&
		   a->deliveries == b->deliveries && a->redos == b->redos &&
		   a->repairs == b->repairs &&
		   a->unverified_deliveries == b->unverified_deliveries &&
		   a->suppressed_redeliveries == b->suppressed_redeliveries &&
		   a->last_error.sqlstate == b->last_error.sqlstate &&
		   strcmp(a->last_error.message, b->last_error.message) == 0 &&
		   strcmp(a->last_error.detail, b->last_error.detail) == 0;
}

void
server_slot_set_in_flight(ServerSlot *slot, const InFlight *in_flight)
{
	SpinLockAcquire(&slot->mutex);
	slot->in_flight = *in_flight;
	SpinLockRelease(&slot->mutex);
}

/* What the last relay reported says nothing about the new one. */
void
server_slots_reset(Oid database)
{
	Assert(LWLockHeldByMeInMode(pulsar_shared->lock, LW_EXCLUSIVE));

	for (int i = 0; i < pulsar_max_servers; i++)
	{
		ServerSlot *slot = &pulsar_shared->servers[i];

		if (slot->database != database)
			continue;
		slot->report.state = SERVER_IS_CONNECTING;
		slot->report.last_error.sqlstate = 0;
		slot->in_flight.outcome_unknown = true;
	}
}

const char *
server_state_name(ServerState state)
{
	static const char *const names[] = {
		[SERVER_IS_CONNECTING] = "connecting",
		[SERVER_IS_RUNNING] = "running",
		[SERVER_IS_WAITING] = "waiting",
		[SERVER_IS_PAUSED] = "paused",
		[SERVER_IS_SUPERSEDED] = "superseded",
		[SERVER_IS_DISABLED] = "disabled",
	};

	return names[state];
}

InFlight
server_in_flight(const pg_uuid_t *server)
{
	InFlight in_flight = {0};
	ServerSlot *slot;

	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	slot = find_slot(MyDatabaseId, server);
	if (slot != NULL)
	{
		SpinLockAcquire(&slot->mutex);
		in_flight = slot->in_flight;
		SpinLockRelease(&slot->mutex);
	}
	LWLockRelease(pulsar_shared->lock);
	return in_flight;
}

bool
server_report_read(const pg_uuid_t *server, ServerReport *report)
{
	ServerSlot *slot;

	memset(report, 0, sizeof(ServerReport));
	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	slot = find_slot(MyDatabaseId, server);
	if (slot != NULL)
	{
		SpinLockAcquire(&slot->mutex);
		*report = slot->report;
		SpinLockRelease(&slot->mutex);
	}
	LWLockRelease(pulsar_shared->lock);
	return slot != NULL;
}

SentTotals
sent_totals_add(const pg_uuid_t *server, SentTotals more)
{
	SentTotals totals = {0};
	ServerSlot *slot;

	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	slot = find_slot(MyDatabaseId, server);
	if (slot != NULL)
	{
		SpinLockAcquire(&slot->mutex);
		slot->sent.n_messages += more.n_messages;
		slot->sent.n_bytes += more.n_bytes;
		slot->sent.delivery_us += more.delivery_us;
		totals = slot->sent;
		SpinLockRelease(&slot->mutex);
	}
	LWLockRelease(pulsar_shared->lock);
	return totals;
}

static void
set_backlog(ServerSlot *slot, BacklogSize size)
{
	pg_atomic_write_u64(&slot->backlog_rows, size.n_rows);
	pg_atomic_write_u64(&slot->backlog_bytes, size.n_bytes);
}

static void
add_to_backlog(ServerSlot *slot, BacklogSize size)
{
	pg_atomic_fetch_add_u64(&slot->backlog_rows, size.n_rows);
	pg_atomic_fetch_add_u64(&slot->backlog_bytes, size.n_bytes);
}

void
server_slot_set_backlog(ServerSlot *slot, BacklogSize size)
{
	set_backlog(slot, size);
	if (slot->is_counted)
		return;
	LWLockAcquire(pulsar_shared->lock, LW_EXCLUSIVE);
	slot->is_counted = true;
	LWLockRelease(pulsar_shared->lock);
}

bool
backlog_read(const pg_uuid_t *server, BacklogSize *size)
{
	ServerSlot *slot;
	bool is_counted;

	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	slot = find_slot(MyDatabaseId, server);
	is_counted = slot != NULL && slot->is_counted;
	if (is_counted)
		*size = (BacklogSize){(int64) pg_atomic_read_u64(&slot->backlog_rows),
							  (int64) pg_atomic_read_u64(&slot->backlog_bytes)};
	LWLockRelease(pulsar_shared->lock);
	return is_counted;
}

void
backlog_add(const pg_uuid_t *server, BacklogSize size)
{
	ServerSlot *slot;

	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	slot = find_slot(MyDatabaseId, server);
	if (slot != NULL)
		add_to_backlog(slot, size);
	LWLockRelease(pulsar_shared->lock);
}

/*
 * Only the first commit since the relay last looked has to wake it.  The others
 * find the flag still set, so the relay's next snapshot is yet to be taken.
 */
uint32
backlog_add_committed(const pg_uuid_t *server, int64 bytes)
{
	uint32 news = NEWS_JOURNAL;
	ServerSlot *slot;

	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	slot = find_slot(MyDatabaseId, server);
	if (slot != NULL)
	{
		add_to_backlog(slot, (BacklogSize){1, bytes});
		news = pg_atomic_exchange_u32(&slot->has_new_rows, 1) ? 0 : NEWS_ROWS;
	}
	LWLockRelease(pulsar_shared->lock);
	return news;
}

bool
server_slot_has_new_rows(ServerSlot *slot)
{
	return pg_atomic_read_u32(&slot->has_new_rows) != 0;
}

void
server_slot_take_new_rows(ServerSlot *slot)
{
	(void) pg_atomic_exchange_u32(&slot->has_new_rows, 0);
}

void
backlog_distrust(void)
{
	for (int i = 0; i < pulsar_max_servers; i++)
		if (pulsar_shared->servers[i].database == MyDatabaseId)
			pg_atomic_fetch_add_u32(&pulsar_shared->servers[i].distrust, 1);
}

void
backlog_verify(const pg_uuid_t *server,
			   BacklogSize (*count)(const pg_uuid_t *server))
{
	ServerSlot *slot;
	uint32 distrust;
	BacklogSize size;

	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	slot = find_slot(MyDatabaseId, server);
	distrust = slot ? pg_atomic_read_u32(&slot->distrust) : 0;
	LWLockRelease(pulsar_shared->lock);
	if (distrust == 0)
		return;

	size = count(server);
	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	if (find_slot(MyDatabaseId, server) == slot)
	{
		set_backlog(slot, size);
		(void) pg_atomic_compare_exchange_u32(&slot->distrust, &distrust, 0);
	}
	LWLockRelease(pulsar_shared->lock);
}
