/*-------------------------------------------------------------------------
 *
 * state.h
 *	  The session's messaging transaction, as savepoints leave it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef XACT_STATE_H
#define XACT_STATE_H

#include "xact/outbox.h"

typedef enum TxnPhase
{
	TXN_NONE,
	TXN_OPEN,
	TXN_SEALED,
	TXN_ABORTED
} TxnPhase;

/* All that ROLLBACK TO restores, apart from the outboxes' contents. */
typedef struct TxnState
{
	TxnPhase phase;
	pg_uuid_t id;
	TimestampTz expires_at; /* or 0 */
	bool await_delivery;
	int64 await_timeout_us;
	int first_outbox; /* txn_abort retired those before it */
	uint32 n_receives;

	/* What it has done that only a rollback may undo, in words; or NULL. */
	const char *needs_rollback;
} TxnState;

extern const TxnState *txn_state(void);

/* To be called before each change to the state or to an outbox. */
extern TxnState *txn_state_for_update(void);

/* The outboxes in use are numbered from first_outbox to this, less one. */
extern int txn_outbox_count(void);
extern Outbox *txn_outbox(int number);
extern Outbox *txn_find_outbox(const pg_uuid_t *server);
extern Outbox *txn_add_outbox(const Server *server);

/* NOLINTBEGIN(bugprone-macro-parentheses): "i" is declared here */
#define foreach_outbox_number(i)                                               \
	for (int i = txn_state()->first_outbox; i < txn_outbox_count(); i++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* None of these can fail. */
extern void AtSubCommit_TxnState(void);
extern void AtSubAbort_TxnState(void);
extern void AtEOXact_TxnState(void);

#endif /* XACT_STATE_H */
