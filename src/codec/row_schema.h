/*-------------------------------------------------------------------------
 *
 * row_schema.h
 *	  An Avro schema for a table's rows, or a composite type.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_ROW_SCHEMA_H
#define CODEC_ROW_SCHEMA_H

/* It takes what to_jsonb() makes of such a row.  The result is JSON. */
extern char *row_avro_schema(Oid type);

/* The same for a value of any type, which is not null. */
extern char *column_avro_schema(Oid type, int32 typmod);

/* Avro allows only letters, digits and "_", and no digit at the start. */
extern char *avro_valid_name(const char *name);

#endif /* CODEC_ROW_SCHEMA_H */
