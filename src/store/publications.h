/*-------------------------------------------------------------------------
 *
 * publications.h
 *	  Published tables, and the changes that they have missed.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_PUBLICATIONS_H
#define STORE_PUBLICATIONS_H

#include "utils/uuid.h"

#include "store/layout.h"
#include "store/tables.h"

typedef enum EventFormat
{
	FORMAT_JSON,
	FORMAT_AVRO,
	FORMAT_DEBEZIUM,
	FORMAT_ROW,
	N_EVENT_FORMATS
} EventFormat;

extern const char *const event_format_names[N_EVENT_FORMATS];

typedef struct TablePublication
{
	Oid relation;
	pg_uuid_t server;
	Oid owner;
	const char *topic; /* UTF-8 */
	EventFormat format;
	bool has_tombstones;

	List *key; /* the names of its columns */
	bool follows_primary_key;
	Layout layout;
	int last_column_id;
	bool follows_new_columns;
	int64 truncated_at; /* Unix microseconds, or 0 */

	/* Of its snapshots. */
	int64 rows_sent;
	pg_uuid_t
		chunks[2];	   /* the transactions of the last but one, and the last */
	const char *error; /* why the last has failed; or NULL */
} TablePublication;

/* False before the extension is updated. */
extern bool publications_exist(void);

/* This grows whenever a definition may have changed. */
extern uint64 publications_change_count(void);

/* NULL if there is none. */
extern TablePublication *publication_read(Oid relation);

/* That of the table, or of one that it is a partition of. */
extern TablePublication *publication_covering(Oid relation);
extern List *publications_read_all(void);

/* Before reading one that is to be written, or its ranges. */
extern void publication_lock(Oid relation);

extern void publication_write(const TablePublication *publication);
/* For when only what is of its snapshots has changed. */
extern void publication_write_progress(const TablePublication *publication);
extern void publication_delete(Oid relation);
extern void publications_move(const pg_uuid_t *from, const pg_uuid_t *to);

/*
 * A gap says that changes have gone unsent, and why.  Adding one needs no lock,
 * and does nothing if there is one.
 */
extern void gap_add(Oid relation, const char *reason);
extern char *gap_reason(Oid relation);
extern void gaps_delete(Oid relation);

/* For the tables whose first column is the published relation. */
extern void publication_scan(TableScan *scan, TableId table, LOCKMODE mode,
							 Oid relation);

#endif /* STORE_PUBLICATIONS_H */
