/*-------------------------------------------------------------------------
 *
 * correlation.c
 *	  Calls that name a correlation id.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/correlation.h"

Datum
forward_call(FunctionCallInfo fcinfo, int n)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("correlation ids are not supported"),
					errhint("Make the calls in one transaction block.")));
}
