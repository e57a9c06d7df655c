/*-------------------------------------------------------------------------
 *
 * protobuf.h
 *	  Protobuf's descriptors, and its binary encoding.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_PROTOBUF_H
#define CODEC_PROTOBUF_H

#include "utils/hsearch.h"

#include "codec/decoder.h"
#include "codec/encoder.h"

/* The values of these two are Protobuf's. */
typedef enum WireType
{
	WIRE_VARINT = 0,
	WIRE_64_BITS = 1,
	WIRE_SIZED = 2,
	WIRE_GROUP = 3,
	WIRE_GROUP_END = 4,
	WIRE_32_BITS = 5
} WireType;

typedef enum FieldType
{
	FIELD_DOUBLE = 1,
	FIELD_FLOAT,
	FIELD_INT64,
	FIELD_UINT64,
	FIELD_INT32,
	FIELD_FIXED64,
	FIELD_FIXED32,
	FIELD_BOOL,
	FIELD_STRING,
	FIELD_GROUP,
	FIELD_MESSAGE,
	FIELD_BYTES,
	FIELD_UINT32,
	FIELD_ENUM,
	FIELD_SFIXED32,
	FIELD_SFIXED64,
	FIELD_SINT32,
	FIELD_SINT64
} FieldType;

typedef enum Presence
{
	PRESENCE_IMPLICIT, /* absent and zero are the same */
	PRESENCE_OPTIONAL,
	PRESENCE_REQUIRED,
	PRESENCE_REPEATED
} Presence;

/* How a message or an enum is written in JSON. */
typedef enum TypeForm
{
	FORM_OBJECT,
	FORM_MAP_ENTRY,
	FORM_ENUM,

	/* The well-known types. */
	FORM_NULL,
	FORM_ONLY_FIELD, /* the wrappers, Struct, ListValue and FieldMask */
	FORM_VALUE,
	FORM_TIMESTAMP,
	FORM_DURATION,
	FORM_ANY
} TypeForm;

/* A field of a message, or a value of an enum. */
typedef struct ProtobufField
{
	JsonbValue name;
	int32 number;
	FieldType type;
	const struct ProtobufType *named_type; /* of a message, group or enum */
	Presence presence;
	int oneof; /* or -1 */
	bool is_packed;
	bool must_be_utf8;
	int place; /* among its message's pairs, as sorted */
} ProtobufField;

/* A message or an enum. */
typedef struct ProtobufType
{
	const char *name;
	TypeForm form;
	int n_fields;
	ProtobufField *fields; /* in the order of their numbers */
	int n_oneofs;
} ProtobufType;

typedef struct ProtobufSchema
{
	const ProtobufType *root;
	HTAB *names; /* types have no scope; fields have their type */
} ProtobufSchema;

/* One field as it is in a payload. */
typedef struct WireField
{
	const uint8 *at;
	int32 number;
	WireType type;
	uint64 bits;	/* of a number */
	Bytes contents; /* of anything else */
} WireField;

/* protobuf_wire.c */

/* Returns false at the end. */
extern bool protobuf_take_field(Decoder *decoder, WireField *field);
extern uint64 protobuf_take_number(Decoder *decoder, WireType type);
extern WireType protobuf_wire_type(FieldType type);

static inline bool
wire_type_is_number(WireType type)
{
	return type != WIRE_SIZED && type != WIRE_GROUP;
}

/* protobuf_schema.c */

/* From the JSON that Pulsar keeps.  Raises an error if it is malformed. */
extern const ProtobufSchema *protobuf_compile(Bytes definition);

/* These return NULL if there is none. */
extern const ProtobufField *protobuf_find_field(const ProtobufType *type,
												int32 number);
extern const ProtobufType *protobuf_find_any(const ProtobufSchema *schema,
											 const JsonbValue *type_url);

static inline bool
protobuf_is_map(const ProtobufField *field)
{
	return field->presence == PRESENCE_REPEATED && field->named_type != NULL &&
		   field->named_type->form == FORM_MAP_ENTRY;
}

/* protobuf_decode.c and protobuf_encode.c */

extern JsonbValue protobuf_decode(Decoder *decoder,
								  const ProtobufSchema *schema);
extern bool protobuf_encode(Encoder *encoder, const ProtobufSchema *schema,
							const JsonbValue *value);

#endif /* CODEC_PROTOBUF_H */
