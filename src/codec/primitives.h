/*-------------------------------------------------------------------------
 *
 * primitives.h
 *	  Pulsar's schemas for one string, number or time.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_PRIMITIVES_H
#define CODEC_PRIMITIVES_H

#include "codec/decoder.h"
#include "codec/encoder.h"
#include "wire/schema.h"

extern JsonbValue primitive_decode(Decoder *decoder, SchemaType type);
extern bool primitive_encode(Encoder *encoder, SchemaType type,
							 const JsonbValue *value);

#endif /* CODEC_PRIMITIVES_H */
