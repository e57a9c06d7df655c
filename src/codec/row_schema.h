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

#endif /* CODEC_ROW_SCHEMA_H */
