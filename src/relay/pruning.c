/*-------------------------------------------------------------------------
 *
 * pruning.c
 *	  Deleting old history, and what dropped subscriptions and roles leave.
 *
 * Each step is a short transaction, so as not to delay deliveries.  The claims
 * of a live subscription are pruned in receive/inbox_pruning.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/loop/loop.h"
#include "relay/pruning.h"
#include "relay/servers.h"
#include "settings.h"
#include "store/grants.h"
#include "store/history.h"
#include "store/inbox.h"
#include "store/tables.h"

#define ROWS_PER_STEP 2000
#define SWEEP_INTERVAL_S 10

/* If so, a claim may just have been restored before its subscription. */
static bool
restore_may_be_running(void)
{
	ListCell *cell;

	foreach(cell, relay_servers)
		if (((RelayServer *) lfirst(cell))->server.is_copy)
			return true;
	return relay_servers == NIL;
}

void
pruning_advance(void)
{
	static TimestampTz sweep_at;
	static pg_uuid_t last_swept;
	bool has_more;

	if (!loop_is_due(sweep_at) || !loop_begin_xact())
		return;

	has_more =
		tables_exist() && (history_prune(ROWS_PER_STEP) ||
						   (!restore_may_be_running() &&
							inbox_sweep_dropped(&last_swept, ROWS_PER_STEP)));
	if (!has_more)
		grants_prune();
	loop_commit_xact();
	sweep_at = loop_wake_in_ms(
		has_more ? 0
				 : 1000 * Min(SWEEP_INTERVAL_S, pulsar_history_retention_s));
}
