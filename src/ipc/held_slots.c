/*-------------------------------------------------------------------------
 *
 * held_slots.c
 *	  Shared memory for held sessions and the resolver.
 *
 * Each held session has a slot, and a slot is in use while its worker holds an
 * id, while a call is under way, and while a caller is still reading the
 * replies.  For that long it is the only slot of its id.  Afterwards it is
 * idle, and any caller of the same role and database may have it.
 *
 * A worker that exits gives up its slot only once its transaction has ended.
 * So whoever finds no slot for an id can trust what the table says of it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <signal.h>

#include "storage/ipc.h"
#include "storage/shmem.h"

#include "compat.h"
#include "convert.h"
#include "ipc/consumer_slots.h"
#include "ipc/held_slots.h"

#define SHARED_NAME "pg_pulsar held"

#define SLOTS_SIZE                                                             \
	CACHELINEALIGN(offsetof(HeldShared, slots) +                               \
				   sizeof(HeldSlot) * max_worker_processes)
#define SHARED_SIZE                                                            \
	(SLOTS_SIZE + (Size) 2 * HELD_QUEUE_SIZE * max_worker_processes)

HeldShared *held_shared;

DECLARE_SHARED_MEMORY_REQUEST_HOOK;
static shmem_startup_hook_type previous_startup_hook;

static void
request_held_memory(void)
{
	chain_shared_memory_request();
	RequestAddinShmemSpace(SHARED_SIZE);
	RequestNamedLWLockTranche(SHARED_NAME, 1);
}

static void
attach_held_memory(void)
{
	bool found;

	if (previous_startup_hook)
		previous_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	held_shared = ShmemInitStruct(SHARED_NAME, SHARED_SIZE, &found);
	if (!found)
	{
		char *queues = (char *) held_shared + SLOTS_SIZE;

		memset(held_shared, 0, SLOTS_SIZE);
		held_shared->lock = &GetNamedLWLockTranche(SHARED_NAME)->lock;
		for (int i = 0; i < max_worker_processes; i++)
		{
			held_shared->slots[i].queues =
				(QueueMemory){queues, HELD_QUEUE_SIZE, HELD_QUEUE_SIZE};
			queues += 2 * HELD_QUEUE_SIZE;
		}
	}
	LWLockRelease(AddinShmemInitLock);
}

void
held_shared_memory_init(void)
{
	request_shared_memory_with(request_held_memory);
	previous_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_held_memory;
}

static bool
is_in_use(const HeldSlot *slot)
{
	return OidIsValid(slot->database) &&
		   (slot->is_holding || slot->call_state != CALL_STATE_NONE ||
			slot->caller != NULL);
}

static bool
is_idle(const HeldSlot *slot)
{
	return slot->worker != NULL && !slot->is_retiring && !is_in_use(slot);
}

static void
retire(HeldSlot *slot)
{
	Assert(LWLockHeldByMeInMode(held_shared->lock, LW_EXCLUSIVE));
	Assert(!is_in_use(slot));

	slot->is_retiring = true;
	SetLatch(&slot->worker->procLatch);
}

static HeldSlot *
slot_of_id(Oid role, const char *id)
{
	Assert(LWLockHeldByMe(held_shared->lock));

	for (int i = 0; i < max_worker_processes; i++)
	{
		HeldSlot *slot = &held_shared->slots[i];

		if (slot->database == MyDatabaseId && slot->role == role &&
			slot->worker != NULL && is_in_use(slot) &&
			strcmp(slot->id, id) == 0)
			return slot;
	}
	return NULL;
}

HeldSlot *
held_slot_enter(const char *id, pid_t *busy_pid)
{
	HeldSlot *slot;

	*busy_pid = 0;
	LWLockAcquire(held_shared->lock, LW_EXCLUSIVE);
	slot = slot_of_id(GetUserId(), id);
	if (slot != NULL &&
		(slot->call_state != CALL_STATE_NONE || slot->caller != NULL))
		*busy_pid = slot->worker->pid;
	else if (slot != NULL)
		slot->caller = MyProc;
	LWLockRelease(held_shared->lock);
	return *busy_pid == 0 ? slot : NULL;
}

HeldSlot *
held_slot_reserve(const char *id, int id_limit, bool *is_over_limit)
{
	TimestampTz now = GetCurrentTimestamp();
	HeldSlot *chosen = NULL;
	int n_ids = 0;

	LWLockAcquire(held_shared->lock, LW_EXCLUSIVE);
	for (int i = 0; i < max_worker_processes; i++)
	{
		HeldSlot *slot = &held_shared->slots[i];
		bool is_ours =
			slot->database == MyDatabaseId && slot->role == GetUserId();
		bool is_empty = !OidIsValid(slot->database) && slot->caller == NULL;

		if (is_in_use(slot))
			n_ids += slot->id[0] != '\0';
		else if ((is_ours && is_idle(slot) &&
				  (chosen == NULL || chosen->worker == NULL)) ||
				 (is_empty && chosen == NULL &&
				  now >= held_shared->yield_until))
			chosen = slot;
	}

	*is_over_limit = n_ids >= id_limit;
	if (*is_over_limit)
		chosen = NULL;
	if (chosen != NULL && chosen->worker == NULL)
	{
		chosen->database = MyDatabaseId;
		chosen->role = GetUserId();
		chosen->generation++;
		chosen->is_retiring = false;
		chosen->call_state = CALL_STATE_NONE;
	}
	if (chosen != NULL)
	{
		chosen->caller = MyProc;
		strlcpy(chosen->id, id, sizeof(chosen->id));
	}
	LWLockRelease(held_shared->lock);
	return chosen;
}

/*
 * The cancel is sent under the lock, and so before the worker can have taken
 * up another call.
 */
void
held_slot_leave(HeldSlot *slot)
{
	Assert(slot->caller == MyProc);

	LWLockAcquire(held_shared->lock, LW_EXCLUSIVE);
	slot->caller = NULL;
	if (slot->worker == NULL)
		slot->database = InvalidOid;
	else if (slot->call_state != CALL_STATE_NONE)
	{
		slot->is_abandoned = true;
		(void) kill(slot->worker->pid, SIGINT);
		SetLatch(&slot->worker->procLatch);
	}
	LWLockRelease(held_shared->lock);
}

bool
held_slots_retire_idle(void)
{
	HeldSlot *idle = NULL;
	bool one_is_retiring = false;

	LWLockAcquire(held_shared->lock, LW_EXCLUSIVE);
	for (int i = 0; i < max_worker_processes; i++)
	{
		HeldSlot *slot = &held_shared->slots[i];

		if (is_idle(slot))
			idle = slot;
		one_is_retiring |= slot->worker != NULL && slot->is_retiring;
	}
	if (idle != NULL)
		retire(idle);
	LWLockRelease(held_shared->lock);
	return idle != NULL || one_is_retiring;
}

bool
held_slots_make_room(void)
{
	bool one_is_free_soon = false;
	TimestampTz yield_until;

	if (held_slots_retire_idle())
		return true;

	LWLockAcquire(held_shared->lock, LW_SHARED);
	for (int i = 0; i < max_worker_processes; i++)
		one_is_free_soon |= held_shared->slots[i].worker != NULL &&
							held_shared->slots[i].id[0] == '\0';
	yield_until = held_shared->yield_until;
	LWLockRelease(held_shared->lock);
	return consumer_slots_make_room(yield_until) || one_is_free_soon;
}

void
held_slots_yield(TimestampTz until)
{
	LWLockAcquire(held_shared->lock, LW_EXCLUSIVE);
	held_shared->yield_until = until;
	LWLockRelease(held_shared->lock);
}

/*
 * Make this process the slot's worker.  Returns false if the caller that
 * started it has given up meanwhile.
 */
bool
held_slot_adopt(HeldSlot *slot, uint32 generation)
{
	bool is_wanted;

	LWLockAcquire(held_shared->lock, LW_EXCLUSIVE);
	is_wanted = OidIsValid(slot->database) && slot->generation == generation;
	if (is_wanted)
	{
		Assert(slot->worker == NULL && slot->caller != NULL);
		slot->worker = MyProc;
		SetLatch(&slot->caller->procLatch);
	}
	LWLockRelease(held_shared->lock);
	return is_wanted;
}

void
held_slot_set_transaction(HeldSlot *slot, bool is_holding, const pg_uuid_t *key,
						  TimestampTz expires_at)
{
	Assert(slot->worker == MyProc);

	LWLockAcquire(held_shared->lock, LW_EXCLUSIVE);
	slot->is_holding = is_holding;
	slot->key = *key;
	slot->expires_at = expires_at;
	LWLockRelease(held_shared->lock);
}

bool
held_slot_try_retire(HeldSlot *slot, bool has_waited_enough)
{
	bool is_retiring;

	Assert(slot->worker == MyProc);

	LWLockAcquire(held_shared->lock, LW_EXCLUSIVE);
	if (has_waited_enough && is_idle(slot))
		slot->is_retiring = true;
	is_retiring = slot->is_retiring;
	LWLockRelease(held_shared->lock);
	return is_retiring;
}

/* The call state stays, and tells the caller how far its call had come. */
void
held_slot_vacate(HeldSlot *slot)
{
	Assert(slot->worker == MyProc);

	LWLockAcquire(held_shared->lock, LW_EXCLUSIVE);
	slot->database = InvalidOid;
	slot->worker = NULL;
	slot->is_holding = false;
	if (slot->caller != NULL)
		SetLatch(&slot->caller->procLatch);
	LWLockRelease(held_shared->lock);
}

HeldSlot
held_slot_read(const HeldSlot *slot)
{
	HeldSlot copy;

	LWLockAcquire(held_shared->lock, LW_SHARED);
	copy = *slot;
	LWLockRelease(held_shared->lock);
	return copy;
}

pid_t
held_slots_find_holder(const pg_uuid_t *key, TimestampTz *expires_at)
{
	pid_t pid = 0;

	LWLockAcquire(held_shared->lock, LW_SHARED);
	for (int i = 0; i < max_worker_processes && pid == 0; i++)
	{
		HeldSlot *slot = &held_shared->slots[i];

		if (slot->database != MyDatabaseId || !slot->is_holding ||
			!uuid_equal(&slot->key, key))
			continue;
		pid = slot->worker->pid;
		if (expires_at != NULL)
			*expires_at = slot->expires_at;
	}
	LWLockRelease(held_shared->lock);
	return pid;
}

bool
held_slots_terminate(Oid role, const char *id, pg_uuid_t *key)
{
	HeldSlot *slot;
	bool is_held;

	LWLockAcquire(held_shared->lock, LW_SHARED);
	slot = slot_of_id(role, id);
	is_held = slot != NULL && slot->is_holding;
	if (is_held)
	{
		*key = slot->key;
		(void) kill(slot->worker->pid, SIGTERM);
	}
	LWLockRelease(held_shared->lock);
	return is_held;
}

int
held_slots_stop_database(Oid database, bool even_in_use)
{
	ResolverSlot *resolver = &held_shared->resolver;
	int n_spared = 0;

	LWLockAcquire(held_shared->lock, LW_EXCLUSIVE);
	for (int i = 0; i < max_worker_processes; i++)
	{
		HeldSlot *slot = &held_shared->slots[i];

		if (slot->database != database || slot->worker == NULL)
			continue;
		if (!is_in_use(slot))
			retire(slot);
		else if (even_in_use)
			(void) kill(slot->worker->pid, SIGTERM);
		else
			n_spared++;
	}
	if (resolver->pid != 0 && resolver->database == database)
		(void) kill(resolver->pid, SIGTERM);
	LWLockRelease(held_shared->lock);
	return n_spared;
}
