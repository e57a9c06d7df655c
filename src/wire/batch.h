/*-------------------------------------------------------------------------
 *
 * batch.h
 *	  The messages in an entry: one alone, or a batch.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_BATCH_H
#define WIRE_BATCH_H

#include "wire/frame.h"

/* At least the size that the message has as a member of a batch. */
extern size_t batch_member_size(const Message *message);

/* Append a member; "scratch" holds nothing of value afterwards. */
extern void batch_put(ByteBuffer *batch, const Message *message,
					  uint64_t sequence_id, Arena *scratch);

/*
 * Take a member off a batch, or return false if it is malformed.  The payload
 * stays where it was; the rest is put in the arena, within "limit".
 */
extern bool batch_take(ByteReader *batch, Arena *arena, size_t limit,
					   Message *message, bool *compacted_out);

typedef struct Contents
{
	uint32_t n_messages;
	Message *messages;
	bool *compacted_out; /* for each */
} Contents;

/*
 * Inflate an entry, to no more than "max_size", and split it.  The contents
 * point into the arena and the entry's metadata.  Returns what is wrong, or
 * NULL.
 */
extern const char *batch_unpack(const OpenedEntry *entry, size_t max_size,
								Arena *arena, Contents *contents);

#endif /* WIRE_BATCH_H */
