/*-------------------------------------------------------------------------
 *
 * registry.c
 *	  Fetching schemas from one server's registry, and storing them.
 *
 * Sessions decode by the schemas that are stored, so that they can with the
 * broker down.  It is the relay that stores them, since a session's transaction
 * may be read-only, or roll back because of the very message.
 *
 * A version can come to stand for another schema (see store/registry.h), and
 * the broker gives no notice of that.  So we ask again: whenever a session has
 * a message that is newer than the last answer, and at intervals while
 * sessions receive messages of that version.  The latter covers messages that
 * are stored or become dead letters without having been decoded.  For how the
 * times of the answers are used, see xact/writer_schemas.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "convert.h"
#include "relay/loop/broker_errors.h"
#include "relay/loop/loop.h"
#include "relay/registry.h"
#include "store/tables.h"

#define ASK_INTERVAL_MS 10000
#define STORE_INTERVAL_MS 5000
#define FORGET_AFTER_MS 60000

typedef enum Asking
{
	NOT_ASKING,
	AWAITING_ANSWER,
	HAS_ANSWER
} Asking;

typedef struct KnownVersion
{
	VersionKey key;
	Registry *registry;
	TimestampTz used_at;

	TimestampTz ask_at; /* or DT_NOEND */
	Asking asking;
	TimestampTz asked_at;
	ByteBuffer answer; /* empty if the broker has no such schema */

	/* The outcome of the last request that has ended. */
	Failure failure;
	TimestampTz failed_at;
	bool exists;
	TimestampTz answered_for; /* when that request began */

	Generation newest; /* its number is 0 if there is none */
	ByteBuffer schema; /* which that points to */
	bool is_unstored;
} KnownVersion;

#define foreach_version(known, scan, registry)                                 \
	for (hash_seq_init(&(scan), (registry)->versions);                         \
		 ((known) = hash_seq_search(&(scan))) != NULL;)

static void
forget(KnownVersion *known)
{
	buffer_free(&known->answer);
	buffer_free(&known->schema);
	(void) hash_search(known->registry->versions, &known->key, HASH_REMOVE,
					   NULL);
}

void
registry_destroy(Registry *registry)
{
	HASH_SEQ_STATUS scan;
	KnownVersion *known;

	if (registry->versions == NULL)
		return;
	foreach_version(known, scan, registry) forget(known);
	hash_destroy(registry->versions);
}

static void
advance_by(Registry *registry, TimestampTz time)
{
	registry->advance_at = Min(registry->advance_at, time);
	if (loop_is_due(time))
		loop_run_again();
}

void
registry_disconnect(Registry *registry)
{
	HASH_SEQ_STATUS scan;
	KnownVersion *known;

	if (registry->versions == NULL)
		return;
	foreach_version(known, scan, registry)
	{
		/* The next client may lead to another cluster. */
		known->asking = NOT_ASKING;
		known->answered_for = 0;
		known->ask_at = DT_NOEND;
	}
	registry->advance_at = 0;
}

static KnownVersion *
find_version(Registry *registry, const VersionKey *key)
{
	HASHCTL control = {.keysize = sizeof(VersionKey),
					   .entrysize = sizeof(KnownVersion)};
	KnownVersion *known;
	bool found;

	if (registry->versions == NULL)
		registry->versions = hash_create("pg_pulsar registry", 16, &control,
										 HASH_ELEM | HASH_BLOBS);
	known = hash_search(registry->versions, key, HASH_ENTER, &found);
	if (!found)
		*known = (KnownVersion){*key, registry, .ask_at = DT_NOEND};
	known->used_at = loop_time;
	return known;
}

static void
ask_by(KnownVersion *known, TimestampTz time)
{
	if (known->ask_at <= time)
		return;
	known->ask_at = time;
	if (known->asking == NOT_ASKING)
		advance_by(known->registry, time);
}

void
registry_note_use(Registry *registry, const VersionKey *key)
{
	KnownVersion *known = find_version(registry, key);

	ask_by(known, known->asked_at + MS_TO_USECS(ASK_INTERVAL_MS));
}

bool
registry_serve(Registry *registry, const SchemaRequest *request,
			   TimestampTz came_at, Failure *failure, SchemaResponse *response)
{
	KnownVersion *known = find_version(registry, &request->key);

	/* A failure counts only if it is news, so that sessions can try again. */
	if (known->failure.sqlstate != 0 ? known->failed_at >= came_at
									 : known->answered_for >= request->as_of)
	{
		*failure = known->failure;
		*response =
			(SchemaResponse){known->answered_for, known->exists, known->newest};
		return true;
	}
	if (known->asking == NOT_ASKING)
		ask_by(known, loop_time);
	else if (request->can_do_without &&
			 loop_is_due(known->asked_at + MS_TO_USECS(SCHEMA_PATIENCE_MS)))
	{
		failure_set(failure, ERRCODE_OPERATION_TIMEOUT,
					"the broker has not answered");
		return true;
	}
	return false;
}

static void
on_answer(void *arg, const Reply *reply, Bytes schema)
{
	KnownVersion *known = arg;

	known->registry->advance_at = 0;
	if (reply->kind == REPLY_OK ||
		reply_is_refusal(reply, SERVER_TOPIC_NOT_FOUND))
	{
		buffer_assign(&known->answer, schema);
		known->asking = HAS_ANSWER;
		return;
	}
	failure_from_topic_reply(&known->failure, reply, known->key.topic);
	known->failed_at = GetCurrentTimestamp();
	known->asking = NOT_ASKING;
}

/* Needs a transaction.  A server that is not committed must leave no rows. */
static bool
is_storable(const KnownVersion *known)
{
	return known->key.version != LATEST_SCHEMA && tables_are_updated() &&
		   OidIsValid(server_oid_of(&known->key.server));
}

static void
store(KnownVersion *known)
{
	/* Whoever drops or resets the server changes these rows. */
	if (!known->is_unstored || !is_storable(known) ||
		!loop_begin_server_xact(server_oid_of(&known->key.server)))
		return;
	generation_write(&known->key, &known->newest);
	known->is_unstored = false;
}

static void
set_newest(KnownVersion *known, Generation generation)
{
	buffer_assign(&known->schema, generation.schema);
	known->newest = generation;
	known->newest.schema = buffer_bytes(&known->schema);
}

/* Needs a transaction. */
static void
take_answer(KnownVersion *known, uint64 address)
{
	Bytes answer = buffer_bytes(&known->answer);
	List *stored;

	if (known->newest.number == 0 && is_storable(known) &&
		(stored = generations_read(&known->key)) != NIL)
		set_newest(known, *(Generation *) llast(stored));

	known->exists = answer.len > 0;
	if (known->exists && !bytes_equal(answer, known->newest.schema))
	{
		store(known);
		set_newest(known,
				   (Generation){known->newest.number + 1, loop_time,
								known->asked_at, address,
								known->newest.address != address, answer});
		known->is_unstored = true;
		store(known);
	}
	else if (known->exists)
	{
		known->newest.last_seen = known->asked_at;
		known->newest.address = address;
		known->is_unstored = true;
	}
	buffer_free(&known->answer);
	known->failure.sqlstate = 0;
	known->answered_for = known->asked_at;
	known->asking = NOT_ASKING;
}

static void
ask(KnownVersion *known, Client *client)
{
	known->asking = AWAITING_ANSWER;
	known->asked_at = GetCurrentTimestamp();
	known->ask_at = DT_NOEND;
	client_get_schema(client, known->key.topic, known->key.version, on_answer,
					  known);
}

bool
registry_has_work(const Registry *registry)
{
	return registry->versions != NULL && loop_is_due(registry->advance_at);
}

void
registry_advance(Registry *registry, Client *client, const ServiceUrl *url)
{
	bool stores = loop_time >= registry->store_at;
	HASH_SEQ_STATUS scan;
	KnownVersion *known;

	if (!loop_begin_xact())
		return;
	registry->advance_at = DT_NOEND;
	if (stores)
		registry->store_at = loop_time + MS_TO_USECS(STORE_INTERVAL_MS);

	foreach_version(known, scan, registry)
	{
		TimestampTz forget_at = known->used_at + MS_TO_USECS(FORGET_AFTER_MS);

		if (known->asking == HAS_ANSWER)
		{
			take_answer(known, address_hash(url));
			loop_run_again();
		}
		if (stores)
			store(known);
		if (known->asking == NOT_ASKING && known->ask_at <= loop_time)
			ask(known, client);

		if (known->asking == NOT_ASKING && forget_at <= loop_time)
			forget(known);
		else if (known->asking == NOT_ASKING)
			advance_by(registry, Min(known->ask_at, known->is_unstored
														? registry->store_at
														: forget_at));
	}

	/* A session that is told of a new generation looks for it in the table. */
	loop_commit_xact();
}
