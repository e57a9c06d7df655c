/*-------------------------------------------------------------------------
 *
 * relays.c
 *	  Waking, starting and stopping the relay of a database.
 *
 * A database's slot is taken for as long as it should have a relay.  Anyone may
 * take one, and the launcher then keeps a relay running for it.  The relay
 * frees the slot when it has no work and no unread news; as news is posted
 * under the same lock, none is lost to a relay that is leaving.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "replication/logicallauncher.h"

#include "ipc/relays.h"

/* Longer than it takes the next attempt to fail, if the cause has not gone. */
#define FAILURE_SHOWN_MS 3000

RelaySlot *
relay_slot_find(Oid database)
{
	Assert(LWLockHeldByMe(pulsar_shared->lock));

	for (int i = 0; i < pulsar_shared->n_relays; i++)
		if (pulsar_shared->relays[i].database == database)
			return &pulsar_shared->relays[i];
	return NULL;
}

/* Returns NULL if every slot is taken. */
RelaySlot *
relay_slot_acquire(Oid database)
{
	RelaySlot *slot = relay_slot_find(database);

	Assert(LWLockHeldByMeInMode(pulsar_shared->lock, LW_EXCLUSIVE));

	if (slot == NULL && (slot = relay_slot_find(InvalidOid)) != NULL)
		slot->database = database;
	return slot;
}

void
relay_slot_free(RelaySlot *slot)
{
	Assert(LWLockHeldByMeInMode(pulsar_shared->lock, LW_EXCLUSIVE));

	slot->database = InvalidOid;
	slot->pid = 0;
	slot->latch = NULL;
	slot->has_found_work = false;
	slot->suspensions = slot->n_consumers = 0;
	slot->not_before = slot->failed_at = 0;
	pg_atomic_write_u32(&slot->news, 0);
}

void
wake_launcher(void)
{
	Assert(LWLockHeldByMe(pulsar_shared->lock));

	if (pulsar_shared->launcher != NULL)
		SetLatch(pulsar_shared->launcher);
}

/* Returns false if the database has no slot.  The caller holds the lock. */
static bool
post_news(uint32 news)
{
	RelaySlot *slot = relay_slot_find(MyDatabaseId);

	if (slot == NULL)
		return false;
	pg_atomic_fetch_or_u32(&slot->news, news);
	if (slot->latch != NULL && news != 0)
		SetLatch(slot->latch);
	return true;
}

static bool
notify_existing(uint32 news)
{
	bool posted;

	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	posted = post_news(news);
	LWLockRelease(pulsar_shared->lock);
	return posted;
}

void
relay_notify_if_running(uint32 news)
{
	(void) notify_existing(news);
}

void
relay_notify(uint32 news)
{
	if (notify_existing(news))
		return;

	LWLockAcquire(pulsar_shared->lock, LW_EXCLUSIVE);
	if (relay_slot_acquire(MyDatabaseId) == NULL)
		pulsar_shared->visit_all = true;
	(void) post_news(news);
	wake_launcher();
	LWLockRelease(pulsar_shared->lock);
}

bool
relay_lacks_snapshot_worker(void)
{
	RelaySlot *slot;
	bool lacks;

	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	slot = relay_slot_find(MyDatabaseId);
	lacks = slot != NULL && slot->lacks_snapshot_worker;
	LWLockRelease(pulsar_shared->lock);
	return lacks;
}

bool
relay_is_running(void)
{
	RelaySlot *slot;
	bool running;

	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	slot = relay_slot_find(MyDatabaseId);
	running = slot != NULL && slot->pid != 0;
	LWLockRelease(pulsar_shared->lock);
	return running;
}

void
relay_slot_set_failure(RelaySlot *slot, const Failure *failure)
{
	Assert(LWLockHeldByMeInMode(pulsar_shared->lock, LW_EXCLUSIVE));

	slot->failure = *failure;
	slot->failed_at = GetCurrentTimestamp();
}

bool
relay_has_just_failed(Failure *failure)
{
	TimestampTz now = GetCurrentTimestamp();
	RelaySlot *slot;
	bool has_failed;

	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	slot = relay_slot_find(MyDatabaseId);
	has_failed = slot != NULL && !TimestampDifferenceExceeds(
									 slot->failed_at, now, FAILURE_SHOWN_MS);
	if (has_failed)
		*failure = slot->failure;
	LWLockRelease(pulsar_shared->lock);
	return has_failed;
}

bool
relays_can_spare_worker(void)
{
	/* Our launcher, that of logical replication, and the spare. */
	int n_taken = 1 + (max_logical_replication_workers > 0) + 1;

	LWLockAcquire(pulsar_shared->lock, LW_SHARED);
	for (int i = 0; i < pulsar_shared->n_relays; i++)
		if (OidIsValid(pulsar_shared->relays[i].database))
			n_taken += 1 + pulsar_shared->relays[i].n_consumers;
	LWLockRelease(pulsar_shared->lock);
	return n_taken < max_worker_processes;
}

bool
relay_suspend(Oid database)
{
	RelaySlot *slot;

	LWLockAcquire(pulsar_shared->lock, LW_EXCLUSIVE);
	slot = relay_slot_find(database);
	if (slot != NULL)
	{
		slot->suspensions++;
		if (slot->pid != 0)
			(void) kill(slot->pid, SIGTERM);
	}
	LWLockRelease(pulsar_shared->lock);
	return slot != NULL;
}

void
relay_resume(Oid database)
{
	RelaySlot *slot;

	LWLockAcquire(pulsar_shared->lock, LW_EXCLUSIVE);
	slot = relay_slot_find(database);
	if (slot != NULL && slot->suspensions > 0)
		slot->suspensions--;
	wake_launcher();
	LWLockRelease(pulsar_shared->lock);
}
