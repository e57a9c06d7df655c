/*-------------------------------------------------------------------------
 *
 * schema.h
 *	  A schema, as producers present it and the registry returns it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_SCHEMA_H
#define WIRE_SCHEMA_H

#include "wire/arena.h"
#include "wire/message.h"

/* The values are the protocol's. */
typedef enum SchemaType
{
	SCHEMA_NONE = 0,
	SCHEMA_STRING = 1,
	SCHEMA_JSON = 2,
	SCHEMA_PROTOBUF = 3,
	SCHEMA_AVRO = 4,
	SCHEMA_BOOLEAN = 5,
	SCHEMA_INT8 = 6,
	SCHEMA_INT16 = 7,
	SCHEMA_INT32 = 8,
	SCHEMA_INT64 = 9,
	SCHEMA_FLOAT = 10,
	SCHEMA_DOUBLE = 11,
	SCHEMA_DATE = 12,
	SCHEMA_TIME = 13,
	SCHEMA_TIMESTAMP = 14,
	SCHEMA_KEY_VALUE = 15,
	SCHEMA_INSTANT = 16,
	SCHEMA_LOCAL_DATE = 17,
	SCHEMA_LOCAL_TIME = 18,
	SCHEMA_LOCAL_DATE_TIME = 19,
	SCHEMA_PROTOBUF_NATIVE = 20,
	SCHEMA_UNKNOWN /* stands for any other */
} SchemaType;

/* It borrows all that it points to. */
typedef struct Schema
{
	SchemaType type;
	Bytes data;
	const Property *properties;
	size_t n_properties;
} Schema;

extern void schema_put(ByteBuffer *buffer, const Schema *schema);

/* Returns false if it is malformed. */
extern bool schema_unpack(Bytes packed, Arena *arena, Schema *schema);

/* Absent if it has no such property. */
extern Bytes schema_property(const Schema *schema, const char *name);

/* The Java client's names, in lower case.  Any case is read. */
extern const char *schema_type_name(SchemaType type);
extern SchemaType schema_type_by_name(Bytes name);

/* Whether a schema of this type has data: Avro's JSON, or the like. */
extern bool schema_type_has_definition(SchemaType type);

/* Whether text, as it stands, is no payload of this type. */
extern bool schema_type_is_binary(SchemaType type);

#endif /* WIRE_SCHEMA_H */
