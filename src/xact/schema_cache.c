/*-------------------------------------------------------------------------
 *
 * schema_cache.c
 *	  A table of compiled schemas, in bounded memory.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "xact/schema_cache.h"

#define FULL_SIZE (32 * 1024 * 1024)

void
schema_cache_empty(SchemaCache *cache)
{
	if (cache->memory != NULL)
		MemoryContextReset(cache->memory);
	cache->entries = NULL;
}

void *
schema_cache_find(SchemaCache *cache, const VersionKey *key)
{
	void *entry = cache->entries
					  ? hash_search(cache->entries, key, HASH_FIND, NULL)
					  : NULL;

	if (entry == NULL &&
		MemoryContextMemAllocated(schema_cache_memory(cache), true) > FULL_SIZE)
		schema_cache_empty(cache);
	return entry;
}

MemoryContext
schema_cache_memory(SchemaCache *cache)
{
	if (cache->memory == NULL)
		cache->memory = AllocSetContextCreate(
			TopMemoryContext, "pg_pulsar schemas", ALLOCSET_SMALL_SIZES);
	return cache->memory;
}

void *
schema_cache_add(SchemaCache *cache, const VersionKey *key)
{
	HASHCTL control = {.keysize = sizeof(VersionKey),
					   .entrysize = cache->entry_size,
					   .hcxt = schema_cache_memory(cache)};
	char *entry;

	if (cache->entries == NULL)
		cache->entries = hash_create("pg_pulsar schemas", 16, &control,
									 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	entry = hash_search(cache->entries, key, HASH_ENTER, NULL);
	memset(entry + sizeof(VersionKey), 0,
		   cache->entry_size - sizeof(VersionKey));
	return entry;
}
