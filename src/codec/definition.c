/*-------------------------------------------------------------------------
 *
 * definition.c
 *	  Between the definitions of set_schema and Pulsar's schemas.
 *
 * For most types a definition is the schema's data.  But the data of a
 * KeyValue schema is binary: a pair of its halves' data, each after a length
 * of 4 bytes.  Their types and properties are among its own properties.  So
 * its definition is JSON of our own:
 *
 * 	{"encoding": "separated",
 * 	 "key": {"type": "string"},
 * 	 "value": {"type": "avro", "schema": ..., "properties": {...}}}
 *
 * The broker tells KeyValue schemas apart by their exact bytes.  A definition
 * that is made from one therefore has each "schema" as a string.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/json.h"

#include "codec/definition.h"
#include "codec/json_text.h"
#include "codec/names.h"
#include "convert.h"

#define ENCODING_PROPERTY "kv.encoding.type"
#define PROPERTIES_PER_HALF 3

Bytes
decoder_take_half(Decoder *decoder)
{
	const uint8 *at = decoder->next;
	int64 len = decoder_signed_big_endian(decoder, sizeof(int32));

	if (len < -1)
		decoder_fail(decoder, at, "a length is negative");
	return len == -1 ? (Bytes){0} : decoder_take(decoder, len);
}

void
encoder_put_half(Encoder *encoder, Bytes half)
{
	encoder_put_big_endian(encoder, half.data ? half.len : PG_UINT32_MAX,
						   sizeof(int32));
	encoder_put(encoder, half);
}

Schema
schema_from_packed(Bytes packed)
{
	static Arena arena;
	Property *properties;
	Schema schema;

	arena_free(&arena);
	if (!schema_unpack(packed, &arena, &schema))
		schema_is_malformed("the broker's description of it cannot be read");

	properties = palloc(sizeof(Property) * schema.n_properties);
	for (size_t i = 0; i < schema.n_properties; i++)
		properties[i] = (Property){bytes_copy(schema.properties[i].name),
								   bytes_copy(schema.properties[i].value)};
	schema.properties = properties;
	schema.data = bytes_copy(schema.data);
	arena_free(&arena);
	return schema;
}

Bytes
packed_from_schema(const Schema *schema)
{
	static ByteBuffer buffer;
	Bytes packed;

	buffer.len = 0;
	schema_put(&buffer, schema);
	packed = bytes_copy(buffer_bytes(&buffer));
	buffer_free(&buffer);
	return packed;
}

static char *
property_name(const char *half, const char *aspect)
{
	return psprintf("%s.schema.%s", half, aspect);
}

static bool
is_separated(Bytes encoding)
{
	const char *name = cstring_from_bytes(encoding);

	if (name[0] != '\0' && pg_strcasecmp(name, "INLINE") != 0 &&
		pg_strcasecmp(name, "SEPARATED") != 0)
		schema_is_malformed("its encoding is neither inline nor separated");
	return pg_strcasecmp(name, "SEPARATED") == 0;
}

static SchemaType
type_of_half(const char *half, Bytes name)
{
	SchemaType type = schema_type_by_name(name);

	if (type == SCHEMA_UNKNOWN || type == SCHEMA_KEY_VALUE)
		schema_is_malformed("the type of its %s is not valid there", half);
	return type;
}

static void
read_properties(const char *half, const JsonbValue *json, Schema *schema)
{
	JsonbIterator *iterator;
	Property *properties;
	JsonbPair member;

	if (!is_object(json))
		schema_is_malformed("the properties of its %s are not an object", half);
	schema->properties = properties =
		palloc(sizeof(Property) * container_size(json));
	for (iterator = iterate(json); next_member(&iterator, &member);)
		properties[schema->n_properties++] = (Property){
			json_schema_string(&member.key),
			is_string(&member.value) ? json_schema_string(&member.value)
									 : json_print_schema(&member.value)};
}

static Schema
half_of_schema(const Schema *pair, const char *half, Bytes data)
{
	Bytes type = schema_property(pair, property_name(half, "type"));
	Bytes properties = schema_property(pair, property_name(half, "properties"));
	Schema schema = {type.len > 0 ? type_of_half(half, type) : SCHEMA_NONE,
					 data.data ? data : bytes_from_string("")};

	if (properties.len > 0)
		read_properties(half, json_parse_schema(properties), &schema);
	return schema;
}

KeyValueSchema
key_value_split(const Schema *schema)
{
	Decoder decoder = decoder_create("KeyValue schema", schema->data);
	Bytes key = decoder_take_half(&decoder);
	Bytes value = decoder_take_half(&decoder);

	return (KeyValueSchema){
		half_of_schema(schema, "key", key),
		half_of_schema(schema, "value", value),
		is_separated(schema_property(schema, ENCODING_PROPERTY))};
}

/* A misspelled "encoding" would otherwise pass for inline. */
static void
check_members(const JsonbValue *json, const char *const *allowed)
{
	JsonbIterator *iterator = iterate(json);
	JsonbPair member;

	while (next_member(&iterator, &member))
	{
		const char *const *name = allowed;

		while (*name != NULL && !string_equals(&member.key, *name))
			name++;
		if (*name == NULL)
			schema_is_malformed("it has an unknown member \"%s\"",
								full_name("", string_copy(&member.key)));
	}
}

/* A string is the text of a schema, unless it is only the name of a type. */
static Bytes
data_of_half(const JsonbValue *json)
{
	Bytes text;

	if (!is_string(json))
		return json_print_schema(json);
	text = json_schema_string(json);
	return text.len == 0 || isalpha(text.data[0]) ? json_print_schema(json)
												  : text;
}

static Schema
half_of_definition(const JsonbValue *definition, const char *half)
{
	static const char *const members[] = {"type", "schema", "properties",
										  "name", NULL};
	const JsonbValue *json = find_member(definition, half);
	const JsonbValue *type = find_member(json, "type");
	const JsonbValue *data = find_member(json, "schema");
	const JsonbValue *properties = find_member(json, "properties");
	Schema schema = {.data = bytes_from_string("")};

	if (!is_string(type))
		schema_is_malformed("it has no object \"%s\" with a \"type\"", half);
	check_members(json, members);
	schema.type = type_of_half(half, string_bytes(type));
	if (schema_type_has_definition(schema.type) && data == NULL)
		schema_is_malformed("its %s has no \"schema\"", half);
	if (schema_type_has_definition(schema.type))
		schema.data = data_of_half(data);
	if (properties != NULL)
		read_properties(half, properties, &schema);
	return schema;
}

static void
append_properties(StringInfo text, const Schema *schema)
{
	appendStringInfoChar(text, '{');
	for (size_t i = 0; i < schema->n_properties; i++)
	{
		appendStringInfoString(text, i > 0 ? ", " : "");
		escape_json(text, cstring_from_bytes(schema->properties[i].name));
		appendStringInfoString(text, ": ");
		escape_json(text, cstring_from_bytes(schema->properties[i].value));
	}
	appendStringInfoChar(text, '}');
}

static Property
property(const char *name, const char *value)
{
	return (Property){bytes_from_string(name), bytes_from_string(value)};
}

static void
add_half(const JsonbValue *definition, const char *half, Encoder *data,
		 Property *properties)
{
	Schema schema = half_of_definition(definition, half);
	char *type = pstrdup(schema_type_name(schema.type));
	StringInfoData own;

	for (char *c = type; *c; c++)
		*c = pg_ascii_toupper(*c);
	initStringInfo(&own);
	append_properties(&own, &schema);

	encoder_put_half(data, schema.data);
	properties[0] = property(property_name(half, "name"), "");
	properties[1] = property(property_name(half, "type"), type);
	properties[2] = property(property_name(half, "properties"), own.data);
}

static Schema
key_value_from_definition(Bytes definition)
{
	static const char *const members[] = {"key", "value", "encoding", NULL};
	const JsonbValue *json = json_parse_schema(definition);
	const JsonbValue *encoding = find_member(json, "encoding");
	int n_properties = 2 * PROPERTIES_PER_HALF + 1;
	Property *properties = palloc(sizeof(Property) * n_properties);
	Encoder *data = encoder_create();

	add_half(json, "key", data, properties);
	add_half(json, "value", data, properties + PROPERTIES_PER_HALF);
	check_members(json, members);
	properties[n_properties - 1] =
		property(ENCODING_PROPERTY,
				 encoding != NULL && is_separated(is_string(encoding)
													  ? string_bytes(encoding)
													  : json_print(encoding))
					 ? "SEPARATED"
					 : "INLINE");
	return (Schema){SCHEMA_KEY_VALUE, bytes_of_buffer(&data->output),
					properties, n_properties};
}

Schema
schema_from_definition(SchemaType type, Bytes definition)
{
	return type == SCHEMA_KEY_VALUE ? key_value_from_definition(definition)
									: (Schema){type, definition};
}

static void
append_half(StringInfo text, const char *half, const Schema *schema)
{
	appendStringInfo(text, ", \"%s\": {\"type\": \"%s\"", half,
					 schema_type_name(schema->type));
	if (schema_type_has_definition(schema->type))
	{
		appendStringInfoString(text, ", \"schema\": ");
		escape_json(text, cstring_from_bytes(schema->data));
	}
	if (schema->n_properties > 0)
	{
		appendStringInfoString(text, ", \"properties\": ");
		append_properties(text, schema);
	}
	appendStringInfoChar(text, '}');
}

Bytes
definition_of_schema(const Schema *schema)
{
	KeyValueSchema halves;
	StringInfoData text;

	if (schema->type != SCHEMA_KEY_VALUE)
		return schema->data;

	halves = key_value_split(schema);
	initStringInfo(&text);
	appendStringInfo(&text, "{\"encoding\": \"%s\"",
					 halves.is_separated ? "separated" : "inline");
	append_half(&text, "key", &halves.key);
	append_half(&text, "value", &halves.value);
	appendStringInfoChar(&text, '}');
	return bytes_of_buffer(&text);
}
