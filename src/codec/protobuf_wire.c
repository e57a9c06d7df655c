/*-------------------------------------------------------------------------
 *
 * protobuf_wire.c
 *	  The fields of a Protobuf message, whatever its type.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"

#include "codec/protobuf.h"

#define TYPE_BITS 3

WireType
protobuf_wire_type(FieldType type)
{
	switch (type)
	{
		case FIELD_DOUBLE:
		case FIELD_FIXED64:
		case FIELD_SFIXED64:
			return WIRE_64_BITS;
		case FIELD_FLOAT:
		case FIELD_FIXED32:
		case FIELD_SFIXED32:
			return WIRE_32_BITS;
		case FIELD_STRING:
		case FIELD_BYTES:
		case FIELD_MESSAGE:
			return WIRE_SIZED;
		case FIELD_GROUP:
			return WIRE_GROUP;
		default:
			return WIRE_VARINT;
	}
}

uint64
protobuf_take_number(Decoder *decoder, WireType type)
{
	return type == WIRE_VARINT
			   ? decoder_varint(decoder)
			   : decoder_little_endian(decoder, type == WIRE_32_BITS ? 4 : 8);
}

static void take_any_field(Decoder *decoder, WireField *field);

/* Each enclosing group reads these fields again, so each counts them. */
static void
take_group(Decoder *decoder, WireField *group)
{
	WireField inner;

	decoder_enter(decoder);
	group->contents.data = decoder->next;
	do
	{
		if (decoder_remaining(decoder) == 0)
			decoder_fail(decoder, group->at, "a group runs past the end");
		decoder_add_values(decoder, 1);
		take_any_field(decoder, &inner);
	} while (inner.type != WIRE_GROUP_END);

	if (inner.number != group->number)
		decoder_fail(decoder, inner.at, "group %d ends within group %d",
					 inner.number, group->number);
	group->contents.len = inner.at - group->contents.data;
	decoder_leave(decoder);
}

static void
take_any_field(Decoder *decoder, WireField *field)
{
	const uint8 *at = decoder->next;
	uint64 tag = decoder_varint(decoder);

	if (tag >> TYPE_BITS == 0 || tag > PG_UINT32_MAX)
		decoder_fail(decoder, at, "a field's number is out of range");
	*field = (WireField){at, tag >> TYPE_BITS, tag & ((1 << TYPE_BITS) - 1)};

	if (field->type > WIRE_32_BITS)
		decoder_fail(decoder, at, "there is no wire type %d", field->type);
	else if (field->type == WIRE_SIZED)
		field->contents = decoder_take(decoder, decoder_varint(decoder));
	else if (field->type == WIRE_GROUP)
		take_group(decoder, field);
	else if (field->type != WIRE_GROUP_END)
		field->bits = protobuf_take_number(decoder, field->type);
}

bool
protobuf_take_field(Decoder *decoder, WireField *field)
{
	CHECK_FOR_INTERRUPTS();
	if (decoder_remaining(decoder) == 0)
		return false;
	take_any_field(decoder, field);
	if (field->type == WIRE_GROUP_END)
		decoder_fail(decoder, field->at, "group %d ends without having begun",
					 field->number);
	return true;
}
