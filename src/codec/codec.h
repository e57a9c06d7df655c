/*-------------------------------------------------------------------------
 *
 * codec.h
 *	  Between messages and jsonb, by a schema.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_CODEC_H
#define CODEC_CODEC_H

#include "utils/jsonb.h"

#include "wire/schema.h"

typedef struct Codec Codec;

/*
 * These use the current memory context, and may point into their argument.  If
 * the schema is malformed, it is using the codec that raises an error.
 */
extern Codec *codec_from_definition(SchemaType type, Bytes definition);
extern Codec *codec_from_packed(Bytes packed);

/* For messages that have no schema. */
extern const Codec *codec_for_no_schema(void);

/* Why it cannot be used; or NULL. */
extern const char *codec_problem(const Codec *codec);

/* That, or else what other programs will object to; or NULL. */
extern const char *codec_find_flaw(const Codec *codec);

/* Of a message, these read the payload and the key.  NULL means null. */
extern Jsonb *codec_decode_value(const Codec *codec, const Message *message);
extern Jsonb *codec_decode_key(const Codec *codec, const Message *message);

/* The value again, but with a negative zero as a string that keeps its sign. */
extern Jsonb *codec_decode_for_columns(const Codec *codec,
									   const Message *message);

/* Whether the key is a half of the message, and so may have fields of it. */
extern bool codec_is_key_value(const Codec *codec);

/*
 * For a binary type.  Set the payload from the value, which may be NULL.  Under
 * a KeyValue schema the message's key is encoded too, unless it is binary.
 */
extern void codec_encode(const Codec *codec, Jsonb *value, Message *message);

/* For type JSON.  Raises the same errors. */
extern void codec_validate(const Codec *codec, Bytes payload);

/*
 * To any type.  Fields of the value that only the old schema has are dropped.
 * Returns the name of one that was not null, or NULL.
 */
extern const char *codec_reencode(const Codec *from, const Codec *to,
								  Message *message);

#endif /* CODEC_CODEC_H */
