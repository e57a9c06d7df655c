/*-------------------------------------------------------------------------
 *
 * schema_cache.h
 *	  A table of compiled schemas, in bounded memory.
 *
 *-------------------------------------------------------------------------
 */
#ifndef XACT_SCHEMA_CACHE_H
#define XACT_SCHEMA_CACHE_H

#include "utils/hsearch.h"

#include "store/registry.h"

/* Set the size of an entry, which begins with a VersionKey, and zero the rest.
 */
typedef struct SchemaCache
{
	Size entry_size;
	MemoryContext memory;
	HTAB *entries;
} SchemaCache;

extern void schema_cache_empty(SchemaCache *cache);

/* NULL if it is not there.  In that case a cache that is full is emptied. */
extern void *schema_cache_find(SchemaCache *cache, const VersionKey *key);

/* For what entries point to. */
extern MemoryContext schema_cache_memory(SchemaCache *cache);

/* The rest of the entry is zeroes. */
extern void *schema_cache_add(SchemaCache *cache, const VersionKey *key);

#endif /* XACT_SCHEMA_CACHE_H */
