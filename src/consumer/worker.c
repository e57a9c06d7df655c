/*-------------------------------------------------------------------------
 *
 * worker.c
 *	  The background worker of a managed consumer.
 *
 * It calls the same SQL functions as any application, and so has just the
 *rights of its role.  An error that is no message's fault ends it, and the
 *relay starts another; see relay/crew.c.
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
#include "consumer/duty.h"
#include "convert.h"
#include "held/identity.h"
#include "xact/call.h"
#include "xact/callbacks.h"

/* To look at the settings and the catalogs now and then. */
#define LONGEST_SLEEP_S 300

#define RECEIVE_QUERY                                                          \
	"SELECT m, m.id, coalesce(m.ordering_key, m.key), m.attempt FROM pulsar.txn_receive($1, $2) m"

extern PGDLLEXPORT void pg_pulsar_consumer_main(Datum unused);

static List *
receive(Duty *duty)
{
	MemoryContext caller = CurrentMemoryContext;
	List *messages = NIL;

	duty_begin(duty);
	pgstat_report_appname(duty->subscription.name);
	duty_execute(RECEIVE_QUERY, duty->subscription.name, INT4OID,
				 Int32GetDatum(duty->consumer.batch_size));

	MemoryContextSwitchTo(caller);
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		BatchMessage *message = palloc(sizeof(BatchMessage));
		HeapTuple tuple = SPI_tuptable->vals[i];
		TupleDesc descriptor = SPI_tuptable->tupdesc;
		bool is_null;

		message->row =
			datumCopy(SPI_getbinval(tuple, descriptor, 1, &is_null), false, -1);
		message->id = SPI_getvalue(tuple, descriptor, 2);
		message->key = SPI_getvalue(tuple, descriptor, 3);
		message->attempt =
			DatumGetInt32(SPI_getbinval(tuple, descriptor, 4, &is_null));
		messages = lappend(messages, message);
	}
	duty_commit();
	MemoryContextSwitchTo(caller);
	return messages;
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
		proc_exit(0); /* the relay is about to dismiss us */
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

	memcpy(&my_assignment, MyBgworkerEntry->bgw_extra, sizeof(Assignment));
	identity_connect(my_assignment.database, my_assignment.role);
	before_shmem_exit(end_round, 0);

	for (;;)
	{
		Duty duty;
		List *messages;

		MemoryContextSwitchTo(round_memory);
		MemoryContextReset(round_memory);
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}

		xact_begin_round();
		messages = receive(&duty);
		batch_apply(messages);
		xact_end_round();

		if (messages == NIL)
			await_messages(&duty.subscription);
		else
			pgstat_report_stat(false);
	}
}
