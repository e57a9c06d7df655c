/*-------------------------------------------------------------------------
 *
 * avro_decode.c
 *	  From Avro's binary encoding to jsonb.
 *
 * A payload is one datum, with no header.  It is read by the writer's schema
 * alone, so there is no schema resolution: queries pick fields by name.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "codec/attempt.h"
#include "codec/avro.h"
#include "codec/decimals.h"
#include "codec/json_text.h"
#include "convert.h"

/* The items of an array or map, which come in blocks. */
typedef struct Items
{
	size_t item_size;
	void *items;
	int n_items;
	int capacity;
	int n_left; /* in the current block */
} Items;

static int64
take_long(Decoder *decoder)
{
	return zigzag_decode(decoder_varint(decoder));
}

static int64
take_in_range(Decoder *decoder, int64 min, int64 max, const char *what)
{
	const uint8 *at = decoder->next;
	int64 value = take_long(decoder);

	if (value < min || value > max)
		decoder_fail(decoder, at, "%s is out of range: %lld", what,
					 (long long) value);
	return value;
}

static Bytes
take_bytes(Decoder *decoder)
{
	return decoder_take(decoder,
						take_in_range(decoder, 0, PG_INT64_MAX, "a length"));
}

static JsonbValue
decode_integer(Decoder *decoder, const AvroType *type)
{
	int64 value =
		type->kind == AVRO_LONG
			? take_long(decoder)
			: take_in_range(decoder, PG_INT32_MIN, PG_INT32_MAX, "an int");

	return type->logical == LOGICAL_TIME ? time_value(type->time, value)
										 : integer_value(value);
}

static JsonbValue
decode_float(Decoder *decoder, int size)
{
	uint64 bits = decoder_little_endian(decoder, size);

	if (decoder->keeps_negative_zero && bits == UINT64CONST(1)
													<< (8 * size - 1))
		return string_value("-0");
	return size == sizeof(float4) ? float_value_from_bits(bits)
								  : double_value_from_bits(bits);
}

static JsonbValue
decode_boolean(Decoder *decoder)
{
	const uint8 *byte = decoder_take(decoder, 1).data;

	if (*byte > 1)
		decoder_fail(decoder, byte, "a boolean is %d", *byte);
	return boolean_value(*byte);
}

static JsonbValue
decode_duration(Decoder *decoder)
{
	uint32 months = decoder_little_endian(decoder, sizeof(uint32));
	uint32 days = decoder_little_endian(decoder, sizeof(uint32));
	uint32 millis = decoder_little_endian(decoder, sizeof(uint32));
	char fraction[FRACTION_SIZE];

	(void) print_fraction(fraction, millis % MILLIS_PER_SEC *
										(NANOS_PER_SEC / MILLIS_PER_SEC));
	return string_value(psprintf("P%uM%uDT%u%sS", months, days,
								 millis / MILLIS_PER_SEC, fraction));
}

static JsonbValue
decode_big_decimal(Decoder *decoder)
{
	const uint8 *at = decoder->next;
	Bytes unscaled = take_bytes(decoder);

	return decimal_decode(decoder, at, unscaled, take_long(decoder));
}

static JsonbValue
decode_json(Decoder *decoder)
{
	decoder_add_text(decoder, decoder_remaining(decoder));
	return unpacked_value(root_value(json_decode(decoder)));
}

/* For a logical type whose bytes have a structure of their own. */
static JsonbValue
decode_within(Decoder *decoder, Bytes bytes, JsonbValue (*decode)(Decoder *))
{
	const uint8 *end = decoder->end;
	JsonbValue value;

	decoder_seek(decoder, bytes);
	value = decode(decoder);
	decoder_expect_end(decoder);
	decoder->end = end;
	return value;
}

/* It stays a string if it is no number, or NaN. */
static JsonbValue
decode_number_text(Decoder *decoder, Bytes bytes)
{
	JsonbValue string = decoder_string(decoder, bytes);
	Datum number;

	if (attempt_input(numeric_in, string_copy(&string), &number) &&
		!numeric_is_nan(DatumGetNumeric(number)) &&
		!numeric_is_inf(DatumGetNumeric(number)))
		return numeric_value(number);
	return string;
}

/* For bytes, strings and fixed. */
static JsonbValue
decode_bytes(Decoder *decoder, const AvroType *type)
{
	Bytes bytes = type->kind == AVRO_FIXED ? decoder_take(decoder, type->size)
										   : take_bytes(decoder);

	switch (type->logical)
	{
		case LOGICAL_DECIMAL:
			return decimal_decode(decoder, bytes.data, bytes, type->scale);
		case LOGICAL_BIG_DECIMAL:
			return decode_within(decoder, bytes, decode_big_decimal);
		case LOGICAL_DURATION:
			return decode_within(decoder, bytes, decode_duration);
		case LOGICAL_JSON:
			return decode_within(decoder, bytes, decode_json);
		case LOGICAL_NUMBER_TEXT:
			return decode_number_text(decoder, bytes);
		default:
			break;
	}
	if (type->kind == AVRO_STRING)
		return decoder_string(decoder, bytes);
	if (type->logical == LOGICAL_UUID)
		return string_value(uuid_format((const pg_uuid_t *) bytes.data,
										palloc(UUID_TEXT_SIZE)));
	return decoder_bytes(decoder, bytes);
}

static JsonbValue
decode_enum(Decoder *decoder, const AvroType *type)
{
	JsonbValue symbol = type->symbols[take_in_range(decoder, 0, type->size - 1,
													"the index of an enum")];

	decoder_add_text(decoder, symbol.val.string.len);
	return symbol;
}

static JsonbValue
decode_record(Decoder *decoder, const AvroType *type, bool is_marked)
{
	JsonbPair *pairs;

	decoder_enter(decoder);
	decoder_add_values(decoder, type->size);
	decoder_add_text(decoder, type->field_names_size);
	pairs = palloc(sizeof(JsonbPair) * (is_marked + type->size));
	if (is_marked)
		*pairs++ = (JsonbPair){string_value(AVRO_BRANCH_MARK),
							   string_value(type->name)};
	for (const AvroField *field = type->fields;
		 field < type->fields + type->size; field++)
	{
		pairs[field->place].key = field->name;
		pairs[field->place].value = avro_decode(decoder, field->type);
	}
	decoder_leave(decoder);
	return object_value(pairs - is_marked, is_marked + type->size);
}

/* A negative count is followed by the block's size, for those who skip it. */
static void
begin_block(Decoder *decoder, const AvroType *type, Items *items)
{
	const uint8 *at = decoder->next;
	AvroKind kind = type->items->kind;
	int64 count =
		take_in_range(decoder, -PG_INT64_MAX, PG_INT64_MAX, "a count");

	if (count < 0)
	{
		count = -count;
		(void) take_in_range(decoder, 0, decoder_remaining(decoder),
							 "the size of a block");
	}
	if ((uint64) count > decoder_remaining(decoder) &&
		(type->kind == AVRO_MAP ||
		 (kind != AVRO_NULL && kind != AVRO_RECORD && kind != AVRO_FIXED)))
		decoder_fail(decoder, at, "a block of %lld items runs past the end",
					 (long long) count);
	decoder_add_values(decoder, count);

	items->n_left = count;
	if (items->n_items + count <= items->capacity)
		return;
	items->capacity = 2 * items->n_items + count;
	items->items = items->items ? repalloc(items->items,
										   items->item_size * items->capacity)
								: palloc(items->item_size * items->capacity);
}

/* Returns where the next item is to go, or NULL after the last. */
static void *
next_item(Decoder *decoder, const AvroType *type, Items *items)
{
	CHECK_FOR_INTERRUPTS();
	if (items->n_left == 0)
		begin_block(decoder, type, items);
	if (items->n_left == 0)
		return NULL;
	items->n_left--;
	return (char *) items->items + items->item_size * items->n_items++;
}

static JsonbValue
decode_array(Decoder *decoder, const AvroType *type)
{
	Items items = {sizeof(JsonbValue)};
	JsonbValue *element;

	decoder_enter(decoder);
	while ((element = next_item(decoder, type, &items)) != NULL)
		*element = avro_decode(decoder, type->items);
	decoder_leave(decoder);
	return array_value(items.items, items.n_items);
}

static JsonbValue
decode_map(Decoder *decoder, const AvroType *type)
{
	Items items = {sizeof(JsonbPair)};
	JsonbPair *pair;

	decoder_enter(decoder);
	while ((pair = next_item(decoder, type, &items)) != NULL)
	{
		pair->key = decoder_string(decoder, take_bytes(decoder));
		pair->value = avro_decode(decoder, type->items);
	}
	decoder_leave(decoder);
	return object_value(items.items, sort_pairs(items.items, items.n_items));
}

JsonbValue
avro_decode(Decoder *decoder, const AvroType *type)
{
	bool is_marked = decoder->marks_branches && type->kind == AVRO_UNION &&
					 type->only_branch < 0;

	if (type->kind == AVRO_UNION)
		type = type->branches[take_in_range(decoder, 0, type->size - 1,
											"the index of a union")];
	switch (type->kind)
	{
		case AVRO_BOOLEAN:
			return decode_boolean(decoder);
		case AVRO_INT:
		case AVRO_LONG:
			return decode_integer(decoder, type);
		case AVRO_FLOAT:
			return decode_float(decoder, sizeof(float4));
		case AVRO_DOUBLE:
			return decode_float(decoder, sizeof(float8));
		case AVRO_BYTES:
		case AVRO_STRING:
		case AVRO_FIXED:
			return decode_bytes(decoder, type);
		case AVRO_ENUM:
			return decode_enum(decoder, type);
		case AVRO_RECORD:
			return decode_record(decoder, type, is_marked);
		case AVRO_ARRAY:
			return decode_array(decoder, type);
		case AVRO_MAP:
			return decode_map(decoder, type);
		default:
			Assert(type->kind == AVRO_NULL);
			return (JsonbValue){.type = jbvNull};
	}
}
