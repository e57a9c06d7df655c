/*-------------------------------------------------------------------------
 *
 * jackson.h
 *	  JSON as the Java client writes it, on a topic of type JSON.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_JACKSON_H
#define CODEC_JACKSON_H

#include "codec/avro.h"

/*
 * From that to the forms of avro_decode(), and back as far as need be.  With a
 * NULL schema they change nothing.
 */
extern Jsonb *jackson_to_sql(const AvroSchema *schema, Jsonb *jsonb);
extern Jsonb *jackson_from_sql(const AvroSchema *schema, Jsonb *jsonb);

/* The same for one value of a type of bytes or time; or else it is returned. */
extern JsonbValue jackson_value_to_sql(const AvroType *type,
									   const JsonbValue *value);

#endif /* CODEC_JACKSON_H */
