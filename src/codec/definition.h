/*-------------------------------------------------------------------------
 *
 * definition.h
 *	  Between the definitions of set_schema and Pulsar's schemas.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_DEFINITION_H
#define CODEC_DEFINITION_H

#include "codec/decoder.h"
#include "codec/encoder.h"
#include "wire/schema.h"

/* How many bytes precede each value; Debezium's Avro has five. */
#define READ_OFFSET_PROPERTY "__AVRO_READ_OFFSET__"

/* A schema of type KeyValue, taken apart. */
typedef struct KeyValueSchema
{
	Schema key;
	Schema value;
	bool is_separated; /* the key is the message's; or else in its payload */
} KeyValueSchema;

/*
 * Definitions are UTF-8.  The results are in the current memory context.  All
 * of these raise an error for a malformed schema of type KeyValue.
 */
extern Schema schema_from_definition(SchemaType type, Bytes definition);
extern Bytes definition_of_schema(const Schema *schema);
extern KeyValueSchema key_value_split(const Schema *schema);

/* Like schema_unpack(), but it raises an error. */
extern Schema schema_from_packed(Bytes packed);
extern Bytes packed_from_schema(const Schema *schema);

/* One half of a pair, which is absent for null. */
extern Bytes decoder_take_half(Decoder *decoder);
extern void encoder_put_half(Encoder *encoder, Bytes half);

#endif /* CODEC_DEFINITION_H */
