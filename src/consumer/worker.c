/*-------------------------------------------------------------------------
 *
 * worker.c
 *	  The background worker that serves one role's managed consumers in turn.
 *
 * It has just the rights of its role.  Its relay gives it the turns; see
 * ipc/consumer_slots.c.  The session is reset only when the consumer changes,
 * so one that has a worker to itself keeps its plans.
 *
 * An error that is no message's fault ends the worker.  The consumer whose turn
 * it was then takes a batch's worth of messages one by one, so that if another
 * worker dies, the message that it was handling uses up an attempt.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "consumer/batch.h"
#include "consumer/transaction.h"
#include "convert.h"
#include "ipc/channel.h"
#include "worker/identity.h"
#include "xact/flags.h"

extern PGDLLEXPORT void pg_pulsar_consumer_main(Datum unused);

static MemoryContext round_memory;

static void
handle_interrupts(void)
{
	MemoryContextSwitchTo(round_memory);
	MemoryContextReset(round_memory);
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

/* Outside any transaction, so as to hold neither a snapshot nor a lock. */
static void
await_turn(void)
{
	while (!consumer_slot_take_turn(&my_turn))
	{
		handle_interrupts();
		pgstat_report_stat(true);
		pgstat_report_activity(STATE_IDLE, NULL);
		session_sleep_until(DT_NOEND);
	}
}

/* Returns the number of messages that it has received. */
static int
run_round(bool one_by_one)
{
	ConsumerXact xact;
	BatchMessage *messages;
	int n_messages;

	handle_interrupts();
	xact_begin_round(!one_by_one);
	n_messages = batch_receive(&xact, one_by_one, &messages);
	batch_apply(messages, n_messages);
	xact_end_round();
	pgstat_report_stat(false);
	return n_messages;
}

static void
run_turn(void)
{
	int32 n_handled_singly = 0;
	int n_messages;

	/* What the last consumer has brought about is not this one's fault. */
	CHECK_FOR_INTERRUPTS();
	consumer_slot_report(TURN_BEGUN, 0);
	my_turn_began_at = GetCurrentTimestamp();
	do
	{
		bool one_by_one = n_handled_singly < my_turn.n_to_handle_singly;

		n_messages = run_round(one_by_one);
		n_handled_singly += one_by_one ? n_messages : 0;
	} while (n_messages > 0 && !consumer_turn_is_over());
	consumer_slot_report(TURN_FINISHED, n_handled_singly);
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
	ConsumerWorkerArgs args;

	round_memory = AllocSetContextCreate(TopMemoryContext, "pg_pulsar round",
										 ALLOCSET_DEFAULT_SIZES);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	memcpy(&args, MyBgworkerEntry->bgw_extra, sizeof(args));
	consumer_slot_adopt(&args);
	identity_connect(args.database, args.role);
	before_shmem_exit(end_round, 0);

	/*
	 * Where this setting exists, it would end the worker at the same batch for
	 * ever.
	 */
	if (GetConfigOption("transaction_timeout", true, false) != NULL)
		SetConfigOption("transaction_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);

	await_turn();
	for (;;)
	{
		pg_uuid_t last_served = my_turn.subscription;

		run_turn();
		await_turn();
		if (!uuid_equal(&my_turn.subscription, &last_served))
			identity_discard_state();
	}
}
