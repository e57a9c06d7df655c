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
} Load;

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

extern Bytes load_ids(const Load *load);
extern uint64 load_ttl_ms(const Load *load);
extern void load_free(Load *load);

#endif /* RELAY_LOAD_H */
