/*-------------------------------------------------------------------------
 *
 * batch.c
 *	  Applying a batch of messages with a handler.
 *
 * A batch is one transaction, without a subtransaction for each message: those
 * would overflow the cache that every snapshot in the cluster relies on, and
 * could not catch a failure at commit anyway.  If it fails, it is divided:
 *
 * - If the handler raised the error, the messages before that one are applied
 *   again, it is given back, and the rest follow.
 * - Otherwise nobody knows which is at fault, and each half is tried in turn.
 *
 * Later messages with the key of one that failed are left out.  All of this is
 * one round, so the messages stay reserved, and only the culprit has used up an
 * attempt.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timeout.h"

#include "consumer/batch.h"
#include "consumer/duty.h"
#include "settings.h"
#include "xact/transaction.h"

#define NOBODY (-1)

/* The message whose handler is running, or NOBODY. */
static int running;

static void
call_handler(SPIPlanPtr plan, const BatchMessage *message)
{
	Datum row = message->row;
	int result;

	enable_timeout_after(STATEMENT_TIMEOUT, pulsar_handler_timeout_ms);
	if ((result = SPI_execute_plan(plan, &row, NULL, false, 0)) < 0)
		elog(ERROR, "could not call the handler: %s",
			 SPI_result_code_string(result));
	SPI_freetuptable(SPI_tuptable);
	disable_timeout(STATEMENT_TIMEOUT, true);
	CHECK_FOR_INTERRUPTS();

	/* It would have dropped the sends of the other messages too. */
	if (txn_state()->phase == TXN_ABORTED || txn_state()->first_outbox > 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
						errmsg("a consumer's handler cannot call txn_abort()"),
						errhint("Raise an exception instead.")));
	if (txn_state()->phase == TXN_SEALED)
		(void) txn_open(0);
}

static void
apply(List *messages)
{
	Duty duty;
	Oid type;
	const char *call;
	SPIPlanPtr plan;
	ArrayBuildState *ids = NULL;
	ListCell *cell;

	duty_begin(&duty);
	type = message_type_oid();
	call = psprintf(
		"%s %s($1)",
		get_func_prokind(duty.handler) == PROKIND_PROCEDURE ? "CALL" : "SELECT",
		duty.consumer.handler);
	pgstat_report_activity(STATE_RUNNING, call);
	if ((plan = SPI_prepare(call, 1, &type)) == NULL)
		elog(ERROR, "could not prepare \"%s\"", call);

	foreach(cell, messages)
	{
		const BatchMessage *message = lfirst(cell);

		running = foreach_current_index(cell);
		call_handler(plan, message);
		ids = accumArrayResult(ids, CStringGetTextDatum(message->id), false,
							   TEXTOID, CurrentMemoryContext);
	}
	running = NOBODY;

	duty_execute("SELECT pulsar.txn_ack($2)", "", TEXTARRAYOID,
				 makeArrayResult(ids, CurrentMemoryContext));

	/* For deferred triggers. */
	enable_timeout_after(STATEMENT_TIMEOUT, pulsar_handler_timeout_ms);
	duty_commit();
}

/* Returns NULL if it has committed. */
static ErrorData *
try_to_apply(List *messages)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	running = NOBODY;
	PG_TRY();
	{
		apply(messages);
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
	Duty duty;

	duty_begin(&duty);
	if (message->attempt == 1)
		ereport(
			LOG,
			(errmsg(
				 "consumer of subscription \"%s\" failed on message \"%s\": %s",
				 duty.subscription.name, message->id, error->message),
			 errhint("Its further attempts show in pulsar.subscriptions.")));
	duty_execute("SELECT pulsar.txn_nack($1, reason => $2)", message->id,
				 TEXTOID, CStringGetTextDatum(error->message));
	duty_commit();
	MemoryContextSwitchTo(caller);
}

static bool
is_held_up(const BatchMessage *message, List *failed)
{
	ListCell *cell;

	foreach(cell, message->key != NULL ? failed : NIL)
	{
		const char *key = ((BatchMessage *) lfirst(cell))->key;

		if (key != NULL && strcmp(key, message->key) == 0)
			return true;
	}
	return false;
}

static List *
not_held_up(List *messages, List *failed)
{
	List *rest = NIL;
	ListCell *cell;

	foreach(cell, messages)
		if (!is_held_up(lfirst(cell), failed))
			rest = lappend(rest, lfirst(cell));
	return rest;
}

/* Adds those that fail to *failed. */
static void
apply_or_divide(List *messages, List **failed)
{
	ErrorData *error;

	check_stack_depth();
	while ((messages = not_held_up(messages, *failed)) != NIL &&
		   (error = try_to_apply(messages)) != NULL)
	{
		/* A deadlock or a serialization failure may be the batch's doing. */
		bool is_anonymous =
			running == NOBODY || ERRCODE_TO_CATEGORY(error->sqlerrcode) ==
									 ERRCODE_TRANSACTION_ROLLBACK;
		int n_messages = list_length(messages);
		int n_before = is_anonymous ? n_messages / 2 : running;
		BatchMessage *next = list_nth(messages, n_before);

		apply_or_divide(list_truncate(list_copy(messages), n_before), failed);
		messages = list_copy_tail(messages, n_before);
		if ((is_anonymous && n_messages > 1) || is_held_up(next, *failed))
			continue;

		give_back(next, error);
		*failed = lappend(*failed, next);
		messages = list_delete_first(messages);
	}
}

void
batch_apply(List *messages)
{
	List *failed = NIL;

	apply_or_divide(messages, &failed);
}
