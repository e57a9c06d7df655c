/*-------------------------------------------------------------------------
 *
 * status.c
 *	  What the view pulsar.status shows beyond the tables.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "compat.h"
#include "ipc/relays.h"
#include "ipc/reports.h"
#include "store/journal.h"
#include "store/rights.h"

/* The view counts a backlog of up to this many rows itself. */
#define MAX_COUNTED_ROWS 10000

static bool
may_see(Oid server)
{
	return SearchSysCacheExists1(FOREIGNSERVEROID, ObjectIdGetDatum(server)) &&
		   (has_privs_of_role(GetUserId(), ROLE_PG_MONITOR) ||
			role_may_use(GetUserId(), server, ANY_RIGHT, NULL));
}

/* The relay's own report, corrected by what it may not have heard yet. */
static void
read_report(Oid oid, ServerReport *report, SentTotals *sent)
{
	Server server;
	Failure problem;

	if (!server_read(oid, &server, &problem))
	{
		memset(report, 0, sizeof(ServerReport));
		report->state = SERVER_IS_WAITING;
		failure_set(
			&report->last_error, ERRCODE_HANDLER_CLOSED,
			"the server was restored without its data, and starts on first use");
		return;
	}

	(void) server_report_read(&server.id, report);
	*sent = sent_totals(&server.id);
	if (server_intended_state(&server) != SERVER_IS_RUNNING)
		report->state = server_intended_state(&server);
	else if (RecoveryInProgress())
	{
		report->state = SERVER_IS_WAITING;
		failure_set(&report->last_error, ERRCODE_HANDLER_CLOSED,
					"a standby delivers nothing until it is promoted");
	}
	else
	{
		if (!relay_is_running() || report->state > SERVER_IS_WAITING)
			report->state = SERVER_IS_CONNECTING;
		if (report->last_error.sqlstate == 0 || !relay_is_running())
			(void) relay_has_just_failed(&report->last_error);
	}
}

/* A sum over all messages can outgrow an interval's microseconds. */
static Datum
interval_of(double us)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->day = (int32) Min(us / USECS_PER_DAY, PG_INT32_MAX - 1);
	interval->time = (int64) fmod(us, USECS_PER_DAY);
	return IntervalPGetDatum(interval);
}

/* It serves two SQL functions, since 0.1.0's cannot be given more columns. */
PG_FUNCTION_INFO_V1(pg_pulsar_relay_status);
Datum
pg_pulsar_relay_status(PG_FUNCTION_ARGS)
{
	ServerReport report;
	TupleDesc descriptor;
	SentTotals sent = {0};
	Datum values[11];
	bool nulls[11] = {0};

	require_preload();
	if (!may_see(PG_GETARG_OID(0)))
		PG_RETURN_NULL();
	if (get_call_result_type(fcinfo, NULL, &descriptor) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");

	read_report(PG_GETARG_OID(0), &report, &sent);
	values[0] = CStringGetTextDatum(server_state_name(report.state));
	values[1] = CStringGetTextDatum(report.last_error.message);
	nulls[1] = report.last_error.sqlstate == 0;
	values[2] = Int64GetDatum(report.deliveries);
	values[3] = Int64GetDatum(report.redos);
	values[4] = Int64GetDatum(report.suppressed_redeliveries);
	values[5] = Int64GetDatum(report.repairs);
	values[6] = Int64GetDatum(report.unverified_deliveries);
	values[7] = BoolGetDatum(report.is_stalled);
	values[8] = Int64GetDatum(sent.n_messages);
	values[9] = Int64GetDatum(sent.n_bytes);
	values[10] = interval_of(sent.delivery_us);
	if (descriptor->natts > lengthof(values))
		elog(ERROR, "return type has too many columns");
	return HeapTupleGetDatum(heap_form_tuple(descriptor, values, nulls));
}

/* NULL unless the backlog is large, and a relay has kept count of it. */
PG_FUNCTION_INFO_V1(pg_pulsar_large_backlog);
Datum
pg_pulsar_large_backlog(PG_FUNCTION_ARGS)
{
	Server server;
	Failure problem;
	BacklogSize size;
	TupleDesc descriptor;

	require_preload();
	if (!may_see(PG_GETARG_OID(0)) ||
		!server_read(PG_GETARG_OID(0), &server, &problem) ||
		!backlog_read(&server.id, &size) || size.n_rows <= MAX_COUNTED_ROWS)
		PG_RETURN_NULL();
	if (get_call_result_type(fcinfo, NULL, &descriptor) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");

	backlog_verify(&server.id, journal_size);
	(void) backlog_read(&server.id, &size);
	return HeapTupleGetDatum(heap_form_tuple(
		descriptor,
		(Datum[]){Int64GetDatum(size.n_rows), Int64GetDatum(size.n_bytes)},
		(bool[]){false, false}));
}
