/*-------------------------------------------------------------------------
 *
 * format.c
 *	  One value or key, by a schema of any type but KeyValue.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "codec/attempt.h"
#include "codec/definition.h"
#include "codec/format.h"
#include "codec/jackson.h"
#include "codec/json_text.h"
#include "codec/names.h"
#include "codec/primitives.h"
#include "convert.h"

#define MAX_READ_OFFSET 1000

typedef struct AvroCompilation
{
	Bytes definition;
	const AvroSchema *result;
} AvroCompilation;

typedef struct JsonCheck
{
	Decoder *decoder;
	Jsonb *result;
} JsonCheck;

static void
compile_avro(void *arg)
{
	AvroCompilation *compilation = arg;

	compilation->result = avro_compile(compilation->definition);
}

static int
read_offset_of(const Schema *schema)
{
	char *text =
		cstring_from_bytes(schema_property(schema, READ_OFFSET_PROPERTY));
	char *end;
	long offset = strtol(text, &end, 10);

	if (*end != '\0' || offset < 0 || offset > MAX_READ_OFFSET)
		schema_is_malformed("its property %s is not valid",
							READ_OFFSET_PROPERTY);
	return offset;
}

static void
check_charset(const Schema *schema)
{
	Bytes charset = schema_property(schema, "__charset");

	if (charset.len > 0 &&
		pg_char_to_encoding(cstring_from_bytes(charset)) != PG_UTF8)
		schema_is_malformed("its strings are not in UTF-8");
}

Format
format_compile(const Schema *schema)
{
	Format format = {schema->type};
	AvroCompilation compilation = {schema->data};

	switch (schema->type)
	{
		case SCHEMA_AVRO:
			format.read_offset = read_offset_of(schema);
			format.avro = avro_compile(schema->data);
			break;
		case SCHEMA_JSON:
			format.read_offset = read_offset_of(schema);
			format.problem = error_text(attempt(compile_avro, &compilation));
			format.avro = compilation.result;
			break;
		case SCHEMA_PROTOBUF_NATIVE:
			format.protobuf = protobuf_compile(schema->data);
			break;
		case SCHEMA_STRING:
			check_charset(schema);
			break;
		case SCHEMA_PROTOBUF:
			schema_is_malformed(
				"its type is PROTOBUF, which unlike PROTOBUF_NATIVE has no descriptors");
		case SCHEMA_UNKNOWN:
			schema_is_malformed("its type is unknown");
		default:
			break;
	}
	return format;
}

typedef struct DefaultCheck
{
	const AvroSchema *schema;
	const AvroField *field; /* the one at fault; or NULL */
} DefaultCheck;

static void
check_defaults(void *arg)
{
	DefaultCheck *check = arg;
	Encoder *encoder = encoder_create();
	ListCell *cell;

	foreach(cell, check->schema->records)
	{
		const AvroType *record = lfirst(cell);

		for (int i = 0; i < record->size; i++)
		{
			check->field = &record->fields[i];
			resetStringInfo(&encoder->output);
			if (check->field->default_value != NULL &&
				!avro_encode(encoder, check->schema, check->field->type,
							 check->field->default_value, NOTATION_DEFAULT))
				return;
		}
	}
	check->field = NULL;
}

const char *
format_find_flaw(const Format *format)
{
	DefaultCheck check = {format->avro};

	if (format->avro == NULL)
		return format->problem;
	if (format->avro->flaw != NULL)
		return format->avro->flaw;
	(void) attempt(check_defaults, &check);
	return check.field
			   ? psprintf("the default of field \"%.*s\" does not fit its type",
						  STRING_ARGUMENTS(&check.field->name))
			   : NULL;
}

const char *
format_name(const Format *format)
{
	switch (format->type)
	{
		case SCHEMA_NONE:
		case SCHEMA_JSON:
			return "JSON";
		case SCHEMA_AVRO:
			return "Avro";
		case SCHEMA_PROTOBUF_NATIVE:
			return "Protobuf";
		default:
			return schema_type_name(format->type);
	}
}

/* Were this an error, a query could not get at the half of a pair at all. */
static Jsonb *
decode_json_or_bytes(Decoder *decoder)
{
	Bytes bytes = decoder_take(decoder, decoder_remaining(decoder));
	Jsonb *json = json_try_parse(bytes);
	JsonbValue value;

	if (json != NULL)
		return json;
	value = decoder_bytes(decoder, bytes);
	return JsonbValueToJsonb(&value);
}

Jsonb *
format_decode(const Format *format, Decoder *decoder)
{
	JsonbValue value;

	(void) decoder_take(decoder, format->read_offset);
	switch (format->type)
	{
		case SCHEMA_NONE:
			return format->is_half ? decode_json_or_bytes(decoder)
								   : json_decode(decoder);
		case SCHEMA_JSON:
			return jackson_to_sql(format->avro, json_decode(decoder));
		case SCHEMA_AVRO:
			value = avro_decode(decoder, format->avro->root);
			break;
		case SCHEMA_PROTOBUF_NATIVE:
			value = protobuf_decode(decoder, format->protobuf);
			break;
		default:
			value = primitive_decode(decoder, format->type);
	}
	decoder_expect_end(decoder);
	return JsonbValueToJsonb(&value);
}

static bool
fits_json(const Format *format, Encoder *encoder, const JsonbValue *value)
{
	int start = encoder->output.len;
	bool fits = avro_encode(encoder, format->avro, format->avro->root, value,
							NOTATION_JACKSON);

	encoder->output.len = start;
	return fits;
}

static bool
encode_json(const Format *format, Encoder *encoder, Jsonb *jsonb)
{
	const JsonbValue *value = root_value(jackson_from_sql(format->avro, jsonb));

	/* A whole topic's JSON is checked only if its owner has asked for that. */
	if (format->is_half && format->avro != NULL &&
		!fits_json(format, encoder, value))
		return false;
	encoder_put(encoder, json_print(value));
	return true;
}

bool
format_encode(const Format *format, Encoder *encoder, Jsonb *jsonb)
{
	const JsonbValue *value = root_value(jsonb);
	Bytes bytes;

	for (int i = 0; i < format->read_offset; i++)
		appendStringInfoChar(&encoder->output, '\0');
	switch (format->type)
	{
		case SCHEMA_NONE:
			bytes = format->is_half ? value_to_bytes(value) : (Bytes){0};
			encoder_put(encoder, bytes.data ? bytes : json_print(value));
			return true;
		case SCHEMA_JSON:
			return encode_json(format, encoder, jsonb);
		case SCHEMA_AVRO:
			return avro_encode(encoder, format->avro, format->avro->root, value,
							   NOTATION_SQL);
		case SCHEMA_PROTOBUF_NATIVE:
			return protobuf_encode(encoder, format->protobuf, value);
		default:
			if (format->type != SCHEMA_STRING || is_string(value))
				return primitive_encode(encoder, format->type, value);
			encoder_put(encoder, json_print(value));
			return true;
	}
}

static void
parse_json(void *arg)
{
	JsonCheck *check = arg;

	check->result = json_decode(check->decoder);
}

bool
format_validate(const Format *format, Encoder *encoder, Decoder *decoder)
{
	JsonCheck check = {decoder};
	ErrorData *error = attempt(parse_json, &check);

	if (error != NULL)
		return encoder_misfit(encoder, "%s", error->message);
	return fits_json(format, encoder, root_value(check.result));
}
