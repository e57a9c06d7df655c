/*-------------------------------------------------------------------------
 *
 * subscription_status.c
 *	  What the view pulsar.subscriptions shows beyond the tables.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/fmgrprotos.h"

#include "api/arguments.h"
#include "api/rows.h"
#include "compat.h"
#include "convert.h"
#include "ipc/relays.h"
#include "ipc/reports.h"
#include "store/consumer.h"
#include "store/parked.h"
#include "store/tables.h"
#include "xact/relay_call.h"

typedef struct Condition
{
	const char *state;
	const char *error; /* or NULL */
} Condition;

/* What a call keeps for the rows that follow in its query. */
typedef struct QueryState
{
	TimestampTz began_at;
	int64 n_asked;
	bool relay_is_silent; /* so that its timeout is spent only once */
} QueryState;

#define RELAY_TIMEOUT_MS 2000

/*
 * Returns NULL if the server is delivering, or trying to.  The relay may be
 * asked then, and during a pause.
 */
static const char *
server_condition(const SubscriptionDef *def, bool *may_ask)
{
	Server server;
	ServerReport report;
	Failure ignored;

	*may_ask = false;
	if (!server_read(server_oid_of(&def->server), &server, &ignored))
		return server_state_name(SERVER_IS_WAITING);
	if (server_intended_state(&server) != SERVER_IS_RUNNING)
	{
		*may_ask = server_is_only_paused(&server) && !RecoveryInProgress() &&
				   tables_are_updated();
		return server_state_name(server_intended_state(&server));
	}
	if (RecoveryInProgress() || (server_report_read(&server.id, &report) &&
								 report.state == SERVER_IS_WAITING))
		return server_state_name(SERVER_IS_WAITING);
	*may_ask = true;
	return NULL;
}

static QueryState *
query_state(FmgrInfo *function)
{
	QueryState *state = function->fn_extra;

	if (state == NULL)
	{
		state = MemoryContextAllocZero(function->fn_mcxt, sizeof(QueryState));
		state->began_at = GetCurrentTimestamp();
		function->fn_extra = state;
	}
	return state;
}

/* Returns false, and leaves the report alone, if the relay has none to give. */
static bool
ask_relay(QueryState *state, RequestKind kind, const SubscriptionDef *def,
		  void *report, size_t size)
{
	Request request = {.kind = kind,
					   .server.id = def->server,
					   .subscription = *def,
					   .as_of = state->began_at,
					   .is_one_of_many = state->n_asked++ > 0};
	int wait_ms = RELAY_TIMEOUT_MS +
				  (kind == REQUEST_BACKLOG ? LONGEST_SURVEY_WAIT_MS : 0);
	Failure failure;
	Bytes rest;

	if (state->relay_is_silent || !relay_is_running())
		return false;
	state->relay_is_silent =
		!relay_try(&request, time_after_ms(wait_ms), &failure, &rest);
	if (state->relay_is_silent || failure.sqlstate != 0)
		return false;
	memcpy(report, rest.data, size);
	return true;
}

static const char *
message_of(const Failure *failure)
{
	return failure->sqlstate != 0 ? pstrdup(failure->message) : NULL;
}

/* The subscription's state: the first problem that needs attention, if any. */
static Condition
judge(const SubscriptionDef *def, const char *server_state,
	  const SubscriptionReport *report, bool is_owner)
{
	ConsumerDef consumer;
	Failure failure;
	const char *reason = NULL;
	bool has_consumer = consumer_def_read(&def->id, &consumer, NULL);

	if (has_consumer &&
		!OidIsValid(consumer_def_check(&consumer, def, &failure)))
		return (Condition){"failed", message_of(&failure)};
	if (subscription_is_ownerless(def))
		return (Condition){
			"failed",
			tables_are_updated()
				? "its owner no longer exists; the server's owner can give it another with pulsar.alter_subscription()"
				: "its owner no longer exists; after ALTER EXTENSION pg_pulsar UPDATE, the server's owner can give it another with pulsar.alter_subscription()"};
	if (server_state != NULL)
		return (Condition){server_state};
	if (report->failure.sqlstate != 0 && !report->failure.transient)
		return (Condition){report->is_rewound ? "rewound" : "failed",
						   message_of(&report->failure)};
	if (has_consumer && consumer.paused)
		return (Condition){"paused"};
	if (!report->is_ready)
		return (Condition){"connecting", message_of(&report->failure)};
	if (report->workers_failure.sqlstate != 0)
		return (Condition){report->n_workers > 0 ||
								   report->workers_failure.transient
							   ? "running"
							   : "failed",
						   message_of(&report->workers_failure)};

	/* A handler's error may quote a payload. */
	is_owner |= has_consumer && has_privs_of_role(GetUserId(), consumer.owner);
	if (report->reason[0] != '\0')
		reason = is_owner ? report->reason : "a message has been given back";
	if (report->parking.sqlstate != 0 && reason != NULL)
		reason = psprintf("%s: %s", report->parking.message, reason);
	else if (reason == NULL)
		reason =
			message_of(report->parking.sqlstate != 0 ? &report->parking
													 : &report->unreadable);
	return (Condition){"running", reason};
}

static Datum
age_of(uint64 unix_ms)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz then = unix_ms != 0 ? timestamp_from_unix_ms(unix_ms) : now;

	return DirectFunctionCall2(timestamp_mi, TimestampTzGetDatum(now),
							   TimestampTzGetDatum(Min(then, now)));
}

static void
add_failing(Rows *rows, const SubscriptionReport *report, bool is_owner)
{
	char id[MESSAGE_ID_TEXT_SIZE];

	message_id_format(&report->failing_id, id);
	row_add_cstring(rows, report->has_failing ? id : NULL);
	row_add_utf8(rows,
				 report->has_failing && is_owner && report->failing_key_len >= 0
					 ? (Bytes){report->failing_key, report->failing_key_len}
					 : (Bytes){0});
}

/* It serves two SQL functions, since 0.1.0's cannot be given more columns. */
PG_FUNCTION_INFO_V1(pg_pulsar_subscription_status);
Datum
pg_pulsar_subscription_status(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	SubscriptionReport report = {0};
	const char *server_state;
	Condition condition;
	bool is_owner;
	bool may_ask;
	bool has_report;
	Rows rows;

	require_preload();
	rows_begin(&rows, fcinfo);
	if (!visible_subscription_argument(fcinfo, 0, &def, &is_owner))
		return (Datum) 0;

	server_state = server_condition(&def, &may_ask);
	has_report =
		may_ask && ask_relay(query_state(fcinfo->flinfo), REQUEST_REPORT, &def,
							 &report, sizeof(report));
	condition = judge(&def, server_state, &report, is_owner);

	row_begin(&rows);
	row_add_cstring(&rows, condition.state);
	row_add(&rows, age_of(report.oldest_publish_time),
			!report.is_ready && report.n_open == 0);
	row_add(&rows, Int64GetDatum(report.n_open), false);
	row_add(&rows, Int32GetDatum(report.n_workers), false);
	row_add_cstring(&rows, condition.error);
	if (rows.descriptor->natts > rows.n_filled)
	{
		row_add(&rows, Int64GetDatum(report.n_received), !has_report);
		row_add(&rows, Int64GetDatum(report.n_acknowledged), !has_report);
		add_failing(&rows, &report, is_owner);
	}
	row_end(&rows);
	return (Datum) 0;
}

/* A relay that has started during a pause has not loaded them. */
static void
include_parked(const SubscriptionDef *def, BacklogReport *report)
{
	ParkedMessage parked;
	TableScan scan;

	parked_scan_later_keys(&scan, &def->id, PG_INT64_MIN);
	while (scan_next(&scan))
	{
		CHECK_FOR_INTERRUPTS();
		parked_get_header(&scan, &parked);
		if (report->oldest == 0 || parked.id.publish_time < report->oldest)
			report->oldest = parked.id.publish_time;
	}
	scan_end(&scan);
}

PG_FUNCTION_INFO_V1(pg_pulsar_subscription_backlog);
Datum
pg_pulsar_subscription_backlog(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	BacklogReport report;
	TupleDesc descriptor;
	bool is_stopped;
	bool is_owner;
	bool may_ask;

	require_preload();
	if (get_call_result_type(fcinfo, NULL, &descriptor) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	if (!visible_subscription_argument(fcinfo, 0, &def, &is_owner))
		PG_RETURN_NULL();

	is_stopped = server_condition(&def, &may_ask) != NULL;
	if (!may_ask || !ask_relay(query_state(fcinfo->flinfo), REQUEST_BACKLOG,
							   &def, &report, sizeof(report)))
		PG_RETURN_NULL();
	if (is_stopped)
		include_parked(&def, &report);

	return HeapTupleGetDatum(heap_form_tuple(
		BlessTupleDesc(descriptor),
		(Datum[]){Int64GetDatum(report.size), age_of(report.oldest)},
		(bool[]){!report.has_size, !report.has_oldest && report.oldest == 0}));
}
