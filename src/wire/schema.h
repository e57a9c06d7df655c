/*-------------------------------------------------------------------------
 *
 * schema.h
 *	  A schema, as a producer presents it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_SCHEMA_H
#define WIRE_SCHEMA_H

#include "wire/bytes.h"

/* The values are the protocol's. */
typedef enum SchemaType
{
	SCHEMA_NONE = 0,
	SCHEMA_STRING = 1,
	SCHEMA_JSON = 2,
	SCHEMA_AVRO = 4,
	SCHEMA_PROTOBUF_NATIVE = 20
} SchemaType;

extern void schema_put(ByteBuffer *buffer, SchemaType type, Bytes definition);

#endif /* WIRE_SCHEMA_H */
