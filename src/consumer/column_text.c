/*-------------------------------------------------------------------------
 *
 * column_text.c
 *	  From the JSON of a field to the text of a column's value.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "consumer/column_text.h"

static char *
json_text(const JsonbValue *value)
{
	Jsonb *json = JsonbValueToJsonb(unconstify(JsonbValue *, value));

	return JsonbToCString(NULL, &json->root, VARSIZE(json));
}

/* A string without its quotes, and anything else as JSON. */
static char *
unquoted_text(const JsonbValue *value)
{
	switch (value->type)
	{
		case jbvNull:
			return NULL;
		case jbvString:
			return string_copy(value);
		case jbvBool:
			return pstrdup(value->val.boolean ? "true" : "false");
		case jbvNumeric:
			return DatumGetCString(DirectFunctionCall1(
				numeric_out, NumericGetDatum(value->val.numeric)));
		default:
			return json_text(value);
	}
}

/* Arrays, records and hstore all quote in this way. */
static void
append_quoted(StringInfo literal, const char *text, const char *for_null)
{
	if (text == NULL)
	{
		appendStringInfoString(literal, for_null);
		return;
	}
	appendStringInfoChar(literal, '"');
	for (; *text != '\0'; text++)
	{
		if (*text == '"' || *text == '\\')
			appendStringInfoChar(literal, '\\');
		appendStringInfoCharMacro(literal, *text);
	}
	appendStringInfoChar(literal, '"');
}

char *
array_text(const ValueType *type, const JsonbValue *array, TextMaker of_element,
		   bool may_nest)
{
	JsonbIterator *iterator = iterate(array);
	StringInfoData literal;
	JsonbValue element;

	check_stack_depth();
	initStringInfo(&literal);
	appendStringInfoChar(&literal, '{');
	while (next_element(&iterator, &element))
	{
		CHECK_FOR_INTERRUPTS();
		if (literal.len > 1)
			appendStringInfoChar(&literal, type->element_delimiter);
		if (may_nest && is_array(&element))
			appendStringInfoString(
				&literal, array_text(type, &element, of_element, true));
		else
			append_quoted(&literal, of_element(type->element, &element),
						  "NULL");
	}
	appendStringInfoChar(&literal, '}');
	return literal.data;
}

char *
hstore_text(const JsonbValue *object)
{
	JsonbIterator *iterator = iterate(object);
	StringInfoData literal;
	JsonbPair member;

	initStringInfo(&literal);
	while (next_member(&iterator, &member))
	{
		appendStringInfoString(&literal, literal.len > 0 ? "," : "");
		append_quoted(&literal, string_copy(&member.key), NULL);
		appendStringInfoString(&literal, "=>");
		append_quoted(&literal, unquoted_text(&member.value), "NULL");
	}
	return literal.data;
}

static char *
record_text(const ValueType *type, const JsonbValue *object)
{
	TupleDesc descriptor = lookup_rowtype_tupdesc_copy(type->oid, -1);
	const char *separator = "";
	StringInfoData literal;

	check_stack_depth();
	initStringInfo(&literal);
	appendStringInfoChar(&literal, '(');
	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(descriptor, i);
		const JsonbValue *value =
			find_member(object, NameStr(attribute->attname));
		ValueType attribute_type;

		if (attribute->attisdropped)
			continue;
		value_type_init(&attribute_type, attribute->atttypid,
						attribute->atttypmod);
		appendStringInfoString(&literal, separator);
		append_quoted(&literal,
					  value ? plain_text(&attribute_type, value) : NULL, "");
		separator = ",";
	}
	appendStringInfoChar(&literal, ')');
	return literal.data;
}

char *
published_text(const ValueType *type, const JsonbValue *value)
{
	return type->element != NULL && is_array(value)
			   ? array_text(type, value, published_text, false)
			   : unquoted_text(value);
}

char *
plain_text(const ValueType *type, const JsonbValue *value)
{
	if (type->element != NULL && is_array(value))
		return array_text(type, value, plain_text, true);
	if (is_string(value) && (type->oid == JSONOID || type->oid == JSONBOID))
		return json_text(value);
	if (is_object(value) && value_type_is_named(type, "hstore"))
		return hstore_text(value);
	if (is_object(value) && type_is_rowtype(type->oid))
		return record_text(type, value);
	return unquoted_text(value);
}
