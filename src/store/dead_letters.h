/*-------------------------------------------------------------------------
 *
 * dead_letters.h
 *	  Messages that have used up their attempts.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_DEAD_LETTERS_H
#define STORE_DEAD_LETTERS_H

#include "utils/timestamp.h"

#include "store/message_id.h"
#include "store/tables.h"

typedef struct DeadLetter
{
	MessageId id;
	TimestampTz failed_at;
	int32 attempts;
	bool is_redriven;	/* and so has a new id */
	bool is_unreadable; /* so it has no payload, and cannot be redriven */
	const char *error;
	Bytes schema_version;
	Message message;
} DeadLetter;

extern void dead_letter_add(const DeadLetter *letter);

/* One that has not been redriven. */
extern bool dead_letter_exists(const MessageId *id);

/* Whether a redriven letter's id may still be claimed. */
extern bool dead_letter_is_offered(const MessageId *id);

extern void dead_letter_delete_redriven(const MessageId *id);

/* Begin a scan, which scan_next() drives. */
extern void dead_letters_scan(TableScan *scan, LOCKMODE mode,
							  const pg_uuid_t *subscription);
extern void dead_letter_scan_for(TableScan *scan, LOCKMODE mode,
								 const pg_uuid_t *subscription, const char *id);

/*
 * Likewise for the letters that have ever been redriven, in the order of their
 * ids.  "after" is the id of one of them, or empty.
 */
extern void dead_letters_scan_redriven(TableScan *scan,
									   const pg_uuid_t *subscription,
									   const char *after);

/*
 * The current row.  Its contents last until the next call.  These return false
 * if it is damaged.
 */
extern bool dead_letter_get_header(const TableScan *scan, DeadLetter *letter);
extern bool dead_letter_get_contents(const TableScan *scan, DeadLetter *letter);

/* For sessions: raise an error if one of those has returned false. */
extern void dead_letter_require(const TableScan *scan, bool is_intact);

/* Its id as it is stored, which a damaged one has too. */
extern char *dead_letter_stored_id(const TableScan *scan);

/* Returns false if another transaction is changing the row. */
extern bool dead_letter_redrive(TableScan *scan, DeadLetter *letter);

/* Delete the current row, unless it is redriven or being changed. */
extern bool dead_letter_drop(TableScan *scan);

/* Follow a subscription to its new id. */
extern void dead_letters_move(const pg_uuid_t *from, const pg_uuid_t *to);

#endif /* STORE_DEAD_LETTERS_H */
