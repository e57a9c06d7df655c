/*-------------------------------------------------------------------------
 *
 * message_id.h
 *	  The identity of a received message, as text and as journal bytes.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_MESSAGE_ID_H
#define STORE_MESSAGE_ID_H

#include "wire/message.h"

#define NOT_PARTITIONED (-1)

/*
 * A rebuilt broker reuses positions; the publish time tells its messages from
 * the old ones.  There is no padding, so that ids can be hashed and compared
 * as bytes.
 */
typedef struct MessageId
{
	uint8_t subscription[16];
	Position position;
	uint64_t publish_time;
	int32_t partition;
	uint32_t batch_index;
} MessageId;

/* In the id of a redriven letter.  No broker reaches it, and so no floor. */
#define REDRIVEN_LEDGER INT64_MAX

static inline bool
message_id_is_redriven(const MessageId *id)
{
	return id->position.ledger == REDRIVEN_LEDGER;
}

/*
 * Under a pattern, an id has the number of a match in place of its partition;
 * see store/matches.c.  No topic has that many partitions.  A redriven letter,
 * which has no partition, keeps that number as its batch index.
 */
#define FIRST_MATCH 1000000
#define NO_MATCH 0

static inline int32_t
message_id_match(const MessageId *id)
{
	int32_t number =
		message_id_is_redriven(id) ? (int32_t) id->batch_index : id->partition;

	return number >= FIRST_MATCH ? number : NO_MATCH;
}

#define MESSAGE_ID_TEXT_SIZE 128
#define MESSAGE_ID_STORED_SIZE 48

extern void message_id_format(const MessageId *id,
							  char text[MESSAGE_ID_TEXT_SIZE]);
extern bool message_id_parse(Bytes text, MessageId *id);

extern void message_id_put(ByteBuffer *buffer, const MessageId *id);
/* Returns false at the end, or if what is left is too short. */
extern bool message_id_take(ByteReader *reader, MessageId *id);

#endif /* STORE_MESSAGE_ID_H */
