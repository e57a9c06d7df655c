/*-------------------------------------------------------------------------
 *
 * arrival.c
 *	  Turning what the broker delivered into what a consumer hands over.
 *
 *-------------------------------------------------------------------------
 */
#include <stdlib.h>

#include "client/arrival.h"
#include "wire/batch.h"

typedef struct HeldArrival
{
	Arrival arrival;
	Arena arena; /* all that it points to */
} HeldArrival;

static Arena *
arena_of(Arrival *arrival)
{
	return &((HeldArrival *) arrival)->arena;
}

static void
measure(Arrival *arrival)
{
	arrival->size = sizeof(HeldArrival) + arena_of(arrival)->size;
}

Arrival *
arrival_create(Position position, Arena *arena)
{
	HeldArrival *held = wire_alloc0(sizeof(HeldArrival));

	held->arrival.position = position;
	held->arena = *arena;
	*arena = (Arena){0};
	return &held->arrival;
}

void
arrival_set_chunks(Arrival *arrival, const Assembly *assembly)
{
	Bytes copy =
		arena_copy(arena_of(arrival), buffer_bytes(&assembly->positions));

	arrival->other_chunks = (Position *) copy.data;
	arrival->n_other_chunks = copy.len / sizeof(Position) - 1;
	arrival->position = arrival->other_chunks[arrival->n_other_chunks];
	arrival->publish_time = assembly->publish_time;
	arrival->fault = assembly->fault;
	measure(arrival);
}

/* Trailing words of zeroes are left out; no words at all means no acks. */
static bool
was_acked(const Pb__Message *delivery, uint32_t member)
{
	size_t word = member / ACK_SET_WORD_BITS;

	if (word >= delivery->n_ack_set)
		return delivery->n_ack_set > 0;
	return ((uint64_t) delivery->ack_set[word] >> member % ACK_SET_WORD_BITS &
			1) == 0;
}

static void
unpack(Arrival *arrival, const Pb__Message *delivery, const OpenedEntry *entry,
	   size_t max_size)
{
	Contents contents;

	arrival->fault =
		batch_unpack(entry, max_size, arena_of(arrival), &contents);
	if (arrival->fault != NULL)
		return;

	arrival->is_batch = entry->metadata->has_batch_size;
	arrival->n_messages = contents.n_messages;
	arrival->messages = contents.messages;
	arrival->already_acked = contents.compacted_out;
	for (uint32_t i = 0; arrival->is_batch && i < arrival->n_messages; i++)
		arrival->already_acked[i] |= was_acked(delivery, i);
}

void
arrival_read(Arrival *arrival, const Pb__Message *delivery,
			 const OpenedEntry *entry, size_t max_size)
{
	const Pb__Metadata *metadata = entry->metadata;

	if (metadata != NULL)
	{
		arrival->publish_time = metadata->publish_time;
		arrival->schema_version = PROTO_GET_BYTES(metadata, schema_version);
		if (arrival->fault == NULL)
			unpack(arrival, delivery, entry, max_size);
	}
	measure(arrival);
}

Arrival *
arrival_from_message(const Message *message, Bytes schema_version)
{
	Arrival *arrival = arrival_create((Position){0, 0}, &(Arena){0});
	Arena *arena = arena_of(arrival);
	Message *copy = arena_alloc(arena, sizeof(Message));
	Property *properties =
		arena_alloc(arena, sizeof(Property) * message->n_properties);

	*copy = *message;
	copy->payload = arena_copy(arena, message->payload);
	copy->key = arena_copy(arena, message->key);
	copy->ordering_key = arena_copy(arena, message->ordering_key);
	copy->properties = properties;
	for (size_t i = 0; i < message->n_properties; i++)
		properties[i] =
			(Property){arena_copy(arena, message->properties[i].name),
					   arena_copy(arena, message->properties[i].value)};

	arrival->schema_version = arena_copy(arena, schema_version);
	arrival->n_messages = 1;
	arrival->messages = copy;
	arrival->already_acked = arena_alloc(arena, sizeof(bool));
	arrival->already_acked[0] = false;
	measure(arrival);
	return arrival;
}

void
arrival_free(Arrival *arrival)
{
	if (arrival != NULL)
		arena_free(arena_of(arrival));
	free(arrival);
}
