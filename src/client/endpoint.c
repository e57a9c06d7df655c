/*-------------------------------------------------------------------------
 *
 * endpoint.c
 *	  The life of a producer or consumer on its broker.
 *
 * An endpoint looks up its partition, announces itself with PRODUCER or
 * SUBSCRIBE, and stays on that connection.  When it fails or its owner closes
 * it, it departs, which may take longer than the owner lives:
 *
 * 1. If its announcement is unanswered, it waits for the answer or the
 *    deadline.  The broker confirms an earlier close at once, but may still
 *    attach the endpoint for a moment afterwards.
 * 2. Unless the broker refused it or the connection is lost, it asks to be
 *    closed, and waits for that answer too.
 * 3. Meanwhile new endpoints of its kind on its partition wait, since the
 *    broker would find their name or their exclusive access taken.
 *
 *-------------------------------------------------------------------------
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/endpoint.h"
#include "client/lookup.h"
#include "wire/assertions.h"
#include "wire/command.h"

static void on_broker_found(Call *call, const Reply *reply,
							const Pb__BaseCommand *response);

static bool
is_given_up(const Endpoint *endpoint)
{
	return endpoint->owner == NULL || endpoint->failure.text != NULL;
}

bool
endpoint_is_usable(const Endpoint *endpoint)
{
	return endpoint->state == ENDPOINT_OPEN && !is_given_up(endpoint);
}

static void
end_call(Endpoint *endpoint)
{
	if (endpoint->call != NULL)
		call_free(endpoint->call);
	endpoint->call = NULL;
}

static void
begin_call(Endpoint *endpoint)
{
	endpoint->call =
		call_create(endpoint->client, sizeof(Call), NULL, endpoint);
	endpoint->call->must_finish = true;
}

static void
request_by_name(Endpoint *endpoint, Call *call, Pb__Type type, CallStep step)
{
	EndpointCommand space;

	call_attach(call, endpoint->connection);
	call_request(call, type,
				 command_for_endpoint(&space, type, endpoint->listener.id,
									  call->listener.id),
				 step);
}

static bool
predecessor_is_departing(const Endpoint *endpoint)
{
	for (Endpoint *other = linked_list_first(&endpoint->client->departing);
		 other; other = linked_list_next(&other->link))
	{
		if (other->kind == endpoint->kind &&
			strcmp(other->partition, endpoint->partition) == 0)
			return true;
	}
	return false;
}

static void
start_unless_preceded(Endpoint *endpoint)
{
	if (predecessor_is_departing(endpoint))
		return;
	linked_list_remove(&endpoint->link);
	lookup_broker(endpoint->call, endpoint->partition, on_broker_found);
}

static void
start_waiting_endpoints(Client *client)
{
	Endpoint *next;

	for (Endpoint *each = linked_list_first(&client->waiting); each;
		 each = next)
	{
		next = linked_list_next(&each->link);
		start_unless_preceded(each);
	}
}

static void
mark_gone(Endpoint *endpoint)
{
	end_call(endpoint);
	linked_list_remove(&endpoint->link);
	connection_unlisten(&endpoint->listener);
	endpoint->connection = NULL;
	endpoint->state = ENDPOINT_GONE;
}

/* This frees the endpoint if its owner has closed it. */
static void
finish_departure(Endpoint *endpoint)
{
	mark_gone(endpoint);
	start_waiting_endpoints(endpoint->client);
	if (endpoint->owner == NULL)
		endpoint_free(endpoint);
}

static void
on_closed(Call *call, const Reply *reply, const Pb__BaseCommand *response)
{
	Endpoint *endpoint = call->arg;

	Assert(endpoint->state == ENDPOINT_CLOSING);

	/*
	 * If the broker still has the endpoint, that would keep its name or its
	 * share of the messages until the connection closes.
	 */
	if (reply->kind == REPLY_TIMED_OUT && endpoint->connection != NULL)
		connection_condemn(endpoint->connection);
	finish_departure(endpoint);
}

/* Take the departure as far as it can go now; see finish_departure(). */
static void
depart(Endpoint *endpoint)
{
	if (endpoint->state == ENDPOINT_UNANNOUNCED ||
		endpoint->state == ENDPOINT_GONE)
	{
		finish_departure(endpoint);
		return;
	}
	linked_list_append(&endpoint->client->departing, &endpoint->link, endpoint);
	if (endpoint->state == ENDPOINT_OPEN)
	{
		endpoint->state = ENDPOINT_CLOSING;
		begin_call(endpoint);
		request_by_name(endpoint, endpoint->call, endpoint->kind->close_type,
						on_closed);
	}
}

static Reply
disconnection(const Endpoint *endpoint)
{
	const char *text = endpoint->failure.text;

	return (Reply){.kind = REPLY_DISCONNECTED,
				   .text = text ? text : "the consumer is not open",
				   .cause = endpoint->failure.cause,
				   .is_dropped = endpoint->failure.is_dropped};
}

static void
notify_owner(void *arg)
{
	Endpoint *endpoint = arg;
	Reply failure = endpoint->failure;

	Assert(endpoint->owner != NULL);

	/* The reply has to outlast the endpoint, which the owner may close. */
	failure.text = wire_strdup(failure.text);
	endpoint->kind->on_failure(endpoint->owner, &failure);
	free((char *) failure.text);
}

void
endpoint_fail(Endpoint *endpoint, const Reply *reply)
{
	if (!is_given_up(endpoint))
	{
		Reply for_calls;

		endpoint->failure = *reply;
		endpoint->failure.text = wire_strdup(reply->text);
		for_calls = disconnection(endpoint);
		calls_fail(endpoint->client, endpoint, &for_calls);
		task_schedule(endpoint->client->scheduler, &endpoint->failure_notice,
					  DELAY_NONE, notify_owner, endpoint);
	}
	depart(endpoint);
}

static void
on_announced(Call *call, const Reply *reply, const Pb__BaseCommand *response)
{
	Endpoint *endpoint = call->arg;

	Assert(endpoint->state == ENDPOINT_OPENING);

	end_call(endpoint);

	/* A broker that has not answered yet may still open it. */
	if (reply->kind == REPLY_OK || reply->kind == REPLY_TIMED_OUT)
		endpoint->state = ENDPOINT_OPEN;
	else
		endpoint->state = ENDPOINT_GONE;

	if (reply->kind != REPLY_OK)
		endpoint_fail(endpoint, reply);
	else if (is_given_up(endpoint))
		depart(endpoint);
	else
		endpoint->kind->on_open(endpoint->owner, response);
}

static void
on_broker_found(Call *call, const Reply *reply, const Pb__BaseCommand *response)
{
	Endpoint *endpoint = call->arg;

	Assert(endpoint->state == ENDPOINT_UNANNOUNCED);

	if (reply->kind != REPLY_OK)
	{
		endpoint_fail(endpoint, reply);
		return;
	}
	endpoint->state = ENDPOINT_OPENING;
	endpoint->connection = call->connection;
	connection_listen(endpoint->connection, &endpoint->listener);
	call_send_prepared(call, on_announced);
}

static void
fail_as_dropped(Endpoint *endpoint)
{
	char text[REPLY_TEXT_SIZE];

	snprintf(text, sizeof(text), "the broker at %s closed the %s of \"%s\"",
			 endpoint->connection->address,
			 endpoint->kind->close_type == PB__TYPE__CLOSE_PRODUCER
				 ? "producer"
				 : "consumer",
			 endpoint->partition);
	endpoint_fail(
		endpoint,
		&(Reply){.kind = REPLY_DISCONNECTED, .text = text, .is_dropped = true});
}

/*
 * The broker has terminated the topic, and drops the endpoint.  We do not
 * follow it to the other cluster, where no position or txn means the same.
 */
static void
fail_as_migrated(Endpoint *endpoint, const Pb__CommandTopicMigrated *notice)
{
	const char *url = endpoint->client->url.tls ? notice->brokerserviceurltls
												: notice->brokerserviceurl;
	char text[2 * REPLY_TEXT_SIZE];

	snprintf(
		text, sizeof(text),
		"the cluster of topic \"%s\" has migrated; set the server's service_url to %s",
		endpoint->partition,
		url != NULL && url[0] != '\0' ? url : "that of the new one");
	mark_gone(endpoint);
	endpoint_fail(endpoint,
				  &(Reply){REPLY_REFUSED, SERVER_TOPIC_TERMINATED, text});
}

static void
on_frame(void *arg, const Frame *frame, const Reply *reply)
{
	Endpoint *endpoint = arg;

	if (frame->command->type == PB__TYPE__TOPIC_MIGRATED)
		fail_as_migrated(endpoint, frame->command->topicmigrated);
	else if (frame->command->type != endpoint->kind->close_type)
	{
		if (endpoint_is_usable(endpoint))
			endpoint->kind->on_frame(endpoint->owner, frame, reply);
	}
	else if (endpoint->n_deferrals > 0)
		endpoint->dropped = true;
	else
		fail_as_dropped(endpoint);
}

static void
on_lost(void *arg, const Reply *reply)
{
	mark_gone(arg);
	endpoint_fail(arg, reply);
}

Endpoint *
endpoint_create(Client *client, const EndpointKind *kind, const char *partition,
				void *owner)
{
	static const ListenerHandlers handlers = {NULL, on_frame, on_lost};
	Endpoint *endpoint = wire_alloc0(sizeof(Endpoint));

	endpoint->client = client;
	endpoint->kind = kind;
	endpoint->owner = owner;
	endpoint->partition = wire_strdup(partition);
	endpoint->listener = (Listener){
		.id = client_new_id(client), .handlers = &handlers, .arg = endpoint};
	begin_call(endpoint);
	return endpoint;
}

void
endpoint_open(Endpoint *endpoint, Pb__Type type,
			  const ProtobufCMessage *request)
{
	call_prepare(endpoint->call, type, request);
	linked_list_append(&endpoint->client->waiting, &endpoint->link, endpoint);
	start_unless_preceded(endpoint);
}

void
endpoint_defer_drop(Endpoint *endpoint)
{
	endpoint->n_deferrals++;
}

void
endpoint_end_deferral(Endpoint *endpoint, bool dropped)
{
	Assert(endpoint->n_deferrals > 0);

	endpoint->dropped |= dropped;
	if (--endpoint->n_deferrals == 0 && endpoint->dropped &&
		endpoint_is_usable(endpoint))
		fail_as_dropped(endpoint);
}

Call *
endpoint_new_call(Endpoint *endpoint, AnyCallback callback, void *arg)
{
	Call *call = call_create(endpoint->client, sizeof(Call), callback, arg);

	call->owner = endpoint;
	return call;
}

/* Fail the call, and return true, if its endpoint is not usable. */
static bool
refuse_if_unusable(Call *call, CallStep step)
{
	Reply reply = disconnection(call->owner);

	if (endpoint_is_usable(call->owner))
		return false;
	call->step = step;
	call_fail(call, &reply);
	return true;
}

void
endpoint_request(Call *call, Pb__Type type, const ProtobufCMessage *body,
				 CallStep step)
{
	Endpoint *endpoint = call->owner;

	if (refuse_if_unusable(call, step))
		return;
	call_attach(call, endpoint->connection);
	call_request(call, type, body, step);
}

void
endpoint_bare_request(Call *call, Pb__Type type)
{
	if (!refuse_if_unusable(call, call_finish))
		request_by_name(call->owner, call, type, call_finish);
}

void
endpoint_close(Endpoint *endpoint)
{
	Assert(endpoint->owner != NULL);

	calls_free(endpoint->client, endpoint);
	task_cancel(&endpoint->failure_notice);
	endpoint->owner = NULL;
	depart(endpoint);
}

void
endpoint_free(Endpoint *endpoint)
{
	mark_gone(endpoint);
	free((char *) endpoint->failure.text);
	free(endpoint->partition);
	free(endpoint);
}
