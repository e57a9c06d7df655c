/*-------------------------------------------------------------------------
 *
 * protobuf_decode.c
 *	  From Protobuf's binary encoding to jsonb.
 *
 * A field may occur anywhere in its message, and any number of times.  So each
 * message is read in two steps: its fields' occurrences are gathered, and then
 * each field is decoded.  Of a scalar, a map's key or a oneof, the last
 * occurrence counts.  Those of a message are merged, by reading them as its
 * parts.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "codec/protobuf.h"
#include "codec/times.h"
#include "convert.h"

/* Ten thousand years, which is Protobuf's limit. */
#define MAX_DURATION_SECS INT64CONST(315576000000)

typedef struct Occurrence
{
	WireField wire;
	struct Occurrence *next;
} Occurrence;

/* Those of one field. */
typedef struct Occurrences
{
	Occurrence *first;
	Occurrence *last;
	int count;
} Occurrences;

typedef struct ProtobufDecoder
{
	Decoder *decoder;
	const ProtobufSchema *schema;
} ProtobufDecoder;

static JsonbValue decode_message(const ProtobufDecoder *protobuf,
								 const ProtobufType *type,
								 const Occurrence *parts);

static void
add_occurrence(Decoder *decoder, Occurrences *occurrences,
			   const WireField *wire)
{
	Occurrence *occurrence;

	/* The first has been counted with its message. */
	decoder_add_values(decoder, occurrences->count > 0);
	occurrence = palloc(sizeof(Occurrence));
	*occurrence = (Occurrence){*wire};
	if (occurrences->count++ == 0)
		occurrences->first = occurrence;
	else
		occurrences->last->next = occurrence;
	occurrences->last = occurrence;
}

static void
check_wire_type(const Decoder *decoder, const ProtobufField *field,
				const WireField *wire)
{
	WireType expected = protobuf_wire_type(field->type);

	/* Any repeated number may be packed, whatever the descriptor says. */
	if (wire->type != expected &&
		!(wire->type == WIRE_SIZED && field->presence == PRESENCE_REPEATED &&
		  wire_type_is_number(expected)))
		decoder_fail(decoder, wire->at,
					 "field \"%.*s\" has wire type %d, not %d",
					 STRING_ARGUMENTS(&field->name), wire->type, expected);
}

/* Returns the Occurrences of each of the type's fields. */
static Occurrences *
gather(Decoder *decoder, const ProtobufType *type, const Occurrence *parts)
{
	Occurrences *all;
	Occurrences **set_in_oneof;
	WireField wire;

	decoder_add_values(decoder, type->n_fields);
	all = palloc0(sizeof(Occurrences) * type->n_fields +
				  sizeof(Occurrences *) * type->n_oneofs);
	set_in_oneof = (Occurrences **) (all + type->n_fields);

	for (; parts != NULL; parts = parts->next)
	{
		decoder_seek(decoder, parts->wire.contents);
		while (protobuf_take_field(decoder, &wire))
		{
			const ProtobufField *field = protobuf_find_field(type, wire.number);
			Occurrences *own;

			if (field == NULL)
				continue;
			check_wire_type(decoder, field, &wire);
			own = &all[field - type->fields];
			if (field->oneof >= 0 && set_in_oneof[field->oneof] != own)
			{
				if (set_in_oneof[field->oneof] != NULL)
				{
					decoder_add_values(decoder, 1);
					*set_in_oneof[field->oneof] = (Occurrences){0};
				}
				set_in_oneof[field->oneof] = own;
			}
			add_occurrence(decoder, own, &wire);
		}
	}
	return all;
}

static JsonbValue
decode_enum(Decoder *decoder, const ProtobufType *type, int32 number)
{
	const ProtobufField *value = protobuf_find_field(type, number);

	if (type->form == FORM_NULL)
		return (JsonbValue){.type = jbvNull};
	if (value == NULL)
		return integer_value(number);
	decoder_add_text(decoder, value->name.val.string.len);
	return value->name;
}

static JsonbValue
decode_number(Decoder *decoder, const ProtobufField *field, uint64 bits)
{
	switch (field->type)
	{
		case FIELD_DOUBLE:
			return double_value_from_bits(bits);
		case FIELD_FLOAT:
			return float_value_from_bits((uint32) bits);
		case FIELD_BOOL:
			return boolean_value(bits != 0);
		case FIELD_ENUM:
			return decode_enum(decoder, field->named_type, (int32) bits);
		case FIELD_INT32:
		case FIELD_SFIXED32:
			return integer_value((int32) bits);
		case FIELD_UINT32:
		case FIELD_FIXED32:
			return integer_value((uint32) bits);
		case FIELD_SINT32:
			return integer_value(zigzag_decode((uint32) bits));
		case FIELD_SINT64:
			return integer_value(zigzag_decode(bits));
		case FIELD_UINT64:
		case FIELD_FIXED64:
			return bits > PG_INT64_MAX
					   ? number_value(psprintf(UINT64_FORMAT, bits))
					   : integer_value((int64) bits);
		default:
			return integer_value((int64) bits);
	}
}

static JsonbValue
decode_string(Decoder *decoder, const ProtobufField *field, Bytes bytes)
{
	JsonbValue string;

	if (field->must_be_utf8)
		return decoder_string(decoder, bytes);
	string = string_value(cstring_from_utf8(bytes));
	decoder_add_text(decoder, string.val.string.len);
	return string;
}

static Bytes
last_contents(const Occurrences *occurrences)
{
	return occurrences->last ? occurrences->last->wire.contents
							 : bytes_from_string("");
}

static uint64
last_bits(const Occurrences *occurrences)
{
	return occurrences->last ? occurrences->last->wire.bits : 0;
}

/* With no occurrence, this gives the type's zero. */
static JsonbValue
decode_singular(const ProtobufDecoder *protobuf, const ProtobufField *field,
				const Occurrences *occurrences)
{
	switch (field->type)
	{
		case FIELD_MESSAGE:
		case FIELD_GROUP:
			return decode_message(protobuf, field->named_type,
								  occurrences->first);
		case FIELD_STRING:
			return decode_string(protobuf->decoder, field,
								 last_contents(occurrences));
		case FIELD_BYTES:
			return decoder_bytes(protobuf->decoder, last_contents(occurrences));
		default:
			return decode_number(protobuf->decoder, field,
								 last_bits(occurrences));
	}
}

static int
count_packed(Decoder *decoder, WireType type, Bytes contents)
{
	int count = 0;

	for (decoder_seek(decoder, contents); decoder_remaining(decoder) > 0;
		 count++)
	{
		decoder_add_values(decoder, 1);
		(void) protobuf_take_number(decoder, type);
	}
	return count;
}

static JsonbValue
decode_repeated(const ProtobufDecoder *protobuf, const ProtobufField *field,
				const Occurrences *occurrences)
{
	Decoder *decoder = protobuf->decoder;
	WireType type = protobuf_wire_type(field->type);
	JsonbValue *elements;
	int n = 0;

	for (const Occurrence *each = occurrences->first; each; each = each->next)
		n += each->wire.type == type
				 ? 1
				 : count_packed(decoder, type, each->wire.contents);
	elements = palloc(sizeof(JsonbValue) * n);

	n = 0;
	for (const Occurrence *each = occurrences->first; each; each = each->next)
	{
		Occurrence alone = {each->wire};

		CHECK_FOR_INTERRUPTS();
		if (each->wire.type == type)
		{
			elements[n++] = decode_singular(protobuf, field,
											&(Occurrences){&alone, &alone, 1});
			continue;
		}
		decoder_seek(decoder, each->wire.contents);
		while (decoder_remaining(decoder) > 0)
		{
			CHECK_FOR_INTERRUPTS();
			elements[n++] = decode_number(decoder, field,
										  protobuf_take_number(decoder, type));
		}
	}
	return array_value(elements, n);
}

static JsonbValue
as_key(JsonbValue value)
{
	if (value.type == jbvBool)
		return string_value(value.val.boolean ? "true" : "false");
	return value.type == jbvNumeric ? string_value(number_text(&value)) : value;
}

static JsonbValue
decode_map(const ProtobufDecoder *protobuf, const ProtobufType *entry,
		   const Occurrences *occurrences)
{
	JsonbPair *pairs = palloc(sizeof(JsonbPair) * occurrences->count);
	int n = 0;

	for (const Occurrence *each = occurrences->first; each; each = each->next)
	{
		Occurrences *halves =
			gather(protobuf->decoder, entry, &(Occurrence){each->wire});

		pairs[n].key =
			as_key(decode_singular(protobuf, &entry->fields[0], &halves[0]));
		pairs[n++].value =
			decode_singular(protobuf, &entry->fields[1], &halves[1]);
		pfree(halves);
	}
	return object_value(pairs, sort_pairs(pairs, n));
}

static JsonbValue
decode_field(const ProtobufDecoder *protobuf, const ProtobufField *field,
			 const Occurrences *occurrences)
{
	if (protobuf_is_map(field))
		return decode_map(protobuf, field->named_type, occurrences);
	return field->presence == PRESENCE_REPEATED
			   ? decode_repeated(protobuf, field, occurrences)
			   : decode_singular(protobuf, field, occurrences);
}

/* There is room for one more pair, for decode_any(). */
static JsonbValue
decode_object(const ProtobufDecoder *protobuf, const ProtobufType *type,
			  const Occurrences *all)
{
	Decoder *decoder = protobuf->decoder;
	const uint8 *end = decoder->next;
	JsonbPair *pairs = palloc0(sizeof(JsonbPair) * (type->n_fields + 1));
	int n = 0;

	for (int i = 0; i < type->n_fields; i++)
	{
		const ProtobufField *field = &type->fields[i];

		if (all[i].count == 0 && field->presence == PRESENCE_REQUIRED)
			decoder_fail(decoder, end, "required field \"%s.%.*s\" is missing",
						 type->name, STRING_ARGUMENTS(&field->name));
		if (all[i].count == 0 && field->presence == PRESENCE_OPTIONAL)
			continue;
		decoder_add_text(decoder, field->name.val.string.len);
		pairs[field->place].key = field->name;
		pairs[field->place].value = decode_field(protobuf, field, &all[i]);
	}
	for (int place = 0; place < type->n_fields; place++)
		if (is_string(&pairs[place].key))
			pairs[n++] = pairs[place];
	return object_value(pairs, n);
}

/* NULL if it is not a valid one. */
static char *
duration_text(int64 seconds, int32 nanos)
{
	char fraction[FRACTION_SIZE];

	if (seconds < -MAX_DURATION_SECS || seconds > MAX_DURATION_SECS ||
		nanos <= -NANOS_PER_SEC || nanos >= NANOS_PER_SEC ||
		(seconds < 0 && nanos > 0) || (seconds > 0 && nanos < 0))
		return NULL;
	(void) print_fraction(fraction, abs(nanos));
	return psprintf("PT%s%lld%sS", seconds < 0 || nanos < 0 ? "-" : "",
					llabs(seconds), fraction);
}

static JsonbValue
decode_time(const ProtobufDecoder *protobuf, const ProtobufType *type,
			const Occurrences *all)
{
	Seconds time = {(int64) last_bits(&all[0]), (int32) last_bits(&all[1])};
	char *text = type->form == FORM_TIMESTAMP
					 ? time_to_text(TIME_INSTANT, time)
					 : duration_text(time.whole, time.nanos);

	return text ? string_value(text) : decode_object(protobuf, type, all);
}

static JsonbValue
decode_any(const ProtobufDecoder *protobuf, const ProtobufType *any,
		   const Occurrences *all)
{
	JsonbValue url = decode_singular(protobuf, &any->fields[0], &all[0]);
	const ProtobufType *type = protobuf_find_any(protobuf->schema, &url);
	JsonbValue value =
		type ? decode_message(protobuf, type, all[1].last)
			 : decode_singular(protobuf, &any->fields[1], &all[1]);
	JsonbPair *pairs;
	int n = 1;

	if (type != NULL && type->form == FORM_OBJECT)
	{
		pairs = value.val.object.pairs;
		n = value.val.object.nPairs;
	}
	else
	{
		pairs = palloc(2 * sizeof(JsonbPair));
		pairs[0] = (JsonbPair){string_value("value"), value};
	}
	pairs[n++] = (JsonbPair){string_value("@type"), url};
	return object_value(pairs, sort_pairs(pairs, n));
}

static JsonbValue
decode_form(const ProtobufDecoder *protobuf, const ProtobufType *type,
			const Occurrences *all)
{
	switch (type->form)
	{
		case FORM_ONLY_FIELD:
			return decode_field(protobuf, &type->fields[0], &all[0]);
		case FORM_VALUE:
			for (int i = 0; i < type->n_fields; i++)
				if (all[i].count > 0)
					return decode_field(protobuf, &type->fields[i], &all[i]);
			return (JsonbValue){.type = jbvNull};
		case FORM_TIMESTAMP:
		case FORM_DURATION:
			return decode_time(protobuf, type, all);
		case FORM_ANY:
			return decode_any(protobuf, type, all);
		default:
			return decode_object(protobuf, type, all);
	}
}

static JsonbValue
decode_message(const ProtobufDecoder *protobuf, const ProtobufType *type,
			   const Occurrence *parts)
{
	Occurrences *all;
	JsonbValue value;

	decoder_enter(protobuf->decoder);
	all = gather(protobuf->decoder, type, parts);
	value = decode_form(protobuf, type, all);
	pfree(all);
	decoder_leave(protobuf->decoder);
	return value;
}

JsonbValue
protobuf_decode(Decoder *decoder, const ProtobufSchema *schema)
{
	Occurrence whole = {
		{.contents = decoder_take(decoder, decoder_remaining(decoder))}};
	JsonbValue value = decode_message(&(ProtobufDecoder){decoder, schema},
									  schema->root, &whole);

	decoder->next = decoder->end =
		whole.wire.contents.data + whole.wire.contents.len;
	return value;
}
