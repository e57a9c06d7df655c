/*-------------------------------------------------------------------------
 *
 * record.h
 *	  Messages as the journal stores them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_RECORD_H
#define STORE_RECORD_H

#include "wire/message.h"

/* Stored with each journal row; covers its sends and its acks. */
#define JOURNAL_FORMAT 1

/*
 * The same, but a row's sends begin with a u64 for each of its topics, which
 * says how the messages were written; see store/schemas.h.  A topic is listed
 * once for each way.  In format 1 all are WRITTEN_AS_BYTES.
 */
#define JOURNAL_FORMAT_WITH_SCHEMAS 2

/* "topic" is an index into the journal row's topics. */
extern void record_put(ByteBuffer *buffer, uint32_t topic,
					   const Message *message);

/* What record_put() would add. */
extern size_t record_size(const Message *message);

/*
 * Returns false at the end, and also sets reader->failed if the bytes are
 * malformed.  The message's properties are laid out in "scratch".
 */
extern bool record_take(ByteReader *reader, uint32_t *topic, Message *message,
						ByteBuffer *scratch);

#endif /* STORE_RECORD_H */
