/*-------------------------------------------------------------------------
 *
 * blocked.h
 *	  The transactions of one server that are blocked.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_BLOCKED_H
#define RELAY_SEND_BLOCKED_H

#include "utils/hsearch.h"

#include "errors.h"
#include "store/journal.h"

/* One that is blocked for a reason of its own, and not by an earlier one. */
typedef struct BlockedXact
{
	int64 order_number; /* the key */
	JournalRow row;		/* its id and topics */
	Failure failure;
	bool unbatched;
	bool is_explained;		 /* a transient failure is not, at first */
	bool is_reported;		 /* as blocking it; that takes longer still */
	bool retry_is_requested; /* by an operator, and has yet to happen */
	TimestampTz since;
	TimestampTz reportable_at; /* when a transient failure has recurred */
	TimestampTz retry_at;	   /* DT_NOEND during a retry */
	int retry_delay_ms;
} BlockedXact;

typedef struct BlockedSet
{
	MemoryContext memory;
	HTAB *by_number;
	List *xacts;		  /* the same BlockedXacts, as they were added */
	TimestampTz retry_at; /* no retry is due before that */
	bool has_changed;	  /* the reasons for waiting, since they were stored */
} BlockedSet;

extern void blocked_init(BlockedSet *set, MemoryContext memory);

/* Block a row, or put off the next retry of one that is blocked already. */
extern BlockedXact *blocked_add(BlockedSet *set, const JournalRow *row,
								const Failure *failure);

/* Needs a transaction.  Returns whether the row is in doubt. */
extern bool blocked_add_if_in_doubt(BlockedSet *set, const JournalRow *row);

extern BlockedXact *blocked_find(const BlockedSet *set, int64 order_number);
extern void blocked_remove(BlockedSet *set, BlockedXact *xact);

/* One whose retry is due; or NULL. */
extern BlockedXact *blocked_next_to_retry(BlockedSet *set);

extern void blocked_retry_now(BlockedSet *set, BlockedXact *xact);
extern void blocked_put_off_retry(BlockedSet *set, BlockedXact *xact);

/* For an operator, or a recovery that has deleted rows. */
extern void blocked_retry_all(BlockedSet *set);

/* Whether a retry may be due, or there is something to store. */
extern bool blocked_has_work(const BlockedSet *set);

/* Whether what is stored reflects every retry and discard that we know of. */
extern bool blocked_is_stored(const BlockedSet *set);

/* Why the earliest that has a reason is blocked, or NULL. */
extern const Failure *blocked_first_failure(const BlockedSet *set);

#endif /* RELAY_SEND_BLOCKED_H */
