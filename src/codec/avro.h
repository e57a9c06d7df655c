/*-------------------------------------------------------------------------
 *
 * avro.h
 *	  Avro's schemas, and its binary encoding.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_AVRO_H
#define CODEC_AVRO_H

#include "nodes/pg_list.h"
#include "utils/hsearch.h"

#include "codec/decoder.h"
#include "codec/encoder.h"
#include "codec/times.h"

/* A field's attribute for its name in JSON, where Avro does not allow that. */
#define AVRO_COLUMN_ATTRIBUTE "pg_pulsar.column"

/*
 * JSON does not say which of a union's records a value is.  Between two Avro
 * schemas that must not be lost, so such a record then has this further key,
 * with its type's name.
 */
#define AVRO_BRANCH_MARK ""

typedef enum AvroKind
{
	AVRO_NULL,
	AVRO_BOOLEAN,
	AVRO_INT,
	AVRO_LONG,
	AVRO_FLOAT,
	AVRO_DOUBLE,
	AVRO_BYTES,
	AVRO_STRING,
	AVRO_RECORD,
	AVRO_ENUM,
	AVRO_FIXED,
	AVRO_ARRAY,
	AVRO_MAP,
	AVRO_UNION
} AvroKind;

typedef enum AvroLogical
{
	LOGICAL_NONE,
	LOGICAL_TIME, /* also dates and timestamps */
	LOGICAL_DURATION,
	LOGICAL_UUID,
	LOGICAL_DECIMAL,
	LOGICAL_BIG_DECIMAL,
	LOGICAL_NUMBER_TEXT, /* how Java writes a BigDecimal by default */
	LOGICAL_JSON		 /* our own, for json and jsonb columns */
} AvroLogical;

typedef struct AvroField
{
	JsonbValue name;
	const struct AvroType *type;
	const JsonbValue *default_value; /* or NULL */
	int place;						 /* among its record's pairs, as sorted */
} AvroField;

typedef struct AvroType
{
	AvroKind kind;
	const char *name; /* the full one, or else that of its kind */

	AvroLogical logical;
	TimeUnit time;
	int precision;
	int scale;
	bool is_from_connect; /* it was converted from a Kafka Connect schema */

	/* Its fields, symbols or branches; or the bytes of a fixed. */
	int size;
	AvroField *fields;
	size_t field_names_size;
	JsonbValue *symbols;
	const struct AvroType **branches;
	const struct AvroType *items; /* of an array or map */

	/* Of a union: its null branch, and its only other one; or -1. */
	int null_branch;
	int only_branch;
} AvroType;

typedef struct AvroSchema
{
	const AvroType *root;
	HTAB *names; /* types have no scope; fields and symbols have their type */
	List *records;
	const char
		*flaw; /* the first that does not keep it from working; or NULL */
	bool has_bytes_or_times;
} AvroSchema;

/* How a JSON value stands for one of Avro's. */
typedef enum AvroNotation
{
	NOTATION_SQL,	  /* as avro_decode() gives it */
	NOTATION_DEFAULT, /* as in a schema: no logical types, bytes as Latin-1 */
	NOTATION_JACKSON  /* as on a topic of type JSON; see jackson.c */
} AvroNotation;

/* Raises an error if it is malformed. */
extern const AvroSchema *avro_compile(Bytes definition);

extern JsonbValue avro_decode(Decoder *decoder, const AvroType *type);
extern bool avro_encode(Encoder *encoder, const AvroSchema *schema,
						const AvroType *type, const JsonbValue *value,
						AvroNotation notation);

#endif /* CODEC_AVRO_H */
