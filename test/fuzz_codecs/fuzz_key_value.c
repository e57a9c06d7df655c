/*-------------------------------------------------------------------------
 *
 * fuzz_key_value.c
 *	  KeyValue's schemas and pairs, and the primitive types.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "codec/attempt.h"
#include "codec/definition.h"
#include "fuzz/target.h"
#include "fuzz_codecs/codec_target.h"

static void
describe_packed(void *packed)
{
	Schema schema = schema_from_packed(*(Bytes *) packed);

	(void) definition_of_schema(&schema);
}

void
fuzz_codec(Bytes input)
{
	Bytes payload;
	Bytes definition = split_input(input, &payload);

	exercise_codec(SCHEMA_KEY_VALUE, definition, payload);

	/* As the broker gives it. */
	exercise_codec(SCHEMA_UNKNOWN, definition, payload);
	(void) attempt(describe_packed, &definition);

	for (SchemaType type = SCHEMA_STRING; type < SCHEMA_UNKNOWN; type++)
		if (!schema_type_has_definition(type))
			exercise_codec(type, bytes_from_string(""), payload);
}

static void
sow_definition(const char *text, const char *json)
{
	Bytes definition = bytes_from_string(text);
	Schema schema = schema_from_definition(SCHEMA_KEY_VALUE, definition);

	sow_value(SCHEMA_KEY_VALUE, definition, definition, json);
	sow_value(SCHEMA_KEY_VALUE, definition, packed_from_schema(&schema), json);
}

void
make_seeds(void)
{
	sow_definition(
		"{\"key\":{\"type\":\"int8\"},\"value\":{\"type\":\"avro\",\"schema\":\"long\","
		"\"properties\":{\"" READ_OFFSET_PROPERTY "\":\"5\"}}}",
		"1");
	sow_definition(
		"{\"key\":{\"type\":\"json\",\"schema\":[\"int\"]},"
		"\"value\":{\"type\":\"local_date_time\"},\"encoding\":\"separated\"}",
		"\"2024-01-02T03:04:05.5\"");
	sow_definition(
		"{\"key\":{\"type\":\"string\"},\"value\":{\"type\":\"bytes\"}}",
		"\"\\\\xff\"");
}
