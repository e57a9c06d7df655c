/*-------------------------------------------------------------------------
 *
 * transaction.c
 *	  txn_begin, txn_commit, txn_abort, txn_wait and txn_status.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"

#include "api/arguments.h"
#include "api/correlation.h"
#include "api/rights.h"
#include "compat.h"
#include "convert.h"
#include "store/outcome.h"
#include "xact/relay_call.h"
#include "xact/transaction.h"
#include "xact/wait.h"

/* Whether this call is the whole statement, and that the whole transaction. */
static bool
is_lone_call(FunctionCallInfo fcinfo)
{
	Plan *plan;

	if (IsTransactionBlock() || ActivePortal == NULL ||
		ActivePortal->queryDesc == NULL)
		return false;
	plan = ActivePortal->queryDesc->plannedstmt->planTree;
	return IsA(plan, Result) && outerPlan(plan) == NULL &&
		   list_length(plan->targetlist) == 1 &&
		   (Node *) linitial_node(TargetEntry, plan->targetlist)->expr ==
			   fcinfo->flinfo->fn_expr;
}

PG_FUNCTION_INFO_V1(pg_pulsar_txn_begin);
Datum
pg_pulsar_txn_begin(PG_FUNCTION_ARGS)
{
	int64 lifetime_us;
	TimestampTz deadline;
	const Server *server;

	require_writable("txn_begin()");
	if (!PG_ARGISNULL(0))
		return forward_begin(fcinfo, 0);
	lifetime_us = duration_argument(fcinfo, 1, "lifetime", 0);
	if (lifetime_us == 0 && !PG_ARGISNULL(1))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("lifetime must be greater than zero"),
			 errhint("Leave it out for a transaction that never expires.")));
	deadline = GetCurrentTimestamp() + timeout_argument(fcinfo, 2);
	server = granted_server_argument(fcinfo, 3, TXN_RIGHTS);

	if (is_lone_call(fcinfo))
		ereport(
			WARNING,
			(errcode(ERRCODE_NO_ACTIVE_SQL_TRANSACTION),
			 errmsg(
				 "txn_begin() outside a transaction block ends with its statement"),
			 errhint("Run BEGIN first, or pass a correlation id.")));

	/* Opening it again asks nothing more of the broker. */
	if (txn_state()->phase == TXN_NONE)
		(void) relay_call(request_create(REQUEST_PROBE, server, NULL), deadline,
						  ERRCODE_NEW_TRANSACTION_TIMEOUT,
						  server->options.delivery == DELIVERY_DIRECT
							  ? "a broker"
							  : "a transaction coordinator");
	return uuid_result(txn_open(lifetime_us));
}

PG_FUNCTION_INFO_V1(pg_pulsar_txn_commit);
Datum
pg_pulsar_txn_commit(PG_FUNCTION_ARGS)
{
	bool wait = bool_argument(fcinfo, 1, "wait");
	int64 timeout_us = timeout_argument(fcinfo, 2);
	pg_uuid_t id;

	require_preload();
	if (PG_ARGISNULL(0))
		return uuid_result(txn_seal(wait, timeout_us));

	/* The caller does the waiting, so that the id is free meanwhile. */
	require_writable("txn_commit()");
	id = end_correlation(correlation_id_argument(fcinfo, 0), CALL_COMMIT);
	if (wait)
		await_delivery(&id, timeout_us, WARNING);
	return uuid_result(&id);
}

PG_FUNCTION_INFO_V1(pg_pulsar_txn_abort);
Datum
pg_pulsar_txn_abort(PG_FUNCTION_ARGS)
{
	pg_uuid_t id;

	require_preload();
	if (PG_ARGISNULL(0))
		return uuid_result(txn_drop_operations());

	require_writable("txn_abort()");
	id = end_correlation(correlation_id_argument(fcinfo, 0), CALL_ROLLBACK);
	return uuid_result(&id);
}

PG_FUNCTION_INFO_V1(pg_pulsar_txn_wait);
Datum
pg_pulsar_txn_wait(PG_FUNCTION_ARGS)
{
	require_preload();
	PreventCommandDuringRecovery("txn_wait()");
	require_argument(fcinfo, 0, "id");
	await_delivery(PG_GETARG_UUID_P(0), timeout_argument(fcinfo, 1), ERROR);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pg_pulsar_txn_status);
Datum
pg_pulsar_txn_status(PG_FUNCTION_ARGS)
{
	static const char *const phase_names[] = {[TXN_NONE] = "not_found",
											  [TXN_OPEN] = "open",
											  [TXN_SEALED] = "sealed",
											  [TXN_ABORTED] = "aborted"};
	const TxnState *own = txn_state();
	Failure reason;

	require_preload();
	if (PG_ARGISNULL(0) ||
		(own->phase != TXN_NONE && uuid_equal(PG_GETARG_UUID_P(0), &own->id)))
		return CStringGetTextDatum(phase_names[own->phase]);
	return CStringGetTextDatum(
		outcome_name(outcome_of(PG_GETARG_UUID_P(0), &reason)));
}
