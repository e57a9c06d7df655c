/*-------------------------------------------------------------------------
 *
 * group_reader.h
 *	  Reading a commit group's messages, in the order in which they are sent.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_GROUP_READER_H
#define RELAY_SEND_GROUP_READER_H

#include "relay/send/commit_group.h"

typedef struct GroupReader GroupReader;

typedef struct GroupMessage
{
	int row_number;
	uint64 index; /* in that row */
	uint32 topic_number;
	size_t size; /* of its record */
	Message message;
} GroupMessage;

typedef enum GroupRead
{
	GROUP_MESSAGE,
	GROUP_END,
	GROUP_WAIT,		 /* for a lock on the table of parts */
	GROUP_UNREADABLE /* only the row's number is set */
} GroupRead;

/* Like record_take(), and a topic that the row lacks is malformed too. */
extern bool row_take_message(ByteReader *records, const JournalRow *row,
							 uint32 *topic_number, Message *message,
							 ByteBuffer *scratch);

/* It lives in the group's memory, and needs no freeing of its own. */
extern GroupReader *group_reader_create(const CommitGroup *group, bool by_key);

/* The message lasts until the next call.  For "scratch", see record_take(). */
extern GroupRead group_reader_next(GroupReader *reader, GroupMessage *next,
								   ByteBuffer *scratch);

#endif /* RELAY_SEND_GROUP_READER_H */
