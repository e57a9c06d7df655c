/*-------------------------------------------------------------------------
 *
 * import.c
 *	  IMPORT FOREIGN SCHEMA.
 *
 * A namespace is the schema, and each topic that may be read becomes a table.
 * Names come from the broker, so all are quoted.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/heap.h"
#include "commands/defrem.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"

#include "api/arguments.h"
#include "convert.h"
#include "scan/import.h"
#include "scan/import_columns.h"
#include "scan/topic_scan.h"
#include "subxact.h"

#define META_PREFIX "pulsar_"

/* The broker keeps topics of its own in every namespace. */
#define SYSTEM_TOPIC_PREFIX "__"

static const Meta imported_metas[] = {
	META_KEY,		 META_PUBLISH_TIME,	  META_EVENT_TIME,
	META_PROPERTIES, META_ORDERING_KEY,	  META_PARTITION,
	META_ID,		 META_SCHEMA_VERSION, META_PAYLOAD,
};

typedef struct Import
{
	ImportForeignSchemaStmt *statement;
	Server server;
	HTAB *table_names;
} Import;

static HTAB *
create_name_set(void)
{
	HASHCTL control = {.keysize = NAMEDATALEN,
					   .entrysize = NAMEDATALEN,
					   .hcxt = CurrentMemoryContext};

	return hash_create("pg_pulsar imported names", 16, &control,
					   HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
}

/* Returns false if it was there. */
static bool
add_name(HTAB *names, const char *name)
{
	bool found;

	(void) hash_search(names, name, HASH_ENTER, &found);
	return !found;
}

static char *
clipped(const char *name, int max_len)
{
	return pnstrdup(name, pg_mbcliplen(name, strlen(name), max_len));
}

/* A name that is too long, or is taken, gives way to one with a number. */
static char *
unique_name(HTAB *names, const char *wanted)
{
	char *name = clipped(wanted, NAMEDATALEN - 1);

	for (int n = 1; name[0] == '\0' || !add_name(names, name); n++)
	{
		char *number = psprintf("_%d", n);

		name = psprintf(
			"%s%s", clipped(wanted, NAMEDATALEN - 1 - strlen(number)), number);
	}
	return name;
}

static void
append_column(StringInfo sql, const char *name, const char *type,
			  const char *option, const char *value)
{
	appendStringInfo(sql, "%s%s %s", sql->data[sql->len - 1] == '(' ? "" : ", ",
					 quote_identifier(name), type);
	if (option != NULL)
		appendStringInfo(sql, " OPTIONS (%s %s)", option,
						 quote_literal_cstr(value));
}

static char *
meta_column_name(Meta meta)
{
	return psprintf(META_PREFIX "%s", meta_name(meta));
}

static void
append_meta(StringInfo sql, Meta meta, Oid type)
{
	append_column(sql, meta_column_name(meta), format_type_be_qualified(type),
				  "meta", meta_name(meta));
}

static void
append_columns(StringInfo sql, const ImportedSchema *schema)
{
	HTAB *names = create_name_set();
	ListCell *cell;

	for (Meta meta = 0; meta < META_NONE; meta++)
		(void) add_name(names, meta_column_name(meta));
	for (int i = -1; i > FirstLowInvalidHeapAttributeNumber; i--)
		(void) add_name(names, NameStr(SystemAttributeDefinition(i)->attname));
	foreach(cell, schema->fields)
	{
		const ImportedField *field = lfirst(cell);
		const char *name = unique_name(names, field->name);

		append_column(sql, name, format_type_be_qualified(field->type),
					  strcmp(name, field->name) != 0 ? "field" : NULL,
					  field->name);
	}
	hash_destroy(names);

	if (OidIsValid(schema->value_type))
		append_meta(sql, META_VALUE, schema->value_type);
	if (schema->type == SCHEMA_KEY_VALUE)
		append_meta(sql, META_DECODED_KEY, meta_type(META_DECODED_KEY));
	for (int i = 0; i < lengthof(imported_metas); i++)
		append_meta(sql, imported_metas[i], meta_type(imported_metas[i]));
}

static char *
table_definition(const Import *import, const char *name, const char *topic)
{
	ImportedSchema schema =
		imported_schema(latest_schema(&import->server, topic), topic);
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendStringInfo(&sql, "CREATE FOREIGN TABLE %s (", quote_identifier(name));
	append_columns(&sql, &schema);
	appendStringInfo(&sql, ") SERVER %s OPTIONS (topic %s",
					 quote_identifier(import->statement->server_name),
					 quote_literal_cstr(cstring_from_utf8_string(topic)));
	if (schema.type != SCHEMA_NONE)
		appendStringInfo(&sql, ", schema_type '%s'",
						 schema_type_name(schema.type));
	foreach(cell, import->statement->options)
		appendStringInfo(&sql, ", %s %s",
						 quote_identifier(lfirst_node(DefElem, cell)->defname),
						 quote_literal_cstr(defGetString(lfirst(cell))));
	appendStringInfoChar(&sql, ')');
	return sql.data;
}

static void
check_read(void *source)
{
	char topic[TOPIC_NAME_SIZE];

	(void) source_check_read(source, topic);
}

static bool
may_read(const Import *import, const char *topic)
{
	Source source = {import->statement->server_name,
					 {cstring_from_utf8_string(topic)},
					 GetUserId()};
	ErrorData *error = attempt_in_subxact(check_read, &source);

	if (error != NULL && error->sqlerrcode != ERRCODE_INSUFFICIENT_PRIVILEGE)
		ReThrowError(error);
	return error == NULL;
}

/* Returns NULL if the topic is left out. */
static char *
import_topic(Import *import, const char *topic)
{
	const char *local_name = strrchr(topic, '/') + 1;
	char *name = clipped(cstring_from_utf8_string(local_name), NAMEDATALEN - 1);

	if (strncmp(name, SYSTEM_TOPIC_PREFIX, strlen(SYSTEM_TOPIC_PREFIX)) == 0 ||
		!IsImportableForeignTable(name, import->statement) ||
		!may_read(import, topic))
		return NULL;
	if (add_name(import->table_names, name))
		return table_definition(import, name, topic);

	ereport(
		WARNING,
		(errcode(ERRCODE_DUPLICATE_TABLE),
		 errmsg("skipping topic \"%s\"", cstring_from_utf8_string(topic)),
		 errdetail("Another topic's name is also cut short to \"%s\".", name)));
	return NULL;
}

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

/* Sorted; a partitioned topic is there once for each partition. */
static List *
whole_topics(const Server *server, const char *namespace)
{
	List *topics = NIL;
	ListCell *cell;

	foreach(cell, list_topics(server, namespace))
	{
		char topic[TOPIC_NAME_SIZE];

		if (normalize_topic(lfirst(cell), namespace, topic) != NULL)
			continue;
		topic_of_partition(pstrdup(topic), topic);
		topics = lappend(topics, pstrdup(topic));
	}
	list_sort(topics, compare_names);

	/* The broker does not tell these apart. */
	if (topics == NIL)
		ereport(WARNING,
				(errcode(ERRCODE_FROM_BROKER(SERVER_TOPIC_NOT_FOUND)),
				 errmsg("namespace \"%s\" does not exist, or has no topics",
						cstring_from_utf8_string(namespace))));
	return topics;
}

static void
check_statement(const ImportForeignSchemaStmt *statement, const char *namespace)
{
	const char *problem = check_namespace(namespace);
	TableOptions options = table_options_parse(statement->options);

	if (problem != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("invalid namespace \"%s\"", statement->remote_schema),
			 errdetail("%s", problem),
			 errhint("Write it in double quotes, as in \"public/default\".")));
	if (options.topic != NULL || options.schema_type != SCHEMA_NONE)
		ereport(ERROR, (errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
						errmsg("option \"%s\" cannot be given for all tables",
							   options.topic ? "topic" : "schema_type")));
}

List *
import_namespace(ImportForeignSchemaStmt *statement, Oid server)
{
	const char *namespace = utf8_from_cstring(statement->remote_schema);
	Import *import = palloc0(sizeof(Import));
	List *definitions = NIL;
	const char *previous = "";
	LOCAL_FCINFO(name, 1);
	ListCell *cell;

	require_preload();
	check_statement(statement, namespace);
	import->statement = statement;
	name->args[0] =
		(NullableDatum){CStringGetTextDatum(statement->server_name)};
	import->server = *server_argument(name, 0);
	import->table_names = create_name_set();

	foreach(cell, whole_topics(&import->server, namespace))
	{
		char *definition = strcmp(lfirst(cell), previous) != 0
							   ? import_topic(import, lfirst(cell))
							   : NULL;

		if (definition != NULL)
			definitions = lappend(definitions, definition);
		previous = lfirst(cell);
	}
	return definitions;
}
