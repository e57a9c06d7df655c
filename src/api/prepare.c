/*-------------------------------------------------------------------------
 *
 * prepare.c
 *	  txn_prepare_commit.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/arguments.h"
#include "api/correlation.h"
#include "xact/transaction.h"

PG_FUNCTION_INFO_V1(pg_pulsar_txn_prepare_commit);

Datum
pg_pulsar_txn_prepare_commit(PG_FUNCTION_ARGS)
{
	require_preload();
	if (!PG_ARGISNULL(0))
		return forward_call(fcinfo, 0);
	return uuid_result(
		txn_prepare(GetCurrentTimestamp() + timeout_argument(fcinfo, 1)));
}
