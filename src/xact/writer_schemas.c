/*-------------------------------------------------------------------------
 *
 * writer_schemas.c
 *	  Finding the schema with which a received message was written.
 *
 * A message has only a version number, which may have several generations (see
 * store/registry.h).  Its publish time tells them apart:
 *
 * 1. If it is no later than the time at which the broker last had a generation,
 *    the first such generation is meant.
 * 2. If it is later than the broker's last answer, the relay asks again.  One
 *    answer serves for a whole batch of messages.  If the broker gives none,
 *    the newest generation is taken.
 * 3. If it is between two generations, the message may be of either.  The later
 *    one is tried first.  The same goes for all older messages if the server's
 *    address has changed between the two.
 *
 * So a session that keeps up with a topic asks once for each batch, and one
 * that reads old messages never does.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"

#include "codec/attempt.h"
#include "convert.h"
#include "ipc/relays.h"
#include "settings.h"
#include "store/rights.h"
#include "xact/relay_call.h"
#include "xact/schema_cache.h"
#include "xact/writer_schemas.h"

/* For the relay to say that the broker is slow. */
#define RELAY_PATIENCE_MS (SCHEMA_PATIENCE_MS + 1000)

typedef struct CachedGeneration
{
	Generation generation;
	const Codec *codec; /* NULL until it is needed */
} CachedGeneration;

typedef struct CachedVersion
{
	VersionKey key;
	List *generations;		/* the oldest first */
	uint64 address;			/* of the broker that the next two are about */
	TimestampTz checked_at; /* when it was last asked, and answered */
	TimestampTz tried_at;	/* when it was last asked in vain */
} CachedVersion;

typedef struct WriterSchema
{
	const Codec *codec;
	const Codec *earlier; /* which it may be instead; or NULL */
} WriterSchema;

typedef struct Decoding
{
	PartDecoder decode;
	const Codec *codec;
	const Message *message;
	Jsonb *result;
} Decoding;

static SchemaCache cache = {sizeof(CachedVersion)};
static TimestampTz last_receipt;

void
writer_schemas_note_receipt(void)
{
	last_receipt = GetCurrentTimestamp();
}

static Request *
create_request(const Server *server, const SchemaRequest *body)
{
	Request *request = repalloc(request_create(REQUEST_SCHEMA, server, NULL),
								sizeof(Request) + sizeof(SchemaRequest));

	memcpy(request + 1, body, sizeof(SchemaRequest));
	request->body_len = sizeof(SchemaRequest);
	return request;
}

static SchemaResponse
read_response(Bytes bytes)
{
	SchemaResponse response;

	memcpy(&response, bytes.data, sizeof(response));
	response.generation.schema =
		(Bytes){bytes.data + sizeof(response), bytes.len - sizeof(response)};
	return response;
}

static SchemaResponse
ask_until_answered(const Server *server, const VersionKey *key,
				   TimestampTz as_of)
{
	return read_response(
		relay_call(create_request(server, &(SchemaRequest){*key, as_of}),
				   time_after_ms(pulsar_operation_timeout_ms),
				   ERRCODE_OPERATION_TIMEOUT, "a schema"));
}

static bool
ask_once(const Server *server, const VersionKey *key, TimestampTz as_of,
		 SchemaResponse *response)
{
	Failure failure;
	Bytes bytes;

	if (server_is_closed(server, &failure) || !relay_is_running() ||
		!relay_try(create_request(server, &(SchemaRequest){*key, as_of, true}),
				   time_after_ms(RELAY_PATIENCE_MS), &failure, &bytes) ||
		failure.sqlstate != 0)
		return false;
	*response = read_response(bytes);
	return true;
}

Bytes
latest_schema(const Server *server, const char *topic)
{
	SchemaResponse response;
	VersionKey key;

	version_key_set(&key, &server->id, topic, LATEST_SCHEMA);
	response = ask_until_answered(server, &key, GetCurrentTimestamp());
	return response.exists ? bytes_copy(response.generation.schema)
						   : (Bytes){0};
}

static Generation *
newest_of(const CachedVersion *version)
{
	return version->generations
			   ? &((CachedGeneration *) llast(version->generations))->generation
			   : NULL;
}

/* Generations come in order, and one may come again with a later time. */
static void
learn(CachedVersion *version, const Generation *generation)
{
	MemoryContext caller;
	CachedGeneration *cached;
	ListCell *cell;

	foreach(cell, version->generations)
	{
		Generation *known = &((CachedGeneration *) lfirst(cell))->generation;

		if (known->number == generation->number &&
			bytes_equal(known->schema, generation->schema))
		{
			if (generation->last_seen >= known->last_seen)
			{
				known->last_seen = generation->last_seen;
				known->address = generation->address;
			}
			return;
		}
	}
	caller = MemoryContextSwitchTo(schema_cache_memory(&cache));
	cached = palloc0(sizeof(CachedGeneration));
	cached->generation = *generation;
	cached->generation.schema = bytes_copy(generation->schema);
	version->generations = lappend(version->generations, cached);
	MemoryContextSwitchTo(caller);
}

static void
read_stored(CachedVersion *version)
{
	ListCell *cell;

	foreach(cell, generations_read(&version->key))
		learn(version, lfirst(cell));
	if (version->generations != NIL &&
		newest_of(version)->address == version->address)
		version->checked_at =
			Max(version->checked_at, newest_of(version)->last_seen);
}

static void
raise_unknown(const VersionKey *key, bool may_ask)
{
	ereport(
		ERROR,
		(errcode(may_ask ? ERRCODE_INVALID_PARAMETER_VALUE
						 : ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		 errmsg("schema version %lld of topic \"%s\" %s",
				(long long) key->version, cstring_from_utf8_string(key->topic),
				may_ask ? "does not exist" : "has not been fetched"),
		 may_ask
			 ? errdetail("It may have been deleted before it was ever fetched.")
			 : errhint("Decode such a message on the primary first.")));
}

static void
check(CachedVersion *version, const char *server_name, TimestampTz published_at)
{
	TimestampTz now = GetCurrentTimestamp();
	SchemaResponse response = {0};
	bool registered;
	Server server = *server_use_with(server_name, ANY_RIGHT, NULL, &registered);
	bool may_ask = !RecoveryInProgress() && version->key.version >= 0;
	bool is_answered = false;

	if (version->generations == NIL || !may_ask)
		read_stored(version);
	if (version->generations != NIL && version->checked_at >= published_at)
		return;

	if (may_ask && version->generations == NIL)
	{
		response =
			ask_until_answered(&server, &version->key, Min(published_at, now));
		is_answered = true;
	}
	else if (may_ask)
		is_answered =
			ask_once(&server, &version->key, Min(published_at, now), &response);

	if (!is_answered || !response.exists || version->generations == NIL ||
		response.generation.number != newest_of(version)->number)
		read_stored(version);
	if (is_answered && response.exists)
		learn(version, &response.generation);
	if (version->generations == NIL)
		raise_unknown(&version->key, !RecoveryInProgress());
	if (is_answered)
		version->checked_at = Max(version->checked_at, response.asked_at);
	else
		version->tried_at = now;
}

/* Whatever their producers' clocks said, the messages at hand were there. */
static TimestampTz
messages_existed_by(void)
{
	TimestampTz began_at = Max(GetCurrentStatementStartTimestamp(),
							   GetCurrentTransactionStartTimestamp());

	return Max(began_at, last_receipt);
}

static const Codec *
codec_of(const CachedVersion *version, int n)
{
	CachedGeneration *cached = list_nth(version->generations, n);

	if (cached->codec == NULL)
	{
		MemoryContext caller =
			MemoryContextSwitchTo(schema_cache_memory(&cache));

		cached->codec = codec_from_packed(cached->generation.schema);
		MemoryContextSwitchTo(caller);
	}
	return cached->codec;
}

static CachedVersion *
find_version(const VersionKey *key)
{
	static CachedVersion *last;

	if (last == NULL || memcmp(key, &last->key, sizeof(VersionKey)) != 0)
	{
		/* Looking may empty the cache, and adding may fail. */
		last = NULL;
		last = schema_cache_find(&cache, key);
		if (last == NULL)
			last = schema_cache_add(&cache, key);
	}
	return last;
}

static const Generation *
nth_generation(const CachedVersion *version, int n)
{
	return &((CachedGeneration *) list_nth(version->generations, n))
				->generation;
}

/* The codecs last until the next call. */
static WriterSchema
find_schema(const SchemaSource *source, TimestampTz published_at)
{
	CachedVersion *version = find_version(&source->key);
	TimestampTz existed_by = messages_existed_by();
	int n;

	if (version->address != source->address)
	{
		version->address = source->address;
		version->checked_at = version->tried_at = DT_NOBEGIN;
	}
	if (version->generations == NIL ||
		(version->checked_at < Min(published_at, existed_by) &&
		 version->tried_at < existed_by))
		check(version, NameStr(source->server), published_at);

	n = list_length(version->generations) - 1;
	while (n > 0 && !nth_generation(version, n)->is_from_new_address &&
		   published_at <= nth_generation(version, n - 1)->last_seen)
		n--;
	return (WriterSchema){codec_of(version, n),
						  n > 0 && published_at <
									   nth_generation(version, n)->first_seen
							  ? codec_of(version, n - 1)
							  : NULL};
}

void
schema_source_set(SchemaSource *source, const Server *server, const char *topic)
{
	source->server = server->name;
	source->address = address_hash(&server->options.url);
	version_key_set(&source->key, &server->id, topic, 0);
}

static void
name_schema(void *arg)
{
	const VersionKey *key = arg;

	errcontext("message of topic \"%s\" with schema version %lld",
			   cstring_from_utf8_string(key->topic), (long long) key->version);
}

static void
run_decoding(void *arg)
{
	Decoding *decoding = arg;

	decoding->result = decoding->decode(decoding->codec, decoding->message);
}

Jsonb *
writer_schema_decode(const SchemaSource *source, TimestampTz published_at,
					 const Message *message, PartDecoder decode)
{
	WriterSchema schema = find_schema(source, published_at);
	ErrorContextCallback context = {error_context_stack, name_schema,
									unconstify(VersionKey *, &source->key)};
	Decoding decoding = {decode, schema.codec, message};

	error_context_stack = &context;
	if (schema.earlier == NULL)
		run_decoding(&decoding);
	else if (attempt(run_decoding, &decoding) != NULL)
		decoding.result = decode(schema.earlier, message);
	error_context_stack = context.previous;
	return decoding.result;
}
