/*-------------------------------------------------------------------------
 *
 * ending.h
 *	  Committing and aborting Pulsar transactions, for dispatch.c.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_ENDING_H
#define RELAY_ENDING_H

#include "relay/confirmation.h"
#include "relay/witness.h"

/* All zeroes is the state before the first action. */
typedef struct Ending
{
	/* These are the present connection's. */
	Client *client;
	Mailbox *mailbox;
	Witness *witness;
	Outlets *outlets;

	/* The action under way. */
	ActionKind kind;
	TxnId txn;
	bool has_load;
	ByteBuffer partitions;
	bool must_confirm; /* the coordinator has just agreed */
	Confirmation *confirmation;

	/* For each partition of the last load committed: its first message. */
	ByteBuffer firsts;

	/* A transaction whose end the coordinator has left unanswered. */
	bool has_unfinished;
	bool unfinished_is_confirmed;
	TxnId unfinished;
	TxnId last_unanswered; /* that one, or a later one */
} Ending;

/* ACTION_COMMIT, ACTION_CONFIRM, ACTION_ABORT or ACTION_CHECK_OPEN. */
extern void ending_perform(Ending *ending, const Action *action);

/* Call once a turn.  The action's answer goes to the mailbox. */
extern void ending_poll(Ending *ending);

/* Ask again about the unfinished transaction; only while at rest. */
extern void ending_check_unfinished(Ending *ending);

extern void ending_disconnect(Ending *ending);

#endif /* RELAY_ENDING_H */
