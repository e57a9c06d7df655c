/*-------------------------------------------------------------------------
 *
 * schema.c
 *	  A schema, as producers present it and the registry returns it.
 *
 *-------------------------------------------------------------------------
 */
#include <string.h>
#include <strings.h>

#include "wire/proto.h"
#include "wire/schema.h"

/* For a schema's properties, and a copy of its data. */
#define MAX_UNPACKED_SIZE (64 * 1024 * 1024)

static const char *const type_names[] = {
	[SCHEMA_NONE] = "bytes",
	[SCHEMA_STRING] = "string",
	[SCHEMA_JSON] = "json",
	[SCHEMA_PROTOBUF] = "protobuf",
	[SCHEMA_AVRO] = "avro",
	[SCHEMA_BOOLEAN] = "boolean",
	[SCHEMA_INT8] = "int8",
	[SCHEMA_INT16] = "int16",
	[SCHEMA_INT32] = "int32",
	[SCHEMA_INT64] = "int64",
	[SCHEMA_FLOAT] = "float",
	[SCHEMA_DOUBLE] = "double",
	[SCHEMA_DATE] = "date",
	[SCHEMA_TIME] = "time",
	[SCHEMA_TIMESTAMP] = "timestamp",
	[SCHEMA_KEY_VALUE] = "key_value",
	[SCHEMA_INSTANT] = "instant",
	[SCHEMA_LOCAL_DATE] = "local_date",
	[SCHEMA_LOCAL_TIME] = "local_time",
	[SCHEMA_LOCAL_DATE_TIME] = "local_date_time",
	[SCHEMA_PROTOBUF_NATIVE] = "protobuf_native",
	[SCHEMA_UNKNOWN] = "unknown",
};

void
schema_put(ByteBuffer *buffer, const Schema *schema)
{
	Pb__Schema packed = PB__SCHEMA__INIT;
	Message holder = {.properties = schema->properties,
					  .n_properties = schema->n_properties};
	Arena arena = {0};

	packed.name = "";
	packed.type = schema->type;
	packed.schema_data = proto_binary(schema->data);
	packed.n_properties = schema->n_properties;
	packed.properties = proto_from_properties(&holder, &arena);
	pb__schema__pack(
		&packed, buffer_extend(buffer, pb__schema__get_packed_size(&packed)));
	arena_free(&arena);
}

bool
schema_unpack(Bytes packed, Arena *arena, Schema *schema)
{
	const Pb__Schema *unpacked =
		proto_unpack(packed, &pb__schema__descriptor, arena, MAX_UNPACKED_SIZE);

	if (unpacked == NULL)
		return false;
	*schema =
		(Schema){(uint32_t) unpacked->type < SCHEMA_UNKNOWN ? unpacked->type
															: SCHEMA_UNKNOWN,
				 proto_bytes(unpacked->schema_data),
				 proto_to_properties(unpacked->properties,
									 unpacked->n_properties, arena),
				 unpacked->n_properties};
	return true;
}

Bytes
schema_property(const Schema *schema, const char *name)
{
	for (size_t i = 0; i < schema->n_properties; i++)
		if (bytes_equal(schema->properties[i].name, bytes_from_string(name)))
			return schema->properties[i].value;
	return (Bytes){0};
}

const char *
schema_type_name(SchemaType type)
{
	return type_names[type];
}

static bool
is_named(Bytes name, const char *known)
{
	return name.len == strlen(known) &&
		   strncasecmp((const char *) name.data, known, name.len) == 0;
}

SchemaType
schema_type_by_name(Bytes name)
{
	SchemaType type = SCHEMA_NONE;

	if (is_named(name, "none"))
		return SCHEMA_NONE;
	while (type < SCHEMA_UNKNOWN && !is_named(name, type_names[type]))
		type++;
	return type;
}

bool
schema_type_has_definition(SchemaType type)
{
	return type == SCHEMA_JSON || type == SCHEMA_AVRO ||
		   type == SCHEMA_PROTOBUF_NATIVE || type == SCHEMA_KEY_VALUE;
}

bool
schema_type_is_binary(SchemaType type)
{
	return type != SCHEMA_NONE && type != SCHEMA_STRING && type != SCHEMA_JSON;
}
