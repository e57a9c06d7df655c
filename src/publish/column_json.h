/*-------------------------------------------------------------------------
 *
 * column_json.h
 *	  Writing a column's values as JSON that loses nothing.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PUBLISH_COLUMN_JSON_H
#define PUBLISH_COLUMN_JSON_H

#include "lib/stringinfo.h"

#include "store/value_type.h"

typedef enum JsonStyle
{
	JSON_NESTED, /* arrays and jsonb as they are, where that changes nothing */
	JSON_FLAT,	 /* those as text */
	JSON_FLAT_WITHOUT_DECIMALS /* and numeric too, for readers that use doubles
								*/
} JsonStyle;

/* Whether its text, or its JSON, depends on the session's settings. */
extern bool value_text_needs_settings(const ValueType *type);
extern bool value_json_needs_settings(const ValueType *type);

extern void append_value(StringInfo json, ValueType *type, Datum value,
						 JsonStyle style);

/* A float4 or a float8, with a string for NaN and the infinities. */
extern void append_float(StringInfo json, Oid type, Datum value);

/* A JSON array of all its elements, whatever its dimensions. */
typedef void (*ElementWriter)(StringInfo json, ValueType *type, Datum value);
extern void append_elements(StringInfo json, ValueType *type, Datum array,
							ElementWriter write);

#endif /* PUBLISH_COLUMN_JSON_H */
