/*-------------------------------------------------------------------------
 *
 * commit_group.h
 *	  The journal rows that are delivered together.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_COMMIT_GROUP_H
#define RELAY_SEND_COMMIT_GROUP_H

#include "access/xlogdefs.h"
#include "storage/fd.h"

#include "errors.h"
#include "relay/send/repair.h"
#include "store/journal.h"

typedef struct CommitGroup
{
	MemoryContext memory; /* it contains this struct too */
	List *rows;			  /* JournalRows, in order */
	pg_uuid_t *ids;
	int64 n_messages;
	int64 n_bytes;
	XLogRecPtr durable_at; /* no row's commit record ends later */
	bool unbatched;		   /* so as to find the message that a topic refuses */

	/* See topic_order.c. */
	List *topics; /* that it has in use */
	TimestampTz taken_at;
	TimestampTz joined_at; /* when a row last joined its delivery; or 0 */
	bool is_heavy;
	bool is_full;
	int64 rate;	   /* of its slowest topic, if any has been throttled; or 0 */
	Failure delay; /* why its delivery takes long, if the SQLSTATE is set */

	Repair *repair; /* NULL unless only some partitions are to get the rows */

	/* For a stage: its parts, in its session's file. */
	bool is_uncommitted;
	File spill;
	const int64 *part_ends;
} CommitGroup;

/* Why a topic does not take a group. */
typedef struct Refusal
{
	const JournalRow *row; /* NULL if any message may be the cause */
	Failure failure;
} Refusal;

extern CommitGroup *commit_group_create(void);

/*
 * Copy the scan's current row, whose header and topics are in "row", into the
 * group's memory.  This also flushes its commit.
 */
extern JournalRow *commit_group_read_row(const CommitGroup *group,
										 const TableScan *scan,
										 const JournalRow *row);
extern void commit_group_add_row(CommitGroup *group, JournalRow *row);

/* To be called after the last row; and again if more have joined. */
extern void commit_group_seal(CommitGroup *group);

/*
 * Needs a transaction.  Of the rows with these ids, it has those that are still
 * in the journal and that no operator has to decide on, which may be none.
 */
extern CommitGroup *commit_group_for_repair(const pg_uuid_t *server, Bytes ids,
											Bytes receipts, Bytes partitions);

/* From the body of a REQUEST_STAGE. */
extern CommitGroup *commit_group_for_stage(const pg_uuid_t *id,
										   Bytes staged_outbox);

/* Returns false if it has to wait.  A part that is gone is absent. */
extern bool commit_group_read_part(const CommitGroup *group,
								   const JournalRow *row, int32 part,
								   Bytes *sends);

/* Make a stage's remaining parts unreadable. */
extern void commit_group_close_spill(CommitGroup *group);

/* A copy that lasts as long as the group. */
extern Bytes commit_group_keep(const CommitGroup *group, Bytes bytes);

extern Bytes commit_group_ids(const CommitGroup *group);
extern void commit_group_free(CommitGroup *group);

static inline const JournalRow *
commit_group_first_row(const CommitGroup *group)
{
	return linitial(group->rows);
}

static inline const JournalRow *
commit_group_last_row(const CommitGroup *group)
{
	return llast(group->rows);
}

/* A row that has a stage is alone in its group.  0 if there can be none. */
static inline uint64
commit_group_ticket(const CommitGroup *group)
{
	return list_length(group->rows) == 1 ? commit_group_first_row(group)->ticket
										 : 0;
}

#endif /* RELAY_SEND_COMMIT_GROUP_H */
