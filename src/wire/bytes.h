/*-------------------------------------------------------------------------
 *
 * bytes.h
 *	  Memory, byte strings, and big-endian writing and reading.
 *
 * Code that runs inside libuv's callbacks may not raise an ERROR, so it
 * cannot use palloc or StringInfo.  It uses these instead.  Those that each
 * message needs many times are inline.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_BYTES_H
#define WIRE_BYTES_H

#include <arpa/inet.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define ABSENT_LENGTH UINT32_MAX

/*
 * Allocation never returns NULL: it calls the out-of-memory handler, which
 * must not return.  Release with free().  Sizes that come from outside are
 * checked against a limit before they get here.
 */
extern void wire_set_out_of_memory_handler(void (*handler)(size_t size));
extern void *wire_alloc0(size_t size);
extern void *wire_realloc(void *pointer, size_t size);
extern char *wire_strdup(const char *string);

/* Borrowed bytes.  NULL data means "absent", which differs from empty. */
typedef struct Bytes
{
	const uint8_t *data;
	size_t len;
} Bytes;

extern Bytes bytes_from_string(const char *string);
extern bool bytes_equal(Bytes a, Bytes b);

/* A growing buffer; all zeroes is an empty one. */
typedef struct ByteBuffer
{
	uint8_t *data;
	size_t len;
	size_t capacity;
} ByteBuffer;

/* Make room for "len" more bytes, which it lacks. */
extern void buffer_enlarge(ByteBuffer *buffer, size_t len);
/* Overwrite four bytes that are already there. */
extern void buffer_set_u32(ByteBuffer *buffer, size_t offset, uint32_t value);
/* The contents, never absent, until the buffer next changes. */
extern Bytes buffer_bytes(const ByteBuffer *buffer);
/* Remove the first "len" bytes. */
extern void buffer_discard(ByteBuffer *buffer, size_t len);
extern void buffer_free(ByteBuffer *buffer);

/* Lengthen by "len" bytes, for the caller to fill in. */
static inline uint8_t *
buffer_extend(ByteBuffer *buffer, size_t len)
{
	if (buffer->data == NULL || len > buffer->capacity - buffer->len)
		buffer_enlarge(buffer, len);
	buffer->len += len;
	return buffer->data + buffer->len - len;
}

static inline void
buffer_put(ByteBuffer *buffer, const void *data, size_t len)
{
	uint8_t *target = buffer_extend(buffer, len);

	if (len > 0)
		memcpy(target, data, len);
}

static inline void
buffer_put_u8(ByteBuffer *buffer, uint8_t value)
{
	*buffer_extend(buffer, 1) = value;
}

static inline void
buffer_put_u32(ByteBuffer *buffer, uint32_t value)
{
	value = htonl(value);
	buffer_put(buffer, &value, sizeof(value));
}

static inline void
buffer_put_u64(ByteBuffer *buffer, uint64_t value)
{
	buffer_put_u32(buffer, value >> 32);
	buffer_put_u32(buffer, (uint32_t) value);
}

/* A u32 length and the bytes; or ABSENT_LENGTH. */
static inline void
buffer_put_sized(ByteBuffer *buffer, Bytes bytes)
{
	buffer_put_u32(buffer, bytes.data ? bytes.len : ABSENT_LENGTH);
	if (bytes.data)
		buffer_put(buffer, bytes.data, bytes.len);
}

static inline void
buffer_assign(ByteBuffer *buffer, Bytes bytes)
{
	buffer->len = 0;
	buffer_put(buffer, bytes.data, bytes.len);
}

/*
 * A cursor over untrusted bytes.  Reading past the end sets "failed" for good
 * and yields zeroes, so a parser may check once, when it is done.
 */
typedef struct ByteReader
{
	Bytes rest;
	bool failed;
} ByteReader;

static inline Bytes
reader_take(ByteReader *reader, size_t len)
{
	Bytes taken = {reader->rest.data, len};

	if (reader->failed || len > reader->rest.len)
	{
		reader->failed = true;
		reader->rest.len = 0;
		return (Bytes){0};
	}
	if (len > 0)
	{
		reader->rest.data += len;
		reader->rest.len -= len;
	}
	return taken;
}

static inline void
reader_copy(ByteReader *reader, void *target, size_t len)
{
	Bytes bytes = reader_take(reader, len);

	if (bytes.len > 0)
		memcpy(target, bytes.data, len);
	else
		memset(target, 0, len);
}

static inline uint8_t
reader_u8(ByteReader *reader)
{
	uint8_t value;

	reader_copy(reader, &value, sizeof(value));
	return value;
}

static inline uint32_t
reader_u32(ByteReader *reader)
{
	uint32_t value;

	reader_copy(reader, &value, sizeof(value));
	return ntohl(value);
}

static inline uint64_t
reader_u64(ByteReader *reader)
{
	uint64_t high = reader_u32(reader);
	uint64_t low = reader_u32(reader);

	return reader->failed ? 0 : high << 32 | low;
}

static inline Bytes
reader_sized(ByteReader *reader)
{
	uint32_t len = reader_u32(reader);

	return len == ABSENT_LENGTH ? (Bytes){0} : reader_take(reader, len);
}

#endif /* WIRE_BYTES_H */
