/*-------------------------------------------------------------------------
 *
 * debezium_json.h
 *	  Writing a column's values as Debezium does.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PUBLISH_DEBEZIUM_JSON_H
#define PUBLISH_DEBEZIUM_JSON_H

#include "publish/column_json.h"

/* Debezium leaves out the columns of other types. */
extern bool debezium_knows(const ValueType *type);

extern void append_debezium_value(StringInfo json, ValueType *type,
								  Datum value);

/* What it writes for a column that is not null, when it lacks the value. */
extern void append_debezium_zero(StringInfo json, ValueType *type);

#endif /* PUBLISH_DEBEZIUM_JSON_H */
