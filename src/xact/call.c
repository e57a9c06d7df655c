/*-------------------------------------------------------------------------
 *
 * call.c
 *	  Calls that need the broker, and so the relay.
 *
 * The relay makes one attempt for each request; trying again is up to the
 * session.  That way a relay that restarts is one more transient failure.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"

#include "convert.h"
#include "ipc/channel.h"
#include "ipc/relays.h"
#include "ipc/reports.h"
#include "xact/call.h"
#include "xact/callbacks.h"

#define FIRST_PAUSE_MS 10
#define LONGEST_PAUSE_MS 500

Request *
request_create(RequestKind kind, const Server *server,
			   const SubscriptionDef *subscription)
{
	Request *request = palloc0(sizeof(Request));
	Failure closed;

	if (server_is_closed(server, &closed))
		failure_report(ERROR, &closed);

	request->kind = kind;
	request->may_be_uncommitted = xact_will_post(NEWS_CATALOG);
	request->server = *server;
	request->xid = GetTopTransactionIdIfAny();
	if (subscription != NULL)
		request->subscription = *subscription;
	if (subscription != NULL || request->may_be_uncommitted)
		request->xact_number = xact_number();
	return request;
}

static void
raise_timeout(const Server *server, int sqlstate, const char *waiting_for,
			  const Failure *last)
{
	ServerReport report;
	bool running = relay_is_running();

	if (last->sqlstate == 0 && server_report_read(&server->id, &report))
		last = &report.last_error;

	ereport(
		ERROR,
		(errcode(sqlstate),
		 errmsg("timed out waiting for %s on server \"%s\"", waiting_for,
				NameStr(server->name)),
		 !running ? errdetail("This database's relay is not running.")
		 : last->sqlstate != 0
			 ? errdetail("The last error was: %s", last->message)
			 : 0,
		 running
			 ? errhint(
				   "Check the server's service_url, and that the broker is up.")
			 : errhint(
				   "See the server log; max_worker_processes may need raising.")));
}

Bytes
relay_call(const Request *request, TimestampTz deadline, int sqlstate,
		   const char *waiting_for)
{
	Failure failure = {0};

	for (int pause_ms = FIRST_PAUSE_MS;;
		 pause_ms = Min(2 * pause_ms, LONGEST_PAUSE_MS))
	{
		Bytes response;
		TimestampTz resume_at;

		if (channel_call((Bytes){(const uint8_t *) request,
								 sizeof(Request) + request->body_len},
						 deadline, &response))
		{
			memcpy(&failure, response.data, sizeof(Failure));
			if (failure.sqlstate == 0)
				return (Bytes){response.data + sizeof(Failure),
							   response.len - sizeof(Failure)};
			if (!failure.transient)
				failure_report(ERROR, &failure);
		}

		resume_at = GetCurrentTimestamp() + MS_TO_USECS(pause_ms);
		resume_at = Min(resume_at, deadline);
		while (GetCurrentTimestamp() < resume_at)
			session_sleep_until(resume_at);
		if (resume_at == deadline)
			raise_timeout(&request->server, sqlstate, waiting_for, &failure);
	}
}
