/*-------------------------------------------------------------------------
 *
 * callbacks.c
 *	  Tying the messaging transaction to the database's.
 *
 * Pulsar has no prepared state, so the two cannot commit in two phases. Instead
 * the database alone decides, and the broker is made to follow:
 *
 * 1. txn_send and txn_ack only add to an outbox in this process.
 *
 * 2. At PRE_COMMIT each outbox becomes a row of the journal.  This is the last
 *    step that can fail.  The row commits or vanishes with the user's rows,
 *    through a serialization failure, a crash or PREPARE TRANSACTION alike.
 *
 * 3. At COMMIT we wake the relay, and do nothing that could raise an error. The
 *    wake-up is only a hint: a relay that starts looks at the journal anyway.
 *
 * 4. If txn_commit asked for it, we wait for the relay's answer once the
 *    transaction's locks are released.
 *
 * The relay's side is described in relay/machine/delivery.c and
 * relay/machine/recovery.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "ipc/order.h"
#include "ipc/relays.h"
#include "ipc/reports.h"
#include "store/history.h"
#include "xact/callbacks.h"
#include "xact/flags.h"
#include "xact/new_subscriptions.h"
#include "xact/receiving.h"
#include "xact/stage.h"
#include "xact/transaction.h"
#include "xact/wait.h"

/* The state of a transaction that has committed, and wants to wait. */
static TxnState awaited;
static bool must_repeat_catalog_news;

/*
 * Turn each outbox that is not empty into a journal row, all under one order
 * number.
 */
static void
write_journal(const pg_uuid_t *id)
{
	static const pg_uuid_t no_server;
	int64 order_number = 0;

	foreach_outbox_number(i)
		outbox_journal_parts(txn_outbox(i));

	foreach_outbox_number(i)
	{
		if (outbox_size(txn_outbox(i)) == 0)
			continue;
		if (!xact_flags.has_order_number)
			order_number = order_number_draw();
		xact_flags.has_order_number = true;
		outbox_journal_row(txn_outbox(i), order_number, stage_ticket());
	}

	/* With nothing to deliver, it is delivered as soon as it commits. */
	if (!xact_flags.has_order_number && tables_exist())
		history_record(&no_server, unconstify(pg_uuid_t *, id), 1, false);
}

static void
commit_operations(const pg_uuid_t *id)
{
	MemoryContext caller;

	txn_check_lifetime();
	if (XactReadOnly)
		ereport(
			ERROR,
			(errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
			 errmsg(
				 "cannot commit a messaging transaction in a read-only transaction")));

	/* A procedure commits in memory that lasts as long as the procedure. */
	caller = MemoryContextSwitchTo(TopTransactionContext);
	PushActiveSnapshot(GetTransactionSnapshot());
	write_journal(id);
	PopActiveSnapshot();
	MemoryContextSwitchTo(caller);
}

static void
PreCommit_Pulsar(void)
{
	const TxnState *state = txn_state();

	Assert(state->phase == TXN_NONE || xact_flags.joined);

	xact_flags.journal_written = true;
	if (state->phase == TXN_OPEN || state->phase == TXN_SEALED)
		commit_operations(&state->id);
	else
		Assert(state->first_outbox == txn_outbox_count());

	/* This includes the outboxes that txn_abort has retired. */
	for (int i = 0; i < txn_outbox_count(); i++)
		outbox_close_file(txn_outbox(i));
}

/* Add the new rows to the backlog estimates, and choose the news to post. */
static void
announce_rows(XactEvent event)
{
	foreach_outbox_number(i)
	{
		const pg_uuid_t *server = outbox_server_id(txn_outbox(i));
		int64 n_bytes = outbox_size(txn_outbox(i));

		if (event == XACT_EVENT_COMMIT)
			xact_flags.news_at_commit |= backlog_add_committed(server, n_bytes);
		else
			backlog_add(server, (BacklogSize){1, n_bytes});
	}

	/*
	 * The relay has to watch a prepared row, since no callback of ours runs at
	 * its commit.
	 */
	if (event == XACT_EVENT_PREPARE)
		xact_flags.news_at_commit |= NEWS_JOURNAL;
}

/* Runs after the commit record, where an error would restart the cluster. */
static void
AtEOXact_Pulsar(XactEvent event)
{
	bool rows_remain = event != XACT_EVENT_ABORT;

	Assert(xact_flags.journal_written || !rows_remain);

	if (xact_flags.has_order_number)
	{
		order_number_release();
		if (rows_remain)
			announce_rows(event);
		if (event == XACT_EVENT_COMMIT && txn_state()->await_delivery)
			awaited = *txn_state();
	}
	if (xact_flags.is_numbered && !xact_is_in_round())
		xact_publish_end(rows_remain ? txn_state()->n_receives : 0,
						 event == XACT_EVENT_PREPARE
							 ? GetTopTransactionIdIfAny()
							 : InvalidTransactionId);

	must_repeat_catalog_news =
		event == XACT_EVENT_COMMIT && xact_will_post(NEWS_CATALOG);
	if (event == XACT_EVENT_COMMIT && xact_will_post(NEWS_RETRY_OR_DISCARD))
		backlog_distrust();
	if (rows_remain &&
		(xact_flags.news_at_commit != 0 || xact_flags.has_order_number))
		relay_notify(xact_flags.news_at_commit |
					 (xact_flags.has_reservations ? NEWS_XACT_END : 0));
	else if (xact_flags.has_reservations)
		relay_notify_if_running(NEWS_XACT_END);

	stage_release();
	AtEOXact_Receiving();
	AtEOXact_NewSubscriptions(!rows_remain);
	AtEOXact_TxnState();
}

static void
on_transaction_event(XactEvent event, void *unused)
{
	switch (event)
	{
		case XACT_EVENT_PRE_PREPARE:
			/* It may stay prepared for days, which no stage can. */
			stage_release();
			PreCommit_Pulsar();
			break;
		case XACT_EVENT_PRE_COMMIT:
			PreCommit_Pulsar();
			break;
		case XACT_EVENT_COMMIT:
		case XACT_EVENT_PREPARE:
		case XACT_EVENT_ABORT:
			if (xact_flags.joined)
				AtEOXact_Pulsar(event);
			memset(&xact_flags, 0, sizeof(xact_flags));
			break;
		default:
			/* Parallel workers cannot call our functions. */
			break;
	}
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId subtransaction,
						SubTransactionId parent, void *unused)
{
	if (event == SUBXACT_EVENT_COMMIT_SUB)
		AtSubCommit_TxnState();
	else if (event == SUBXACT_EVENT_ABORT_SUB)
	{
		AtSubAbort_TxnState();
		AtSubAbort_NewSubscriptions(subtransaction);
		stage_release_if_changed();
	}
}

/*
 * The COMMIT callback still holds the transaction's locks.  This is the only
 * hook that runs after their release and before the client hears back.
 */
static void
on_resource_release(ResourceReleasePhase phase, bool is_commit,
					bool is_top_level, void *unused)
{
	if (phase != RESOURCE_RELEASE_AFTER_LOCKS || !is_top_level)
		return;

	/*
	 * The first news kept the relay from acting on what it knew, but came
	 * before the cache invalidations.  Only now is it sure to read the catalogs
	 * anew.
	 */
	if (must_repeat_catalog_news)
		relay_notify(NEWS_CATALOG);
	must_repeat_catalog_news = false;

	if (!awaited.await_delivery)
		return;
	awaited.await_delivery = false;
	AfterCommit_AwaitDelivery(&awaited.id, awaited.await_timeout_us);
}

void
xact_callbacks_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
	RegisterResourceReleaseCallback(on_resource_release, NULL);
}
