/*-------------------------------------------------------------------------
 *
 * names.c
 *	  Finding the types, fields and symbols of a schema by name.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "lib/stringinfo.h"

#include "codec/names.h"
#include "convert.h"

typedef struct NameKey
{
	const void *scope;
	Bytes name;
} NameKey;

typedef struct NameEntry
{
	NameKey key;
	void *named;
} NameEntry;

static uint32
hash_name(const void *pointer, Size size)
{
	const NameKey *key = pointer;

	return hash_combine(murmurhash32((uint32) (uintptr_t) key->scope),
						hash_bytes(key->name.data, key->name.len));
}

static int
compare_names(const void *left, const void *right, Size size)
{
	const NameKey *a = left;
	const NameKey *b = right;

	return a->scope != b->scope || !bytes_equal(a->name, b->name);
}

HTAB *
names_create(void)
{
	HASHCTL control = {.keysize = sizeof(NameKey),
					   .entrysize = sizeof(NameEntry),
					   .hash = hash_name,
					   .match = compare_names,
					   .hcxt = CurrentMemoryContext};

	return hash_create("pg_pulsar schema names", 32, &control,
					   HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
}

bool
names_add(HTAB *names, const void *scope, Bytes name, void *named)
{
	bool found;
	NameEntry *entry =
		hash_search(names, &(NameKey){scope, name}, HASH_ENTER, &found);

	if (!found)
		entry->named = named;
	return !found;
}

void *
names_find(HTAB *names, const void *scope, Bytes name)
{
	NameEntry *entry =
		hash_search(names, &(NameKey){scope, name}, HASH_FIND, NULL);

	return entry ? entry->named : NULL;
}

char *
full_name(const char *prefix, const char *name)
{
	if (strlen(prefix) + strlen(name) >= MAX_FULL_NAME_SIZE)
		schema_is_malformed("a name is longer than %d bytes",
							MAX_FULL_NAME_SIZE);
	return prefix[0] ? psprintf("%s.%s", prefix, name) : pstrdup(name);
}

void
schema_is_malformed(const char *format, ...)
{
	StringInfoData problem;

	initStringInfo(&problem);
	APPEND_FORMATTED(&problem, format);
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg_internal("%s", problem.data)));
}
