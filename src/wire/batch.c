/*-------------------------------------------------------------------------
 *
 * batch.c
 *	  The messages in an entry: one alone, or a batch.
 *
 * A lone message is described by the entry's metadata.  In a batch, the payload
 * is a series of members, compressed together, each of which is
 *
 * 	u32 size of its description, the description, its payload
 *
 *-------------------------------------------------------------------------
 */
#include "wire/batch.h"
#include "wire/compression.h"

/* Bounds on what tags, lengths and numbers add to a message's bytes. */
#define MAX_MEMBER_OVERHEAD 64
#define MAX_PROPERTY_OVERHEAD 18
#define MIN_MEMBER_SIZE 6

/* For describing a batch's messages: enough for some 400,000. */
#define MAX_DESCRIPTIONS_SIZE (128 * 1024 * 1024)

#define MALFORMED_BATCH "its batch is malformed"

size_t
batch_member_size(const Message *message)
{
	size_t size = MAX_MEMBER_OVERHEAD + message->payload.len +
				  message->key.len + message->ordering_key.len;

	for (size_t i = 0; i < message->n_properties; i++)
		size += MAX_PROPERTY_OVERHEAD + message->properties[i].name.len +
				message->properties[i].value.len;
	return size;
}

void
batch_put(ByteBuffer *batch, const Message *message, uint64_t sequence_id,
		  Arena *scratch)
{
	Pb__SingleMessageMetadata member = PB__SINGLE_MESSAGE_METADATA__INIT;

	PROTO_DESCRIBE(&member, message, scratch);
	PROTO_SET(&member, sequence_id, sequence_id);
	member.payload_size = message->payload.len;
	proto_put(batch, &member.base);
	if (message->payload.data != NULL)
		buffer_put(batch, message->payload.data, message->payload.len);
}

bool
batch_take(ByteReader *batch, Arena *arena, size_t limit, Message *message,
		   bool *compacted_out)
{
	const Pb__SingleMessageMetadata *member = proto_take(
		batch, &pb__single_message_metadata__descriptor, arena, limit);
	Bytes payload;

	if (member == NULL || member->payload_size < 0)
		return false;
	payload = reader_take(batch, member->payload_size);
	*message = PROTO_DESCRIBED(member, payload, arena);
	*compacted_out = member->compacted_out;
	return !batch->failed;
}

static const char *
inflate_payload(const OpenedEntry *entry, size_t max_size, Arena *arena,
				Bytes *payload)
{
	Compression codec = entry->metadata->compression;
	size_t size = codec == COMPRESSION_NONE
					  ? entry->payload.len
					  : entry->metadata->uncompressed_size;
	uint8_t *inflated;

	if (size > max_size)
		return "it is larger than the size limit";
	if (codec == COMPRESSION_NONE)
	{
		*payload = arena_copy(arena, entry->payload);
		return NULL;
	}
	inflated = arena_alloc(arena, size);
	*payload = (Bytes){inflated, size};

	/* Some clients name their codec even when there is no payload. */
	if (size == 0 && entry->payload.len == 0)
		return NULL;
	if (!compression_inflate(codec, entry->payload, inflated, size))
		return "it cannot be decompressed";
	return NULL;
}

static void
allocate_contents(Contents *contents, uint32_t n_messages, Arena *arena)
{
	contents->n_messages = n_messages;
	contents->messages = arena_alloc(arena, n_messages * sizeof(Message));
	contents->compacted_out = arena_alloc(arena, n_messages * sizeof(bool));
}

static const char *
split(Bytes payload, int32_t n_members, Arena *arena, Contents *contents)
{
	ByteReader reader = {.rest = payload};
	size_t limit = arena->size + MAX_DESCRIPTIONS_SIZE;

	if (n_members < 1 || (size_t) n_members > payload.len / MIN_MEMBER_SIZE ||
		(size_t) n_members > MAX_DESCRIPTIONS_SIZE / sizeof(Message))
		return MALFORMED_BATCH;

	allocate_contents(contents, n_members, arena);
	for (int32_t i = 0; i < n_members; i++)
	{
		if (!batch_take(&reader, arena, limit, &contents->messages[i],
						&contents->compacted_out[i]))
			return MALFORMED_BATCH;
	}

	/* Acknowledging the entry would lose whatever the count left out. */
	return reader.rest.len == 0 ? NULL : MALFORMED_BATCH;
}

const char *
batch_unpack(const OpenedEntry *entry, size_t max_size, Arena *arena,
			 Contents *contents)
{
	const Pb__MessageMetadata *metadata = entry->metadata;
	const char *fault;
	Bytes payload;

	if (metadata->n_encryption_keys > 0)
		return "it is encrypted";
	fault = inflate_payload(entry, max_size, arena, &payload);
	if (fault != NULL)
		return fault;
	if (metadata->has_num_messages_in_batch)
		return split(payload, metadata->num_messages_in_batch, arena, contents);

	allocate_contents(contents, 1, arena);
	contents->messages[0] = PROTO_DESCRIBED(metadata, payload, arena);
	contents->messages[0].deliver_at =
		metadata->deliver_at_time > 0 ? metadata->deliver_at_time : 0;
	contents->compacted_out[0] = false;
	return NULL;
}
