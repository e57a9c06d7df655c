/*-------------------------------------------------------------------------
 *
 * workers.c
 *	  The background workers that a relay starts, and ends when it exits.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "ipc/relays.h"
#include "relay/loop/launcher.h"
#include "relay/loop/loop.h"
#include "relay/loop/workers.h"

static List *all_workers;

static void
terminate_all(int code, Datum unused)
{
	ListCell *cell;

	foreach(cell, all_workers)
		TerminateBackgroundWorker(lfirst(cell));
}

BackgroundWorkerHandle *
worker_start(const char *type, const char *function, const void *args,
			 size_t size)
{
	static bool will_terminate_all;
	BackgroundWorker worker = launcher_describe_worker(type, function);
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	BackgroundWorkerHandle *handle = NULL;

	if (!will_terminate_all)
		before_shmem_exit(terminate_all, 0);
	will_terminate_all = true;

	memcpy(worker.bgw_extra, args, size);
	worker.bgw_notify_pid = MyProcPid;
	if (relays_can_spare_worker() &&
		RegisterDynamicBackgroundWorker(&worker, &handle))
	{
		all_workers = lappend(all_workers, handle);
		my_relay_slot->n_consumers = list_length(all_workers);
	}
	MemoryContextSwitchTo(caller);
	return handle;
}

bool
worker_has_exited(BackgroundWorkerHandle *worker)
{
	pid_t pid;

	if (GetBackgroundWorkerPid(worker, &pid) != BGWH_STOPPED)
		return false;
	all_workers = list_delete_ptr(all_workers, worker);
	my_relay_slot->n_consumers = list_length(all_workers);
	pfree(worker);
	return true;
}
