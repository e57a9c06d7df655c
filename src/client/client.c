/*-------------------------------------------------------------------------
 *
 * client.c
 *	  An asynchronous Pulsar client on libuv.
 *
 * From the bottom up: the scheduler runs deadlines; a transport moves bytes,
 * through TLS if need be; a connection logs in and exchanges frames; a call
 * takes one operation through its steps, such as those of a lookup; an endpoint
 * is what producers and consumers share.
 *
 *-------------------------------------------------------------------------
 */
#include <stdlib.h>

#include "client/endpoint.h"
#include "client/lookup.h"
#include "wire/assertions.h"

/* Each costs memory, so this bounds what a bad answer can do. */
#define MAX_PARTITIONS 100000

Client *
client_create(uv_loop_t *loop, const ClientOptions *options)
{
	Client *client = wire_alloc0(sizeof(Client));

	client->loop = loop;
	client->url = *options->url;
	client->options = *options;
	client->options.url = &client->url;
	if (options->credentials != NULL)
		client->credentials = *options->credentials;
	client->options.credentials = &client->credentials;
	client->options.version = wire_strdup(options->version);
	if (options->listener_name != NULL)
		client->options.listener_name = wire_strdup(options->listener_name);
	client->options.subscription_prefix = wire_strdup(
		options->subscription_prefix ? options->subscription_prefix : "");

	client->scheduler = scheduler_create(loop, options);
	linked_list_init(&client->connections);
	linked_list_init(&client->calls);
	linked_list_init(&client->departing);
	linked_list_init(&client->waiting);
	return client;
}

void
client_destroy(Client *client)
{
	Endpoint *endpoint;
	Call *call;
	Connection *connection;

	Assert(linked_list_first(&client->waiting) == NULL);

	while ((endpoint = linked_list_first(&client->departing)) != NULL)
		endpoint_free(endpoint);
	while ((call = linked_list_first(&client->calls)) != NULL)
		call_free(call);
	while ((connection = linked_list_first(&client->connections)) != NULL)
		connection_close(connection);
	scheduler_destroy(client->scheduler);

	buffer_free(&client->coordinator_connections);
	free((char *) client->options.version);
	free((char *) client->options.listener_name);
	free((char *) client->options.subscription_prefix);
	free(client);
}

void
client_set_patience(Client *client, int n_doublings)
{
	client->patience = n_doublings;
}

bool
client_has_lost_patience(const Client *client)
{
	return client->has_lost_patience;
}

void
client_cancel(Client *client, void *arg)
{
	Call *next;

	for (Call *call = linked_list_first(&client->calls); call; call = next)
	{
		next = linked_list_next(&call->link);
		if (call->arg != arg)
			continue;
		if (call->must_finish)
			call->callback = NULL;
		else
			call_free(call);
	}
}

static void
report_partitions(Call *call, const Reply *reply,
				  const Pb__BaseCommand *response)
{
	static const Reply too_many = {REPLY_REFUSED, SERVER_NOT_ALLOWED,
								   "the topic has more than 100000 partitions"};
	uint32_t count =
		response ? response->partitionmetadataresponse->partitions : 0;

	if (count > MAX_PARTITIONS)
		((PartitionsCallback) call->callback)(call->arg, &too_many, 0);
	else
		((PartitionsCallback) call->callback)(call->arg, reply, count);
}

static void
count_partitions(Client *client, const char *topic, bool needs_existing_topic,
				 PartitionsCallback callback, void *arg)
{
	Call *call = call_create(client, sizeof(Call), (AnyCallback) callback, arg);

	call->report = report_partitions;
	call->needs_existing_topic = needs_existing_topic;
	lookup_partitions(call, topic, call_finish);
}

void
client_count_partitions(Client *client, const char *topic,
						PartitionsCallback callback, void *arg)
{
	count_partitions(client, topic, false, callback, arg);
}

void
client_count_existing_partitions(Client *client, const char *topic,
								 PartitionsCallback callback, void *arg)
{
	count_partitions(client, topic, true, callback, arg);
}

static void
report_topics(Call *call, const Reply *reply, const Pb__BaseCommand *response)
{
	const Pb__CommandGetTopicsOfNamespaceResponse *list =
		response ? response->gettopicsofnamespaceresponse : NULL;

	((TopicsCallback) call->callback)(call->arg, reply,
									  list ? list->topics : NULL,
									  list ? list->n_topics : 0);
}

void
client_list_topics(Client *client, const char *name_space,
				   TopicsCallback callback, void *arg)
{
	Call *call = call_create(client, sizeof(Call), (AnyCallback) callback, arg);

	call->report = report_topics;
	lookup_topics(call, name_space, call_finish);
}

static void
report_schema(Call *call, const Reply *reply, const Pb__BaseCommand *response)
{
	Bytes schema = response
					   ? PROTO_GET_BYTES(response->getschemaresponse, schema)
					   : (Bytes){0};

	((SchemaCallback) call->callback)(call->arg, reply, schema);
}

void
client_get_schema(Client *client, const char *topic, int64_t version,
				  SchemaCallback callback, void *arg)
{
	Call *call = call_create(client, sizeof(Call), (AnyCallback) callback, arg);

	call->report = report_schema;
	lookup_schema(call, topic, version, call_finish);
}
