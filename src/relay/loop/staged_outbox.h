/*-------------------------------------------------------------------------
 *
 * staged_outbox.h
 *	  The body of a REQUEST_STAGE: an outbox, as its session describes it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_LOOP_STAGED_OUTBOX_H
#define RELAY_LOOP_STAGED_OUTBOX_H

#include "nodes/pg_list.h"

#include "wire/bytes.h"

typedef struct StagedOutbox
{
	List *topics;
	Bytes schemas; /* as in a journal row */
	int64 n_messages;
	Bytes acks;
	Bytes sends; /* those that are still in memory */

	/* The earlier sends, as parts of the session's temporary file. */
	const char *spill_path;
	const int64 *part_ends;
	int32 n_parts;
} StagedOutbox;

extern void staged_outbox_put(ByteBuffer *buffer, const StagedOutbox *outbox);

/* The result is a copy, in the current memory context. */
extern StagedOutbox staged_outbox_read(Bytes body);

#endif /* RELAY_LOOP_STAGED_OUTBOX_H */
