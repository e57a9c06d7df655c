/*-------------------------------------------------------------------------
 *
 * bytes.c
 *	  Memory, byte strings, and big-endian writing and reading.
 *
 *-------------------------------------------------------------------------
 */
#include <stdlib.h>
#include <string.h>

#include "wire/assertions.h"
#include "wire/bytes.h"

#define MIN_BUFFER_CAPACITY 256

static void (*out_of_memory)(size_t size);

void
wire_set_out_of_memory_handler(void (*handler)(size_t size))
{
	out_of_memory = handler;
}

void *
wire_alloc0(size_t size)
{
	return memset(wire_realloc(NULL, size), 0, size);
}

void *
wire_realloc(void *pointer, size_t size)
{
	/* For size 0, realloc() may return NULL without having failed. */
	void *result = realloc(pointer, size > 0 ? size : 1);

	if (result == NULL)
	{
		out_of_memory(size);
		__builtin_unreachable();
	}
	return result;
}

char *
wire_strdup(const char *string)
{
	size_t size = strlen(string) + 1;

	return memcpy(wire_realloc(NULL, size), string, size);
}

Bytes
bytes_from_string(const char *string)
{
	return (Bytes){(const uint8_t *) string, string ? strlen(string) : 0};
}

bool
bytes_equal(Bytes a, Bytes b)
{
	if (a.data == NULL || b.data == NULL)
		return a.data == b.data;
	return a.len == b.len && memcmp(a.data, b.data, a.len) == 0;
}

void
buffer_enlarge(ByteBuffer *buffer, size_t len)
{
	/* A sum that overflows becomes a request that cannot be met. */
	size_t needed = len > SIZE_MAX - buffer->len ? SIZE_MAX : buffer->len + len;
	size_t capacity = buffer->capacity * 2;

	if (capacity < MIN_BUFFER_CAPACITY)
		capacity = MIN_BUFFER_CAPACITY;
	if (capacity < needed)
		capacity = needed;
	buffer->data = wire_realloc(buffer->data, capacity);
	buffer->capacity = capacity;
}

void
buffer_set_u32(ByteBuffer *buffer, size_t offset, uint32_t value)
{
	Assert(offset + sizeof(value) <= buffer->len);

	value = htonl(value);
	memcpy(buffer->data + offset, &value, sizeof(value));
}

Bytes
buffer_bytes(const ByteBuffer *buffer)
{
	return buffer->data ? (Bytes){buffer->data, buffer->len}
						: bytes_from_string("");
}

void
buffer_discard(ByteBuffer *buffer, size_t len)
{
	Assert(len <= buffer->len);

	if (len == 0)
		return;
	buffer->len -= len;
	memmove(buffer->data, buffer->data + len, buffer->len);
}

void
buffer_free(ByteBuffer *buffer)
{
	free(buffer->data);
	*buffer = (ByteBuffer){0};
}
