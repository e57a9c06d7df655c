/*-------------------------------------------------------------------------
 *
 * lookup.c
 *	  Asking the service about a topic.
 *
 * 1. Questions go to one host of the service URL until it fails, and then to
 *    the next.  A question that was never sent, for want of a connection, moves
 *    on by itself until every host has been tried.
 * 2. The answer to LOOKUP names the partition's broker, or redirects us to a
 *    broker that knows better.
 * 3. The answer may come from a proxy.  Then we dial the proxy again, and name
 *    the broker in the handshake.
 *
 * A service URL with TLS never leads to a connection without.
 *
 *-------------------------------------------------------------------------
 */
#include <stdio.h>
#include <stdlib.h>

#include "client/lookup.h"

#define MAX_REDIRECTS 20

static void on_service_connected(Call *call, const Reply *reply,
								 const Pb__BaseCommand *response);
static void ask_for_broker(Call *call);

static const HostPort *
service_host(const Call *call)
{
	return &call->client->url.hosts[call->inquiry.service_host];
}

static void
connect_to_service(Call *call)
{
	call->inquiry.n_hosts_tried++;
	call_connect(call, pool_connect(call->client, service_host(call), NULL),
				 on_service_connected);
}

/*
 * Move on to the next host.  Many calls may see one host fail, but the client
 * must advance only once for that.
 */
static void
rotate_service_host(Call *call)
{
	Client *client = call->client;
	int failed = call->inquiry.service_host;

	call->inquiry.service_host = (failed + 1) % client->url.n_hosts;
	if (client->service_host == failed)
		client->service_host = call->inquiry.service_host;
}

static void
on_service_connected(Call *call, const Reply *reply,
					 const Pb__BaseCommand *response)
{
	if (reply->kind == REPLY_OK)
	{
		call->inquiry.ask(call);
		return;
	}
	rotate_service_host(call);
	if (call->inquiry.n_hosts_tried < call->client->url.n_hosts)
		connect_to_service(call);
	else
		call->inquiry.done(call, reply, NULL);
}

static void
inquire(Call *call, const char *topic, void (*ask)(Call *call), CallStep done)
{
	char *copy = wire_strdup(topic);

	free(call->inquiry.topic);
	call->inquiry = (Inquiry){.topic = copy,
							  .ask = ask,
							  .done = done,
							  .service_host = call->client->service_host};
	connect_to_service(call);
}

static void
conclude(Call *call, const Reply *reply, const Pb__BaseCommand *response)
{
	bool host_has_failed = reply->kind == REPLY_REFUSED
							   ? reply->error == SERVER_SERVICE_NOT_READY
							   : reply->kind != REPLY_OK;

	if (host_has_failed && call->inquiry.n_redirects == 0)
		rotate_service_host(call);
	call->inquiry.done(call, reply, response);
}

static void
ask_for_partitions(Call *call)
{
	Pb__CommandPartitionedTopicMetadata question =
		PB__COMMAND_PARTITIONED_TOPIC_METADATA__INIT;

	question.topic = call->inquiry.topic;
	question.request_id = call->listener.id;
	if (call->needs_existing_topic)
		PROTO_SET(&question, metadata_auto_creation_enabled, false);
	call_request(call, PB__TYPE__PARTITIONED_METADATA, &question.base,
				 conclude);
}

static void
ask_for_schema(Call *call)
{
	Pb__CommandGetSchema question = PB__COMMAND_GET_SCHEMA__INIT;
	ByteBuffer version = {0};

	question.topic = call->inquiry.topic;
	question.request_id = call->listener.id;
	buffer_put_u64(&version, call->schema_version);
	if (call->schema_version != LATEST_SCHEMA)
		PROTO_SET_BYTES(&question, schema_version, buffer_bytes(&version));
	call_request(call, PB__TYPE__GET_SCHEMA, &question.base, conclude);
	buffer_free(&version);
}

static void
ask_for_topics(Call *call)
{
	Pb__CommandGetTopicsOfNamespace question =
		PB__COMMAND_GET_TOPICS_OF_NAMESPACE__INIT;

	question.namespace_ = call->inquiry.topic;
	question.request_id = call->listener.id;
	call_request(call, PB__TYPE__GET_TOPICS_OF_NAMESPACE, &question.base,
				 conclude);
}

static void
on_redirected(Call *call, const Reply *reply, const Pb__BaseCommand *response)
{
	if (reply->kind == REPLY_OK)
		ask_for_broker(call);
	else
		conclude(call, reply, NULL);
}

static void
reject_route(Call *call, ConnectErrorKind cause, const char *reason)
{
	char text[REPLY_TEXT_SIZE];

	snprintf(text, sizeof(text), "could not look up \"%s\" at %s: %s",
			 call->inquiry.topic, call->connection->address, reason);
	conclude(call, &(Reply){REPLY_DISCONNECTED, .text = text, .cause = cause},
			 NULL);
}

static void
follow_route(Call *call, const Pb__CommandLookupTopicResponse *route)
{
	bool redirected = route->response == LOOKUP_REDIRECT;
	const HostPort *proxy =
		route->proxy_through_service_url ? service_host(call) : NULL;
	bool tls = call->client->url.tls;
	const char *text =
		tls ? route->brokerserviceurltls : route->brokerserviceurl;
	ServiceUrl url;

	/* Whether a proxy uses TLS towards the broker is its own affair. */
	if (text == NULL || parse_service_url(text, &url) != NULL ||
		(proxy == NULL && url.tls != tls))
		reject_route(call, CONNECT_ERROR_NO_LISTENER,
					 tls ? "the broker advertises no valid pulsar+ssl:// URL"
						 : "the broker advertises no valid pulsar:// URL");
	else if (redirected && ++call->inquiry.n_redirects > MAX_REDIRECTS)
		reject_route(call, CONNECT_ERROR_NONE, "too many redirects");
	else if (!redirected && call->opens_producer)
		call_connect(call,
					 pool_connect_producer(call->client, &url.hosts[0], proxy,
										   call->inquiry.topic,
										   call->is_exclusive),
					 call->inquiry.done);
	else
	{
		call->inquiry.authoritative = route->authoritative;
		call_connect(call, pool_connect(call->client, &url.hosts[0], proxy),
					 redirected ? on_redirected : call->inquiry.done);
	}
}

static void
on_route(Call *call, const Reply *reply, const Pb__BaseCommand *response)
{
	if (reply->kind == REPLY_OK)
		follow_route(call, response->lookuptopicresponse);
	else
		conclude(call, reply, NULL);
}

static void
ask_for_broker(Call *call)
{
	Pb__CommandLookupTopic question = PB__COMMAND_LOOKUP_TOPIC__INIT;

	question.topic = call->inquiry.topic;
	question.request_id = call->listener.id;
	question.advertised_listener_name =
		(char *) call->client->options.listener_name;
	PROTO_SET(&question, authoritative, call->inquiry.authoritative);
	call_request(call, PB__TYPE__LOOKUP, &question.base, on_route);
}

void
lookup_partitions(Call *call, const char *topic, CallStep done)
{
	inquire(call, topic, ask_for_partitions, done);
}

void
lookup_schema(Call *call, const char *topic, int64_t version, CallStep done)
{
	call->schema_version = version;
	inquire(call, topic, ask_for_schema, done);
}

void
lookup_topics(Call *call, const char *name_space, CallStep done)
{
	inquire(call, name_space, ask_for_topics, done);
}

void
lookup_broker(Call *call, const char *partition, CallStep done)
{
	inquire(call, partition, ask_for_broker, done);
}
