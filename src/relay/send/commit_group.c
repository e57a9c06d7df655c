/*-------------------------------------------------------------------------
 *
 * commit_group.c
 *	  The journal rows that are delivered together.
 *
 * A row's parts stay in the table until the publisher gets to them, so a group
 * takes little memory whatever the size of its transactions.  A stage has a
 * group too, of one row that is not yet in the journal.  Its parts stay in its
 * session's temporary file.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>

#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "relay/loop/loop.h"
#include "relay/loop/staged_outbox.h"
#include "relay/loop/wal_wait.h"
#include "relay/send/commit_group.h"
#include "store/blocked.h"
#include "store/record.h"

/* A group is full once it has reached either of these. */
#define FULL_ROWS 10000
#define FULL_BYTES (8 * 1024 * 1024)

CommitGroup *
commit_group_create(void)
{
	MemoryContext memory = AllocSetContextCreate(
		TopMemoryContext, "pg_pulsar commit group", ALLOCSET_DEFAULT_SIZES);
	CommitGroup *group = MemoryContextAllocZero(memory, sizeof(CommitGroup));

	group->memory = memory;
	return group;
}

JournalRow *
commit_group_read_row(const CommitGroup *group, const TableScan *scan,
					  const JournalRow *row)
{
	MemoryContext caller = MemoryContextSwitchTo(group->memory);
	JournalRow *copy = palloc(sizeof(JournalRow));
	ListCell *cell;

	*copy = *row;
	copy->topics = NIL;
	foreach(cell, row->topics)
		copy->topics = lappend(copy->topics, pstrdup(lfirst(cell)));
	journal_get_acks(scan, copy);
	journal_get_sends(scan, copy);
	MemoryContextSwitchTo(caller);

	wal_flush_commit(scan_row_xmin(scan));
	return copy;
}

void
commit_group_add_row(CommitGroup *group, JournalRow *row)
{
	MemoryContext caller = MemoryContextSwitchTo(group->memory);

	Assert(group->rows == NIL || commit_group_last_row(group)->order_number <
									 row->order_number); /* I2 */
	group->rows = lappend(group->rows, row);
	group->n_messages += row->n_messages;
	group->n_bytes += row->n_bytes;
	group->is_full |=
		list_length(group->rows) >= FULL_ROWS || group->n_bytes >= FULL_BYTES;
	MemoryContextSwitchTo(caller);
}

void
commit_group_seal(CommitGroup *group)
{
	ListCell *cell;

	if (group->ids != NULL)
		pfree(group->ids);
	group->ids = MemoryContextAlloc(
		group->memory, sizeof(pg_uuid_t) * list_length(group->rows));
	foreach(cell, group->rows)
		group->ids[foreach_current_index(cell)] =
			((JournalRow *) lfirst(cell))->id;
	group->durable_at = wal_flushed_lsn();
}

CommitGroup *
commit_group_for_repair(const pg_uuid_t *server, Bytes ids, Bytes receipts,
						Bytes partitions)
{
	CommitGroup *group = commit_group_create();
	MemoryContext caller = MemoryContextSwitchTo(group->memory);

	group->repair = repair_create(receipts, partitions);
	MemoryContextSwitchTo(caller);

	/* The first delivery may have got past a size limit only that way. */
	group->unbatched = true;
	for (size_t offset = 0; partitions.len > 0 && offset < ids.len;
		 offset += UUID_LEN)
	{
		TableScan scan;
		JournalRow row;

		journal_scan_by_id(&scan, AccessShareLock,
						   (const pg_uuid_t *) (ids.data + offset), server);
		if (scan_next(&scan))
		{
			journal_get_header(&scan, &row);
			journal_get_topics(&scan, &row);
			if (!doubt_outlasts_witness(&row))
				commit_group_add_row(group,
									 commit_group_read_row(group, &scan, &row));
		}
		scan_end(&scan);
	}
	commit_group_seal(group);
	return group;
}

CommitGroup *
commit_group_for_stage(const pg_uuid_t *id, Bytes staged_outbox)
{
	CommitGroup *group = commit_group_create();
	MemoryContext caller = MemoryContextSwitchTo(group->memory);
	StagedOutbox outbox = staged_outbox_read(staged_outbox);
	JournalRow *row = palloc(sizeof(JournalRow));

	*row = (JournalRow){.id = *id,
						.format = JOURNAL_FORMAT,
						.n_messages = outbox.n_messages,
						.n_parts = outbox.n_parts,
						.topics = outbox.topics,
						.schemas = outbox.schemas,
						.acks = outbox.acks,
						.sends = outbox.sends};
	group->is_uncommitted = true;
	group->rows = list_make1(row);
	group->ids = &row->id;
	group->n_messages = row->n_messages;
	group->n_bytes = staged_outbox.len;
	if (row->n_parts > 0)
	{
		group->part_ends = outbox.part_ends;
		group->n_bytes += group->part_ends[row->n_parts - 1];
		group->spill =
			PathNameOpenFile(outbox.spill_path, O_RDONLY | PG_BINARY);
	}
	row->n_bytes = group->n_bytes;
	MemoryContextSwitchTo(caller);
	return group;
}

/*
 * A session that has stopped waiting may be overwriting its file.  But then it
 * has given up its ticket, and whatever we stage is aborted.
 */
static Bytes
read_spilled_part(const CommitGroup *group, int32 part)
{
	int64 start = part > 0 ? group->part_ends[part - 1] : 0;
	int len = group->part_ends[part] - start;
	char *data = palloc(len);

	if (group->spill <= 0 || FileRead(group->spill, data, len, start,
									  WAIT_EVENT_BUFFILE_READ) != len)
		return (Bytes){0};
	return (Bytes){(uint8_t *) data, len};
}

bool
commit_group_read_part(const CommitGroup *group, const JournalRow *row,
					   int32 part, Bytes *sends)
{
	MemoryContext caller = CurrentMemoryContext;

	if (group->is_uncommitted)
	{
		*sends = read_spilled_part(group, part);
		return true;
	}
	if (!loop_begin_xact() || !tables_exist())
		return false;
	MemoryContextSwitchTo(caller);
	*sends = journal_read_part(row, part);
	return true;
}

void
commit_group_close_spill(CommitGroup *group)
{
	if (group->spill > 0)
		FileClose(group->spill);
	group->spill = 0;
}

Bytes
commit_group_keep(const CommitGroup *group, Bytes bytes)
{
	return (Bytes){memcpy(MemoryContextAlloc(group->memory, bytes.len),
						  bytes.data, bytes.len),
				   bytes.len};
}

Bytes
commit_group_ids(const CommitGroup *group)
{
	return (Bytes){group->ids->data,
				   sizeof(pg_uuid_t) * list_length(group->rows)};
}

void
commit_group_free(CommitGroup *group)
{
	commit_group_close_spill(group);
	MemoryContextDelete(group->memory);
}
