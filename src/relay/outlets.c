/*-------------------------------------------------------------------------
 *
 * outlets.c
 *	  The producers of one client, and the partition counts of their topics.
 *
 * Both are kept from one delivery to the next.  Counts are fetched again every
 * minute, as topics can grow; a producer that has been idle for as long is
 * closed, as it would keep its topic from being deleted.
 *
 * A topic's schema is read anew for each load, and so after the load's rows.  A
 * producer with another one fails, and is replaced like any that has failed.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "convert.h"
#include "relay/marker.h"
#include "relay/outlets.h"
#include "relay/replies.h"
#include "relay/turn.h"
#include "store/schemas.h"
#include "store/tables.h"

#define TIDY_INTERVAL_MS 60000

struct Outlets
{
	MemoryContext memory;
	Client *client;
	char producer_name[PRODUCER_NAME_SIZE];
	Compression compression;
	HTAB *routes;
	HTAB *by_partition;
	bool has_server;
	pg_uuid_t server;
	uint64 round; /* counts the tidyings, one of which precedes each load */
	TimestampTz tidy_at;
	TimestampTz recount_at;
	bool has_failures;
};

static void open_producer(Outlet *outlet, Bytes schema);

static HTAB *
create_table(MemoryContext memory, Size key_size, Size entry_size)
{
	HASHCTL control = {
		.keysize = key_size, .entrysize = entry_size, .hcxt = memory};

	return hash_create("pg_pulsar outlets", 16, &control,
					   HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
}

Outlets *
outlets_create(Client *client, const char *producer_name,
			   Compression compression)
{
	MemoryContext memory = AllocSetContextCreate(
		TopMemoryContext, "pg_pulsar outlets", ALLOCSET_SMALL_SIZES);
	Outlets *outlets = MemoryContextAllocZero(memory, sizeof(Outlets));

	outlets->memory = memory;
	outlets->client = client;
	strlcpy(outlets->producer_name, producer_name,
			sizeof(outlets->producer_name));
	outlets->compression = compression;
	outlets->routes = create_table(memory, TOPIC_NAME_SIZE, sizeof(Route));
	outlets->by_partition =
		create_table(memory, PARTITION_NAME_SIZE, sizeof(Outlet));
	outlets->round = 1;
	outlets->tidy_at = turn_time_plus_ms(TIDY_INTERVAL_MS);
	outlets->recount_at = turn_time_plus_ms(turn_recount_interval_ms());
	return outlets;
}

void
outlets_set_server(Outlets *outlets, const pg_uuid_t *server)
{
	outlets->has_server = true;
	outlets->server = *server;
}

static bool
has_failed(const Route *route)
{
	for (uint32 i = 0; route->is_counted && i < Max(route->n_partitions, 1);
		 i++)
		if (route->outlets[i] != NULL && route->outlets[i]->failure != NULL)
			return true;
	return route->failure != NULL;
}

static void
forget_routes(Outlets *outlets, bool only_failed)
{
	HASH_SEQ_STATUS scan;
	Route *route;

	hash_seq_init(&scan, outlets->routes);
	while ((route = hash_seq_search(&scan)) != NULL)
	{
		if (only_failed && !has_failed(route))
			continue;
		client_cancel(outlets->client, route);
		free(route->failure);
		free(route->outlets);
		buffer_free(&route->schema);
		(void) hash_search(outlets->routes, route->topic, HASH_REMOVE, NULL);
	}
}

typedef enum Closing
{
	CLOSE_FAILED,
	CLOSE_UNUSED_TOO,
	CLOSE_ALL
} Closing;

static void
close_outlets(Outlets *outlets, Closing closing)
{
	HASH_SEQ_STATUS scan;
	Outlet *outlet;

	/* Routes point to outlets, and a failure may mean a changed topic. */
	forget_routes(outlets, closing == CLOSE_FAILED);

	hash_seq_init(&scan, outlets->by_partition);
	while ((outlet = hash_seq_search(&scan)) != NULL)
	{
		if (outlet->failure != NULL || closing == CLOSE_ALL ||
			(closing == CLOSE_UNUSED_TOO && !outlet->was_used))
		{
			client_cancel(outlets->client, outlet);
			producer_close(outlet->producer);
			free(outlet->failure);
			(void) hash_search(outlets->by_partition, outlet->partition,
							   HASH_REMOVE, NULL);
		}
		else if (closing == CLOSE_UNUSED_TOO)
			outlet->was_used = false;
	}
}

void
outlets_destroy(Outlets *outlets)
{
	close_outlets(outlets, CLOSE_ALL);
	MemoryContextDelete(outlets->memory);
}

void
outlets_tidy(Outlets *outlets)
{
	outlets->round++;
	if (turn_is_due(outlets->recount_at))
	{
		forget_routes(outlets, false);
		outlets->recount_at = turn_time_plus_ms(turn_recount_interval_ms());
	}
	if (turn_is_due(outlets->tidy_at))
	{
		close_outlets(outlets, CLOSE_UNUSED_TOO);
		outlets->tidy_at = turn_time_plus_ms(TIDY_INTERVAL_MS);
	}
	else if (outlets->has_failures)
		close_outlets(outlets, CLOSE_FAILED);
	outlets->has_failures = false;
}

static Failure *
note_failure(Outlets *outlets, const Reply *reply, const char *topic)
{
	Failure *failure = wire_alloc0(sizeof(Failure));

	failure_from_topic_reply(failure, reply, topic);
	outlets->has_failures = true;
	return failure;
}

static void
on_partitions_counted(void *arg, const Reply *reply, uint32_t n_partitions)
{
	Route *route = arg;

	if (route->failure != NULL)
		return;
	if (reply->kind != REPLY_OK)
	{
		route->failure = note_failure(route->owner, reply, route->topic);
		return;
	}
	route->is_counted = true;
	route->n_partitions = n_partitions;
	route->outlets = wire_alloc0(sizeof(Outlet *) * Max(n_partitions, 1));
}

static Failure *
note_passing_failure(Outlets *outlets, const char *text, const char *topic)
{
	return note_failure(outlets, &(Reply){REPLY_DISCONNECTED, .text = text},
						topic);
}

static uint64
hash_schema(Bytes schema)
{
	return schema.len > 0 ? hash_bytes_extended(schema.data, schema.len, 0) | 1
						  : 0;
}

static void
read_schema(Outlets *outlets, Route *route)
{
	TopicSchema schema = schema_read(&outlets->server, route->topic);

	route->schema_read_in = outlets->round;
	route->schema.len = 0;
	if (schema.type != SCHEMA_NONE)
		schema_put(&route->schema, schema.type,
				   bytes_from_string(utf8_from_cstring(schema.definition)));
	route->schema_hash = hash_schema(buffer_bytes(&route->schema));
}

static void
refresh_schema(Outlets *outlets, Route *route)
{
	MemoryContext caller = CurrentMemoryContext;

	/* Beginning a transaction switches to the turn's memory. */
	if (turn_begin_xact() && tables_exist())
		read_schema(outlets, route);
	else
		route->failure = note_passing_failure(
			outlets, "the table of schemas is locked", route->topic);
	MemoryContextSwitchTo(caller);
}

Route *
outlets_route(Outlets *outlets, const char *topic)
{
	bool found;
	Route *route = hash_search(outlets->routes, topic, HASH_ENTER, &found);

	if (!found)
	{
		memset(&route->owner, 0, sizeof(Route) - offsetof(Route, owner));
		route->owner = outlets;
		client_count_partitions(outlets->client, topic, on_partitions_counted,
								route);
	}
	if (outlets->has_server && route->failure == NULL &&
		route->schema_read_in != outlets->round)
		refresh_schema(outlets, route);
	return route;
}

static void
on_open(void *arg)
{
	((Outlet *) arg)->is_open = true;
}

/* The sender looks at the bytes still unconfirmed once a turn. */
static void
on_receipt(void *arg, Position position)
{
	Outlet *outlet = arg;

	if (!outlet->has_first)
		outlet->first = position;
	outlet->has_first = true;
}

static void
fail_outlet(Outlet *outlet, const Reply *reply)
{
	if (outlet->failure != NULL)
		return;
	outlet->failure = note_failure(outlet->owner, reply, outlet->partition);
	if (reply_is_refusal(reply, SERVER_INCOMPATIBLE_SCHEMA))
		failure_set_hint(
			outlet->failure,
			"The server's owner can give the topic a schema that the broker takes, with pulsar.set_schema().");
}

static void
on_schema_found(void *arg, const Reply *reply, Bytes schema)
{
	Outlet *outlet = arg;

	if (reply->kind != REPLY_OK || schema.len == 0)
	{
		outlet->failure = note_passing_failure(
			outlet->owner, "could not get the topic's schema",
			outlet->partition);
		return;
	}
	producer_close(outlet->producer);
	open_producer(outlet, schema);
}

/*
 * Recovery opens a producer to learn that its namesake is gone.  The broker
 * looks at the schema first, so a refusal of that would prove nothing.
 */
static void
on_failure(void *arg, const Reply *reply)
{
	Outlet *outlet = arg;

	if (!outlet->owner->has_server && outlet->schema_hash == 0 &&
		reply_is_refusal(reply, SERVER_INCOMPATIBLE_SCHEMA))
		client_get_schema(outlet->owner->client, outlet->partition,
						  on_schema_found, outlet);
	else
		fail_outlet(outlet, reply);
}

static void
open_producer(Outlet *outlet, Bytes schema)
{
	Outlets *outlets = outlet->owner;
	ProducerOptions options = {
		.partition = outlet->partition,
		.name = outlets->producer_name,
		.access = ACCESS_SHARED,
		.compression = outlets->compression,
		.schema = schema,
		.on_open = on_open,
		.on_receipt = on_receipt,
		.on_failure = on_failure,
		.arg = outlet,
	};

	outlet->schema_hash = hash_schema(schema);
	outlet->producer = producer_open(outlets->client, &options);
}

static Outlet *
find_or_open(Outlets *outlets, const char *partition, Bytes schema)
{
	bool found;
	Outlet *outlet =
		hash_search(outlets->by_partition, partition, HASH_ENTER, &found);

	if (!found)
	{
		memset(&outlet->owner, 0, sizeof(Outlet) - offsetof(Outlet, owner));
		outlet->owner = outlets;
		open_producer(outlet, schema);
	}
	return outlet;
}

Outlet *
outlets_find(Outlets *outlets, const char *partition)
{
	return hash_search(outlets->by_partition, partition, HASH_FIND, NULL);
}

Outlet *
outlets_by_name(Outlets *outlets, const char *partition)
{
	return find_or_open(outlets, partition, (Bytes){0});
}

Outlet *
outlets_partition(Outlets *outlets, Route *route, uint32 index)
{
	char partition[PARTITION_NAME_SIZE];
	Outlet *outlet = route->outlets[index];

	if (outlet == NULL)
	{
		partition_name(route->topic, route->n_partitions, index, partition);
		outlet = route->outlets[index] =
			find_or_open(outlets, partition, buffer_bytes(&route->schema));
	}
	if (outlet->schema_hash != route->schema_hash && outlet->failure == NULL)
		outlet->failure = note_passing_failure(
			outlets, "the topic's schema has changed", outlet->partition);
	outlet->was_used = true;
	return outlet;
}

List *
split_partitions(Bytes names)
{
	List *partitions = NIL;

	for (size_t offset = 0; offset < names.len;
		 offset += strlen(llast(partitions)) + 1)
		partitions =
			lappend(partitions, unconstify(uint8_t *, names.data + offset));
	return partitions;
}
