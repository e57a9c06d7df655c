/*-------------------------------------------------------------------------
 *
 * protobuf_encode.c
 *	  From jsonb to Protobuf's binary encoding.
 *
 * It takes the forms that protobuf_decode.c gives.  Null leaves a field unset.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "codec/names.h"
#include "codec/protobuf.h"
#include "codec/times.h"
#include "convert.h"

#define TYPE_KEY "@type"

typedef struct ProtobufEncoder
{
	Encoder *encoder;
	const ProtobufSchema *schema;
} ProtobufEncoder;

static bool encode_message(const ProtobufEncoder *protobuf,
						   const ProtobufType *type, const JsonbValue *value);

static void
put_tag(Encoder *encoder, int32 number, WireType type)
{
	encoder_put_varint(encoder, (uint64) number << 3 | type);
}

static void
put_number(Encoder *encoder, WireType type, uint64 bits)
{
	if (type == WIRE_VARINT)
		encoder_put_varint(encoder, bits);
	else
		encoder_put_little_endian(encoder, bits, type == WIRE_32_BITS ? 4 : 8);
}

static void
put_sized(Encoder *encoder, int32 number, Bytes bytes)
{
	put_tag(encoder, number, WIRE_SIZED);
	encoder_put_varint(encoder, bytes.len);
	encoder_put(encoder, bytes);
}

/* Returns what end_sized() needs, once the contents have been put. */
static int
begin_sized(Encoder *encoder, int32 number)
{
	put_tag(encoder, number, WIRE_SIZED);
	return encoder->output.len;
}

static bool
end_sized(Encoder *encoder, int start)
{
	encoder_insert_varint(encoder, start, encoder->output.len - start);
	return true;
}

/* ---- Numbers ---- */

/* A map's keys are strings, as are long integers in Protobuf's own JSON. */
static bool
get_integer(Encoder *encoder, const JsonbValue *value, int64 min, uint64 max,
			uint64 *bits)
{
	char *text;
	char *end;
	bool fits;

	*bits = 0;
	if (value->type != jbvNumeric && !is_string(value))
		return encoder_expected(encoder, "an integer", value);
	text = is_string(value) ? string_copy(value) : number_text(value);
	errno = 0;
	if (text[0] == '-')
		fits = (int64) (*bits = strtoll(text, &end, 10)) >= min;
	else
		fits = (*bits = strtoull(text, &end, 10)) <= max;
	fits &= errno == 0 && *end == '\0' &&
			isdigit((unsigned char) text[text[0] == '-']);
	pfree(text);
	return fits ||
		   encoder_misfit(encoder, "expected an integer from %lld to %llu",
						  (long long) min, (unsigned long long) max);
}

static bool
get_enum(const ProtobufEncoder *protobuf, const ProtobufType *type,
		 const JsonbValue *value, uint64 *bits)
{
	const ProtobufField *named;

	*bits = 0;
	if (type->form == FORM_NULL && value->type == jbvNull)
		return true;
	if (value->type == jbvNumeric)
		return get_integer(protobuf->encoder, value, PG_INT32_MIN, PG_INT32_MAX,
						   bits);
	if (!is_string(value))
		return encoder_expected(protobuf->encoder, "a name of an enum", value);
	named = names_find(protobuf->schema->names, type, string_bytes(value));
	if (named == NULL)
		return encoder_misfit(protobuf->encoder,
							  "the string is no value of enum \"%s\"",
							  type->name);
	*bits = (int64) named->number;
	return true;
}

static bool
get_number(const ProtobufEncoder *protobuf, const ProtobufField *field,
		   const JsonbValue *value, uint64 *bits)
{
	Encoder *encoder = protobuf->encoder;
	bool fits;
	bool boolean;

	switch (field->type)
	{
		case FIELD_DOUBLE:
			return encoder_get_float(encoder, value, sizeof(float8), bits);
		case FIELD_FLOAT:
			return encoder_get_float(encoder, value, sizeof(float4), bits);
		case FIELD_ENUM:
			return get_enum(protobuf, field->named_type, value, bits);
		case FIELD_BOOL:
			fits = encoder_get_boolean(encoder, value, &boolean);
			*bits = boolean;
			return fits;
		case FIELD_UINT32:
		case FIELD_FIXED32:
			return get_integer(encoder, value, 0, PG_UINT32_MAX, bits);
		case FIELD_UINT64:
		case FIELD_FIXED64:
			return get_integer(encoder, value, 0, PG_UINT64_MAX, bits);
		case FIELD_INT32:
		case FIELD_SINT32:
		case FIELD_SFIXED32:
			fits =
				get_integer(encoder, value, PG_INT32_MIN, PG_INT32_MAX, bits);
			break;
		default:
			fits =
				get_integer(encoder, value, PG_INT64_MIN, PG_INT64_MAX, bits);
	}
	if (field->type == FIELD_SINT32 || field->type == FIELD_SINT64)
		*bits = zigzag_encode((int64) *bits);
	return fits;
}

/* ---- Fields ---- */

static bool
encode_group(const ProtobufEncoder *protobuf, const ProtobufField *field,
			 const JsonbValue *value)
{
	put_tag(protobuf->encoder, field->number, WIRE_GROUP);
	if (!encode_message(protobuf, field->named_type, value))
		return false;
	put_tag(protobuf->encoder, field->number, WIRE_GROUP_END);
	return true;
}

/* One value, with its tag unless it is packed. */
static bool
encode_value(const ProtobufEncoder *protobuf, const ProtobufField *field,
			 const JsonbValue *value)
{
	Encoder *encoder = protobuf->encoder;
	WireType type = protobuf_wire_type(field->type);
	bool omits_zero = field->presence == PRESENCE_IMPLICIT;
	uint64 bits;
	Bytes bytes;

	if (field->type == FIELD_GROUP)
		return encode_group(protobuf, field, value);
	if (field->type == FIELD_MESSAGE)
	{
		int start = begin_sized(encoder, field->number);

		return encode_message(protobuf, field->named_type, value) &&
			   end_sized(encoder, start);
	}
	if (type == WIRE_SIZED)
	{
		if (!(field->type == FIELD_STRING
				  ? encoder_get_utf8(encoder, value, &bytes)
				  : encoder_get_bytes(encoder, value, &bytes)))
			return false;
		if (bytes.len > 0 || !omits_zero)
			put_sized(encoder, field->number, bytes);
		return true;
	}

	if (!get_number(protobuf, field, value, &bits))
		return false;
	if (bits == 0 && omits_zero)
		return true;
	if (!field->is_packed)
		put_tag(encoder, field->number, type);
	put_number(encoder, type, bits);
	return true;
}

static bool
encode_repeated(const ProtobufEncoder *protobuf, const ProtobufField *field,
				const JsonbValue *value)
{
	Encoder *encoder = protobuf->encoder;
	JsonbIterator *iterator;
	JsonbValue element;
	PathStep step;
	int start;

	if (!is_array(value))
		return encoder_expected(encoder, "an array", value);
	if (container_size(value) == 0)
		return true;

	start = field->is_packed ? begin_sized(encoder, field->number) : 0;
	iterator = iterate(value);
	for (int i = 0; next_element(&iterator, &element); i++)
	{
		encoder_enter(encoder, &step, NULL, i);
		if (!encoder_leave(encoder, encode_value(protobuf, field, &element)))
			return false;
	}
	return !field->is_packed || end_sized(encoder, start);
}

static bool
encode_map_entry(const ProtobufEncoder *protobuf, const ProtobufField *field,
				 const JsonbPair *member)
{
	const ProtobufField *halves = field->named_type->fields;
	int start = begin_sized(protobuf->encoder, field->number);
	JsonbValue key = member->key;

	if (halves[0].type == FIELD_BOOL &&
		(string_equals(&key, "true") || string_equals(&key, "false")))
		key = boolean_value(string_equals(&key, "true"));
	return encode_value(protobuf, &halves[0], &key) &&
		   encode_value(protobuf, &halves[1], &member->value) &&
		   end_sized(protobuf->encoder, start);
}

static bool
encode_map(const ProtobufEncoder *protobuf, const ProtobufField *field,
		   const JsonbValue *value)
{
	Encoder *encoder = protobuf->encoder;
	JsonbIterator *iterator;
	JsonbPair member;
	PathStep step;

	if (!is_object(value))
		return encoder_expected(encoder, "an object", value);
	for (iterator = iterate(value); next_member(&iterator, &member);)
	{
		encoder_enter(encoder, &step, &member.key, -1);
		if (!encoder_leave(encoder, encode_map_entry(protobuf, field, &member)))
			return false;
	}
	return true;
}

/* "name" is what the user has called it; NULL within a well-known type. */
static bool
encode_field(const ProtobufEncoder *protobuf, const ProtobufField *field,
			 const JsonbValue *name, const JsonbValue *value)
{
	PathStep step;

	encoder_enter(protobuf->encoder, &step, name, -1);
	return encoder_leave(protobuf->encoder,
						 protobuf_is_map(field)
							 ? encode_map(protobuf, field, value)
						 : field->presence == PRESENCE_REPEATED
							 ? encode_repeated(protobuf, field, value)
							 : encode_value(protobuf, field, value));
}

/* ---- Messages ---- */

static bool
is_set_by(const ProtobufField *field, const JsonbValue *value)
{
	return value->type != jbvNull ||
		   (field->named_type != NULL && field->presence != PRESENCE_REPEATED &&
			(field->named_type->form == FORM_VALUE ||
			 field->named_type->form == FORM_NULL));
}

static bool
field_misfit(Encoder *encoder, const JsonbValue *name, const char *reason)
{
	PathStep step;

	encoder_enter(encoder, &step, name, -1);
	return encoder_leave(encoder, encoder_misfit(encoder, "%s", reason));
}

static bool
encode_object(const ProtobufEncoder *protobuf, const ProtobufType *type,
			  const JsonbValue *value, bool is_in_any)
{
	Encoder *encoder = protobuf->encoder;
	JsonbPair *given;
	bool *oneof_is_set;
	JsonbIterator *iterator;
	JsonbPair member;

	if (!is_object(value))
		return encoder_expected(encoder, "an object", value);

	/* A field that is not set keeps a null key. */
	given = palloc0(sizeof(JsonbPair) * type->n_fields + type->n_oneofs);
	oneof_is_set = (bool *) (given + type->n_fields);
	for (iterator = iterate(value); next_member(&iterator, &member);)
	{
		const ProtobufField *field = names_find(protobuf->schema->names, type,
												string_bytes(&member.key));

		if (field == NULL &&
			!(is_in_any && string_equals(&member.key, TYPE_KEY)) &&
			!encoder_unknown_field(encoder, &member))
			return false;
		if (field == NULL || !is_set_by(field, &member.value))
			continue;
		if (is_string(&given[field - type->fields].key))
			return field_misfit(encoder, &member.key,
								"it is given under two names");
		if (field->oneof >= 0 && oneof_is_set[field->oneof])
			return field_misfit(encoder, &member.key,
								"another field of its oneof is set");
		if (field->oneof >= 0)
			oneof_is_set[field->oneof] = true;
		given[field - type->fields] = member;
	}

	for (int i = 0; i < type->n_fields; i++)
	{
		const ProtobufField *field = &type->fields[i];

		if (!is_string(&given[i].key) && field->presence == PRESENCE_REQUIRED)
			return field_misfit(encoder, &field->name,
								"it is missing, and is required");
		if (is_string(&given[i].key) &&
			!encode_field(protobuf, field, &given[i].key, &given[i].value))
			return false;
	}
	pfree(given);
	return true;
}

/* Besides an interval, Protobuf's 1.5s and our PT1.5S, with nanoseconds. */
static bool
get_duration(Encoder *encoder, const JsonbValue *value, Seconds *duration)
{
	const char *text = is_string(value) ? string_copy(value) : "";
	bool is_iso = strncmp(text, "PT", 2) == 0;
	const char *unit = seconds_parse(text + (is_iso ? 2 : 0), duration);
	Interval interval;

	if (unit == NULL || strcmp(unit, is_iso ? "S" : "s") != 0)
	{
		if (!encoder_get_interval(encoder, value, &interval))
			return false;
		if (interval.month != 0)
			return encoder_misfit(encoder, "a duration cannot have months");
		*duration = seconds_from_count(interval.time, USECS_PER_SEC);
		duration->whole += (int64) interval.day * SECS_PER_DAY;
	}

	/* Its two fields must have one sign. */
	if (duration->whole < 0 && duration->nanos > 0)
		*duration =
			(Seconds){duration->whole + 1, duration->nanos - NANOS_PER_SEC};
	return true;
}

static bool
encode_time(Encoder *encoder, TypeForm form, const JsonbValue *value)
{
	Seconds time;
	int64 fields[2];

	if (!(form == FORM_TIMESTAMP
			  ? encoder_get_time(encoder, value, TIME_INSTANT, &time)
			  : get_duration(encoder, value, &time)))
		return false;
	fields[0] = time.whole;
	fields[1] = time.nanos;
	for (int i = 0; i < 2; i++)
	{
		if (fields[i] == 0)
			continue;
		put_tag(encoder, i + 1, WIRE_VARINT);
		encoder_put_varint(encoder, fields[i]);
	}
	return true;
}

static bool
encode_any(const ProtobufEncoder *protobuf, const ProtobufType *any,
		   const JsonbValue *value)
{
	Encoder *encoder = protobuf->encoder;
	const JsonbValue *url = find_member(value, TYPE_KEY);
	const JsonbValue *inner = find_member(value, "value");
	JsonbValue name = string_value("value");
	const ProtobufType *type;
	PathStep step;
	int start;

	if (!is_string(url))
		return encoder_misfit(encoder, "expected an object with \"%s\"",
							  TYPE_KEY);
	type = protobuf_find_any(protobuf->schema, url);
	if (!encode_value(protobuf, &any->fields[0], url))
		return false;
	if (type != NULL && type->form == FORM_OBJECT)
	{
		start = begin_sized(encoder, any->fields[1].number);
		return encode_object(protobuf, type, value, true) &&
			   end_sized(encoder, start);
	}

	if (inner == NULL || container_size(value) != 2)
		return encoder_misfit(
			encoder, "%s, so it takes only \"value\" beside \"%s\"",
			type ? "its type is well-known" : "the schema lacks its type",
			TYPE_KEY);
	if (type == NULL)
		return encode_field(protobuf, &any->fields[1], &name, inner);
	start = begin_sized(encoder, any->fields[1].number);
	encoder_enter(encoder, &step, &name, -1);
	return encoder_leave(encoder, encode_message(protobuf, type, inner)) &&
		   end_sized(encoder, start);
}

/* Which field of google.protobuf.Value holds it. */
static int
value_field(const JsonbValue *value)
{
	switch (value->type)
	{
		case jbvNull:
			return 0;
		case jbvNumeric:
			return 1;
		case jbvString:
			return 2;
		case jbvBool:
			return 3;
		default:
			return is_object(value) ? 4 : 5;
	}
}

static bool
encode_message(const ProtobufEncoder *protobuf, const ProtobufType *type,
			   const JsonbValue *value)
{
	if (type->form == FORM_ONLY_FIELD)
		return encode_field(protobuf, &type->fields[0], NULL, value);
	if (type->form == FORM_VALUE)
		return encode_field(protobuf, &type->fields[value_field(value)], NULL,
							value);
	if (type->form == FORM_ANY)
		return encode_any(protobuf, type, value);
	if ((type->form == FORM_TIMESTAMP || type->form == FORM_DURATION) &&
		!is_object(value))
		return encode_time(protobuf->encoder, type->form, value);
	return encode_object(protobuf, type, value, false);
}

bool
protobuf_encode(Encoder *encoder, const ProtobufSchema *schema,
				const JsonbValue *value)
{
	return encode_message(&(ProtobufEncoder){encoder, schema}, schema->root,
						  value);
}
