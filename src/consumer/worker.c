/*-------------------------------------------------------------------------
 *
 * worker.c
 *	  The background worker of a managed consumer.
 *
 * It calls the same SQL functions as any application, and so has just the
 * rights of its role.  An error that is no message's fault ends it, and the
 * relay starts another; see relay/receive/consumer_workers.c.  The new worker
 * takes a batch's worth of messages one by one, so that if it dies too, the
 * message that it was handling uses up an attempt.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "consumer/batch.h"
#include "consumer/transaction.h"
#include "convert.h"
#include "worker/identity.h"
#include "xact/flags.h"
#include "xact/relay_call.h"

/* An idle worker wakes this often, to look at the settings and the catalogs. */
#define LONGEST_SLEEP_S 300

extern PGDLLEXPORT void pg_pulsar_consumer_main(Datum unused);

/* Outside any transaction, so as to hold neither a snapshot nor a lock. */
static void
await_messages(const SubscriptionDef *subscription)
{
	Request *request = palloc0(sizeof(Request));
	Failure failure;

	pgstat_report_stat(true);
	pgstat_report_activity(STATE_IDLE, NULL);

	request->kind = REQUEST_AWAIT;
	request->server.id = subscription->server;
	request->subscription = *subscription;
	if (relay_try(request,
				  GetCurrentTimestamp() + SECS_TO_USECS(LONGEST_SLEEP_S),
				  &failure, NULL) &&
		failure.sqlstate != 0)
		proc_exit(0); /* the relay is about to stop us */
}

static void
end_round(int code, Datum unused)
{
	LWLockReleaseAll();
	xact_end_round();
}

void
pg_pulsar_consumer_main(Datum unused)
{
	MemoryContext round_memory = AllocSetContextCreate(
		TopMemoryContext, "pg_pulsar round", ALLOCSET_DEFAULT_SIZES);

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	memcpy(&my_worker_args, MyBgworkerEntry->bgw_extra,
		   sizeof(ConsumerWorkerArgs));
	identity_connect(my_worker_args.database, my_worker_args.role);
	before_shmem_exit(end_round, 0);

	/*
	 * Where this setting exists, it would end the worker at the same batch for
	 * ever.
	 */
	if (GetConfigOption("transaction_timeout", true, false) != NULL)
		SetConfigOption("transaction_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);

	for (;;)
	{
		ConsumerXact xact;
		BatchMessage *messages;
		int n_messages;
		bool one_by_one = my_worker_args.n_to_handle_singly > 0;

		MemoryContextSwitchTo(round_memory);
		MemoryContextReset(round_memory);
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}

		xact_begin_round(!one_by_one);
		n_messages = batch_receive(&xact, one_by_one, &messages);
		batch_apply(messages, n_messages);
		xact_end_round();
		my_worker_args.n_to_handle_singly -= one_by_one ? n_messages : 0;

		if (n_messages == 0)
			await_messages(&xact.subscription);
		else
			pgstat_report_stat(false);
	}
}
