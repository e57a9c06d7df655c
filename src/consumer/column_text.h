/*-------------------------------------------------------------------------
 *
 * column_text.h
 *	  From the JSON of a field to the text of a column's value.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_COLUMN_TEXT_H
#define CONSUMER_COLUMN_TEXT_H

#include "codec/values.h"
#include "store/value_type.h"

/* Returns text for the type's input function, or NULL for NULL. */
typedef char *(*TextMaker)(const ValueType *type, const JsonbValue *value);

/* Of a published table; see publish/column_json.c. */
extern char *published_text(const ValueType *type, const JsonbValue *value);

/* Of any other writer: as jsonb_populate_record() would read it. */
extern char *plain_text(const ValueType *type, const JsonbValue *value);

/* "type" is the array's.  Arrays within it are dimensions if "may_nest". */
extern char *array_text(const ValueType *type, const JsonbValue *array,
						TextMaker of_element, bool may_nest);

extern char *hstore_text(const JsonbValue *object);

#endif /* CONSUMER_COLUMN_TEXT_H */
