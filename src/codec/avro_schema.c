/*-------------------------------------------------------------------------
 *
 * avro_schema.c
 *	  Compiling an Avro schema.
 *
 * Pulsar's Java client checks neither the spelling of names nor the types of
 * defaults, so a registry may hold such schemas, and they compile here too.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/uuid.h"

#include "codec/avro.h"
#include "codec/decimals.h"
#include "codec/json_text.h"
#include "codec/names.h"

static const char *const kind_names[] = {
	[AVRO_NULL] = "null",	  [AVRO_BOOLEAN] = "boolean",
	[AVRO_INT] = "int",		  [AVRO_LONG] = "long",
	[AVRO_FLOAT] = "float",	  [AVRO_DOUBLE] = "double",
	[AVRO_BYTES] = "bytes",	  [AVRO_STRING] = "string",
	[AVRO_RECORD] = "record", [AVRO_ENUM] = "enum",
	[AVRO_FIXED] = "fixed",	  [AVRO_ARRAY] = "array",
	[AVRO_MAP] = "map",		  [AVRO_UNION] = "union",
};

static const struct
{
	const char *name;
	TimeUnit unit;
} time_types[] = {
	{"date", {TIME_DATE, 0, 4}},
	{"time-millis", {TIME_OF_DAY, MILLIS_PER_SEC, 4}},
	{"time-micros", {TIME_OF_DAY, USECS_PER_SEC, 8}},
	{"timestamp-millis", {TIME_INSTANT, MILLIS_PER_SEC, 8}},
	{"timestamp-micros", {TIME_INSTANT, USECS_PER_SEC, 8}},
	{"timestamp-nanos", {TIME_INSTANT, NANOS_PER_SEC, 8}},
	{"local-timestamp-millis", {TIME_LOCAL_TIMESTAMP, MILLIS_PER_SEC, 8}},
	{"local-timestamp-micros", {TIME_LOCAL_TIMESTAMP, USECS_PER_SEC, 8}},
	{"local-timestamp-nanos", {TIME_LOCAL_TIMESTAMP, NANOS_PER_SEC, 8}},
};

static const AvroType *compile_type(AvroSchema *schema, const JsonbValue *json,
									const char *space);

static AvroType *
new_type(AvroSchema *schema, AvroKind kind)
{
	AvroType *type = palloc0(sizeof(AvroType));

	type->kind = kind;
	type->name = kind_names[kind];
	schema->has_bytes_or_times |= kind == AVRO_BYTES || kind == AVRO_FIXED;
	return type;
}

/* AVRO_UNION if it names none. */
static AvroKind
kind_by_name(const JsonbValue *name)
{
	AvroKind kind = AVRO_NULL;

	if (string_equals(name, "error"))
		return AVRO_RECORD;
	while (kind < AVRO_UNION && !string_equals(name, kind_names[kind]))
		kind++;
	return kind;
}

static const JsonbValue *
attribute(const JsonbValue *json, const char *name, const char *owner)
{
	const JsonbValue *value = find_member(json, name);

	if (value == NULL)
		schema_is_malformed("%s has no \"%s\"", owner, name);
	return value;
}

static const JsonbValue *
array_attribute(const JsonbValue *json, const char *name, const AvroType *owner)
{
	const JsonbValue *value = find_member(json, name);

	if (!is_array(value))
		schema_is_malformed("%s \"%s\" has no array \"%s\"",
							kind_names[owner->kind], owner->name, name);
	return value;
}

/* Java's client allows letters of any script, and "$". */
static char *
checked_name(AvroSchema *schema, const JsonbValue *json, const char *owner)
{
	char *name;
	bool is_valid;

	if (!is_string(json))
		schema_is_malformed("%s has no name", owner);
	name = full_name("", string_copy(json));
	is_valid = name[0] != '\0' && !isdigit((unsigned char) name[0]);
	for (const char *c = name; *c; c++)
		is_valid &= IS_HIGHBIT_SET(*c) || isalnum((unsigned char) *c) ||
					strchr("_$.", *c) != NULL;
	if (!is_valid && schema->flaw == NULL)
		schema->flaw = psprintf("\"%s\" is not a valid name", name);
	return name;
}

/* Returns the namespace of what the type contains. */
static const char *
define_name(AvroSchema *schema, AvroType *type, const JsonbValue *json,
			const char *space)
{
	const JsonbValue *own_namespace = find_member(json, "namespace");
	char *name = checked_name(schema, find_member(json, "name"),
							  psprintf("a type \"%s\"", type->name));
	const char *dot;

	if (strchr(name, '.') != NULL)
		space = "";
	else if (is_string(own_namespace))
		space = string_copy(own_namespace);
	type->name = full_name(space, name + (name[0] == '.'));
	if (!names_add(schema->names, NULL, bytes_from_string(type->name), type))
		schema_is_malformed("type \"%s\" is defined twice", type->name);

	dot = strrchr(type->name, '.');
	return dot ? pnstrdup(type->name, dot - type->name) : "";
}

static const AvroType *
find_named(const AvroSchema *schema, const JsonbValue *json, const char *space)
{
	const char *name = full_name("", string_copy(json));
	const AvroType *type = NULL;

	if (strchr(name, '.') == NULL)
		type = names_find(schema->names, NULL,
						  bytes_from_string(full_name(space, name)));
	if (type == NULL)
		type = names_find(schema->names, NULL,
						  bytes_from_string(name + (name[0] == '.')));
	if (type == NULL)
		schema_is_malformed("type \"%s\" is not defined", name);
	return type;
}

static void
compile_field(AvroSchema *schema, AvroType *record, AvroField *field,
			  const JsonbValue *json, const char *space)
{
	const JsonbValue *column = find_member(json, AVRO_COLUMN_ATTRIBUTE);
	char *name = checked_name(schema, find_member(json, "name"),
							  psprintf("a field of \"%s\"", record->name));

	field->name = is_string(column) ? *column : string_value(name);
	if (!names_add(schema->names, record, string_bytes(&field->name), field))
		schema_is_malformed("record \"%s\" has two fields \"%s\"", record->name,
							name);
	field->type = compile_type(
		schema, attribute(json, "type", psprintf("field \"%s\"", name)), space);
	field->default_value = find_member(json, "default");
	record->field_names_size += field->name.val.string.len;
}

/* They come after all the fields' own names, which they must not take. */
static void
add_aliases(AvroSchema *schema, AvroType *record, const JsonbValue *fields)
{
	JsonbIterator *iterator = iterate(fields);
	JsonbValue json;

	for (AvroField *field = record->fields; next_element(&iterator, &json);
		 field++)
	{
		const JsonbValue *aliases = find_member(&json, "aliases");
		JsonbIterator *each = is_array(aliases) ? iterate(aliases) : NULL;
		JsonbValue alias;

		(void) names_add(schema->names, record,
						 string_bytes(find_member(&json, "name")), field);
		while (each != NULL && next_element(&each, &alias))
			if (is_string(&alias))
				(void) names_add(schema->names, record, string_bytes(&alias),
								 field);
	}
}

static void
compile_record(AvroSchema *schema, AvroType *record, const JsonbValue *json,
			   const char *space)
{
	const JsonbValue *fields = array_attribute(json, "fields", record);
	JsonbIterator *iterator = iterate(fields);
	JsonbPair *pairs;
	JsonbValue field;

	record->size = container_size(fields);
	record->fields = palloc0(sizeof(AvroField) * record->size);
	pairs = palloc(sizeof(JsonbPair) * record->size);
	for (int i = 0; next_element(&iterator, &field); i++)
	{
		compile_field(schema, record, &record->fields[i], &field, space);
		pairs[i].key = record->fields[i].name;
	}
	add_aliases(schema, record, fields);

	(void) sort_pairs(pairs, record->size);
	for (int place = 0; place < record->size; place++)
		record->fields[pairs[place].order].place = place;
	pfree(pairs);
	schema->records = lappend(schema->records, record);
}

static void
compile_enum(AvroSchema *schema, AvroType *type, const JsonbValue *json)
{
	const JsonbValue *symbols = array_attribute(json, "symbols", type);
	JsonbIterator *iterator = iterate(symbols);
	const char *owner = psprintf("a symbol of \"%s\"", type->name);
	JsonbValue given;

	type->size = container_size(symbols);
	type->symbols = palloc(sizeof(JsonbValue) * type->size);
	for (JsonbValue *symbol = type->symbols; next_element(&iterator, &given);
		 symbol++)
	{
		*symbol = string_value(checked_name(schema, &given, owner));
		if (!names_add(schema->names, type, string_bytes(symbol), symbol))
			schema_is_malformed("enum \"%s\" has two symbols \"%.*s\"",
								type->name, STRING_ARGUMENTS(symbol));
	}
}

static int
integer_attribute(const JsonbValue *json, const char *name, int max,
				  int if_absent)
{
	const JsonbValue *value = find_member(json, name);
	int64 integer;

	if (value == NULL)
		return if_absent;
	return value_to_integer(value, 0, max, &integer) ? integer : -1;
}

static const AvroType *
compile_union(AvroSchema *schema, const JsonbValue *json, const char *space)
{
	AvroType *type = new_type(schema, AVRO_UNION);
	JsonbIterator *iterator = iterate(json);
	JsonbValue element;

	type->size = container_size(json);
	type->branches = palloc(sizeof(AvroType *) * type->size);
	type->null_branch = type->only_branch = -1;
	for (int i = 0; next_element(&iterator, &element); i++)
	{
		const AvroType *branch = compile_type(schema, &element, space);

		if (branch->kind == AVRO_UNION)
			schema_is_malformed("a union contains another");
		type->branches[i] = branch;
		if (!names_add(schema->names, type, bytes_from_string(branch->name),
					   &type->branches[i]))
			schema_is_malformed("a union has two branches \"%s\"",
								branch->name);
		if (branch->kind == AVRO_NULL)
			type->null_branch = i;
		else
			type->only_branch = i;
	}
	if (type->size - (type->null_branch >= 0) > 1)
		type->only_branch = -1;
	return type;
}

static bool
find_time_unit(AvroType *type, const JsonbValue *name)
{
	int size = type->kind == AVRO_INT ? 4 : type->kind == AVRO_LONG ? 8 : 0;

	for (size_t i = 0; i < lengthof(time_types); i++)
		if (string_equals(name, time_types[i].name))
			type->time = time_types[i].unit;
	return size != 0 && type->time.size == size;
}

/* Avro has a logical type ignored if it is unknown or invalid. */
static AvroLogical
find_logical_type(AvroType *type, const JsonbValue *json)
{
	const JsonbValue *name = find_member(json, "logicalType");
	const JsonbValue *class = find_member(json, "java-class");
	int fixed_size = type->kind == AVRO_FIXED ? type->size : 0;

	if (find_time_unit(type, name))
		return LOGICAL_TIME;
	if (string_equals(name, "duration") && fixed_size == 3 * sizeof(uint32))
		return LOGICAL_DURATION;
	if (string_equals(name, "uuid") &&
		(type->kind == AVRO_STRING || fixed_size == UUID_LEN))
		return LOGICAL_UUID;
	if (string_equals(name, "big-decimal") && type->kind == AVRO_BYTES)
		return LOGICAL_BIG_DECIMAL;
	if (string_equals(name, "json") && type->kind == AVRO_STRING)
		return LOGICAL_JSON;
	if (type->kind == AVRO_STRING &&
		(string_equals(class, "java.math.BigDecimal") ||
		 string_equals(class, "java.math.BigInteger")))
		return LOGICAL_NUMBER_TEXT;

	type->precision = integer_attribute(json, "precision", PG_INT32_MAX, -1);
	type->scale = integer_attribute(json, "scale", MAX_DECIMAL_SCALE, 0);
	if (string_equals(name, "decimal") &&
		(type->kind == AVRO_BYTES || fixed_size > 0) && type->precision > 0 &&
		type->scale >= 0 && type->scale <= type->precision)
		return LOGICAL_DECIMAL;
	return LOGICAL_NONE;
}

static const AvroType *
compile_object(AvroSchema *schema, AvroKind kind, const JsonbValue *json,
			   const char *space)
{
	AvroType *type = new_type(schema, kind);
	const JsonbValue *logical_name = find_member(json, "logicalType");

	if (kind == AVRO_RECORD || kind == AVRO_ENUM || kind == AVRO_FIXED)
		space = define_name(schema, type, json, space);

	if (kind == AVRO_RECORD)
		compile_record(schema, type, json, space);
	else if (kind == AVRO_ENUM)
		compile_enum(schema, type, json);
	else if (kind == AVRO_ARRAY)
		type->items =
			compile_type(schema, attribute(json, "items", "an array"), space);
	else if (kind == AVRO_MAP)
		type->items =
			compile_type(schema, attribute(json, "values", "a map"), space);
	else if (kind == AVRO_FIXED)
		type->size = integer_attribute(json, "size", PG_INT32_MAX, -1);
	if (type->size < 0)
		schema_is_malformed("fixed \"%s\" has no valid size", type->name);

	type->logical = find_logical_type(type, json);
	if (type->logical == LOGICAL_NONE && schema->flaw == NULL &&
		is_string(logical_name) &&
		(type->time.size != 0 || string_equals(logical_name, "decimal")))
		schema->flaw = psprintf(
			"logical type \"%s\" has the wrong type or attributes, and is ignored",
			string_copy(logical_name));
	type->is_from_connect = find_member(json, "connect.name") != NULL;
	schema->has_bytes_or_times |= type->logical == LOGICAL_TIME;
	return type;
}

static const AvroType *
compile_type(AvroSchema *schema, const JsonbValue *json, const char *space)
{
	const JsonbValue *name;

	check_stack_depth();
	if (is_array(json))
		return compile_union(schema, json, space);
	if (is_string(json))
		return kind_by_name(json) <= AVRO_STRING
				   ? new_type(schema, kind_by_name(json))
				   : find_named(schema, json, space);
	if (!is_object(json))
		schema_is_malformed("%s is not a type", value_kind_name(json));

	name = attribute(json, "type", "an object that stands for a type");
	return kind_by_name(name) == AVRO_UNION
			   ? compile_type(schema, name, space)
			   : compile_object(schema, kind_by_name(name), json, space);
}

const AvroSchema *
avro_compile(Bytes definition)
{
	AvroSchema *schema = palloc0(sizeof(AvroSchema));

	schema->names = names_create();
	schema->root = compile_type(schema, json_parse_schema(definition), "");
	return schema;
}
