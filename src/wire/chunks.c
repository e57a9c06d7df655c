/*-------------------------------------------------------------------------
 *
 * chunks.c
 *	  Putting together a message that was too large for one frame.
 *
 * A producer compresses such a message, slices it, and sends each slice as an
 * entry with the message's metadata, a common uuid, and its own index.  Chunks
 * come in order, but between those of other messages, and may come twice: the
 * broker redelivers, and a producer that reconnects sends some or all again.
 * The positions of all copies stay with the message, to be acknowledged with
 * it.
 *
 * Direct delivery sends a message that was cut off again whole, under a new
 * uuid but with the same tag.  So a tag, if there is one, identifies the
 * message.
 *
 *-------------------------------------------------------------------------
 */
#include <stdlib.h>
#include <string.h>

#include "wire/chunks.h"

#define MAX_IDLE_SWEEPS 6
#define MAX_PENDING_MESSAGES 1000
#define MAX_POSITIONS 100000

/* Pending chunks may fill this many messages of the largest size, and more. */
#define PENDING_FULL_MESSAGES 2
#define PENDING_ALLOWANCE (4 * 1024 * 1024)

bool
entry_is_chunk(const OpenedEntry *entry)
{
	return entry->metadata->num_chunks_from_msg > 1;
}

/* A tag is unique only together with its producer's name. */
static void
put_identity(ByteBuffer *identity, const Pb__MessageMetadata *metadata)
{
	if (metadata->has_pg_pulsar_tag)
	{
		buffer_put_sized(identity, proto_bytes(metadata->producer_name));
		buffer_put_sized(identity, proto_bytes(metadata->pg_pulsar_tag));
	}
	else
		buffer_put_sized(identity, proto_bytes(metadata->uuid));
}

static bool
belongs_to(const OpenedEntry *chunk, const ByteBuffer *identity)
{
	const Pb__MessageMetadata *metadata = chunk->metadata;
	ByteReader parts = {buffer_bytes(identity), false};
	Bytes first = reader_sized(&parts);

	if (!metadata->has_pg_pulsar_tag)
		return parts.rest.len == 0 &&
			   bytes_equal(first, proto_bytes(metadata->uuid));
	return parts.rest.len > 0 &&
		   bytes_equal(first, proto_bytes(metadata->producer_name)) &&
		   bytes_equal(reader_sized(&parts),
					   proto_bytes(metadata->pg_pulsar_tag));
}

bool
assembler_is_repeat(const Assembler *assembler, Position position,
					const OpenedEntry *chunk)
{
	/* A first chunk starts afresh: a restarted producer reuses its uuids. */
	if (chunk->metadata->chunk_id == 0)
		return false;
	for (const Assembly *other = assembler->pending; other; other = other->next)
	{
		if (belongs_to(chunk, &other->identity))
			return false;
	}
	for (size_t i = 0; i < REMEMBERED_ASSEMBLIES && i < assembler->n_finished;
		 i++)
	{
		if (belongs_to(chunk, &assembler->finished[i].identity) &&
			position_compare(position, assembler->finished[i].end) > 0)
			return true;
	}
	return false;
}

static void
remember_finished(Assembler *assembler, const Assembly *assembly, Position end)
{
	size_t slot = assembler->n_finished++ % REMEMBERED_ASSEMBLIES;

	buffer_assign(&assembler->finished[slot].identity,
				  buffer_bytes(&assembly->identity));
	assembler->finished[slot].end = end;
}

/* Take the chunk's message off the pending list, or begin it. */
static Assembly *
detach_assembly(Assembler *assembler, const OpenedEntry *chunk)
{
	Assembly **link = &assembler->pending;
	Assembly *assembly;

	while (*link != NULL && !belongs_to(chunk, &(*link)->identity))
		link = &(*link)->next;
	assembly = *link;
	if (assembly != NULL)
	{
		*link = assembly->next;
		assembly->next = NULL;
		return assembly;
	}
	assembly = wire_alloc0(sizeof(Assembly));
	put_identity(&assembly->identity, chunk->metadata);
	return assembly;
}

static void
append_assembly(Assembler *assembler, Assembly *assembly)
{
	Assembly **link = &assembler->pending;

	while (*link != NULL)
		link = &(*link)->next;
	*link = assembly;
}

/* Returns how many there are now. */
static size_t
add_position(Assembly *assembly, Position position)
{
	Position *positions = (Position *) assembly->positions.data;
	size_t count = assembly->positions.len / sizeof(Position);
	size_t slot = count;

	while (slot > 0 && position_compare(positions[slot - 1], position) > 0)
		slot--;
	if (slot > 0 && position_compare(positions[slot - 1], position) == 0)
		return count;

	buffer_extend(&assembly->positions, sizeof(Position));
	positions = (Position *) assembly->positions.data;
	memmove(&positions[slot + 1], &positions[slot],
			(count - slot) * sizeof(Position));
	positions[slot] = position;
	return count + 1;
}

static void
set_fault(Assembly *assembly, const char *fault)
{
	if (assembly->fault == NULL)
		assembly->fault = fault;
	buffer_free(&assembly->payload);
}

static void
join(Assembly *assembly, const OpenedEntry *chunk, size_t max_size)
{
	int32_t index = chunk->metadata->chunk_id;

	if (index == 0)
	{
		assembly->n_chunks = chunk->metadata->num_chunks_from_msg;
		assembly->n_joined = 0;
		assembly->payload.len = 0;
		assembly->fault = NULL;
	}
	if (assembly->fault != NULL || index < assembly->n_joined)
		return;

	if (index > assembly->n_joined ||
		chunk->metadata->num_chunks_from_msg != assembly->n_chunks)
		set_fault(assembly, MISSING_CHUNKS);
	else if (chunk->payload.len > max_size - assembly->payload.len)
		set_fault(assembly, "its chunks are larger than the size limit");
	else
	{
		buffer_put(&assembly->payload, chunk->payload.data, chunk->payload.len);
		assembly->n_joined++;
	}
}

Assembly *
assembler_add(Assembler *assembler, Position position, const OpenedEntry *chunk)
{
	const Pb__MessageMetadata *metadata = chunk->metadata;
	Assembly *assembly = detach_assembly(assembler, chunk);

	assembly->publish_time = metadata->publish_time;
	assembly->idle_sweeps = 0;
	join(assembly, chunk, assembler->max_size);

	if (add_position(assembly, position) >= MAX_POSITIONS)
		set_fault(assembly, "it has too many chunks");
	else if (metadata->chunk_id < metadata->num_chunks_from_msg - 1)
	{
		append_assembly(assembler, assembly);
		return NULL;
	}
	else if (assembly->n_joined != metadata->num_chunks_from_msg ||
			 assembly->payload.len != (size_t) metadata->total_chunk_msg_size)
		set_fault(assembly, MISSING_CHUNKS);

	if (assembly->fault == NULL)
		remember_finished(assembler, assembly, position);
	return assembly;
}

void
assembler_sweep(Assembler *assembler)
{
	for (Assembly *each = assembler->pending; each; each = each->next)
		each->idle_sweeps++;
}

static bool
is_overfull(const Assembler *assembler)
{
	size_t count = 0;
	size_t size = 0;

	for (const Assembly *each = assembler->pending; each; each = each->next)
	{
		count++;
		size += each->identity.len + each->payload.len + each->positions.len;
	}
	return count > MAX_PENDING_MESSAGES ||
		   (size > PENDING_ALLOWANCE &&
			(size - PENDING_ALLOWANCE) / PENDING_FULL_MESSAGES >
				assembler->max_size);
}

Assembly *
assembler_evict(Assembler *assembler)
{
	Assembly *oldest = assembler->pending;

	if (oldest == NULL)
		return NULL;
	if (oldest->idle_sweeps >= MAX_IDLE_SWEEPS)
		set_fault(oldest, MISSING_CHUNKS);
	else if (is_overfull(assembler))
		set_fault(oldest, "too many chunked messages are incomplete at once");
	else
		return NULL;
	assembler->pending = oldest->next;
	return oldest;
}

void
assembler_free(Assembler *assembler)
{
	while (assembler->pending != NULL)
	{
		Assembly *assembly = assembler->pending;

		assembler->pending = assembly->next;
		assembly_free(assembly);
	}
	for (size_t i = 0; i < REMEMBERED_ASSEMBLIES; i++)
		buffer_free(&assembler->finished[i].identity);
	assembler->n_finished = 0;
}

void
assembly_free(Assembly *assembly)
{
	buffer_free(&assembly->identity);
	buffer_free(&assembly->payload);
	buffer_free(&assembly->positions);
	free(assembly);
}
