/*-------------------------------------------------------------------------
 *
 * table_options.h
 *	  The options of a foreign table, and of its columns.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_TABLE_OPTIONS_H
#define STORE_TABLE_OPTIONS_H

#include "nodes/pg_list.h"

#include "wire/routing.h"
#include "wire/schema.h"

/* read_topic has the same, as arguments. */
typedef struct TableOptions
{
	const char *topic; /* as it was typed; or NULL */
	bool is_compacted;
	bool has_hashing;
	Hashing hashing;
	bool errors_are_null;
	SchemaType schema_type; /* that IMPORT found on the broker */
} TableOptions;

/* What a column stands for.  First come those of pulsar.message, in order. */
typedef enum Meta
{
	META_ID,
	META_TOPIC,
	META_KEY,
	META_PAYLOAD,
	META_PROPERTIES,
	META_PUBLISH_TIME,
	META_EVENT_TIME,
	META_ATTEMPT,
	META_SCHEMA_VERSION,
	META_ORDERING_KEY,
	META_PARTITION,
	META_SUBSCRIPTION,
	META_VALUE,
	META_DECODED_KEY,
	META_NONE /* a field of the value */
} Meta;

typedef struct ColumnOptions
{
	Meta meta;
	const char *field; /* or NULL */
} ColumnOptions;

/* These take lists of DefElems, and raise an error for any that is invalid. */
extern TableOptions table_options_parse(List *definitions);
extern ColumnOptions column_options_parse(List *definitions);

extern const char *meta_name(Meta meta);

/* Its type in pulsar.message; jsonb for what is decoded. */
extern Oid meta_type(Meta meta);

#endif /* STORE_TABLE_OPTIONS_H */
