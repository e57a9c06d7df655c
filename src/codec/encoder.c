/*-------------------------------------------------------------------------
 *
 * encoder.c
 *	  What the encoders share: their output, and saying what does not fit.
 *
 * A value that does not fit is no error at first, since another branch of a
 * union may take it.  The encoders return false, and leave their output
 * unfinished.
 *
 * A misfit names the field but never quotes the value.  That may come from a
 * row which the sender's trigger can read and the sender cannot.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "codec/encoder.h"
#include "convert.h"
#include "settings.h"

#define MAX_VARINT_SIZE 10

/* Of a path, errors show only so many steps, and so much of each name. */
#define SHOWN_STEPS 16
#define SHOWN_NAME_SIZE 64

Encoder *
encoder_create(void)
{
	Encoder *encoder = palloc0(sizeof(Encoder));

	initStringInfo(&encoder->output);
	return encoder;
}

/* Defaults can make the output far larger than the input. */
static void
check_limits(const Encoder *encoder)
{
	if (encoder->depth > MAX_DEPTH)
		ereport(
			ERROR,
			(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			 errmsg("cannot encode values that are nested more than %d deep",
					MAX_DEPTH)));
	if (encoder->n_values > MAX_VALUES)
		ereport(ERROR,
				(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				 errmsg("cannot encode more than %d values in one message",
						MAX_VALUES)));
	check_message_size(encoder->output.len);
}

void
encoder_enter(Encoder *encoder, PathStep *step, const JsonbValue *name,
			  int index)
{
	CHECK_FOR_INTERRUPTS();
	check_stack_depth();
	*step = (PathStep){encoder->path, name, index};
	encoder->path = step;
	encoder->depth++;
	encoder->n_values++;
	check_limits(encoder);
}

static void
append_path(StringInfo text, const PathStep *step, int n_steps)
{
	if (step == NULL)
		return;
	if (n_steps == 0)
	{
		appendStringInfoString(text, "..");
		return;
	}
	append_path(text, step->parent, n_steps - 1);
	if (step->name != NULL)
		appendStringInfo(text, "%s%.*s", text->len > 0 ? "." : "",
						 pg_mbcliplen(step->name->val.string.val,
									  step->name->val.string.len,
									  SHOWN_NAME_SIZE),
						 step->name->val.string.val);
	else if (step->index >= 0)
		appendStringInfo(text, "[%d]", step->index);
}

bool
encoder_misfit(Encoder *encoder, const char *format, ...)
{
	if (encoder->reason.data == NULL)
	{
		initStringInfo(&encoder->field);
		initStringInfo(&encoder->reason);
	}
	resetStringInfo(&encoder->field);
	resetStringInfo(&encoder->reason);
	append_path(&encoder->field, encoder->path, SHOWN_STEPS);
	APPEND_FORMATTED(&encoder->reason, format);
	return false;
}

bool
encoder_expected(Encoder *encoder, const char *expected,
				 const JsonbValue *found)
{
	return encoder_misfit(encoder, "expected %s, found %s", expected,
						  value_kind_name(found));
}

bool
encoder_unknown_field(Encoder *encoder, const JsonbPair *member)
{
	bool is_first_loss =
		encoder->dropped == NULL && member->value.type != jbvNull;
	PathStep step;

	encoder_enter(encoder, &step, &member->key, -1);
	(void) encoder_misfit(encoder, "the schema has no such field");
	if (encoder->drops_unknown_fields && is_first_loss)
		encoder->dropped = pstrdup(encoder->field.data);
	return encoder_leave(encoder, encoder->drops_unknown_fields);
}

void
encoder_report(const Encoder *encoder, const char *whole)
{
	ereport(ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 encoder->field.len > 0
				 ? errmsg("field \"%s\" of the %s does not fit the schema: %s",
						  encoder->field.data, whole, encoder->reason.data)
				 : errmsg("the %s does not fit the schema: %s", whole,
						  encoder->reason.data)));
}

bool
encoder_get_boolean(Encoder *encoder, const JsonbValue *value, bool *result)
{
	*result = value->type == jbvBool && value->val.boolean;
	return value->type == jbvBool ||
		   encoder_expected(encoder, "a Boolean", value);
}

bool
encoder_get_integer(Encoder *encoder, const JsonbValue *value, int64 min,
					int64 max, int64 *result)
{
	*result = 0;
	if (value->type != jbvNumeric)
		return encoder_expected(encoder, "an integer", value);
	return value_to_integer(value, min, max, result) ||
		   encoder_misfit(encoder, "expected an integer from %lld to %lld",
						  (long long) min, (long long) max);
}

bool
encoder_get_float(Encoder *encoder, const JsonbValue *value, int size,
				  uint64 *bits)
{
	char *text;
	float8 number;

	*bits = 0;
	if (value->type == jbvNumeric)
		text = number_text(value);
	else if (string_equals(value, "NaN") || string_equals(value, "Infinity") ||
			 string_equals(value, "-Infinity") || string_equals(value, "-0"))
		text = string_copy(value);
	else
		return encoder_expected(encoder, "a number", value);

	if (size == sizeof(float4))
	{
		float4 narrow = strtof(text, NULL);
		uint32 narrow_bits;

		memcpy(&narrow_bits, &narrow, sizeof(narrow));
		*bits = narrow_bits;
		number = narrow;
	}
	else
	{
		number = strtod(text, NULL);
		memcpy(bits, &number, sizeof(number));
	}
	pfree(text);
	return !isinf(number) || is_string(value) ||
		   encoder_misfit(encoder, "the number is too large for a %s",
						  size == sizeof(float4) ? "float" : "double");
}

bool
encoder_get_utf8(Encoder *encoder, const JsonbValue *value, Bytes *result)
{
	*result = is_string(value) ? utf8_from_server(value->val.string.val,
												  value->val.string.len)
							   : (Bytes){0};
	return is_string(value) || encoder_expected(encoder, "a string", value);
}

bool
encoder_get_bytes(Encoder *encoder, const JsonbValue *value, Bytes *result)
{
	*result = value_to_bytes(value);
	return result->data != NULL ||
		   encoder_misfit(encoder,
						  "expected bytes, as a string of \\x and hex digits");
}

void
encoder_put(Encoder *encoder, Bytes bytes)
{
	if (bytes.len > 0)
		appendBinaryStringInfo(&encoder->output, (const char *) bytes.data,
							   bytes.len);
}

void
encoder_put_varint(Encoder *encoder, uint64 value)
{
	for (; value >= 0x80; value >>= 7)
		appendStringInfoCharMacro(&encoder->output, (char) (value | 0x80));
	appendStringInfoCharMacro(&encoder->output, (char) value);
}

void
encoder_put_little_endian(Encoder *encoder, uint64 value, int len)
{
	for (int i = 0; i < len; i++)
		appendStringInfoCharMacro(&encoder->output, (char) (value >> 8 * i));
}

void
encoder_put_big_endian(Encoder *encoder, uint64 value, int len)
{
	while (len-- > 0)
		appendStringInfoCharMacro(&encoder->output, (char) (value >> 8 * len));
}

void
encoder_insert_varint(Encoder *encoder, int offset, uint64 value)
{
	StringInfo output = &encoder->output;
	int end = output->len;
	char varint[MAX_VARINT_SIZE];
	int size;

	encoder_put_varint(encoder, value);
	size = output->len - end;
	memcpy(varint, output->data + end, size);
	memmove(output->data + offset + size, output->data + offset, end - offset);
	memcpy(output->data + offset, varint, size);
}
