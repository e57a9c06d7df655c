/*-------------------------------------------------------------------------
 *
 * ended.c
 *	  Calls on an id that no session holds.
 *
 *                        work      COMMIT    ROLLBACK
 *   unknown              begins    PS004     PS004
 *   committed            begins    succeeds  PS002
 *   rolled back          begins    PS002     succeeds
 *   aborted or in doubt  PS002     PS002     clears it
 *
 * With pulsar.implicit_begin off, only txn_begin begins; other work gets PS004.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "correlation/ended.h"
#include "errors.h"

#define UNKNOWN_DETAIL                                                         \
	"It has not begun, or ended more than pulsar.history_retention ago."

void
raise_aborted(const char *id, const char *detail)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_TXN_STATUS),
		 errmsg("correlation id \"%s\" is aborted", id),
		 errdetail("%s", detail),
		 errhint(
			 "Clear it with ROLLBACK or pulsar.txn_abort(), and start its work again.")));
}

static void
raise_in_doubt(const char *id)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_TXN_STATUS),
		 errmsg("correlation id \"%s\" is in doubt", id),
		 errdetail(
			 "Its only datasource may have been told to commit, and its answer is lost."),
		 errhint(
			 "Look there to see whether it has committed, then clear the id with ROLLBACK or pulsar.txn_abort().")));
}

static void
raise_unknown(const char *id)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_TRANSACTION_NOT_FOUND),
		 errmsg("correlation id \"%s\" was not found", id),
		 errdetail(UNKNOWN_DETAIL),
		 errhint("End it in the database, and as the role, that began it.")));
}

/* "row" is NULL if the id is unknown. */
static void
raise_not_open(const char *id, const Correlation *row)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_TRANSACTION_NOT_FOUND),
		 errmsg("correlation id \"%s\" is not open", id),
		 row == NULL ? errdetail(UNKNOWN_DETAIL)
		 : row->state == CORRELATION_COMMITTED
			 ? errdetail("It has committed.")
			 : errdetail("It was rolled back."),
		 errhint(
			 "While pulsar.implicit_begin is off, only pulsar.txn_begin() opens an id.")));
}

bool
ended_answer(const HeldCall *call, Correlation *row, Answer *answer)
{
	bool found = correlation_by_id(call->id, row);
	bool has_committed = found && row->state == CORRELATION_COMMITTED;

	if (found && !correlation_has_ended(row) && call->kind != CALL_ROLLBACK)
	{
		if (row->state == CORRELATION_IN_DOUBT)
			raise_in_doubt(call->id);
		raise_aborted(
			call->id,
			"It outlived its lifetime, failed to commit or lost its session, and was rolled back.");
	}
	if (!call_is_ending(call))
	{
		if (!call->may_begin)
			raise_not_open(call->id, found ? row : NULL);
		return false;
	}
	if (!found)
		raise_unknown(call->id);
	if (!correlation_has_ended(row))
		return false;

	if (has_committed != (call->kind == CALL_COMMIT))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_TXN_STATUS),
			 has_committed
				 ? errmsg("correlation id \"%s\" has committed", call->id)
				 : errmsg("correlation id \"%s\" was rolled back", call->id),
			 errhint(
				 "Any further work under this id begins a new transaction.")));
	*answer = (Answer){.txn = row->txn};
	return true;
}
