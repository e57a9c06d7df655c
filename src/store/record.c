/*-------------------------------------------------------------------------
 *
 * record.c
 *	  Messages as the journal stores them.
 *
 * A row's sends are a run of records.  Numbers are big-endian, and "sized"
 * means a u32 length, all ones for absent, and that many bytes:
 *
 * 	u32 topic, u8 flags, sized key, sized ordering key,
 * 	[u64 event time], [u64 delivery time],
 * 	u32 count, that many (sized name, sized value), sized payload
 *
 *-------------------------------------------------------------------------
 */
#include "store/record.h"

#define HAS_EVENT_TIME 0x01
#define HAS_DELIVER_AT 0x02
#define KEY_IS_BASE64 0x04
#define KNOWN_FLAGS 0x07

#define SIZED(bytes) (sizeof(uint32_t) + (bytes).len)

size_t
record_size(const Message *message)
{
	size_t size = 2 * sizeof(uint32_t) + 1 + SIZED(message->key) +
				  SIZED(message->ordering_key) + SIZED(message->payload);

	size += (message->event_time ? sizeof(uint64_t) : 0) +
			(message->deliver_at ? sizeof(uint64_t) : 0);
	for (size_t i = 0; i < message->n_properties; i++)
		size += SIZED(message->properties[i].name) +
				SIZED(message->properties[i].value);
	return size;
}

void
record_put(ByteBuffer *buffer, uint32_t topic, const Message *message)
{
	buffer_put_u32(buffer, topic);
	buffer_put_u8(buffer, (message->event_time ? HAS_EVENT_TIME : 0) |
							  (message->deliver_at ? HAS_DELIVER_AT : 0) |
							  (message->key_is_base64 ? KEY_IS_BASE64 : 0));
	buffer_put_sized(buffer, message->key);
	buffer_put_sized(buffer, message->ordering_key);
	if (message->event_time)
		buffer_put_u64(buffer, message->event_time);
	if (message->deliver_at)
		buffer_put_u64(buffer, message->deliver_at);

	buffer_put_u32(buffer, message->n_properties);
	for (size_t i = 0; i < message->n_properties; i++)
	{
		buffer_put_sized(buffer, message->properties[i].name);
		buffer_put_sized(buffer, message->properties[i].value);
	}
	buffer_put_sized(buffer, message->payload);
}

bool
record_take(ByteReader *reader, uint32_t *topic, Message *message,
			ByteBuffer *scratch)
{
	uint8_t flags;

	if (reader->failed || reader->rest.len == 0)
		return false;

	*topic = reader_u32(reader);
	flags = reader_u8(reader);
	reader->failed |= (flags & ~KNOWN_FLAGS) != 0;
	message->key_is_base64 = (flags & KEY_IS_BASE64) != 0;
	message->key = reader_sized(reader);
	message->ordering_key = reader_sized(reader);
	message->event_time = flags & HAS_EVENT_TIME ? reader_u64(reader) : 0;
	message->deliver_at = flags & HAS_DELIVER_AT ? reader_u64(reader) : 0;

	scratch->len = 0;
	message->n_properties = reader_u32(reader);
	for (size_t i = 0; i < message->n_properties && !reader->failed; i++)
	{
		Property property;

		property.name = reader_sized(reader);
		property.value = reader_sized(reader);
		reader->failed |=
			property.name.data == NULL || property.value.data == NULL;
		buffer_put(scratch, &property, sizeof(property));
	}
	message->properties = (const Property *) scratch->data;
	message->payload = reader_sized(reader);
	return !reader->failed;
}
