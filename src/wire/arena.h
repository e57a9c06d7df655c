/*-------------------------------------------------------------------------
 *
 * arena.h
 *	  Many small allocations that are released together.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_ARENA_H
#define WIRE_ARENA_H

#include "wire/bytes.h"

/* All zeroes is an empty one. */
typedef struct Arena
{
	struct ArenaBlock *blocks; /* the first is being filled */
	size_t size;			   /* memory held */
} Arena;

/* The memory is not zeroed, and not NULL even for size 0. */
extern void *arena_alloc(Arena *arena, size_t size);
extern Bytes arena_copy(Arena *arena, Bytes bytes);

/* Forget the contents, but keep a block so that reuse needs no malloc. */
extern void arena_reset(Arena *arena);
extern void arena_free(Arena *arena);

#endif /* WIRE_ARENA_H */
