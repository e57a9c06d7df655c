/*-------------------------------------------------------------------------
 *
 * journal_loop.h
 *	  Delivering one server's journal, by whatever method.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_JOURNAL_LOOP_H
#define RELAY_SEND_JOURNAL_LOOP_H

#include "relay/send/acknowledging.h"
#include "relay/send/journal_scanner.h"
#include "relay/send/linger.h"
#include "relay/witness/fencing.h"

typedef struct JournalLoop
{
	MemoryContext memory;
	const Server *server;
	List **subscriptions;
	ServerSlot *slot;
	Fencing fencing;

	const DeliveryMethod *method;
	void *method_state;
	MethodStatus method_status; /* at its last step */
	bool must_reconnect;

	JournalScanner scanner;
	Linger linger;
	Delivery *next;		/* chosen and not started; or NULL */
	List *deliveries;	/* that the method has */
	Delivery *joinable; /* the last of those, while rows may join it; or NULL */
	Acknowledging acknowledging;
	bool outcome_is_unknown; /* of some rows, until the next recovery */
	int64 inherited_below; /* an earlier relay may have delivered these rows */
	bool recovery_found_rows;

	Failure last_error; /* until the next recovery is over */
	const char *stall;	/* why no delivery can start; or NULL */
	TimestampTz stalled_since;
	int64 n_started; /* deliveries, also those that only acknowledge */
	int64 n_delivered;
	int64 n_failures;
	int64 n_redos; /* failures that interrupted a delivery */
	int64 n_repairs;
	int64 n_unverified; /* deliveries that were assumed to be whole */
} JournalLoop;

/* For the relay's server. */

/* Needs a transaction.  The server and the list must outlast the loop. */
extern JournalLoop *journal_loop_create(const Server *server,
										List **subscriptions, ServerSlot *slot,
										const DeliveryMethod *method);
extern void journal_loop_destroy(JournalLoop *journal);

/* Before that, if the server has been dropped or reset. */
extern void journal_loop_clean_up(JournalLoop *journal);

extern void journal_loop_take_news(JournalLoop *journal, uint32 news);

/* Use the server's new options, as soon as the delivery in progress allows. */
extern void journal_loop_reconnect(JournalLoop *journal);

/* Once "may_run" is false, it stops as soon as that leaves nothing open. */
extern void journal_loop_advance(JournalLoop *journal, bool may_run);

/* Fills in all but suppressed_redeliveries. */
extern void journal_loop_report(const JournalLoop *journal,
								ServerReport *report);

/*
 * For the method.  Those that return bool write to the database.  If that would
 * mean waiting they return false, and are to be repeated in a later iteration.
 */

/* One that the method has; NULL if there is none with this id, or no longer. */
extern Delivery *journal_loop_find(const JournalLoop *journal, uint64 id);

/* The broker has it.  Store the bookmark, if there is one. */
extern void journal_loop_delivered(JournalLoop *journal, Delivery *delivery,
								   Bookmark bookmark);

/* A topic has refused it.  It is still to be given up. */
extern void journal_loop_refused(JournalLoop *journal, const Delivery *delivery,
								 List *refusals);

/* Its rows stay in the journal, and the broker will not get them from it. */
extern void journal_loop_give_up(JournalLoop *journal, Delivery *delivery);

/*
 * Give them all up.  If the broker may have some of the rows all the same,
 * nobody can discard them until a recovery.
 */
extern void journal_loop_give_up_all(JournalLoop *journal,
									 bool outcome_is_unknown);

/*
 * Whether the database has stored all that the method has reported.  Until then
 * the method has to keep the evidence of its deliveries.
 */
extern bool journal_loop_is_up_to_date(const JournalLoop *journal);

/* The method has failed, and will recover. */
extern void journal_loop_failed(JournalLoop *journal, const Failure *failure,
								bool was_delivering);

/*
 * The broker has these rows from an earlier delivery.  Store the bookmark too.
 */
extern bool journal_loop_found_delivered(JournalLoop *journal, Bytes ids,
										 Bookmark bookmark);

/*
 * It may or may not have these; if "ids" is absent, those from before our
 * start.
 */
extern bool journal_loop_in_doubt(JournalLoop *journal, Bytes ids, bool is_gap);

/* The recovery is over, and this relay is active. */
extern void journal_loop_recovered(JournalLoop *journal);

/* Outside a recovery: rows may have been deleted, or be refused no longer. */
extern void journal_loop_settled(JournalLoop *journal);

#endif /* RELAY_SEND_JOURNAL_LOOP_H */
