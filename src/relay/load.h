/*-------------------------------------------------------------------------
 *
 * load.h
 *	  The journal rows that one delivery carries.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_LOAD_H
#define RELAY_LOAD_H

#include "access/xlogdefs.h"
#include "storage/fd.h"

#include "errors.h"
#include "store/journal.h"

typedef struct Load
{
	MemoryContext memory; /* holds the load itself too */
	List *rows;			  /* JournalRows, in order */
	pg_uuid_t *ids;
	int64 n_messages;
	int64 n_bytes;
	XLogRecPtr durable_at;
	bool unbatched;

	/* For one that is to be staged: its parts, in its session's file. */
	bool is_uncommitted;
	File spill;
	const int64 *part_ends;
} Load;

/* An outbox, as a session describes it to the relay. */
typedef struct Draft
{
	List *topics;
	int64 n_messages;
	Bytes acks;
	Bytes sends;
	const char *spill_path;
	const int64 *part_ends;
	int32 n_parts;
} Draft;

typedef struct Refusal
{
	const JournalRow *row; /* NULL if any message may be at fault */
	Failure failure;
} Refusal;

extern Load *load_create(void);

/* Add the scan's current row, whose header and topics are in "row". */
extern void load_add_row(Load *load, const TableScan *scan,
						 const JournalRow *row);
extern bool load_is_full(const Load *load);

/* To be called after the last row. */
extern void load_seal(Load *load);

/* A session puts a draft in its request, and the relay makes a load of that. */
extern void draft_put(ByteBuffer *buffer, const Draft *draft);
extern Load *load_from_draft(const pg_uuid_t *id, Bytes draft);

/* Returns false if it has to wait.  A part that is gone is absent. */
extern bool load_read_part(const Load *load, const JournalRow *row, int32 part,
						   Bytes *sends);

/* Make a draft's remaining parts unreadable. */
extern void load_close_spill(Load *load);

extern Bytes load_ids(const Load *load);
extern uint64 load_ttl_ms(const Load *load);
extern uint64 load_least_ttl_ms(void);
extern void load_free(Load *load);

#endif /* RELAY_LOAD_H */
