/*-------------------------------------------------------------------------
 *
 * import_columns.h
 *	  The columns that suit a topic's schema.
 *
 *-------------------------------------------------------------------------
 */
#ifndef SCAN_IMPORT_COLUMNS_H
#define SCAN_IMPORT_COLUMNS_H

#include "nodes/pg_list.h"

#include "wire/schema.h"

typedef struct ImportedField
{
	const char *name;
	Oid type;
} ImportedField;

/* A value has fields or a type; or neither, if it cannot be decoded. */
typedef struct ImportedSchema
{
	SchemaType type;
	List *fields;
	Oid value_type;
} ImportedSchema;

/* "packed" may be absent.  If it cannot be used, this warns of the topic. */
extern ImportedSchema imported_schema(Bytes packed, const char *topic);

#endif /* SCAN_IMPORT_COLUMNS_H */
