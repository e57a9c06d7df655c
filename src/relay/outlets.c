/*-------------------------------------------------------------------------
 *
 * outlets.c
 *	  The producers of one client, and the partition counts of their topics.
 *
 * Both are kept from one delivery to the next.  Counts are fetched again every
 * minute, as topics can grow; a producer that has been idle for as long is
 * closed, as it would keep its topic from being deleted.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "relay/marker.h"
#include "relay/outlets.h"
#include "relay/replies.h"
#include "relay/turn.h"

#define TIDY_INTERVAL_MS 60000

struct Outlets
{
	MemoryContext memory;
	Client *client;
	char producer_name[PRODUCER_NAME_SIZE];
	Compression compression;
	HTAB *routes;
	HTAB *by_partition;
	TimestampTz tidy_at;
	bool has_failures;
};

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
	outlets->tidy_at = turn_time_plus_ms(TIDY_INTERVAL_MS);
	return outlets;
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

	if (reply->kind != REPLY_OK)
	{
		route->failure = note_failure(route->owner, reply, route->topic);
		return;
	}
	route->is_counted = true;
	route->n_partitions = n_partitions;
	route->outlets = wire_alloc0(sizeof(Outlet *) * Max(n_partitions, 1));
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
}

static void
on_failure(void *arg, const Reply *reply)
{
	Outlet *outlet = arg;

	outlet->failure = note_failure(outlet->owner, reply, outlet->partition);
}

Outlet *
outlets_by_name(Outlets *outlets, const char *partition)
{
	bool found;
	Outlet *outlet =
		hash_search(outlets->by_partition, partition, HASH_ENTER, &found);
	ProducerOptions options = {
		.partition = partition,
		.name = outlets->producer_name,
		.access = ACCESS_SHARED,
		.compression = outlets->compression,
		.on_open = on_open,
		.on_receipt = on_receipt,
		.on_failure = on_failure,
		.arg = outlet,
	};

	if (!found)
	{
		memset(&outlet->owner, 0, sizeof(Outlet) - offsetof(Outlet, owner));
		outlet->owner = outlets;
		outlet->producer = producer_open(outlets->client, &options);
	}
	return outlet;
}

Outlet *
outlets_partition(Outlets *outlets, Route *route, uint32 index)
{
	char partition[PARTITION_NAME_SIZE];

	if (route->outlets[index] == NULL)
	{
		partition_name(route->topic, route->n_partitions, index, partition);
		route->outlets[index] = outlets_by_name(outlets, partition);
	}
	route->outlets[index]->was_used = true;
	return route->outlets[index];
}
