/*-------------------------------------------------------------------------
 *
 * schemas.c
 *	  The schemas with which messages are sent to topics.
 *
 * A binary schema that is replaced moves to another table, and stays there for
 * as long as its server exists.  A transaction that is open or prepared may
 * have encoded messages with it, and nothing shows when the last of those has
 * ended.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <openssl/sha.h>

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/inval.h"

#include "convert.h"
#include "store/schemas.h"
#include "wire/address.h"

enum
{
	SCHEMAS_SERVER,
	SCHEMAS_TOPIC,
	SCHEMAS_TYPE,
	SCHEMAS_DEFINITION
};
enum
{
	REPLACED_FINGERPRINT = SCHEMAS_TOPIC + 1,
	REPLACED_TYPE,
	REPLACED_DEFINITION,
	REPLACED_OF_PUBLICATION
};

static uint64 change_count = 1;
static Oid schemas_table;

static FullTransactionId last_writer;

Bytes
schema_definition(TopicSchema schema)
{
	return bytes_from_string(utf8_from_cstring(schema.definition));
}

/* This is stored, so it must never change. */
uint64
schema_fingerprint(TopicSchema schema)
{
	char *text = psprintf(
		"%s%s %s", schema.is_of_publication ? "published " : "",
		schema_type_name(schema.type), utf8_from_cstring(schema.definition));
	uint8 digest[SHA256_DIGEST_LENGTH];
	ByteReader reader = {{digest, sizeof(digest)}};

	if (SHA256((const uint8 *) text, strlen(text), digest) == NULL)
		elog(ERROR, "could not compute a SHA-256 digest");
	pfree(text);
	return reader_u64(&reader) | (WRITTEN_AS_JSON + 1);
}

Datum
schema_topic_datum(const char *topic)
{
	char whole[TOPIC_NAME_SIZE];

	topic_of_partition(topic, whole);
	return CStringGetTextDatum(cstring_from_utf8_string(whole));
}

void
schema_scan_topic(TableScan *scan, TableId table, LOCKMODE mode,
				  const pg_uuid_t *server, const char *topic)
{
	scan_prepare(scan, table, VIEW_LATEST, mode);
	scan_where_uuid(scan, SCHEMAS_SERVER, server);
	scan_where(scan, SCHEMAS_TOPIC, BTEqualStrategyNumber, F_TEXTEQ,
			   schema_topic_datum(topic));
}

/* The definition is the column after the type.  This ends the scan. */
static bool
take_schema(TableScan *scan, int type_column, TopicSchema *schema)
{
	bool found = scan_next(scan);

	*schema = (TopicSchema){SCHEMA_NONE, ""};
	if (found)
		*schema = (TopicSchema){
			schema_type_by_name(bytes_of_varlena(scan->values[type_column])),
			TextDatumGetCString(scan->values[type_column + 1]),
			scan->table == TABLE_REPLACED_SCHEMAS &&
				DatumGetBool(scan->values[REPLACED_OF_PUBLICATION])};
	scan_end(scan);
	return found;
}

TopicSchema
schema_read(const pg_uuid_t *server, const char *topic)
{
	TopicSchema schema;
	TableScan scan;

	schema_scan_topic(&scan, TABLE_SCHEMAS, AccessShareLock, server, topic);
	(void) take_schema(&scan, SCHEMAS_TYPE, &schema);
	return schema;
}

static void
scan_replaced(TableScan *scan, LOCKMODE mode, const pg_uuid_t *server,
			  const char *topic, uint64 fingerprint)
{
	schema_scan_topic(scan, TABLE_REPLACED_SCHEMAS, mode, server, topic);
	scan_where(scan, REPLACED_FINGERPRINT, BTEqualStrategyNumber, F_INT8EQ,
			   UInt64GetDatum(fingerprint));
}

bool
schema_read_replaced(const pg_uuid_t *server, const char *topic,
					 uint64 fingerprint, TopicSchema *schema)
{
	TableScan scan;

	if (!tables_are_updated())
		return false;
	scan_replaced(&scan, AccessShareLock, server, topic, fingerprint);
	return take_schema(&scan, REPLACED_TYPE, schema);
}

void
schema_keep(const pg_uuid_t *server, const char *topic, TopicSchema schema)
{
	Datum values[] = {UUIDPGetDatum(server),
					  schema_topic_datum(topic),
					  UInt64GetDatum(schema_fingerprint(schema)),
					  CStringGetTextDatum(schema_type_name(schema.type)),
					  CStringGetTextDatum(schema.definition),
					  BoolGetDatum(schema.is_of_publication)};
	TableScan scan;

	scan_replaced(&scan, RowExclusiveLock, server, topic,
				  DatumGetUInt64(values[REPLACED_FINGERPRINT]));
	if (scan_count_rest(&scan) == 0)
		table_add_row(TABLE_REPLACED_SCHEMAS, values, NULL);
}

static void
announce_change(void)
{
	CacheInvalidateRelcacheByRelid(table_lock(TABLE_SCHEMAS, AccessShareLock));
	CommandCounterIncrement();
}

void
schema_write(const pg_uuid_t *server, const char *topic, TopicSchema schema)
{
	TopicSchema old = schema_read(server, topic);
	TableScan scan;

	if (schema_type_is_binary(old.type) && tables_are_updated())
		schema_keep(server, topic, old);

	schema_scan_topic(&scan, TABLE_SCHEMAS, RowExclusiveLock, server, topic);
	if (schema.type == SCHEMA_NONE)
		(void) scan_delete_rest(&scan, NO_LIMIT);
	else
	{
		Datum values[] = {UUIDPGetDatum(server), schema_topic_datum(topic),
						  CStringGetTextDatum(schema_type_name(schema.type)),
						  CStringGetTextDatum(schema.definition)};

		scan_upsert(&scan, values, NULL);
	}
	last_writer = GetTopFullTransactionId();
	announce_change();
}

bool
validation_read(const pg_uuid_t *server, const char *topic)
{
	TableScan scan;

	if (!tables_are_updated())
		return false;
	schema_scan_topic(&scan, TABLE_VALIDATED_TOPICS, AccessShareLock, server,
					  topic);
	return scan_count_rest(&scan) > 0;
}

void
validation_write(const pg_uuid_t *server, const char *topic, bool is_enabled)
{
	Datum values[] = {UUIDPGetDatum(server), schema_topic_datum(topic)};
	TableScan scan;

	schema_scan_topic(&scan, TABLE_VALIDATED_TOPICS, RowExclusiveLock, server,
					  topic);
	if (is_enabled)
		scan_upsert(&scan, values, NULL);
	else
		(void) scan_delete_rest(&scan, NO_LIMIT);
	announce_change();
}

bool
schemas_are_uncommitted(void)
{
	return FullTransactionIdIsValid(last_writer) &&
		   FullTransactionIdEquals(last_writer, GetTopFullTransactionIdIfAny());
}

void
schemas_move(const pg_uuid_t *from, const pg_uuid_t *to)
{
	table_change_uuid(TABLE_SCHEMAS, from, to);
	if (tables_are_updated())
	{
		table_change_uuid(TABLE_REPLACED_SCHEMAS, from, to);
		table_change_uuid(TABLE_VALIDATED_TOPICS, from, to);
		table_change_uuid(TABLE_REGISTRY, from, to);
	}
	announce_change();
}

static void
count_change(Datum unused, Oid relid)
{
	if (!OidIsValid(relid) || relid == schemas_table)
		change_count++;
}

uint64
schemas_change_count(void)
{
	static uint64 resolved_at;

	/* The extension may have been dropped and created again. */
	if (resolved_at != change_count)
	{
		Oid table = table_lock(TABLE_SCHEMAS, AccessShareLock);

		if (!OidIsValid(schemas_table))
			CacheRegisterRelcacheCallback(count_change, 0);
		schemas_table = table;
		resolved_at = change_count;
	}
	return change_count;
}
