/*-------------------------------------------------------------------------
 *
 * send_schemas.c
 *	  A session's cache of the schemas with which it sends.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "store/schemas.h"
#include "xact/schema_cache.h"
#include "xact/send_schemas.h"

typedef struct CachedSchema
{
	VersionKey key; /* with no version */
	SendSchema schema;
} CachedSchema;

static SchemaCache cache = {sizeof(CachedSchema)};

static SendSchema
load(const pg_uuid_t *server, const char *topic)
{
	TopicSchema stored = schema_read(server, topic);
	SendSchema schema = {stored.type, .may_encode = tables_are_updated()};

	schema.is_validated =
		stored.type == SCHEMA_JSON && validation_read(server, topic);
	if (schema_type_is_binary(stored.type) || schema.is_validated)
	{
		schema.fingerprint = schema_fingerprint(stored);
		schema.codec =
			codec_from_definition(stored.type, schema_definition(stored));
	}
	return schema;
}

const SendSchema *
send_schema_of(const pg_uuid_t *server, const char *topic)
{
	static uint64 filled_at;
	static const CachedSchema *last;
	uint64 change_count = schemas_change_count();
	CachedSchema *cached;
	VersionKey key;

	/* Nothing announces that the extension has been updated. */
	if (filled_at != change_count ||
		(last != NULL && !last->schema.may_encode && tables_are_updated()))
	{
		last = NULL;
		schema_cache_empty(&cache);
		filled_at = change_count;
	}
	if (last != NULL && uuid_equal(server, &last->key.server) &&
		strcmp(topic, last->key.topic) == 0)
		return &last->schema;

	last = NULL;
	version_key_set(&key, server, topic, 0);
	if ((cached = schema_cache_find(&cache, &key)) == NULL)
	{
		MemoryContext caller =
			MemoryContextSwitchTo(schema_cache_memory(&cache));
		SendSchema schema = load(server, topic);

		MemoryContextSwitchTo(caller);
		cached = schema_cache_add(&cache, &key);
		cached->schema = schema;
	}
	last = cached;
	return &cached->schema;
}
