/*-------------------------------------------------------------------------
 *
 * subscription_status.c
 *	  What the view pulsar.subscriptions shows beyond the tables.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"

#include "api/arguments.h"
#include "api/rows.h"
#include "compat.h"
#include "convert.h"
#include "ipc/reports.h"
#include "store/consumer.h"
#include "store/tables.h"
#include "xact/relay_call.h"

typedef struct Condition
{
	const char *state;
	const char *error; /* or NULL */
} Condition;

/* Returns NULL if the server is delivering, or trying to. */
static const char *
server_condition(const SubscriptionDef *def)
{
	Server server;
	ServerReport report;
	Failure ignored;

	if (!server_read(server_oid_of(&def->server), &server, &ignored))
		return server_state_name(SERVER_IS_WAITING);
	if (server_intended_state(&server) != SERVER_IS_RUNNING)
		return server_state_name(server_intended_state(&server));
	if (RecoveryInProgress() || (server_report_read(&server.id, &report) &&
								 report.state == SERVER_IS_WAITING))
		return server_state_name(SERVER_IS_WAITING);
	return NULL;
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

PG_FUNCTION_INFO_V1(pg_pulsar_subscription_status);

Datum
pg_pulsar_subscription_status(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	SubscriptionReport report = {0};
	const char *server_state;
	Condition condition;
	bool is_owner;
	Rows rows;

	require_preload();
	rows_begin(&rows, fcinfo);
	if (!visible_subscription_argument(fcinfo, 0, &def, &is_owner))
		return (Datum) 0;

	if ((server_state = server_condition(&def)) == NULL)
		(void) relay_report(&def, &report);
	condition = judge(&def, server_state, &report, is_owner);

	row_begin(&rows);
	row_add_cstring(&rows, condition.state);
	row_add(&rows, age_of(report.oldest_publish_time),
			!report.is_ready && report.n_open == 0);
	row_add(&rows, Int64GetDatum(report.n_open), false);
	row_add(&rows, Int32GetDatum(report.n_workers), false);
	row_add_cstring(&rows, condition.error);
	row_end(&rows);
	return (Datum) 0;
}
