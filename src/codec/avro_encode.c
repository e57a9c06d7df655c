/*-------------------------------------------------------------------------
 *
 * avro_encode.c
 *	  From jsonb to Avro's binary encoding.
 *
 * JSON does not say which branch of a union is meant, so they are tried in
 * order.  A scalar goes to the first that gives it back unchanged, so that no
 * digit is lost to a float; failing that, to a double, or to the first that
 * takes it.  An object or array goes to the first that takes it.  An object
 * that none takes may name its branch as its only key.
 *
 * An outer union's next try meets the inner unions again.  Their choices are
 * remembered, or the time would grow exponentially with the depth.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "codec/attempt.h"
#include "codec/avro.h"
#include "codec/decimals.h"
#include "codec/jackson.h"
#include "codec/json_text.h"
#include "codec/names.h"
#include "convert.h"

#define NO_BRANCH (-1)

typedef struct AvroEncoder
{
	Encoder *encoder;
	const AvroSchema *schema;
	AvroNotation notation;
	HTAB *choices; /* NULL until the first */
} AvroEncoder;

/* The branch of a union that takes a container, or NO_BRANCH. */
typedef struct Choice
{
	const AvroType *type;
	const JsonbContainer *container;
	int branch;
} Choice;

static bool encode(AvroEncoder *avro, const AvroType *type,
				   const JsonbValue *value);

static bool
put_long(Encoder *encoder, int64 value)
{
	encoder_put_varint(encoder, zigzag_encode(value));
	return true;
}

/* For bytes, strings and fixed. */
static bool
put_bytes(Encoder *encoder, const AvroType *type, Bytes bytes)
{
	if (type->kind != AVRO_FIXED)
		(void) put_long(encoder, bytes.len);
	else if (bytes.len != (size_t) type->size)
		return encoder_misfit(encoder, "expected %d bytes, found %zu",
							  type->size, bytes.len);
	encoder_put(encoder, bytes);
	return true;
}

/* ---- Logical types ---- */

static bool
encode_decimal(Encoder *encoder, const AvroType *type, const JsonbValue *value)
{
	Bytes unscaled;

	if (!encoder_get_decimal(encoder, value, type->precision, type->scale,
							 &unscaled))
		return false;
	if (type->kind == AVRO_BYTES)
		return put_bytes(encoder, type, unscaled);
	if (unscaled.len > (size_t) type->size || type->size > MAX_DECIMAL_SIZE)
		return encoder_misfit(encoder, "the number does not fit %d bytes",
							  type->size);

	for (int i = unscaled.len; i < type->size; i++)
		appendStringInfoChar(
			&encoder->output,
			(char) (IS_HIGHBIT_SET(unscaled.data[0]) ? 0xFF : 0));
	encoder_put(encoder, unscaled);
	return true;
}

static bool
encode_big_decimal(Encoder *encoder, const AvroType *type,
				   const JsonbValue *value)
{
	int scale = value->type == jbvNumeric ? decimal_scale_of(value) : 0;
	int start = encoder->output.len;
	Bytes unscaled;

	if (!encoder_get_decimal(encoder, value, PG_INT32_MAX, scale, &unscaled))
		return false;
	(void) put_bytes(encoder, type, unscaled);
	(void) put_long(encoder, scale);
	encoder_insert_varint(encoder, start,
						  zigzag_encode(encoder->output.len - start));
	return true;
}

static bool
encode_number_text(Encoder *encoder, const AvroType *type,
				   const JsonbValue *value)
{
	Datum number;

	if (value->type == jbvNumeric)
		number = NumericGetDatum(value->val.numeric);
	else if (!is_string(value) ||
			 !attempt_input(numeric_in, string_copy(value), &number))
		return encoder_expected(encoder, "a number", value);
	return put_bytes(encoder, type,
					 bytes_from_string(DatumGetCString(
						 DirectFunctionCall1(numeric_out, number))));
}

static bool
encode_uuid(Encoder *encoder, const AvroType *type, const JsonbValue *value)
{
	char text[UUID_TEXT_SIZE];
	Datum uuid;

	if (!is_string(value))
		return encoder_expected(encoder, "a UUID", value);
	if (!attempt_input(uuid_in, string_copy(value), &uuid))
		return encoder_misfit(encoder, "the string is not a UUID");
	return put_bytes(
		encoder, type,
		type->kind == AVRO_FIXED
			? (Bytes){DatumGetUUIDP(uuid)->data, UUID_LEN}
			: bytes_from_string(uuid_format(DatumGetUUIDP(uuid), text)));
}

static bool
encode_duration(Encoder *encoder, const JsonbValue *value)
{
	Interval interval;
	int64 millis;

	if (!encoder_get_interval(encoder, value, &interval))
		return false;
	millis = interval.time / (USECS_PER_SEC / MILLIS_PER_SEC);
	if (interval.month < 0 || interval.day < 0 || interval.time < 0 ||
		millis > PG_UINT32_MAX)
		return encoder_misfit(
			encoder,
			"a duration has no negative part, and at most 1193 hours beside its days");
	encoder_put_little_endian(encoder, interval.month, sizeof(uint32));
	encoder_put_little_endian(encoder, interval.day, sizeof(uint32));
	encoder_put_little_endian(encoder, millis, sizeof(uint32));
	return true;
}

static bool
encode_logical(Encoder *encoder, const AvroType *type, const JsonbValue *value)
{
	int64 count;

	switch (type->logical)
	{
		case LOGICAL_TIME:
			return encoder_get_time_count(encoder, value, type->time, &count) &&
				   put_long(encoder, count);
		case LOGICAL_DURATION:
			return encode_duration(encoder, value);
		case LOGICAL_UUID:
			return encode_uuid(encoder, type, value);
		case LOGICAL_DECIMAL:
			return encode_decimal(encoder, type, value);
		case LOGICAL_BIG_DECIMAL:
			return encode_big_decimal(encoder, type, value);
		case LOGICAL_NUMBER_TEXT:
			return encode_number_text(encoder, type, value);
		default:
			Assert(type->logical == LOGICAL_JSON);
			return put_bytes(encoder, type, json_print(value));
	}
}

/* ---- Scalars ---- */

/* In a default, each character below 256 stands for a byte. */
static bool
get_default_bytes(Encoder *encoder, const JsonbValue *value, Bytes *result)
{
	Bytes utf8 = json_schema_string(value);
	uint8 *bytes = palloc(utf8.len);

	*result = (Bytes){bytes};
	for (size_t i = 0; i < utf8.len; i += pg_utf_mblen(utf8.data + i))
	{
		pg_wchar code = utf8_to_unicode(utf8.data + i);

		if (code > 0xFF)
			return encoder_misfit(encoder, "a character is not a byte");
		bytes[result->len++] = code;
	}
	return true;
}

static bool
get_bytes(const AvroEncoder *avro, const AvroType *type,
		  const JsonbValue *value, Bytes *result)
{
	Encoder *encoder = avro->encoder;
	bool is_text = type->kind == AVRO_STRING;

	if (avro->notation == NOTATION_DEFAULT && is_string(value))
	{
		if (!is_text)
			return get_default_bytes(encoder, value, result);
		*result = json_schema_string(value);
		return true;
	}
	if (is_text)
		return encoder_get_utf8(encoder, value, result);
	if (avro->notation != NOTATION_JACKSON)
		return encoder_get_bytes(encoder, value, result);

	*result =
		is_string(value) ? bytes_from_base64(string_bytes(value)) : (Bytes){0};
	return result->data != NULL ||
		   encoder_misfit(encoder, "expected bytes, as a string in Base64");
}

static bool
encode_enum(const AvroEncoder *avro, const AvroType *type,
			const JsonbValue *value)
{
	const JsonbValue *symbol;

	if (!is_string(value))
		return encoder_expected(avro->encoder, "a symbol", value);
	symbol = names_find(avro->schema->names, type, string_bytes(value));
	return symbol ? put_long(avro->encoder, symbol - type->symbols)
				  : encoder_misfit(avro->encoder,
								   "the string is no symbol of enum \"%s\"",
								   type->name);
}

static bool
encode_scalar(const AvroEncoder *avro, const AvroType *type,
			  const JsonbValue *value)
{
	Encoder *encoder = avro->encoder;
	int size = type->kind == AVRO_FLOAT ? sizeof(float4) : sizeof(float8);
	int64 max = type->kind == AVRO_INT ? PG_INT32_MAX : PG_INT64_MAX;
	bool boolean;
	int64 integer;
	uint64 bits;
	Bytes bytes;

	switch (type->kind)
	{
		case AVRO_NULL:
			return value->type == jbvNull ||
				   encoder_expected(encoder, "null", value);
		case AVRO_BOOLEAN:
			if (!encoder_get_boolean(encoder, value, &boolean))
				return false;
			encoder_put_little_endian(encoder, boolean, 1);
			return true;
		case AVRO_INT:
		case AVRO_LONG:
			return encoder_get_integer(encoder, value, -max - 1, max,
									   &integer) &&
				   put_long(encoder, integer);
		case AVRO_FLOAT:
		case AVRO_DOUBLE:
			if (!encoder_get_float(encoder, value, size, &bits))
				return false;
			encoder_put_little_endian(encoder, bits, size);
			return true;
		case AVRO_ENUM:
			return encode_enum(avro, type, value);
		default:
			return get_bytes(avro, type, value, &bytes) &&
				   put_bytes(encoder, type, bytes);
	}
}

/* ---- Containers ---- */

static bool
encode_inner(AvroEncoder *avro, const AvroType *type, const JsonbValue *value,
			 const JsonbValue *name, int index)
{
	PathStep step;

	encoder_enter(avro->encoder, &step, name, index);
	return encoder_leave(avro->encoder, encode(avro, type, value));
}

static bool
encode_missing_field(AvroEncoder *avro, const AvroField *field)
{
	static const JsonbValue null = {.type = jbvNull};
	Encoder *encoder = avro->encoder;
	AvroNotation notation = avro->notation;
	int start = encoder->output.len;
	PathStep step;
	bool fits = false;

	encoder_enter(encoder, &step, &field->name, -1);
	if (field->default_value != NULL)
	{
		avro->notation = NOTATION_DEFAULT;
		fits = encode(avro, field->type, field->default_value);
		avro->notation = notation;
	}
	if (!fits && (field->type->kind == AVRO_NULL ||
				  (field->type->kind == AVRO_UNION &&
				   field->type->null_branch != NO_BRANCH)))
	{
		encoder->output.len = start;
		fits = encode(avro, field->type, &null);
	}
	return encoder_leave(
		encoder,
		fits || encoder_misfit(encoder, "it is missing, and has no %sdefault",
							   field->default_value ? "valid " : ""));
}

static bool
encode_record(AvroEncoder *avro, const AvroType *type, const JsonbValue *value)
{
	JsonbPair *given;
	JsonbIterator *iterator;
	JsonbPair member;
	bool fits = true;

	if (!is_object(value))
		return encoder_expected(avro->encoder, "an object", value);

	/* A field that is not given keeps a null key. */
	given = palloc0(sizeof(JsonbPair) * type->size);
	for (iterator = iterate(value); fits && next_member(&iterator, &member);)
	{
		const AvroField *field =
			names_find(avro->schema->names, type, string_bytes(&member.key));

		if (field == NULL)
			fits = (avro->encoder->has_branch_marks &&
					string_equals(&member.key, AVRO_BRANCH_MARK)) ||
				   encoder_unknown_field(avro->encoder, &member);
		else if (is_string(&given[field - type->fields].key))
			fits = encoder_misfit(avro->encoder,
								  "field \"%.*s\" is given under two names",
								  STRING_ARGUMENTS(&field->name));
		else
			given[field - type->fields] = member;
	}
	for (int i = 0; fits && i < type->size; i++)
		fits = is_string(&given[i].key)
				   ? encode_inner(avro, type->fields[i].type, &given[i].value,
								  &given[i].key, -1)
				   : encode_missing_field(avro, &type->fields[i]);
	pfree(given);
	return fits;
}

static bool
encode_array(AvroEncoder *avro, const AvroType *type, const JsonbValue *value)
{
	JsonbIterator *iterator;
	JsonbValue element;

	if (!is_array(value))
		return encoder_expected(avro->encoder, "an array", value);
	if (container_size(value) > 0)
		(void) put_long(avro->encoder, container_size(value));
	iterator = iterate(value);
	for (int i = 0; next_element(&iterator, &element); i++)
		if (!encode_inner(avro, type->items, &element, NULL, i))
			return false;
	return put_long(avro->encoder, 0);
}

static bool
encode_map(AvroEncoder *avro, const AvroType *type, const JsonbValue *value)
{
	static const AvroType string = {.kind = AVRO_STRING};
	JsonbIterator *iterator;
	JsonbPair member;

	if (!is_object(value))
		return encoder_expected(avro->encoder, "an object", value);
	if (container_size(value) > 0)
		(void) put_long(avro->encoder, container_size(value));
	for (iterator = iterate(value); next_member(&iterator, &member);)
		if (!encode_scalar(avro, &string, &member.key) ||
			!encode_inner(avro, type->items, &member.value, &member.key, -1))
			return false;
	return put_long(avro->encoder, 0);
}

/* ---- Unions ---- */

static bool
encode_branch(AvroEncoder *avro, const AvroType *type, int branch,
			  const JsonbValue *value)
{
	return put_long(avro->encoder, branch) &&
		   encode(avro, type->branches[branch], value);
}

/* Whether the output from "start" on decodes to this very scalar. */
static bool
is_exact(const Encoder *encoder, int start, const AvroType *type,
		 const JsonbValue *value)
{
	Decoder decoder = decoder_create("Avro", bytes_of_buffer(&encoder->output));
	JsonbValue decoded;

	decoder.next += start;
	decoded = avro_decode(&decoder, type);
	if (decoded.type != value->type)
		return false;
	if (value->type == jbvNumeric)
		return DatumGetBool(
			DirectFunctionCall2(numeric_eq, NumericGetDatum(value->val.numeric),
								NumericGetDatum(decoded.val.numeric)));
	return !is_string(value) ||
		   bytes_equal(string_bytes(value), string_bytes(&decoded));
}

static bool
fits_no_branch(Encoder *encoder, const JsonbValue *value)
{
	return encoder_misfit(encoder, "%s fits no branch of the union",
						  value_kind_name(value));
}

static bool
encode_scalar_in_union(AvroEncoder *avro, const AvroType *type,
					   const JsonbValue *value)
{
	Encoder *encoder = avro->encoder;
	int start = encoder->output.len;
	int inexact = NO_BRANCH;

	for (int branch = 0; branch < type->size; branch++)
	{
		encoder->n_values++;
		if (encode_branch(avro, type, branch, value))
		{
			if (avro->notation != NOTATION_SQL ||
				is_exact(encoder, start, type, value))
				return true;
			if (inexact == NO_BRANCH ||
				type->branches[branch]->kind == AVRO_DOUBLE)
				inexact = branch;
		}
		encoder->output.len = start;
	}
	return inexact == NO_BRANCH ? fits_no_branch(encoder, value)
								: encode_branch(avro, type, inexact, value);
}

/* The branch that an object names with its only key, or NO_BRANCH. */
static int
named_branch(const AvroEncoder *avro, const AvroType *type,
			 const JsonbValue *value, JsonbPair *member)
{
	JsonbIterator *iterator;
	const AvroType **branch;

	if (avro->notation != NOTATION_SQL || !is_object(value) ||
		container_size(value) != 1)
		return NO_BRANCH;
	iterator = iterate(value);
	(void) next_member(&iterator, member);
	branch = names_find(avro->schema->names, type, string_bytes(&member->key));
	return branch ? branch - type->branches : NO_BRANCH;
}

static Choice *
find_choice(AvroEncoder *avro, const AvroType *type, const JsonbValue *value,
			bool *is_known)
{
	HASHCTL control = {.keysize = offsetof(Choice, branch),
					   .entrysize = sizeof(Choice),
					   .hcxt = CurrentMemoryContext};
	Choice *choice;

	if (avro->choices == NULL)
		avro->choices = hash_create("pg_pulsar union branches", 16, &control,
									HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	choice = hash_search(avro->choices, &(Choice){type, value->val.binary.data},
						 HASH_ENTER, is_known);
	if (!*is_known)
		choice->branch = NO_BRANCH;
	return choice;
}

static bool
may_take(const AvroType *type, const JsonbValue *container)
{
	if (type->logical == LOGICAL_JSON)
		return true;
	return is_object(container)
			   ? type->kind == AVRO_RECORD || type->kind == AVRO_MAP
			   : type->kind == AVRO_ARRAY || type->logical == LOGICAL_TIME;
}

static bool
encode_container_in_union(AvroEncoder *avro, const AvroType *type,
						  const JsonbValue *value)
{
	Encoder *encoder = avro->encoder;
	int start = encoder->output.len;
	bool is_known;
	Choice *choice = find_choice(avro, type, value, &is_known);
	int n_tried = 0;
	JsonbPair member;
	int named;

	if (choice->branch != NO_BRANCH)
		return encode_branch(avro, type, choice->branch, value);
	for (int branch = 0; !is_known && branch < type->size; branch++)
	{
		encoder->n_values++;
		if (!may_take(type->branches[branch], value))
			continue;
		if (encode_branch(avro, type, branch, value))
		{
			choice->branch = branch;
			return true;
		}
		encoder->output.len = start;
		n_tried++;
	}

	if ((named = named_branch(avro, type, value, &member)) != NO_BRANCH)
		return put_long(encoder, named) &&
			   encode_inner(avro, type->branches[named], &member.value,
							&member.key, -1);

	/* The misfit of a lone candidate says more. */
	return n_tried == 1 ? false : fits_no_branch(encoder, value);
}

static bool
encode_container_strictly(AvroEncoder *avro, const AvroType *type,
						  const JsonbValue *value)
{
	bool drops_unknown_fields = avro->encoder->drops_unknown_fields;
	bool fits;

	/* Or else the branch with the fewest fields would take everything. */
	avro->encoder->drops_unknown_fields = false;
	fits = encode_container_in_union(avro, type, value);
	avro->encoder->drops_unknown_fields = drops_unknown_fields;
	return fits;
}

static bool
encode_union(AvroEncoder *avro, const AvroType *type, const JsonbValue *value)
{
	const JsonbValue *mark = avro->encoder->has_branch_marks
								 ? find_member(value, AVRO_BRANCH_MARK)
								 : NULL;
	const AvroType **marked =
		mark != NULL && is_string(mark)
			? names_find(avro->schema->names, type, string_bytes(mark))
			: NULL;

	if (marked != NULL)
		return encode_branch(avro, type, marked - type->branches, value);
	if (value->type == jbvNull && type->null_branch != NO_BRANCH)
		return put_long(avro->encoder, type->null_branch);
	if (type->only_branch != NO_BRANCH)
		return encode_branch(avro, type, type->only_branch, value);
	return value->type == jbvBinary
			   ? encode_container_strictly(avro, type, value)
			   : encode_scalar_in_union(avro, type, value);
}

static bool
encode(AvroEncoder *avro, const AvroType *type, const JsonbValue *value)
{
	if (type->logical != LOGICAL_NONE && avro->notation != NOTATION_DEFAULT)
	{
		JsonbValue converted = avro->notation == NOTATION_JACKSON
								   ? jackson_value_to_sql(type, value)
								   : *value;

		return encode_logical(avro->encoder, type, &converted);
	}
	switch (type->kind)
	{
		case AVRO_RECORD:
			return encode_record(avro, type, value);
		case AVRO_ARRAY:
			return encode_array(avro, type, value);
		case AVRO_MAP:
			return encode_map(avro, type, value);
		case AVRO_UNION:
			return encode_union(avro, type, value);
		default:
			return encode_scalar(avro, type, value);
	}
}

bool
avro_encode(Encoder *encoder, const AvroSchema *schema, const AvroType *type,
			const JsonbValue *value, AvroNotation notation)
{
	return encode(&(AvroEncoder){encoder, schema, notation}, type, value);
}
