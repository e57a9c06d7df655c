/*-------------------------------------------------------------------------
 *
 * relay.c
 *	  The background worker that talks to the brokers for one database.
 *
 * PostgreSQL does the sleeping, on the latch and on libuv's descriptor
 * together; a worker asleep inside libuv would stall every barrier in the
 * cluster.  libuv's callbacks only note what happened.  All that can raise an
 * error runs between calls of uv_run(), so that no longjmp ever crosses libuv.
 *
 * An error is not caught: the relay exits, the launcher starts another, and
 * that recovers as after a crash.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <signal.h>
#include <unistd.h>

#include "access/xact.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/fd.h"
#include "storage/ipc.h"

#include "compat.h"
#include "convert.h"
#include "ipc/relays.h"
#include "ipc/reports.h"
#include "ipc/waiter.h"
#include "relay/loop/launcher.h"
#include "relay/loop/loop.h"
#include "relay/pruning.h"
#include "relay/receive/reservation.h"
#include "relay/receive/turns.h"
#include "relay/requests.h"
#include "relay/send/pin_removal.h"
#include "relay/servers.h"
#include "relay/snapshot_workers.h"
#include "store/outcome.h"
#include "store/tables.h"

/* An open txn blocks its topics' readers, so try to finish one. */
#define SHUTDOWN_GRACE_MS 250

#define RESTART_DELAY_MS 500

/* Its epoll descriptor, an eventfd and two pipes. */
#define LIBUV_DESCRIPTORS 6

/* Whatever the database or the superuser has set, the relay needs these. */
static const char *const fixed_settings[][2] = {
	{"default_transaction_isolation", "read committed"},
	{"default_transaction_read_only", "off"},
	{"synchronous_commit", "off"},
	{"lock_timeout", "2s"},
	{"transaction_timeout", "0"}, /* where it exists */
	{"search_path", "pg_catalog"},
};

static Failure exit_error;
static emit_log_hook_type previous_emit_log_hook;

static void
exit_for_lack_of_memory(size_t size)
{
	ereport(FATAL, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
					errdetail("Failed on request of size %zu.", size)));
}

/* libuv's destructor would wait for a thread that is stuck resolving a name. */
static void
exit_without_destructors(int code, Datum unused)
{
	fflush(NULL);
	_exit(code);
}

/* The relay catches no errors, so this one is about to end it. */
static void
note_error(ErrorData *error)
{
	if (error->elevel >= ERROR)
		failure_set(&exit_error, error->sqlerrcode, "the relay has exited: %s",
					error->message ? error->message : "");
	if (previous_emit_log_hook != NULL)
		previous_emit_log_hook(error);
}

static void
leave_slot(int code, Datum unused)
{
	if (my_relay_slot == NULL)
		return;

	LWLockReleaseAll();
	LWLockAcquire(pulsar_shared->lock, LW_EXCLUSIVE);
	my_relay_slot->pid = 0;
	my_relay_slot->n_consumers = 0;
	my_relay_slot->latch = NULL;
	if (exit_error.sqlstate != 0)
		relay_slot_set_failure(my_relay_slot, &exit_error);
	my_relay_slot->not_before =
		GetCurrentTimestamp() + (code == 0 ? 0 : MS_TO_USECS(RESTART_DELAY_MS));
	wake_launcher();
	LWLockRelease(pulsar_shared->lock);
}

/* Returns false if the relay is no longer wanted. */
static bool
take_slot(Oid database)
{
	RelaySlot *slot;

	before_shmem_exit(leave_slot, 0);
	LWLockAcquire(pulsar_shared->lock, LW_EXCLUSIVE);
	slot = relay_slot_find(database);
	if (slot != NULL && slot->pid == 0 && slot->suspensions == 0)
	{
		my_relay_slot = slot;
		slot->pid = MyProcPid;
		slot->latch = MyLatch;
		server_slots_reset(database);
	}
	LWLockRelease(pulsar_shared->lock);
	return my_relay_slot != NULL;
}

/* Let the launcher go on to its next database. */
static void
report_started(void)
{
	LWLockAcquire(pulsar_shared->lock, LW_EXCLUSIVE);
	my_relay_slot->has_found_work = true;
	wake_launcher();
	LWLockRelease(pulsar_shared->lock);
}

/*
 * When there is nothing left to do.  Returns false if there is news after all.
 */
static bool
give_up_slot(void)
{
	LWLockAcquire(pulsar_shared->lock, LW_EXCLUSIVE);
	if (pg_atomic_read_u32(&my_relay_slot->news) == 0 &&
		my_relay_slot->suspensions == 0)
	{
		server_slots_free_all(MyDatabaseId);
		relay_slot_free(my_relay_slot);
		my_relay_slot = NULL;
		wake_launcher();
	}
	LWLockRelease(pulsar_shared->lock);
	return my_relay_slot == NULL;
}

static WaitEventSet *
start_event_loop(void)
{
	static uv_loop_t journal;
	static uv_async_t keep_alive;
	WaitEventSet *events = create_lasting_wait_set(3);
	int error;

	for (int i = 0; i < LIBUV_DESCRIPTORS; i++)
		ReserveExternalFD();

	/* A loop without an active handle would always ask to be run at once. */
	if ((error = uv_loop_init(&journal)) != 0 ||
		(error = uv_async_init(&journal, &keep_alive, NULL)) != 0)
		ereport(ERROR, (errmsg("could not start an event loop: %s",
							   uv_strerror(error))));
	relay_loop = &journal;

	AddWaitEventToSet(events, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(events, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL,
					  NULL);
	AddWaitEventToSet(events, WL_SOCKET_READABLE, uv_backend_fd(&journal), NULL,
					  NULL);
	return events;
}

static void
sleep_until(WaitEventSet *events, TimestampTz time)
{
	static uint32 wait_event;
	long timeout_ms;
	WaitEvent event;

	if (wait_event == 0)
		wait_event = named_wait_event("PulsarRelayMain");
	uv_update_time(relay_loop);
	timeout_ms = uv_backend_timeout(relay_loop);
	if (time != DT_NOEND)
	{
		long ours_ms =
			Min(TimestampDifferenceMilliseconds(GetCurrentTimestamp(), time),
				PG_INT32_MAX);

		timeout_ms = timeout_ms < 0 ? ours_ms : Min(timeout_ms, ours_ms);
	}
	Assert(!IsTransactionState()); /* I10 */
	if (timeout_ms != 0)
		(void) WaitEventSetWait(events, timeout_ms, &event, 1, wait_event);
}

static uint32
take_news(void)
{
	return pg_atomic_exchange_u32(&my_relay_slot->news, 0);
}

/* Whether no retry or discard is about to be acted on. */
static bool
blocked_topics_are_stored(void)
{
	ListCell *cell;

	foreach(cell, relay_servers)
	{
		RelayServer *relay_server = lfirst(cell);

		if (relay_server->journal_loop != NULL &&
			relay_server->report.state == SERVER_IS_RUNNING &&
			!blocked_is_stored(&relay_server->journal_loop->scanner.blocked))
			return false;
	}
	return (pg_atomic_read_u32(&my_relay_slot->news) & NEWS_RETRY_OR_DISCARD) ==
		   0;
}

static bool
decide_wait(const pg_uuid_t *id, Failure *answer)
{
	if (!loop_begin_xact())
	{
		waiters_need_answers = true;
		return false;
	}
	return tables_exist() &&
		   outcome_ends_wait(id, blocked_topics_are_stored(), answer);
}

static void
pass_on_news(uint32 news)
{
	ListCell *cell;

	if (news & NEWS_CATALOG)
	{
		relay_servers_invalidate();
		snapshot_workers_invalidate();
		turns_note_catalog_change();
	}
	if (news & (NEWS_WAITER | NEWS_RETRY_OR_DISCARD))
		waiters_need_answers = true;
	foreach(cell, relay_servers)
		relay_server_take_news(lfirst(cell), news);
}

/* Returns false if the servers could not be brought up to date. */
static bool
do_work(bool shutting_down)
{
	uint32 news = take_news();
	ListCell *cell;

	if (news & NEWS_CHANNEL)
		requests_accept_channels();
	requests_read();

	/* A request must find us aware of all that was committed before it. */
	news = (news & ~NEWS_CHANNEL) | take_news();
	if (news & NEWS_CHANNEL)
	{
		requests_accept_channels();
		loop_run_again();
	}
	pass_on_news(news);
	turns_collect();
	reserving_xacts_sweep(reservation_release);
	if (!relay_servers_refresh())
		return false;

	foreach(cell, relay_servers)
		relay_server_advance(lfirst(cell), shutting_down);
	if (!shutting_down)
	{
		requests_serve();
		snapshot_workers_advance();
		turns_give_out();
	}
	pruning_advance();

	if (waiters_need_answers)
	{
		/* A session that is answered must find the tables as we do. */
		loop_commit_xact();
		waiters_need_answers = false;
		waiters_answer(decide_wait);
	}
	return true;
}

static bool
all_deliveries_stopped(void)
{
	ListCell *cell;

	foreach(cell, relay_servers)
	{
		JournalLoop *journal = ((RelayServer *) lfirst(cell))->journal_loop;

		if (journal != NULL && journal->method_status != METHOD_STOPPED)
			return false;
	}
	return true;
}

static void
take_new_settings(void)
{
	ListCell *cell;

	ProcessConfigFile(PGC_SIGHUP);
	waiters_need_answers = true;
	foreach(cell, relay_servers)
		relay_server_take_new_settings(lfirst(cell));
}

static void
run(WaitEventSet *events)
{
	TimestampTz exit_at = DT_NOEND;

	/* Sessions may have opened channels that an earlier relay never saw. */
	requests_accept_channels();

	for (;;)
	{
		bool is_current;
		bool pins_are_removed;

		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		loop_run_callbacks();

		loop_begin_iteration();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			take_new_settings();
		}
		if (ShutdownRequestPending && exit_at == DT_NOEND)
			exit_at = loop_wake_in_ms(SHUTDOWN_GRACE_MS);

		is_current = do_work(exit_at != DT_NOEND);
		pins_are_removed = pin_removals_advance();
		if (exit_at != DT_NOEND &&
			((all_deliveries_stopped() && pins_are_removed) ||
			 loop_is_due(exit_at)))
			break;
		if (is_current && relay_servers == NIL && pins_are_removed &&
			requests_are_idle() && give_up_slot())
			break;
		if (relay_servers != NIL && !my_relay_slot->has_found_work)
			report_started();
		sleep_until(events, loop_end_iteration());
	}
	loop_commit_xact();
}

void
pg_pulsar_relay_main(Datum database)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	wire_set_out_of_memory_handler(exit_for_lack_of_memory);
	on_proc_exit(exit_without_destructors, 0);
	previous_emit_log_hook = emit_log_hook;
	emit_log_hook = note_error;

	if (!take_slot(DatumGetObjectId(database)))
		proc_exit(0);
	BackgroundWorkerInitializeConnectionByOid(
		DatumGetObjectId(database), InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
	for (int i = 0; i < lengthof(fixed_settings); i++)
		if (GetConfigOption(fixed_settings[i][0], true, false) != NULL)
			SetConfigOption(fixed_settings[i][0], fixed_settings[i][1],
							PGC_SUSET, PGC_S_OVERRIDE);

	run(start_event_loop());
	proc_exit(0);
}
