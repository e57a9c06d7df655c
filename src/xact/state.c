/*-------------------------------------------------------------------------
 *
 * state.c
 *	  The session's messaging transaction, as savepoints leave it.
 *
 * A subtransaction that changes anything first saves how things stood.  If it
 * aborts, that is put back.  If it commits, the saved copy passes to its
 * parent, unless the parent has an older one of its own.  Subtransactions that
 * leave messaging alone cost nothing.
 *
 * Outboxes only ever grow, even through txn_abort, which merely retires them:
 * ROLLBACK TO can undo that too.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "convert.h"
#include "xact/state.h"

typedef struct SavedState
{
	struct SavedState *older;
	int nesting_level;
	TxnState state;
	int n_outboxes;
	OutboxMark marks[FLEXIBLE_ARRAY_MEMBER];
} SavedState;

static TxnState current;
static List *outboxes;
static SavedState *saved;

const TxnState *
txn_state(void)
{
	return &current;
}

TxnState *
txn_state_for_update(void)
{
	int level = GetCurrentTransactionNestLevel();
	int n_outboxes = list_length(outboxes);
	SavedState *copy;

	if (level == 1 || (saved != NULL && saved->nesting_level == level))
		return &current;

	copy = MemoryContextAlloc(TopTransactionContext,
							  offsetof(SavedState, marks) +
								  n_outboxes * sizeof(OutboxMark));
	copy->older = saved;
	copy->nesting_level = level;
	copy->state = current;
	copy->n_outboxes = n_outboxes;
	for (int i = 0; i < n_outboxes; i++)
		copy->marks[i] = outbox_mark(txn_outbox(i));
	saved = copy;
	return &current;
}

int
txn_outbox_count(void)
{
	return list_length(outboxes);
}

Outbox *
txn_outbox(int number)
{
	return list_nth(outboxes, number);
}

Outbox *
txn_find_outbox(const pg_uuid_t *server)
{
	foreach_outbox_number(i)
		if (uuid_equal(outbox_server_id(txn_outbox(i)), server))
			return txn_outbox(i);
	return NULL;
}

Outbox *
txn_add_outbox(const Server *server)
{
	Outbox *outbox = outbox_create(&current.id, server);
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	Assert(current.phase == TXN_OPEN || current.phase == TXN_SEALED);
	Assert(txn_find_outbox(&server->id) == NULL);

	/* txn_state_for_update() has been called at this level. */
	Assert(GetCurrentTransactionNestLevel() ==
		   (saved != NULL ? saved->nesting_level : 1));

	outboxes = lappend(outboxes, outbox);
	MemoryContextSwitchTo(caller);
	return outbox;
}

static void
keep_outboxes(int n_outboxes)
{
	while (list_length(outboxes) > n_outboxes)
	{
		Outbox *outbox = llast(outboxes);

		outboxes = list_delete_last(outboxes);
		outbox_destroy(outbox);
	}
}

static void
forget_saved_state(void)
{
	SavedState *newest = saved;

	saved = newest->older;
	pfree(newest);
}

static bool
saved_by_this_level(void)
{
	return saved != NULL &&
		   saved->nesting_level >= GetCurrentTransactionNestLevel();
}

void
AtSubCommit_TxnState(void)
{
	if (!saved_by_this_level())
		return;

	saved->nesting_level--;
	if (saved->nesting_level ==
		(saved->older ? saved->older->nesting_level : 1))
		forget_saved_state();
}

void
AtSubAbort_TxnState(void)
{
	if (!saved_by_this_level())
		return;

	Assert(saved->n_outboxes <= list_length(outboxes));
	current = saved->state;
	keep_outboxes(saved->n_outboxes);
	for (int i = 0; i < saved->n_outboxes; i++)
		outbox_truncate(txn_outbox(i), &saved->marks[i]);
	forget_saved_state();
}

void
AtEOXact_TxnState(void)
{
	keep_outboxes(0);
	saved = NULL;
	memset(&current, 0, sizeof(current));
}
