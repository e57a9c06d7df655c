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

#include "catalog/pg_type.h"

#include "executor/spi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/datum.h"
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

#define RECEIVE_QUERY                                                          \
	"SELECT m, m.id, coalesce(m.ordering_key, m.key), m.attempt FROM pulsar.txn_receive($1, $2) m"

extern PGDLLEXPORT void pg_pulsar_consumer_main(Datum unused);

/* Returns how many there are. */
static int
receive(ConsumerXact *xact, bool only_one, BatchMessage **messages)
{
	MemoryContext caller = CurrentMemoryContext;
	int n_messages;
	int nest_level;

	consumer_xact_begin(xact);
	pgstat_report_appname(xact->subscription.name);

	/* The batch is about to be in memory anyway, so it need not go to a file.
	 */
	nest_level = override_settings((const char *[]){"work_mem", "256MB", NULL});
	consumer_xact_execute(
		RECEIVE_QUERY, xact->subscription.name, INT4OID,
		Int32GetDatum(only_one ? 1 : xact->consumer.batch_size));

	MemoryContextSwitchTo(caller);
	n_messages = SPI_processed;
	*messages = palloc(sizeof(BatchMessage) * n_messages);
	for (int i = 0; i < n_messages; i++)
	{
		HeapTuple tuple = SPI_tuptable->vals[i];
		TupleDesc descriptor = SPI_tuptable->tupdesc;
		bool is_null;

		(*messages)[i] = (BatchMessage){
			.row = datumCopy(SPI_getbinval(tuple, descriptor, 1, &is_null),
							 false, -1),
			.id = SPI_getvalue(tuple, descriptor, 2),
			.key = SPI_getvalue(tuple, descriptor, 3),
			.attempt =
				DatumGetInt32(SPI_getbinval(tuple, descriptor, 4, &is_null)),
		};
	}
	AtEOXact_GUC(true, nest_level);
	consumer_xact_commit();
	MemoryContextSwitchTo(caller);
	return n_messages;
}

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
		n_messages = receive(&xact, one_by_one, &messages);
		batch_apply(messages, n_messages);
		xact_end_round();
		my_worker_args.n_to_handle_singly -= one_by_one ? n_messages : 0;

		if (n_messages == 0)
			await_messages(&xact.subscription);
		else
			pgstat_report_stat(false);
	}
}
