/*-------------------------------------------------------------------------
 *
 * publication_status.c
 *	  What the view pulsar.publications shows beyond the tables.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_authid.h"
#include "utils/lsyscache.h"

#include "api/rows.h"
#include "client/client.h"
#include "compat.h"
#include "ipc/relays.h"
#include "publish/definition.h"
#include "store/blocked.h"
#include "store/ranges.h"

static bool
may_see(const TablePublication *publication)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_MONITOR) ||
		   has_privs_of_role(GetUserId(), publication->owner) ||
		   table_ownercheck(publication->relation, GetUserId());
}

static const char *
why_blocked(const TablePublication *publication)
{
	JournalRow next = {publication->server, PG_INT64_MAX - 1,
					   .topics =
						   list_make1(unconstify(char *, publication->topic))};
	Failure failure;

	if (!blocked_topics_explain(&next, &failure))
		return NULL;
	if (failure.sqlstate == ERRCODE_FROM_BROKER(SERVER_INCOMPATIBLE_SCHEMA))
		return "the schema registry refuses the table's new schema; allow it in the topic's schema compatibility strategy, "
			   "or else publish the table to another topic and discard its events from pulsar.backlog";
	return psprintf("%s; see pulsar.backlog", failure.message);
}

/* The first thing that needs attention; or NULL. */
static const char *
why_failed(const TablePublication *publication, Relation table,
		   bool is_snapshotting)
{
	const char *reason;

	if ((reason = publication_problem(publication, table)) != NULL)
		return psprintf(
			"%s; put that right, and call pulsar.publish_table() again",
			reason);
	if ((reason = gap_reason(publication->relation)) != NULL)
		return psprintf(
			"changes have gone unsent, because %s; %scall pulsar.publish_table() again",
			reason,
			publication->format == FORMAT_ROW
				? "empty the copies of the table, and "
				: "");
	if ((reason = why_blocked(publication)) != NULL || !is_snapshotting)
		return reason;
	if (relay_lacks_snapshot_worker())
		return "there is no background worker for its snapshot; raise max_worker_processes";
	return publication->error
			   ? psprintf("its snapshot has failed, and is being retried: %s",
						  publication->error)
			   : NULL;
}

PG_FUNCTION_INFO_V1(pg_pulsar_publication_status);

Datum
pg_pulsar_publication_status(PG_FUNCTION_ARGS)
{
	const TablePublication *publication;
	const char *error;
	bool is_snapshotting;
	Relation table;
	Rows rows;

	require_preload();
	rows_begin(&rows, fcinfo);
	publication = publication_read(PG_GETARG_OID(0));
	if (publication == NULL || get_rel_name(publication->relation) == NULL ||
		!may_see(publication) ||
		(table = try_table_open(publication->relation, AccessShareLock)) ==
			NULL)
		return (Datum) 0;

	/* DDL may have changed it while we waited. */
	if ((publication = publication_read(publication->relation)) != NULL)
	{
		is_snapshotting = ranges_due(publication->relation, DT_NOEND, 1) != NIL;
		error = why_failed(publication, table, is_snapshotting);
		row_begin(&rows);
		row_add_cstring(&rows, error			 ? "failed"
							   : is_snapshotting ? "snapshotting"
												 : "streaming");
		row_add_cstring(&rows, error);
		row_end(&rows);
	}
	table_close(table, AccessShareLock);
	return (Datum) 0;
}
