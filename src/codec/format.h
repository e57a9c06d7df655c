/*-------------------------------------------------------------------------
 *
 * format.h
 *	  One value or key, by a schema of any type but KeyValue.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_FORMAT_H
#define CODEC_FORMAT_H

#include "codec/avro.h"
#include "codec/protobuf.h"
#include "wire/schema.h"

/* All zeroes stands for no schema. */
typedef struct Format
{
	SchemaType type;
	bool is_half;	 /* of a KeyValue schema */
	int read_offset; /* see definition.h */

	const AvroSchema *avro; /* also for JSON */
	const ProtobufSchema *protobuf;
	const char *problem; /* JSON can do without its schema, if that has one */
} Format;

/* Raises an error if it cannot be used. */
extern Format format_compile(const Schema *schema);

/* What other programs will object to; or NULL. */
extern const char *format_find_flaw(const Format *format);

/* For errors. */
extern const char *format_name(const Format *format);

/* The value must take all the rest of the decoder's bytes. */
extern Jsonb *format_decode(const Format *format, Decoder *decoder);
extern bool format_encode(const Format *format, Encoder *encoder, Jsonb *value);

/* For type JSON: whether the decoder's bytes fit.  Ignore the output. */
extern bool format_validate(const Format *format, Encoder *encoder,
							Decoder *decoder);

#endif /* CODEC_FORMAT_H */
