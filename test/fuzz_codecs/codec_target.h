/*-------------------------------------------------------------------------
 *
 * codec_target.h
 *	  What the fuzz targets of the codecs share.
 *
 *-------------------------------------------------------------------------
 */
#ifndef FUZZ_CODECS_CODEC_TARGET_H
#define FUZZ_CODECS_CODEC_TARGET_H

#include "codec/codec.h"

/*
 * Decode a payload by a schema, encode the result and decode that.  Then take
 * the payload for JSON, and encode that.
 */
extern void exercise_codec(SchemaType type, Bytes definition, Bytes payload);

/* An input is a u32 length, a definition, and a payload. */
extern Bytes split_input(Bytes input, Bytes *payload);

/* Two seeds: one with the JSON as its payload, and one with that encoded. */
extern void sow_value(SchemaType type, Bytes definition, Bytes in_input,
					  const char *json);

/* Each target defines this in place of fuzz(). */
extern void fuzz_codec(Bytes input);

/* It has every type of Avro, and the JSON fits it. */
extern const char *const sample_avro_schema;
extern const char *const sample_avro_json;

#endif /* FUZZ_CODECS_CODEC_TARGET_H */
