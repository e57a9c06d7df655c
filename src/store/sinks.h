/*-------------------------------------------------------------------------
 *
 * sinks.h
 *	  The definitions of sinks, and what they have learned of their sources.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_SINKS_H
#define STORE_SINKS_H

#include "errors.h"
#include "store/layout.h"
#include "store/tables.h"

typedef enum SinkMode
{
	SINK_MIRROR,
	SINK_UPSERT,
	SINK_APPEND,
	N_SINK_MODES
} SinkMode;

typedef enum OnNewColumn
{
	NEW_COLUMN_STOP,
	NEW_COLUMN_ADD,
	NEW_COLUMN_IGNORE,
	N_NEW_COLUMN_ACTIONS
} OnNewColumn;

extern const char *const sink_mode_names[N_SINK_MODES];
extern const char *const new_column_action_names[N_NEW_COLUMN_ACTIONS];

/* The rest of it is a ConsumerDef with an empty handler. */
typedef struct Sink
{
	pg_uuid_t subscription;
	Oid relation; /* InvalidOid once that has been dropped */
	SinkMode mode;
	List *key; /* NIL for the primary key */
	OnNewColumn on_new_column;
	int64 created_at; /* Unix microseconds */

	/* The latest that any event has had. */
	int64 truncated_at;
	Layout layout;

	/* It is stopped for as long as its table lacks this column; or "". */
	const char *awaited_column;
	const char *stop_reason;
} Sink;

/* NULL if there is none. */
extern Sink *sink_read(const pg_uuid_t *subscription);

/* Writing takes ExclusiveLock, and applying rows ShareLock. */
extern void sink_lock(const pg_uuid_t *subscription, LOCKMODE mode);
extern void sink_write(const Sink *sink);
extern void sink_delete(const pg_uuid_t *subscription);

/* A dump could not restore an OID that has no name. */
extern void sinks_forget_table(Oid relation);

/* The names of its key's columns; NIL for appending.  Raises an error for none.
 */
extern List *sink_key(const Sink *sink, Relation table);

/* Returns its table; or InvalidOid if it cannot run, and "failure" says why. */
extern Oid sink_check(const pg_uuid_t *subscription, Oid role,
					  Failure *failure);

#endif /* STORE_SINKS_H */
