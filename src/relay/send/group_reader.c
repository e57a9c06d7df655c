/*-------------------------------------------------------------------------
 *
 * group_reader.c
 *	  Reading a commit group's messages, in the order in which they are sent.
 *
 * That is the journal's order, for which one part at a time is in memory.  With
 * batching "by_key", a window of several parts or rows is read first, and its
 * messages then come key by key, so that the producers can batch neighbours.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "relay/send/group_reader.h"
#include "relay/send/key_runs.h"
#include "store/record.h"

/* A window ends with the part in which it reaches either of these. */
#define WINDOW_BYTES (16 * 1024 * 1024)
#define WINDOW_MESSAGES 100000

/* A message that is in the window. */
typedef struct Gathered
{
	Bytes record;
	int row_number;
	uint64 index;
} Gathered;

struct GroupReader
{
	const CommitGroup *group;
	bool by_key;
	MemoryContext memory; /* for the parts in use, and the window */

	/* The next in the journal's order. */
	int row_number;
	int32 next_part;
	uint64 next_index;
	ByteReader records;

	KeyRuns *window; /* or NULL */
	bool window_is_full;
	int64 window_bytes;
	int window_messages;
};

bool
row_take_message(ByteReader *records, const JournalRow *row,
				 uint32 *topic_number, Message *message, ByteBuffer *scratch)
{
	if (!record_take(records, topic_number, message, scratch))
		return false;
	records->failed = *topic_number >= list_length(row->topics);
	return !records->failed;
}

GroupReader *
group_reader_create(const CommitGroup *group, bool by_key)
{
	GroupReader *reader =
		MemoryContextAllocZero(group->memory, sizeof(GroupReader));

	reader->group = group;
	reader->by_key = by_key;
	reader->memory = AllocSetContextCreate(group->memory, "pg_pulsar parts",
										   ALLOCSET_START_SMALL_SIZES);
	return reader;
}

/* Step to the next part, or row.  Returns false if it has to wait. */
static bool
next_records(GroupReader *reader, const JournalRow *row)
{
	MemoryContext caller;
	bool was_read;

	if (!reader->by_key)
		MemoryContextReset(reader->memory);
	if (reader->next_part > row->n_parts)
	{
		reader->row_number++;
		reader->next_part = 0;
		reader->next_index = 0;
		return true;
	}
	if (reader->next_part == row->n_parts)
	{
		reader->records.rest = row->sends;
		reader->next_part++;
		return true;
	}

	caller = MemoryContextSwitchTo(reader->memory);
	was_read = commit_group_read_part(reader->group, row, reader->next_part,
									  &reader->records.rest);
	MemoryContextSwitchTo(caller);
	if (!was_read)
		return false;
	reader->next_part++;
	reader->records.failed = reader->records.rest.data == NULL;
	return true;
}

static GroupRead
next_in_journal(GroupReader *reader, GroupMessage *next, ByteBuffer *scratch)
{
	while (reader->row_number < list_length(reader->group->rows))
	{
		const JournalRow *row =
			list_nth(reader->group->rows, reader->row_number);
		size_t n_left = reader->records.rest.len;

		next->row_number = reader->row_number;
		if (row_take_message(&reader->records, row, &next->topic_number,
							 &next->message, scratch))
		{
			next->index = reader->next_index++;
			next->size = n_left - reader->records.rest.len;
			return GROUP_MESSAGE;
		}
		if (reader->records.failed)
			return GROUP_UNREADABLE;
		if (!next_records(reader, row))
			return GROUP_WAIT;
	}
	return GROUP_END;
}

static void
gather(GroupReader *reader, const GroupMessage *next)
{
	MemoryContext caller = MemoryContextSwitchTo(reader->memory);
	Gathered *gathered = palloc(sizeof(Gathered));

	*gathered = (Gathered){{reader->records.rest.data - next->size, next->size},
						   next->row_number,
						   next->index};
	if (reader->window == NULL)
		reader->window = key_runs_create();
	key_runs_add(reader->window, &next->message, gathered);
	MemoryContextSwitchTo(caller);

	reader->window_bytes += (int64) next->size;
	reader->window_messages++;
	reader->window_is_full = reader->records.rest.len == 0 &&
							 (reader->window_bytes >= WINDOW_BYTES ||
							  reader->window_messages >= WINDOW_MESSAGES);
}

static void
empty_window(GroupReader *reader)
{
	MemoryContextReset(reader->memory);
	reader->window = NULL;
	reader->window_is_full = false;
	reader->window_bytes = reader->window_messages = 0;
}

static GroupRead
next_by_key(GroupReader *reader, GroupMessage *next, ByteBuffer *scratch)
{
	const Gathered *gathered;

	while (!reader->window_is_full ||
		   (gathered = key_runs_next(reader->window)) == NULL)
	{
		GroupRead result;

		if (reader->window_is_full)
			empty_window(reader);
		if ((result = next_in_journal(reader, next, scratch)) == GROUP_MESSAGE)
			gather(reader, next);
		else if (result == GROUP_END && reader->window != NULL)
			reader->window_is_full = true;
		else
			return result;
	}

	*next = (GroupMessage){gathered->row_number, gathered->index,
						   .size = gathered->record.len};
	(void) record_take(&(ByteReader){gathered->record}, &next->topic_number,
					   &next->message, scratch);
	return GROUP_MESSAGE;
}

GroupRead
group_reader_next(GroupReader *reader, GroupMessage *next, ByteBuffer *scratch)
{
	return reader->by_key ? next_by_key(reader, next, scratch)
						  : next_in_journal(reader, next, scratch);
}
