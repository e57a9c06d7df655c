/*-------------------------------------------------------------------------
 *
 * snapshot_workers.c
 *	  Starting the worker that sends snapshots.
 *
 * A database has one at a time, and it keeps one role for life.  So the roles
 * that have snapshots to send take turns; see publish/snapshot.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/syscache.h"

#include "ipc/consumer_slots.h"
#include "ipc/held_slots.h"
#include "ipc/relays.h"
#include "relay/loop/loop.h"
#include "relay/loop/workers.h"
#include "relay/servers.h"
#include "relay/snapshot_workers.h"
#include "store/publications.h"
#include "store/ranges.h"

#define RECHECK_MS 500

static BackgroundWorkerHandle *worker;
static Oid last_role;
static TimestampTz check_at;

void
snapshot_workers_invalidate(void)
{
	check_at = 0;
}

static bool
can_be_sent(const TablePublication *publication)
{
	const RelayServer *relay_server =
		publication ? relay_servers_find(&publication->server) : NULL;

	return relay_server != NULL &&
		   relay_server->report.state == SERVER_IS_RUNNING &&
		   SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(publication->owner));
}

/* The first after the last one, in the order of their OIDs; or InvalidOid. */
static Oid
next_role(List *relations)
{
	Oid next = InvalidOid;
	ListCell *cell;

	foreach(cell, relations)
	{
		const TablePublication *publication =
			publication_read(lfirst_oid(cell));

		/* The subtraction wraps around. */
		if (can_be_sent(publication) &&
			(!OidIsValid(next) ||
			 publication->owner - last_role - 1 < next - last_role - 1))
			next = publication->owner;
	}
	return next;
}

/* Held sessions are no help while we have all the workers that we may have. */
static bool
make_room(void)
{
	return relays_can_spare_worker() ? held_slots_make_room()
									 : consumer_slots_make_room(0);
}

void
snapshot_workers_advance(void)
{
	SnapshotWorkerArgs args = {MyDatabaseId};
	List *relations;

	if (worker != NULL && worker_has_exited(worker))
		worker = NULL;
	if (worker != NULL || !loop_is_due(check_at) || !loop_begin_xact())
		return;

	relations = ranges_list_relations();
	check_at = relations == NIL ? DT_NOEND : loop_wake_in_ms(RECHECK_MS);
	if (!OidIsValid(args.role = next_role(relations)))
	{
		my_relay_slot->lacks_snapshot_worker = false;
		return;
	}

	worker = worker_start("pg_pulsar snapshot", "pg_pulsar_snapshot_main",
						  &args, sizeof(args));
	if (worker != NULL)
		last_role = args.role;
	else
		check_at = loop_wake_in_ms(DEMAND_REPEAT_MS);
	my_relay_slot->lacks_snapshot_worker = worker == NULL && !make_room();
}
