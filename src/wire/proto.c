/*-------------------------------------------------------------------------
 *
 * proto.c
 *	  Between protobuf-c's types and ours.
 *
 *-------------------------------------------------------------------------
 */
#include "wire/proto.h"

typedef struct Budget
{
	Arena *arena;
	size_t limit;
} Budget;

Pb__MessageIdData
proto_message_id(Position position)
{
	Pb__MessageIdData id = PB__MESSAGE_ID_DATA__INIT;

	id.ledgerid = position.ledger;
	id.entryid = position.entry;
	return id;
}

Pb__KeyValue **
proto_from_properties(const Message *message, Arena *arena)
{
	size_t n = message->n_properties;
	Pb__KeyValue **pointers = arena_alloc(arena, n * sizeof(*pointers));
	Pb__KeyValue *properties = arena_alloc(arena, n * sizeof(*properties));

	for (size_t i = 0; i < n; i++)
	{
		pb__key_value__init(&properties[i]);
		properties[i].key = proto_binary(message->properties[i].name);
		properties[i].value = proto_binary(message->properties[i].value);
		pointers[i] = &properties[i];
	}
	return pointers;
}

const Property *
proto_to_properties(Pb__KeyValue *const *properties, size_t n_properties,
					Arena *arena)
{
	Property *result = arena_alloc(arena, n_properties * sizeof(Property));

	for (size_t i = 0; i < n_properties; i++)
	{
		result[i].name = proto_bytes(properties[i]->key);
		result[i].value = proto_bytes(properties[i]->value);
	}
	return result;
}

void
proto_put(ByteBuffer *buffer, const ProtobufCMessage *message)
{
	size_t size = protobuf_c_message_get_packed_size(message);

	buffer_put_u32(buffer, size);
	protobuf_c_message_pack(message, buffer_extend(buffer, size));
}

static void *
budget_alloc(void *arg, size_t size)
{
	Budget *budget = arg;

	if (size > budget->limit || budget->arena->size > budget->limit - size)
		return NULL;
	return arena_alloc(budget->arena, size);
}

static void
budget_free(void *arg, void *pointer)
{
	/* The memory is released with the arena. */
}

void *
proto_unpack(Bytes encoded, const ProtobufCMessageDescriptor *type,
			 Arena *arena, size_t limit)
{
	Budget budget = {arena, limit};
	ProtobufCAllocator allocator = {budget_alloc, budget_free, &budget};

	if (encoded.data == NULL)
		return NULL;
	return protobuf_c_message_unpack(type, &allocator, encoded.len,
									 encoded.data);
}

void *
proto_take(ByteReader *reader, const ProtobufCMessageDescriptor *type,
		   Arena *arena, size_t limit)
{
	return proto_unpack(reader_sized(reader), type, arena, limit);
}
