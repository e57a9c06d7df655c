/*-------------------------------------------------------------------------
 *
 * column_json.c
 *	  Writing a column's values as JSON that loses nothing.
 *
 * A string is always text that the type's input function reads, and null is
 * always NULL.  So a JSON null within jsonb is the string "null".  Other kinds
 * of JSON are used only where they come back as the very same value.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "common/shortest_dec.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/json.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"

#include "publish/column_json.h"

bool
value_text_needs_settings(const ValueType *type)
{
	static const Oid steady[] = {BOOLOID,	 INT2OID, INT4OID,	  INT8OID,
								 NUMERICOID, TEXTOID, VARCHAROID, BPCHAROID,
								 UUIDOID,	 JSONOID, JSONBOID,	  TIMEOID};

	for (int i = 0; i < lengthof(steady); i++)
		if (type->oid == steady[i])
			return false;
	return type->element == NULL || value_text_needs_settings(type->element);
}

static bool
is_date_or_timestamp(Oid type)
{
	return type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

bool
value_json_needs_settings(const ValueType *type)
{
	return value_text_needs_settings(type) &&
		   !is_date_or_timestamp(type->oid) && type->oid != FLOAT4OID &&
		   type->oid != FLOAT8OID;
}

static float8
float_of(Oid type, Datum value)
{
	return type == FLOAT4OID ? DatumGetFloat4(value) : DatumGetFloat8(value);
}

void
append_float(StringInfo json, Oid type, Datum value)
{
	char text[DOUBLE_SHORTEST_DECIMAL_LEN];

	if (type == FLOAT4OID)
		(void) float_to_shortest_decimal_buf(DatumGetFloat4(value), text);
	else
		(void) double_to_shortest_decimal_buf(DatumGetFloat8(value), text);
	if (isfinite(float_of(type, value)))
		appendStringInfoString(json, text);
	else
		escape_json(json, text);
}

void
append_elements(StringInfo json, ValueType *type, Datum array,
				ElementWriter write)
{
	Datum *elements;
	bool *nulls;
	int n_elements;
	ArrayType *flat = DatumGetArrayTypeP(array);

	deconstruct_array(flat, ARR_ELEMTYPE(flat), type->element_len,
					  type->element_is_by_value, type->element_align, &elements,
					  &nulls, &n_elements);
	appendStringInfoChar(json, '[');
	for (int i = 0; i < n_elements; i++)
	{
		CHECK_FOR_INTERRUPTS();
		appendStringInfoString(json, i > 0 ? "," : "");
		if (nulls[i])
			appendStringInfoString(json, "null");
		else
			write(json, type->element, elements[i]);
	}
	appendStringInfoChar(json, ']');
}

static void
append_flat(StringInfo json, ValueType *type, Datum value)
{
	append_value(json, type, value, JSON_FLAT);
}

/* JSON has no other bounds, and nesting could mean dimensions or elements. */
static bool
is_plain_array(Datum value)
{
	const ArrayType *array = DatumGetArrayTypeP(value);

	return ARR_NDIM(array) == 0 ||
		   (ARR_NDIM(array) == 1 && ARR_LBOUND(array)[0] == 1);
}

static bool
is_json_as_text(const ValueType *type, Datum value, JsonStyle style)
{
	switch (type->oid)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
			return true;
		case NUMERICOID:
			return style != JSON_FLAT_WITHOUT_DECIMALS &&
				   !numeric_is_nan(DatumGetNumeric(value)) &&
				   !numeric_is_inf(DatumGetNumeric(value));
		case JSONBOID:
			return style == JSON_NESTED &&
				   !JB_ROOT_IS_SCALAR(DatumGetJsonbP(value));
		default:
			return false;
	}
}

void
append_value(StringInfo json, ValueType *type, Datum value, JsonStyle style)
{
	static const int utc = 0;
	char time[MAXDATELEN + 1];
	bool is_float = type->oid == FLOAT4OID || type->oid == FLOAT8OID;

	if (type->oid == BOOLOID)
		appendStringInfoString(json, DatumGetBool(value) ? "true" : "false");
	else if (is_float && float_of(type->oid, value) == 0 &&
			 signbit(float_of(type->oid, value)))
		appendStringInfoString(json, "\"-0\"");
	else if (is_float)
		append_float(json, type->oid, value);
	else if (is_date_or_timestamp(type->oid))
		escape_json(json, JsonEncodeDateTime(time, value, type->oid, &utc));
	else if (is_json_as_text(type, value, style))
		appendStringInfoString(json, value_text(type, value));
	else if (type->element != NULL && style == JSON_NESTED &&
			 is_plain_array(value))
		append_elements(json, type, value, append_flat);
	else
		escape_json(json, value_text(type, value));
}
