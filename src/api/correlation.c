/*-------------------------------------------------------------------------
 *
 * correlation.c
 *	  Calls that name a correlation id.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_foreign_server.h"
#include "foreign/foreign.h"
#include "miscadmin.h"

#include "api/arguments.h"
#include "api/correlation.h"
#include "api/rows.h"
#include "correlation/caller.h"
#include "correlation/session.h"
#include "settings.h"
#include "store/rights.h"

const char *
check_correlation_id(const char *id)
{
	if (id == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			 errmsg("correlation id must not be null"),
			 errhint("Leave it out for a statement that commits by itself.")));
	if (id[0] == '\0' || strlen(id) >= CORRELATION_ID_SIZE)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("invalid correlation id \"%s\"", excerpt(id)),
						errhint("Give between 1 and %d bytes.",
								CORRELATION_ID_SIZE - 1)));
	return id;
}

const char *
correlation_id_argument(FunctionCallInfo fcinfo, int n)
{
	return check_correlation_id(text_argument(fcinfo, n, "correlation id"));
}

static bool
may_use_some_server(void)
{
	Oid wrapper = get_foreign_data_wrapper_oid(WRAPPER_NAME, true);
	Relation catalog = table_open(ForeignServerRelationId, AccessShareLock);
	SysScanDesc scan =
		systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	bool allowed = false;
	HeapTuple tuple;

	while (!allowed && (tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_foreign_server server =
			(Form_pg_foreign_server) GETSTRUCT(tuple);

		allowed = server->srvfdw == wrapper &&
				  role_may_use(GetUserId(), server->oid, TXN_RIGHTS, NULL);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return allowed;
}

static Datum
forward(FunctionCallInfo fcinfo, int n, bool may_begin)
{
	Size size = SizeForFunctionCallInfo(PG_NARGS());
	HeldCall call = {.kind = CALL_FUNCTION,
					 .id = correlation_id_argument(fcinfo, n),
					 .may_begin = may_begin};
	Answer answer;
	Rows rows;

	/* The executor keeps constant arguments from one call to the next. */
	call.function = memcpy(palloc(size), fcinfo, size);
	call.function->args[n].isnull = true;
	if (held_session_holds(call.id))
		return FunctionCallInvoke(call.function);

	/* Even a call that fails would leave a worker tied up with its id. */
	if (!may_use_some_server())
		(void) default_server();

	if (fcinfo->flinfo->fn_retset)
	{
		rows_begin(&rows, fcinfo);
		call.rows = rows.store;
	}
	answer = held_call(&call);
	return call.rows ? (Datum) 0 : uuid_result(&answer.txn);
}

Datum
forward_call(FunctionCallInfo fcinfo, int n)
{
	return forward(fcinfo, n, pulsar_implicit_begin);
}

Datum
forward_begin(FunctionCallInfo fcinfo, int n)
{
	return forward(fcinfo, n, true);
}

pg_uuid_t
end_correlation(const char *id, CallKind ending)
{
	HeldCall call = {.kind = ending, .id = id};

	if (held_session_holds(id))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
			 errmsg("cannot end correlation id \"%s\" from within itself", id),
			 errhint(
				 "End it once the call that runs this code has returned.")));
	return held_call(&call).txn;
}
