/*-------------------------------------------------------------------------
 *
 * registry.c
 *	  The schemas that have been fetched from a broker's registry.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "convert.h"
#include "store/registry.h"
#include "store/schemas.h"

enum
{
	REGISTRY_SERVER,
	REGISTRY_TOPIC,
	REGISTRY_VERSION,
	REGISTRY_GENERATION,
	REGISTRY_FIRST_SEEN,
	REGISTRY_LAST_SEEN,
	REGISTRY_ADDRESS,
	REGISTRY_NEW_ADDRESS,
	REGISTRY_SCHEMA
};

uint64
address_hash(const ServiceUrl *url)
{
	const HostPort *first = &url->hosts[0];

	return hash_bytes_extended((const unsigned char *) first->host,
							   strlen(first->host), first->port);
}

void
version_key_set(VersionKey *key, const pg_uuid_t *server, const char *topic,
				int64 version)
{
	memset(key, 0, sizeof(VersionKey));
	key->server = *server;
	key->version = version;
	topic_of_partition(topic, key->topic);

	/* A partition's suffix may be left behind the end. */
	memset(key->topic + strlen(key->topic), 0,
		   sizeof(key->topic) - strlen(key->topic));
}

static void
scan_version(TableScan *scan, LOCKMODE mode, const VersionKey *key)
{
	schema_scan_topic(scan, TABLE_REGISTRY, mode, &key->server, key->topic);
	scan_where(scan, REGISTRY_VERSION, BTEqualStrategyNumber, F_INT8EQ,
			   Int64GetDatum(key->version));
}

List *
generations_read(const VersionKey *key)
{
	List *generations = NIL;
	TableScan scan;

	scan_version(&scan, AccessShareLock, key);
	while (scan_next(&scan))
	{
		Generation *generation = palloc(sizeof(Generation));

		*generation = (Generation){
			DatumGetInt32(scan.values[REGISTRY_GENERATION]),
			DatumGetTimestampTz(scan.values[REGISTRY_FIRST_SEEN]),
			DatumGetTimestampTz(scan.values[REGISTRY_LAST_SEEN]),
			DatumGetUInt64(scan.values[REGISTRY_ADDRESS]),
			DatumGetBool(scan.values[REGISTRY_NEW_ADDRESS]),
			bytes_copy(bytes_of_varlena(scan.values[REGISTRY_SCHEMA]))};
		generations = lappend(generations, generation);
	}
	scan_end(&scan);
	return generations;
}

void
generation_write(const VersionKey *key, const Generation *generation)
{
	TableScan scan;

	scan_version(&scan, RowExclusiveLock, key);
	scan_where(&scan, REGISTRY_GENERATION, BTEqualStrategyNumber, F_INT4EQ,
			   Int32GetDatum(generation->number));
	if (scan_next(&scan))
	{
		scan.values[REGISTRY_LAST_SEEN] =
			TimestampTzGetDatum(generation->last_seen);
		scan.values[REGISTRY_ADDRESS] = UInt64GetDatum(generation->address);
		scan_update(&scan);
	}
	else
		table_add_row(TABLE_REGISTRY,
					  (Datum[]){UUIDPGetDatum(&key->server),
								schema_topic_datum(key->topic),
								Int64GetDatum(key->version),
								Int32GetDatum(generation->number),
								TimestampTzGetDatum(generation->first_seen),
								TimestampTzGetDatum(generation->last_seen),
								UInt64GetDatum(generation->address),
								BoolGetDatum(generation->is_from_new_address),
								varlena_from_bytes(generation->schema)},
					  NULL);
	scan_end(&scan);
}
