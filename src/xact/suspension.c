/*-------------------------------------------------------------------------
 *
 * suspension.c
 *	  Keeping relays stopped for the rest of a transaction.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "ipc/relays.h"
#include "xact/suspension.h"

typedef struct Suspension
{
	struct Suspension *older;
	Oid database;
	SubTransactionId subtransaction;
} Suspension;

static Suspension *newest;

/* The ids of subtransactions ascend, so this covers the nested ones. */
static void
resume_since(SubTransactionId subtransaction)
{
	while (newest != NULL && newest->subtransaction >= subtransaction)
	{
		relay_resume(newest->database);
		newest = newest->older;
	}
}

static void
on_transaction_event(XactEvent event, void *unused)
{
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_PREPARE ||
		event == XACT_EVENT_ABORT)
		resume_since(TopSubTransactionId);
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId subtransaction,
						SubTransactionId parent, void *unused)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		resume_since(subtransaction);
}

void
xact_suspend_relay(Oid database)
{
	static bool has_callbacks;
	Suspension *suspension =
		MemoryContextAlloc(TopTransactionContext, sizeof(Suspension));

	if (!has_callbacks)
	{
		RegisterXactCallback(on_transaction_event, NULL);
		RegisterSubXactCallback(on_subtransaction_event, NULL);
		has_callbacks = true;
	}

	*suspension = (Suspension){newest, database, GetCurrentSubTransactionId()};
	if (relay_suspend(database))
		newest = suspension;
}
