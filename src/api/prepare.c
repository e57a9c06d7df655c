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
#include "store/schemas.h"
#include "xact/transaction.h"

PG_FUNCTION_INFO_V1(pg_pulsar_txn_prepare_commit);

Datum
pg_pulsar_txn_prepare_commit(PG_FUNCTION_ARGS)
{
	require_preload();
	if (!PG_ARGISNULL(0))
	{
		require_writable("txn_prepare_commit()");
		return forward_call(fcinfo, 0);
	}
	if (schemas_are_uncommitted())
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("cannot prepare a transaction that has set a schema"),
				 errhint("Commit pulsar.set_schema() first.")));
	return uuid_result(
		txn_prepare(GetCurrentTimestamp() + timeout_argument(fcinfo, 1)));
}
