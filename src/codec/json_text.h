/*-------------------------------------------------------------------------
 *
 * json_text.h
 *	  Between JSON in UTF-8 and jsonb.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_JSON_TEXT_H
#define CODEC_JSON_TEXT_H

#include "codec/decoder.h"

/* Parse the rest of the decoder's bytes. */
extern Jsonb *json_decode(Decoder *decoder);

/* NULL if it is not JSON. */
extern Jsonb *json_try_parse(Bytes utf8);

/* The value must be one that was read; see values.h. */
extern Bytes json_print(const JsonbValue *value);

/*
 * For a schema, which may have comments.  In its strings a backslash too
 * becomes \xNN, so that the two functions after this can undo them all.
 */
extern JsonbValue *json_parse_schema(Bytes utf8);
extern Bytes json_schema_string(const JsonbValue *string);
extern Bytes json_print_schema(const JsonbValue *value);

#endif /* CODEC_JSON_TEXT_H */
