/*-------------------------------------------------------------------------
 *
 * journal_scanner.h
 *	  Choosing which of a server's journal rows are delivered next.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_JOURNAL_SCANNER_H
#define RELAY_SEND_JOURNAL_SCANNER_H

#include "relay/send/topic_order.h"

/* Whether the row with this ticket has a stage that can still commit. */
typedef bool (*StageLookup)(const void *arg, uint64 ticket);

/* Returns true if a delivery in progress will send this row too. */
typedef bool (*RowOffer)(void *arg, const JournalRow *row);

typedef struct JournalScanner
{
	const Server *server;
	BlockedSet blocked;
	Paces paces;
	TopicOrder order;
	List *groups;		 /* whose rows are taken, and still in the journal */
	int64 scan_from;	 /* no scan has passed the rows from this number on */
	TimestampTz scan_at; /* DT_NOEND if there is no reason to scan */
	TimestampTz wake_all_at;
	bool just_retried; /* the last group was a blocked transaction */

	/* For narrowing down which message a topic refuses. */
	TimestampTz unbatched_until;
	int row_limit;
} JournalScanner;

/* What it allocates goes with "memory".  The server must outlast it. */
extern void journal_scanner_init(JournalScanner *scanner, MemoryContext memory,
								 const Server *server);
extern void journal_scanner_free(JournalScanner *scanner);

/* The journal may have new rows. */
extern void scanner_wake(JournalScanner *scanner);
extern bool scanner_is_awake(const JournalScanner *scanner);

/* A recovery or an operator may have deleted rows, or changed a doubt. */
extern void scanner_start_over(JournalScanner *scanner, bool retry_now);

/* Whether scanner_next_group() has anything to do. */
extern bool scanner_has_work(const JournalScanner *scanner);

/* Needs a transaction.  Returns NULL if there is nothing to deliver now. */
extern CommitGroup *scanner_next_group(JournalScanner *scanner,
									   StageLookup is_staged, void *arg,
									   bool *journal_is_empty);

/*
 * Needs a transaction.  Add new rows to a group whose delivery has begun.
 * Returns false if it has come to one that has to begin another group.
 */
extern bool scanner_extend_group(JournalScanner *scanner, CommitGroup *group,
								 StageLookup is_staged, RowOffer offer,
								 void *arg);

/* Whether one of its groups has that row. */
extern bool scanner_has_taken(const JournalScanner *scanner,
							  int64 order_number);

/* Have a stage's group use its topics too.  No other may be using them. */
extern void scanner_add_stage(JournalScanner *scanner, CommitGroup *group);

/* A topic has refused the group, which is still to be given up. */
extern void scanner_refused(JournalScanner *scanner, const CommitGroup *group,
							const Refusal *refusal);

/* Its delivery takes long; or no longer, if the reason has no SQLSTATE. */
extern void scanner_delayed(JournalScanner *scanner, CommitGroup *group,
							const Failure *reason);

/* Its rows stay in the journal.  Or it is a stage's, and is done. */
extern void scanner_give_up(JournalScanner *scanner, CommitGroup *group);

/* The broker has its messages; and later, its rows are deleted. */
extern void scanner_delivered(JournalScanner *scanner, CommitGroup *group);
extern void scanner_deleted(JournalScanner *scanner, CommitGroup *group);

#endif /* RELAY_SEND_JOURNAL_SCANNER_H */
