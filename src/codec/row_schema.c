/*-------------------------------------------------------------------------
 *
 * row_schema.c
 *	  An Avro schema for a table's rows, or a composite type.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "codec/avro.h"
#include "codec/decimals.h"
#include "codec/names.h"
#include "codec/row_schema.h"

#define LOGICAL(type, name)                                                    \
	"{\"type\": \"" type "\", \"logicalType\": \"" name "\"}"
#define JSON_TEXT LOGICAL("string", "json")

typedef struct SchemaText
{
	StringInfoData text;
	HTAB *names;	  /* that are taken, by records and by their fields */
	List *row_types;  /* the OIDs of those that have been defined */
	List *full_names; /* theirs */
} SchemaText;

static const struct
{
	Oid type;
	const char *avro;
} simple_types[] = {
	{BOOLOID, "\"boolean\""},
	{INT2OID, "\"int\""},
	{INT4OID, "\"int\""},
	{INT8OID, "\"long\""},
	{FLOAT4OID, "\"float\""},
	{FLOAT8OID, "\"double\""},
	{NUMERICOID,
	 "{\"type\": \"string\", \"java-class\": \"java.math.BigDecimal\"}"},
	{BYTEAOID, "\"bytes\""},
	{UUIDOID, LOGICAL("string", "uuid")},
	{DATEOID, LOGICAL("int", "date")},
	{TIMEOID, LOGICAL("long", "time-micros")},
	{TIMESTAMPOID, LOGICAL("long", "local-timestamp-micros")},
	{TIMESTAMPTZOID, LOGICAL("long", "timestamp-micros")},
	{JSONOID, JSON_TEXT},
	{JSONBOID, JSON_TEXT},
};

static void append_record(SchemaText *schema, Oid type);

char *
avro_valid_name(const char *name)
{
	char *valid =
		psprintf("%s%s", isdigit((unsigned char) *name) ? "_" : "", name);

	for (char *c = valid; *c; c++)
		if (IS_HIGHBIT_SET(*c) || !isalnum((unsigned char) *c))
			*c = '_';
	return valid;
}

static char *
take_name(SchemaText *schema, const void *scope, const char *wanted)
{
	char *name = pstrdup(wanted);

	for (int n = 2;
		 !names_add(schema->names, scope, bytes_from_string(name), name); n++)
		name = psprintf("%s_%d", wanted, n);
	return name;
}

/* Avro has no negative scale, and none above the precision. */
static void
append_decimal(StringInfo text, int32 typmod)
{
	int precision = (typmod - VARHDRSZ) >> 16;
	int scale = scale_of_typmod(typmod);

	appendStringInfo(
		text,
		"{\"type\": \"bytes\", \"logicalType\": \"decimal\", \"precision\": %d, \"scale\": %d}",
		scale < 0 ? precision - scale : Max(precision, scale), Max(scale, 0));
}

static const char *
scalar_schema(Oid type)
{
	Oid cast;

	for (size_t i = 0; i < lengthof(simple_types); i++)
		if (simple_types[i].type == type)
			return simple_types[i].avro;

	/* to_jsonb() uses such a cast, as hstore has. */
	if (type >= FirstNormalObjectId &&
		find_coercion_pathway(JSONOID, type, COERCION_EXPLICIT, &cast) ==
			COERCION_PATH_FUNC)
		return JSON_TEXT;
	return "\"string\"";
}

static void
append_type(SchemaText *schema, Oid type, int32 typmod, bool is_nullable)
{
	StringInfo text = &schema->text;
	Oid element;

	check_stack_depth();
	type = getBaseTypeAndTypmod(type, &typmod);
	if (is_nullable)
		appendStringInfoString(text, "[\"null\", ");

	if (OidIsValid(element = get_element_type(type)))
	{
		appendStringInfoString(text, "{\"type\": \"array\", \"items\": ");
		append_type(schema, element, typmod, true);
		appendStringInfoChar(text, '}');
	}
	else if (get_typtype(type) == TYPTYPE_COMPOSITE)
		append_record(schema, type);
	else if (type == NUMERICOID && typmod >= VARHDRSZ)
		append_decimal(text, typmod);
	else
		appendStringInfoString(text, scalar_schema(type));

	if (is_nullable)
		appendStringInfoChar(text, ']');
}

static void
append_field(SchemaText *schema, TupleDesc row, Form_pg_attribute column,
			 bool is_outermost)
{
	StringInfo text = &schema->text;
	const char *given = NameStr(column->attname);
	const char *name = avro_valid_name(given);

	/* A table's constraints do not hold for values of its row type. */
	bool is_nullable = !column->attnotnull || !is_outermost;

	if (strcmp(name, given) == 0)
		appendStringInfo(text, "{\"name\": \"%s\"", name);
	else
	{
		appendStringInfo(text, "{\"name\": \"%s\", \"%s\": ",
						 take_name(schema, row, name), AVRO_COLUMN_ATTRIBUTE);
		escape_json(text, given);
	}
	appendStringInfoString(text, ", \"type\": ");
	append_type(schema, column->atttypid, column->atttypmod, is_nullable);
	appendStringInfoString(text, is_nullable ? ", \"default\": null}" : "}");
}

static void
append_record(SchemaText *schema, Oid type)
{
	Oid relation = get_typ_typrelid(type);
	bool is_outermost = schema->row_types == NIL;
	const char *separator = "";
	TupleDesc row;
	char *name;
	ListCell *known;
	ListCell *known_name;

	forboth(known, schema->row_types, known_name, schema->full_names)
	{
		if (lfirst_oid(known) != type)
			continue;
		escape_json(&schema->text, lfirst(known_name));
		return;
	}

	row = lookup_rowtype_tupdesc_copy(type, -1);
	name = take_name(schema, NULL,
					 full_name(avro_valid_name(get_namespace_name(
								   get_rel_namespace(relation))),
							   avro_valid_name(get_rel_name(relation))));
	schema->row_types = lappend_oid(schema->row_types, type);
	schema->full_names = lappend(schema->full_names, name);

	/* A column that is valid as it is has the first claim to its name. */
	for (int i = 0; i < row->natts; i++)
		(void) names_add(
			schema->names, row,
			bytes_from_string(NameStr(TupleDescAttr(row, i)->attname)), row);

	appendStringInfo(&schema->text,
					 "{\"type\": \"record\", \"name\": \"%s\", \"fields\": [",
					 name);
	for (int i = 0; i < row->natts; i++)
	{
		if (TupleDescAttr(row, i)->attisdropped)
			continue;
		appendStringInfoString(&schema->text, separator);
		append_field(schema, row, TupleDescAttr(row, i), is_outermost);
		separator = ", ";
	}
	appendStringInfoString(&schema->text, "]}");
}

char *
column_avro_schema(Oid type, int32 typmod)
{
	SchemaText schema = {.names = names_create()};

	initStringInfo(&schema.text);
	append_type(&schema, type, typmod, false);
	return schema.text.data;
}

char *
row_avro_schema(Oid type)
{
	SchemaText schema = {.names = names_create()};

	if (get_typtype(type) == TYPTYPE_DOMAIN)
		type = getBaseType(type);
	if (get_typtype(type) != TYPTYPE_COMPOSITE)
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("type %s is not composite",
							   format_type_extended(type, -1,
													FORMAT_TYPE_ALLOW_INVALID)),
						errhint("Name a table, a view or a composite type.")));
	initStringInfo(&schema.text);
	append_record(&schema, type);
	return schema.text.data;
}
