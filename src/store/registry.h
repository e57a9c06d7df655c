/*-------------------------------------------------------------------------
 *
 * registry.h
 *	  The schemas that have been fetched from a broker's registry.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_REGISTRY_H
#define STORE_REGISTRY_H

#include "nodes/pg_list.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "wire/address.h"
#include "wire/bytes.h"

/* It may be a hash key, if it is made with the function below. */
typedef struct VersionKey
{
	pg_uuid_t server;
	int64 version;
	char topic[TOPIC_NAME_SIZE];
} VersionKey;

/*
 * A topic whose schemas are deleted numbers its new ones from 0 again.  So a
 * version can stand for one schema after another: its generations.
 */
typedef struct Generation
{
	int32 number; /* from 1 */

	/* When the broker was first and last found to have it. */
	TimestampTz first_seen;
	TimestampTz last_seen;

	/*
	 * Where it was last seen.  One that was first seen at another address than
	 * its predecessor may be another cluster's, and so be of any age.
	 */
	uint64 address;
	bool is_from_new_address;

	Bytes schema; /* see wire/schema.h */
} Generation;

extern uint64 address_hash(const ServiceUrl *url);

extern void version_key_set(VersionKey *key, const pg_uuid_t *server,
							const char *topic, int64 version);

/* Generations, the oldest first. */
extern List *generations_read(const VersionKey *key);
extern void generation_write(const VersionKey *key,
							 const Generation *generation);

#endif /* STORE_REGISTRY_H */
