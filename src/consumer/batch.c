/*-------------------------------------------------------------------------
 *
 * batch.c
 *	  Applying a batch of messages with a handler, or a sink.
 *
 * A batch is one transaction, without a subtransaction for each message: those
 * would overflow the cache that every snapshot in the cluster relies on, and
 * could not catch a failure at commit anyway.  If it fails, it is divided:
 *
 * - If the handler raised the error, the messages before that one are applied
 *   again.  It is given back if it fails with none before it, for the fault
 *   may have been theirs.  One that hangs or gives itself back has no such
 *   second chance.
 * - Otherwise nobody knows which is at fault, and each half is tried in turn.
 *
 * Later messages with the key of one that failed are left out.  All of this is
 * one round (see xact/callbacks.h), so the messages stay reserved, and only the
 * one that failed has used up an attempt.  If others wait for the worker, a
 * slow round leaves out the rest of its batch too.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timeout.h"
#include "utils/typcache.h"

#include "consumer/batch.h"
#include "consumer/sink.h"
#include "consumer/transaction.h"
#include "settings.h"
#include "xact/flags.h"
#include "xact/message_row.h"
#include "xact/transaction.h"

/* For a lone message that meets deadlocks or serialization failures. */
#define MAX_ROLLBACKS 3

/* The message whose handler is running, if any. */
static BatchMessage *running;

static const BatchMessage *end_of_round;

static void
leave_out_all_after(BatchMessage *message)
{
	while (++message < end_of_round)
		message->is_done = true;
}

static void
call_handler(SPIPlanPtr plan, Datum row, BatchMessage *message)
{
	int result;

	txn_watch_message(&message->received.id);
	running = message;

	enable_timeout_after(STATEMENT_TIMEOUT, pulsar_handler_timeout_ms);
	if ((result = SPI_execute_plan(plan, &row, NULL, false, 0)) < 0)
		elog(ERROR, "could not call the handler: %s",
			 SPI_result_code_string(result));
	SPI_freetuptable(SPI_tuptable);
	disable_timeout(STATEMENT_TIMEOUT, true);
	CHECK_FOR_INTERRUPTS();

	if (txn_watched_is_given_back())
		elog(ERROR, "the handler has given its message back");

	if (txn_state()->phase == TXN_SEALED)
		(void) txn_open(0);
	running = NULL;

	if (consumer_xact_is_over())
		leave_out_all_after(message);
}

static Datum
message_as_row(const ConsumerXact *xact, TupleDesc descriptor,
			   const BatchMessage *message, MemoryContext memory)
{
	MemoryContext caller = MemoryContextSwitchTo(memory);
	Datum values[N_MESSAGE_COLUMNS];
	bool nulls[N_MESSAGE_COLUMNS];
	Datum row;

	if (descriptor->natts != N_MESSAGE_COLUMNS)
		elog(ERROR, "pulsar.message does not match the pg_pulsar library");
	message_row_fill(&message->received, &xact->subscription, values, nulls);
	row = HeapTupleGetDatum(heap_form_tuple(descriptor, values, nulls));
	MemoryContextSwitchTo(caller);
	return row;
}

static void
call_for_each(const ConsumerXact *xact, BatchMessage *first,
			  const BatchMessage *end)
{
	Oid type = message_type_oid();
	const char *call = psprintf(
		"%s %s($1)",
		get_func_prokind(xact->handler) == PROKIND_PROCEDURE ? "CALL"
															 : "SELECT",
		xact->consumer.handler);
	TupleDesc descriptor = lookup_rowtype_tupdesc_copy(type, -1);
	MemoryContext row_memory = AllocSetContextCreate(
		CurrentMemoryContext, "pg_pulsar row", ALLOCSET_DEFAULT_SIZES);
	SPIPlanPtr plan;

	pgstat_report_activity(STATE_RUNNING, call);
	if ((plan = SPI_prepare(call, 1, &type)) == NULL)
		elog(ERROR, "could not prepare \"%s\"", call);
	for (BatchMessage *message = first; message < end; message++)
	{
		if (message->is_done)
			continue;
		call_handler(plan,
					 message_as_row(xact, descriptor, message, row_memory),
					 message);
		MemoryContextReset(row_memory);
	}
}

static void
apply(BatchMessage *first, const BatchMessage *end)
{
	ConsumerXact xact;

	consumer_xact_begin(&xact);

	/* A receive of the handler's must not pass for a repeat of the round's. */
	xact_join();
	txn_state_for_update()->n_receives = 1;

	if (consumer_is_sink(&xact.consumer))
		sink_apply(&xact, first, end, &running);
	else
		call_for_each(&xact, first, end);
	batch_acknowledge(&xact, first, end);

	/* For deferred triggers. */
	enable_timeout_after(STATEMENT_TIMEOUT, pulsar_handler_timeout_ms);
	consumer_xact_commit();

	for (BatchMessage *message = first; message < end; message++)
		message->is_done = true;
}

/* Returns NULL if it has committed. */
static ErrorData *
try_to_apply(BatchMessage *first, const BatchMessage *end)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	running = NULL;
	PG_TRY();
	{
		apply(first, end);
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		AbortCurrentTransaction();
		RESUME_INTERRUPTS();
	}
	PG_END_TRY();

	disable_timeout(STATEMENT_TIMEOUT, false);
	QueryCancelPending = false;
	MemoryContextSwitchTo(caller);
	return error;
}

static void
give_back(const BatchMessage *message, const ErrorData *error)
{
	MemoryContext caller = CurrentMemoryContext;
	ConsumerXact xact;
	char id[MESSAGE_ID_TEXT_SIZE];

	message_id_format(&message->received.id, id);
	consumer_xact_begin(&xact);
	if (consumer_is_sink(&xact.consumer))
		sink_stop_for_column(&xact, error);
	if (message->received.attempt == 1)
		ereport(
			LOG,
			(errcode(error->sqlerrcode),
			 errmsg(
				 "consumer of subscription \"%s\" failed on message \"%s\": %s",
				 xact.subscription.name, id, error->message),
			 error->detail ? errdetail_internal("%s", error->detail) : 0,
			 errhint("Its further attempts show in pulsar.subscriptions."),
			 error->context ? errcontext("%s", error->context) : 0));
	consumer_xact_execute("SELECT pulsar.txn_nack($1, reason => $2)", id,
						  TEXTOID, CStringGetTextDatum(error->message));
	consumer_xact_commit();
	MemoryContextSwitchTo(caller);
}

/* The one that orders it; or absent. */
static Bytes
key_of(const BatchMessage *batched)
{
	const Message *message = &batched->received.message;

	return message->ordering_key.data ? message->ordering_key : message->key;
}

static void
skip_rest_of_key(BatchMessage *failed, const BatchMessage *end)
{
	Bytes key = key_of(failed);

	failed->is_done = true;
	for (BatchMessage *later = failed + 1; key.data != NULL && later < end;
		 later++)
		later->is_done |=
			key_of(later).data != NULL && bytes_equal(key_of(later), key);
}

static void
apply_or_divide(BatchMessage *first, BatchMessage *end,
				const BatchMessage *batch_end)
{
	int n_rollbacks = 0;

	check_stack_depth();
	while (first < end)
	{
		ErrorData *error = first->is_done ? NULL : try_to_apply(first, end);
		BatchMessage *suspect = running;
		bool is_given_back = suspect != NULL && txn_watched_is_given_back();

		if (error == NULL)
		{
			first++;
			n_rollbacks = 0;
			continue;
		}

		/* A deadlock or a serialization failure may be the batch's doing. */
		if (!is_given_back && ERRCODE_TO_CATEGORY(error->sqlerrcode) ==
								  ERRCODE_TRANSACTION_ROLLBACK)
			suspect = first + 1 == end && ++n_rollbacks == MAX_ROLLBACKS ? first
																		 : NULL;
		else if (suspect == NULL && first + 1 == end)
			suspect = first;

		apply_or_divide(first, suspect ? suspect : first + (end - first) / 2,
						batch_end);
		if (suspect != NULL && !suspect->is_done &&
			(suspect == first || is_given_back ||
			 error->sqlerrcode == ERRCODE_QUERY_CANCELED))
		{
			if (!is_given_back)
				give_back(suspect, error);
			skip_rest_of_key(suspect, batch_end);
			if (consumer_turn_is_over())
				leave_out_all_after(suspect);
		}
		FreeErrorData(error);
	}
}

void
batch_apply(BatchMessage *messages, int n_messages)
{
	Assert(xact_is_in_round() && !IsTransactionState());

	end_of_round = messages + n_messages;
	apply_or_divide(messages, messages + n_messages, messages + n_messages);
}
