/*-------------------------------------------------------------------------
 *
 * chunks.h
 *	  Putting together a message that was too large for one frame.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_CHUNKS_H
#define WIRE_CHUNKS_H

#include "wire/frame.h"

#define REMEMBERED_ASSEMBLIES 8

/* The fault of a message that its producer gave up, or that was trimmed. */
#define MISSING_CHUNKS "some of its chunks are missing"

/* One message's chunks so far. */
typedef struct Assembly
{
	struct Assembly *next;
	ByteBuffer identity;
	ByteBuffer payload;
	ByteBuffer positions; /* an ascending array of Position */
	uint64_t publish_time;
	int32_t n_chunks;
	int32_t n_joined;
	int idle_sweeps;
	const char *fault; /* why it will never be whole, or NULL */
} Assembly;

/* All zeroes but for "max_size" is an empty one. */
typedef struct Assembler
{
	size_t max_size;   /* of one message */
	Assembly *pending; /* the longest idle first */
	struct
	{
		ByteBuffer identity;
		Position end;
	} finished[REMEMBERED_ASSEMBLIES];
	size_t n_finished;
} Assembler;

extern bool entry_is_chunk(const OpenedEntry *entry);

/* Is this a second copy of a chunk, from a message that was already whole? */
extern bool assembler_is_repeat(const Assembler *assembler, Position position,
								const OpenedEntry *chunk);

/* If that was its last chunk, the message is returned, whole or faulty. */
extern Assembly *assembler_add(Assembler *assembler, Position position,
							   const OpenedEntry *chunk);

/*
 * Age the incomplete messages: a period has passed in which chunks could have
 * come.
 */
extern void assembler_sweep(Assembler *assembler);

/* Give up on a message, if one has waited too long or memory is short. */
extern Assembly *assembler_evict(Assembler *assembler);

extern void assembler_free(Assembler *assembler);
extern void assembly_free(Assembly *assembly);

#endif /* WIRE_CHUNKS_H */
