/*-------------------------------------------------------------------------
 *
 * event_plan.c
 *	  What it takes to make events of one table's rows.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "codec/avro.h"
#include "codec/row_schema.h"
#include "compat.h"
#include "convert.h"
#include "publish/debezium_json.h"
#include "publish/event_plan.h"
#include "store/rights.h"
#include "store/schemas.h"
#include "store/table_keys.h"

typedef struct CachedPlan
{
	Oid table;
	const EventPlan *plan; /* NULL for a table that is only another's root */
} CachedPlan;

static MemoryContext cache_memory;
static HTAB *cache;
static bool cache_is_stale;

/* ---- Schemas ---- */

/* A string stands by for what the logical type cannot hold, such as NaN. */
static const char *
avro_branches(const ValueType *type, EventFormat format)
{
	switch (type->oid)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case FLOAT4OID:
		case FLOAT8OID:
			return column_avro_schema(type->oid, type->typmod);
		case NUMERICOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			if (format == FORMAT_AVRO &&
				(type->oid != NUMERICOID || type->typmod >= VARHDRSZ))
				return psprintf("%s, \"string\"",
								column_avro_schema(type->oid, type->typmod));
			/* FALLTHROUGH */
		case BYTEAOID:
		case UUIDOID:
		case DATEOID:
		case TIMEOID:
			if (format == FORMAT_AVRO)
				return column_avro_schema(type->oid, type->typmod);
			/* FALLTHROUGH */
		default:
			return "\"string\"";
	}
}

/* With defaults for all, the registry lets columns come and go. */
static char *
row_schema(const EventPlan *plan)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfoString(
		&text,
		"{\"type\": \"record\", \"name\": \"Row\", \"namespace\": \"pg_pulsar\", \"fields\": [");
	for (int i = 0; i < plan->n_columns; i++)
	{
		const EventColumn *column = &plan->columns[i];
		const char *name = avro_valid_name(column->name);

		appendStringInfo(&text, "%s{\"name\": \"%s", i > 0 ? ", " : "", name);
		if (strcmp(name, column->name) == 0)
			appendStringInfoChar(&text, '"');
		else
		{
			appendStringInfo(&text, "_%d\", \"%s\": ",
							 ((LayoutColumn *) list_nth(
								  plan->publication->layout.columns, i))
								 ->id,
							 AVRO_COLUMN_ATTRIBUTE);
			escape_json(&text, column->name);
		}
		appendStringInfo(
			&text, ", \"type\": [\"null\", %s], \"default\": null}",
			avro_branches(&column->type, plan->publication->format));
	}
	appendStringInfoString(&text, "]}");
	return text.data;
}

static TopicSchema
schema_of(const EventPlan *plan)
{
	if (plan->publication->format == FORMAT_ROW)
		return (TopicSchema){SCHEMA_JSON, row_schema(plan), true};
	if (plan->publication->format != FORMAT_AVRO)
		return (TopicSchema){SCHEMA_NONE};
	return (TopicSchema){
		SCHEMA_AVRO,
		psprintf(
			"{\"type\": \"record\", \"name\": \"Change\", \"namespace\": \"pg_pulsar\", \"fields\": ["
			"{\"name\": \"op\", \"type\": \"string\"}, "
			"{\"name\": \"before\", \"type\": [\"null\", %s], \"default\": null}, "
			"{\"name\": \"after\", \"type\": [\"null\", \"Row\"], \"default\": null}, "
			"{\"name\": \"source\", \"type\": {\"type\": \"record\", \"name\": \"Source\", \"fields\": ["
			"{\"name\": \"schema\", \"type\": \"string\"}, {\"name\": \"table\", \"type\": \"string\"}]}}, "
			"{\"name\": \"ts_ms\", \"type\": \"long\"}]}",
			row_schema(plan)),
		true};
}

void
event_schema_keep(const TablePublication *publication, Relation table)
{
	const EventPlan *plan = event_plan_create(publication, table);

	if (plan->written_as != WRITTEN_AS_BYTES)
		schema_keep(&publication->server, publication->topic, schema_of(plan));
}

/* ---- Plans ---- */

static char *
json_string(const char *text)
{
	StringInfoData json;

	initStringInfo(&json);
	escape_json(&json, text);
	return pstrdup(json.data);
}

static const char *
plan_columns(EventPlan *plan, Relation table)
{
	const TablePublication *publication = plan->publication;
	Bitmapset *identity =
		RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_IDENTITY_KEY);
	ListCell *cell;

	plan->has_full_identity =
		table->rd_rel->relreplident == REPLICA_IDENTITY_FULL;
	plan->columns =
		palloc0(sizeof(EventColumn) * list_length(publication->layout.columns));
	foreach(cell, publication->layout.columns)
	{
		EventColumn *column = &plan->columns[plan->n_columns++];
		Form_pg_attribute attribute;

		column->name = ((LayoutColumn *) lfirst(cell))->name;
		column->label = psprintf("%s:", json_string(column->name));
		if ((column->number = get_attnum(plan->table, column->name)) <= 0)
			return psprintf("its column \"%s\" is gone", column->name);
		attribute = TupleDescAttr(RelationGetDescr(table), column->number - 1);
		value_type_init(&column->type, attribute->atttypid,
						attribute->atttypmod);
		column->is_not_null = attribute->attnotnull;
		column->is_in_replica_identity =
			plan->has_full_identity ||
			string_index(publication->key, column->name) >= 0 ||
			bms_is_member(column->number - FirstLowInvalidHeapAttributeNumber,
						  identity);
		column->is_left_out = publication->format == FORMAT_DEBEZIUM &&
							  !debezium_knows(&column->type) &&
							  string_index(publication->key, column->name) < 0;
		plan->needs_settings |= value_json_needs_settings(&column->type);
	}
	return NULL;
}

static const char *
plan_key(EventPlan *plan, Relation table)
{
	List *unique = unique_key_of(table, &plan->key_is_deferrable);
	ListCell *cell;

	foreach(cell, plan->publication->key)
	{
		int i = 0;

		while (i < plan->n_columns &&
			   strcmp(plan->columns[i].name, lfirst(cell)) != 0)
			i++;
		if (i == plan->n_columns)
			return psprintf("column \"%s\" of its key is gone",
							(char *) lfirst(cell));
		plan->key = lappend_int(plan->key, i);
		plan->needs_settings |=
			value_text_needs_settings(&plan->columns[i].type);
	}
	plan->key_is_unique = unique != NIL;
	foreach(cell, unique)
		plan->key_is_unique &=
			string_index(plan->publication->key, lfirst(cell)) >= 0;
	return NULL;
}

static void
add_property(EventPlan *plan, const char *name, const char *value)
{
	plan->properties[plan->n_properties++] = (Property){
		bytes_from_string(name), bytes_from_string(utf8_from_cstring(value))};
}

EventPlan *
event_plan_create(const TablePublication *publication, Relation table)
{
	EventPlan *plan = palloc0(sizeof(EventPlan));
	ForeignServer *server = GetForeignServerExtended(
		server_oid_of(&publication->server), FSV_MISSING_OK);
	TopicSchema schema;

	plan->table = RelationGetRelid(table);
	plan->publication = publication;
	plan->problem =
		server ? plan_columns(plan, table) : "its server does not exist";
	if (plan->problem == NULL)
		plan->problem = plan_key(plan, table);
	if (server == NULL || plan->problem != NULL)
		return plan;

	plan->server = server->servername;
	plan->source = psprintf("\"schema\":%s,\"table\":%s",
							json_string(get_namespace_name(
								get_rel_namespace(publication->relation))),
							json_string(get_rel_name(publication->relation)));
	if (publication->format == FORMAT_DEBEZIUM)
		plan->source = psprintf(
			"\"name\":%s,\"db\":%s,%s", json_string(plan->server),
			json_string(get_database_name(MyDatabaseId)), plan->source);
	add_property(plan, LAYOUT_PROPERTY, layout_format(&publication->layout));
	if (publication->truncated_at != 0)
		add_property(plan, TRUNCATED_PROPERTY,
					 psprintf(INT64_FORMAT, publication->truncated_at));

	schema = schema_of(plan);
	plan->written_as = schema.type == SCHEMA_NONE ? WRITTEN_AS_BYTES
												  : schema_fingerprint(schema);
	if (schema.type == SCHEMA_AVRO)
	{
		plan->codec =
			codec_from_definition(schema.type, schema_definition(schema));
		plan->problem = codec_problem(plan->codec);
	}
	return plan;
}

const char *
event_plan_problem(const EventPlan *plan)
{
	const TablePublication *publication = plan->publication;
	Oid server;

	if (plan->problem != NULL)
		return plan->problem;
	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(publication->owner)))
		return "the role that published it does not exist";
	server = get_foreign_server_oid(plan->server, true);
	if (!OidIsValid(server) || !role_may_use(publication->owner, server,
											 RIGHT_SEND, publication->topic))
		return "the role that published it may not use its server for its topic";
	if (!table_ownercheck(publication->relation, publication->owner))
		return "the role that published it does not own it";
	return NULL;
}

/* ---- The cache ---- */

static void
invalidate_by_relcache(Datum unused, Oid relid)
{
	cache_is_stale |=
		!OidIsValid(relid) ||
		(cache != NULL && hash_search(cache, &relid, HASH_FIND, NULL) != NULL);
}

static void
invalidate_by_syscache(Datum unused, int syscache, uint32 hash)
{
	cache_is_stale = true;
}

static void
refresh_cache(void)
{
	static uint64 filled_at;
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(CachedPlan)};

	if (cache_memory == NULL)
	{
		cache_memory = AllocSetContextCreate(
			TopMemoryContext, "pg_pulsar event plans", ALLOCSET_SMALL_SIZES);
		CacheRegisterRelcacheCallback(invalidate_by_relcache, 0);
		CacheRegisterSyscacheCallback(NAMESPACEOID, invalidate_by_syscache, 0);
		CacheRegisterSyscacheCallback(FOREIGNSERVEROID, invalidate_by_syscache,
									  0);
	}
	if (cache != NULL && !cache_is_stale &&
		filled_at == publications_change_count())
		return;
	cache = NULL;
	cache_is_stale = false;
	filled_at = publications_change_count();
	MemoryContextReset(cache_memory);
	control.hcxt = cache_memory;
	cache = hash_create("pg_pulsar event plans", 16, &control,
						HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static CachedPlan *
watch(Oid table)
{
	bool found;
	CachedPlan *cached = hash_search(cache, &table, HASH_ENTER, &found);

	if (!found)
		cached->plan = NULL;
	return cached;
}

const EventPlan *
event_plan_of(Relation table)
{
	const TablePublication *publication;
	MemoryContext caller;
	CachedPlan *cached;

	if (!publications_exist())
		return NULL;
	refresh_cache();
	cached = watch(RelationGetRelid(table));
	if (cached->plan != NULL || publication_covering(cached->table) == NULL)
		return cached->plan;

	caller = MemoryContextSwitchTo(cache_memory);
	if ((publication = publication_covering(cached->table)) != NULL)
	{
		(void) watch(publication->relation);
		cached->plan = event_plan_create(publication, table);
	}
	MemoryContextSwitchTo(caller);
	return cached->plan;
}
