/*-------------------------------------------------------------------------
 *
 * requests.c
 *	  Serving the requests of sessions.
 *
 * A request that cannot be answered yet is looked at again in every iteration.
 * It names its server and subscription by id, and they are looked up each time,
 * so either may go away without anyone having to be told.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "client/coordinator.h"
#include "compat.h"
#include "ipc/channel.h"
#include "relay/loop/broker_errors.h"
#include "relay/loop/loop.h"
#include "relay/receive/failing.h"
#include "relay/receive/parking.h"
#include "relay/receive/reservation.h"
#include "relay/requests.h"
#include "relay/scan/jobs.h"
#include "relay/servers.h"

typedef enum SessionStep
{
	STEP_READING,
	STEP_SERVING,
	STEP_RESPONDING
} SessionStep;

typedef struct Session
{
	int number;
	Channel channel;
	SessionStep step;
	Request request;
	ByteBuffer body;
	ByteBuffer response;

	/* For the request being served. */
	TimestampTz came_at;
	bool has_asked_for_refresh;
	uint64 probe_client;   /* the number of the client that is probing */
	int64 failures_before; /* of the journal loop; negative until known */
	bool has_scanned;

	uint64
		scanned_version; /* of the receiver queue, at the last empty receive */
} Session;

static List *sessions;

void
requests_accept_channels(void)
{
	for (int number = 0; number < sessions_used(); number++)
	{
		Channel channel = {0};
		MemoryContext caller;
		Session *session;

		if (!channel_accept(number, &channel))
			continue;
		caller = MemoryContextSwitchTo(TopMemoryContext);
		session = palloc0(sizeof(Session));
		session->number = number;
		session->channel = channel;
		sessions = lappend(sessions, session);
		MemoryContextSwitchTo(caller);
	}
}

static void
cancel_probe(Session *session)
{
	RelayServer *relay_server = relay_servers_find(&session->request.server.id);

	if (session->probe_client != 0 && relay_server != NULL &&
		relay_server->client_number == session->probe_client)
		client_cancel(relay_server->client, session);
	session->probe_client = 0;
}

static void
destroy_session(Session *session)
{
	cancel_probe(session);
	scan_jobs_abandon(session);
	channel_close(&session->channel);
	buffer_free(&session->body);
	buffer_free(&session->response);
	pfree(session);
}

/* Returns false if the session has closed its channel. */
static bool
read_request(Session *session)
{
	Size len;
	void *data;
	shm_mq_result result =
		shm_mq_receive(session->channel.requests, &len, &data, true);

	if (result != SHM_MQ_SUCCESS)
		return result == SHM_MQ_WOULD_BLOCK;
	if (session->step != STEP_READING || len < sizeof(Request))
		return false;

	memcpy(&session->request, data, sizeof(Request));
	buffer_put(&session->body, (char *) data + sizeof(Request),
			   len - sizeof(Request));
	session->step = STEP_SERVING;
	session->came_at = loop_time;
	session->has_asked_for_refresh = session->has_scanned = false;
	session->failures_before = -1;
	return true;
}

void
requests_read(void)
{
	ListCell *cell;

	foreach(cell, sessions)
	{
		if (read_request(lfirst(cell)))
			continue;
		destroy_session(lfirst(cell));
		sessions = foreach_delete_current(sessions, cell);
	}
}

/* Begin the response; NULL means success.  Safe inside callbacks. */
static void
begin_response(Session *session, const Failure *failure)
{
	static const Failure success;

	session->response.len = 0;
	buffer_put(&session->response, failure ? failure : &success,
			   sizeof(Failure));
}

static void
respond(Session *session, const Failure *failure)
{
	begin_response(session, failure);
	session->step = STEP_RESPONDING;
}

static SessionXact
xact_of(const Session *session)
{
	return (SessionXact){session->number, session->request.xact_number};
}

static void
on_probe_answered(void *arg, const Reply *reply)
{
	Session *session = arg;
	Failure failure = {0};

	if (reply->kind != REPLY_OK)
		failure_from_coordinator_reply(&failure, reply);
	session->probe_client = 0;
	respond(session, &failure);
}

static void
on_broker_answered(void *arg, const Reply *reply, uint32 n_partitions)
{
	Session *session = arg;
	Failure failure = {0};

	/* Even a refusal is an answer, once we have logged in. */
	if (reply->kind != REPLY_OK &&
		(reply->kind != REPLY_REFUSED || reply->cause != CONNECT_ERROR_NONE))
		failure_from_reply(&failure, reply);
	session->probe_client = 0;
	respond(session, &failure);
}

static void
serve_probe(Session *session, RelayServer *relay_server)
{
	Client *client = relay_server_client(relay_server);

	if (session->probe_client == relay_server->client_number)
		return;
	session->probe_client = relay_server->client_number;
	if (relay_server->server.options.delivery == DELIVERY_DIRECT)
		client_count_partitions(client,
								relay_server->server.options.witness_topic,
								on_broker_answered, session);
	else
		coordinator_probe(client, on_probe_answered, session);
}

static void
serve_stage(Session *session, RelayServer *relay_server)
{
	const Failure *last_error = &relay_server->report.last_error;
	Failure failure;

	if (relay_server->journal_loop->method->serve_stage(
			relay_server->journal_loop->method_state, session->number,
			&session->request, buffer_bytes(&session->body), &failure))
		respond(session, &failure);
	else if (relay_server->report.state != SERVER_IS_RUNNING &&
			 last_error->sqlstate != 0 && !last_error->transient)
		respond(session, last_error);
}

static void
serve_recovery(Session *session, const RelayServer *relay_server)
{
	int64 n_failures = relay_server->journal_loop->n_failures;

	if (session->failures_before < 0)
		session->failures_before = n_failures;
	if (relay_server->report.state == SERVER_IS_RUNNING)
		respond(session, NULL);
	else if (relay_server->report.state == SERVER_IS_WAITING ||
			 n_failures != session->failures_before)
		respond(session, &relay_server->report.last_error);
}

static void
serve_report(Session *session, const RelayServer *relay_server,
			 Subscription *subscription)
{
	const Failure *failure =
		relay_server_subscription_failure(relay_server, subscription);
	SubscriptionReport report = {0};

	if (failure != NULL)
		report.failure = *failure;
	subscription_report(subscription, &report);
	parking_report(subscription, &report.parking);
	failing_report(subscription, &report);
	respond(session, NULL);
	buffer_put(&session->response, &report, sizeof(report));
}

static void
serve_backlog(Session *session, RelayServer *relay_server)
{
	BacklogReport report;

	if (!backlog_surveys_serve(&relay_server->surveys, &session->request,
							   &report))
		return;
	respond(session, NULL);
	buffer_put(&session->response, &report, sizeof(report));
}

static void
serve_message(Session *session, Subscription *subscription)
{
	respond(session, NULL);
	failing_put_message(subscription, &session->request.message,
						&session->response);
}

static void
serve_subscribe(Session *session, const RelayServer *relay_server,
				const Subscription *subscription)
{
	const Failure *failure =
		relay_server_subscription_failure(relay_server, subscription);

	if (failure == NULL)
		failure = subscription_any_failure(subscription);
	if (subscription_is_ready(subscription))
		respond(session, NULL);
	else if (failure != NULL)
		respond(session, failure);
}

static void
serve_schema(Session *session, RelayServer *relay_server)
{
	SchemaResponse response;
	Failure failure;

	if (!registry_serve(&relay_server->registry,
						(const SchemaRequest *) session->body.data,
						session->came_at, &failure, &response))
		return;
	respond(session, &failure);
	if (failure.sqlstate != 0)
		return;
	buffer_put(&session->response, &response, sizeof(response));
	buffer_put(&session->response, response.generation.schema.data,
			   response.generation.schema.len);
}

static void
serve_scan(Session *session, RelayServer *relay_server)
{
	Failure failure;

	begin_response(session, NULL);
	if (!scan_jobs_serve(session, relay_server_client(relay_server),
						 (const ScanRequest *) session->body.data, &failure,
						 &session->response))
		return;
	if (failure.sqlstate != 0)
		begin_response(session, &failure);
	session->step = STEP_RESPONDING;
}

static void
note_schema_versions(RelayServer *relay_server,
					 const Subscription *subscription, ByteBuffer *versions)
{
	const SchemaUse *uses = (const SchemaUse *) versions->data;
	VersionKey key;

	for (size_t i = 0; i < versions->len / sizeof(SchemaUse); i++)
	{
		version_key_set(&key, &relay_server->server.id,
						uses[i].partition != NULL ? uses[i].partition
												  : subscription->def.topic,
						(int64) uses[i].version);
		if (key.version >= 0 && relay_server->server.is_updated)
			registry_note_use(&relay_server->registry, &key);
	}
	versions->len = 0;
}

static void
serve_receive(Session *session, RelayServer *relay_server,
			  Subscription *subscription)
{
	static ByteBuffer versions;
	const Request *request = &session->request;
	ReceiverQueue *queue = &subscription->queue;
	const Failure *failure =
		relay_server_subscription_failure(relay_server, subscription);

	if (relay_server_may_receive(relay_server) &&
		(!session->has_scanned || session->scanned_version != queue->version))
	{
		if (!loop_begin_xact())
			return;
		begin_response(session, NULL);
		if (reservation_receive(
				queue,
				reserving_xact_for_session(xact_of(session), request->xid),
				request, &session->response, &versions) > 0)
		{
			note_schema_versions(relay_server, subscription, &versions);

			/* The prefetcher has room for more now. */
			loop_run_again();
			session->step = STEP_RESPONDING;
			return;
		}
		session->has_scanned = true;
		session->scanned_version = queue->version;
	}

	/* Wait through an outage, but report what needs an operator. */
	if (failure != NULL && !failure->transient)
		respond(session, failure);
	else if (loop_is_due(request->wait_until))
		respond(session, NULL);
}

/*
 * For a server or subscription that the relay does not know.  Returns true if
 * the request's own description is to be used.
 */
static bool
handle_unknown(Session *session, const char *kind, const char *name)
{
	Failure failure;

	/* A commit is visible a moment before its news is posted. */
	if (!session->has_asked_for_refresh)
	{
		session->has_asked_for_refresh = true;
		relay_servers_invalidate();
		return false;
	}
	if (session->request.may_be_uncommitted)
		return true;

	failure_set(&failure, ERRCODE_UNDEFINED_OBJECT, "%s \"%s\" does not exist",
				kind, name);
	respond(session, &failure);
	return false;
}

/* Its matches cannot be stored yet; see receive/discovery.c. */
static void
refuse_uncommitted_pattern(Session *session)
{
	Failure failure;

	failure_set(
		&failure, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
		"subscription \"%s\" has a pattern, and receives nothing until the transaction that set it up has committed",
		session->request.subscription.name);
	failure_set_hint(&failure, "Commit first.");
	respond(session, &failure);
}

static void
serve_for_subscription(Session *session, RelayServer *relay_server)
{
	const Request *request = &session->request;
	Subscription *subscription = subscription_find(
		relay_server->subscriptions.all, &request->subscription.id);

	if (subscription == NULL || subscription_is_dropped(&subscription->def))
	{
		if (!handle_unknown(session, "subscription",
							request->subscription.name))
			return;
		subscription = relay_server_declare(
			relay_server, &request->subscription, xact_of(session));
	}

	if (request->kind == REQUEST_SUBSCRIBE)
		serve_subscribe(session, relay_server, subscription);
	else if (request->kind == REQUEST_RECEIVE && subscription->def.is_pattern &&
			 subscription->declared_by.session == session->number &&
			 subscription->declared_by.number != 0)
		refuse_uncommitted_pattern(session);
	else if (request->kind == REQUEST_RECEIVE)
		serve_receive(session, relay_server, subscription);
	else if (request->kind == REQUEST_REPORT)
		serve_report(session, relay_server, subscription);
	else if (request->kind == REQUEST_BACKLOG)
		serve_backlog(session, relay_server);
	else if (request->kind == REQUEST_MESSAGE)
		serve_message(session, subscription);
	else
	{
		reservation_nack(
			&subscription->queue,
			reserving_xact_for_session(xact_of(session), request->xid),
			request);
		respond(session, NULL);
	}
}

static void
serve_for_journal_loop(Session *session, RelayServer *relay_server)
{
	Failure failure;

	if (relay_server->journal_loop == NULL)
	{
		failure_set(
			&failure, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			"server \"%s\" delivers nothing until the transaction that set it up has committed",
			NameStr(relay_server->server.name));
		failure_set_hint(&failure, "Commit first.");
		respond(session, &failure);
	}
	else if (session->request.kind == REQUEST_STAGE)
		serve_stage(session, relay_server);
	else
		serve_recovery(session, relay_server);
}

/* These change nothing, so a pause does not stop them. */
static bool
only_looks(RequestKind kind)
{
	return kind == REQUEST_REPORT || kind == REQUEST_BACKLOG ||
		   kind == REQUEST_MESSAGE;
}

static void
serve(Session *session)
{
	const Server *server = &session->request.server;
	RelayServer *relay_server = relay_servers_find(&server->id);
	const Failure *failure;

	if (relay_server == NULL)
	{
		if (!handle_unknown(session, "server", NameStr(server->name)))
			return;
		relay_server = relay_servers_declare(server, xact_of(session));
	}

	failure = relay_server_failure(relay_server);
	if (failure != NULL && !(only_looks(session->request.kind) &&
							 relay_server_is_only_paused(relay_server)))
	{
		cancel_probe(session);
		respond(session, failure);
	}
	else if (session->request.kind == REQUEST_PROBE)
		serve_probe(session, relay_server);
	else if (session->request.kind == REQUEST_SCHEMA)
		serve_schema(session, relay_server);
	else if (session->request.kind == REQUEST_SCAN)
		serve_scan(session, relay_server);
	else if (session->request.kind == REQUEST_STAGE ||
			 session->request.kind == REQUEST_RECOVERY)
		serve_for_journal_loop(session, relay_server);
	else
		serve_for_subscription(session, relay_server);
}

void
requests_serve(void)
{
	ListCell *cell;

	scan_jobs_sweep();
	foreach(cell, sessions)
	{
		Session *session = lfirst(cell);

		if (session->step == STEP_SERVING)
			serve(session);

		/* If the session has gone, the next read will say so. */
		if (session->step == STEP_RESPONDING &&
			shm_mq_send_now(session->channel.responses, session->response.len,
							session->response.data, true) != SHM_MQ_WOULD_BLOCK)
		{
			buffer_free(&session->body);
			buffer_free(&session->response);
			session->step = STEP_READING;
		}
	}
}

bool
requests_are_idle(void)
{
	ListCell *cell;

	foreach(cell, sessions)
		if (((Session *) lfirst(cell))->step != STEP_READING)
			return false;
	return true;
}
