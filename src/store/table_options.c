/*-------------------------------------------------------------------------
 *
 * table_options.c
 *	  The options of a foreign table, and of its columns.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "utils/builtins.h"

#include "convert.h"
#include "store/options.h"
#include "store/table_options.h"

/* Each returns NULL, or a sentence on what is wrong with the value. */
typedef const char *(*OptionParser)(const char *value, void *options);

typedef struct Option
{
	const char *name;
	OptionParser parse;
} Option;

static const struct
{
	const char *name;
	Oid type;
} metas[META_NONE] = {
	[META_ID] = {"id", TEXTOID},
	[META_TOPIC] = {"topic", TEXTOID},
	[META_KEY] = {"key", TEXTOID},
	[META_PAYLOAD] = {"payload", BYTEAOID},
	[META_PROPERTIES] = {"properties", JSONBOID},
	[META_PUBLISH_TIME] = {"publish_time", TIMESTAMPTZOID},
	[META_EVENT_TIME] = {"event_time", TIMESTAMPTZOID},
	[META_ATTEMPT] = {"attempt", INT4OID},
	[META_SCHEMA_VERSION] = {"schema_version", INT8OID},
	[META_ORDERING_KEY] = {"ordering_key", TEXTOID},
	[META_PARTITION] = {"partition", INT4OID},
	[META_SUBSCRIPTION] = {"subscription", TEXTOID},
	[META_VALUE] = {"value", JSONBOID},
	[META_DECODED_KEY] = {"decoded_key", JSONBOID},
};

const char *
meta_name(Meta meta)
{
	return metas[meta].name;
}

Oid
meta_type(Meta meta)
{
	return meta == META_NONE ? JSONBOID : metas[meta].type;
}

/* The server's namespace can change, so a short name stays as it is. */
static const char *
parse_topic(const char *value, void *options)
{
	char topic[TOPIC_NAME_SIZE];

	((TableOptions *) options)->topic = value;
	return normalize_topic(utf8_from_cstring(value), "public/default", topic);
}

static const char *
parse_compacted(const char *value, void *options)
{
	return parse_bool(value, &((TableOptions *) options)->is_compacted)
			   ? NULL
			   : "The value has to be a Boolean.";
}

static const char *
parse_hashing(const char *value, void *options)
{
	((TableOptions *) options)->has_hashing = true;
	return options_parse_hashing(value, &((TableOptions *) options)->hashing);
}

static const char *
parse_on_error(const char *value, void *options)
{
	bool is_null = pg_strcasecmp(value, "null") == 0;

	((TableOptions *) options)->errors_are_null = is_null;
	return is_null || pg_strcasecmp(value, "stop") == 0
			   ? NULL
			   : "Valid values are \"stop\" and \"null\".";
}

static const char *
parse_schema_type(const char *value, void *options)
{
	SchemaType type = schema_type_by_name(bytes_from_string(value));

	((TableOptions *) options)->schema_type = type;
	return type != SCHEMA_UNKNOWN
			   ? NULL
			   : "Valid values are the types of pulsar.set_schema().";
}

static const char *
parse_meta(const char *value, void *options)
{
	StringInfoData valid;

	initStringInfo(&valid);
	for (Meta meta = 0; meta < META_NONE; meta++)
	{
		((ColumnOptions *) options)->meta = meta;
		if (pg_strcasecmp(value, metas[meta].name) == 0)
			return NULL;
		appendStringInfo(&valid, "%s%s", meta > 0 ? ", " : "",
						 metas[meta].name);
	}
	return psprintf("Valid values are: %s.", valid.data);
}

static const char *
parse_field(const char *value, void *options)
{
	((ColumnOptions *) options)->field = value;
	return NULL;
}

static void
raise_unknown(const char *name, const Option *known)
{
	StringInfoData valid;

	initStringInfo(&valid);
	for (; known->name != NULL; known++)
		appendStringInfo(&valid, "%s%s", valid.len > 0 ? ", " : "",
						 known->name);
	ereport(ERROR,
			(errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
			 errmsg("invalid option \"%s\"", name),
			 errdetail("Valid options in this context are: %s.", valid.data)));
}

static void
parse(List *definitions, const Option *known, void *options)
{
	ListCell *cell;

	foreach(cell, definitions)
	{
		DefElem *definition = lfirst_node(DefElem, cell);
		const char *value = defGetString(definition);
		const Option *option = known;
		const char *problem;

		while (strcmp(option->name, definition->defname) != 0)
			if ((++option)->name == NULL)
				raise_unknown(definition->defname, known);
		if ((problem = option->parse(value, options)) != NULL)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("invalid value for option \"%s\": \"%s\"",
								   option->name, value),
							errdetail("%s", problem)));
	}
}

TableOptions
table_options_parse(List *definitions)
{
	static const Option known[] = {
		{"topic", parse_topic},
		{"compacted", parse_compacted},
		{"hashing", parse_hashing},
		{"on_error", parse_on_error},
		{"schema_type", parse_schema_type},
		{NULL},
	};
	TableOptions options = {0};

	parse(definitions, known, &options);
	return options;
}

ColumnOptions
column_options_parse(List *definitions)
{
	static const Option known[] = {
		{"meta", parse_meta},
		{"field", parse_field},
		{NULL},
	};
	ColumnOptions options = {META_NONE};

	parse(definitions, known, &options);
	if (options.meta != META_NONE && options.field != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg(
				 "a column cannot have both options \"meta\" and \"field\"")));
	return options;
}
