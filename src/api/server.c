/*-------------------------------------------------------------------------
 *
 * server.c
 *	  pause, resume, take_over and reset.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "storage/lmgr.h"

#include "api/arguments.h"
#include "api/server.h"
#include "compat.h"
#include "convert.h"
#include "ipc/relays.h"
#include "ipc/reports.h"
#include "store/bookmark.h"
#include "store/grants.h"
#include "store/history.h"
#include "store/pins.h"
#include "store/positions.h"
#include "store/publications.h"
#include "store/schemas.h"
#include "xact/flags.h"
#include "xact/state.h"

/* The server that argument "n" names, locked, for its owner to change. */
static Server *
server_to_operate(FunctionCallInfo fcinfo, int n, const char *function,
				  LOCKMODE mode)
{
	Server *server = palloc(sizeof(Server));
	Failure ignored;

	require_writable(function);
	*server = *server_argument(fcinfo, n);
	if (!server_ownercheck(server->oid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_FOREIGN_SERVER,
					   NameStr(server->name));

	LockDatabaseObject(ForeignServerRelationId, server->oid, 0, mode);
	if (!server_read(server->oid, server, &ignored))
		elog(ERROR, "pulsar server %u has lost its identity", server->oid);
	xact_post_at_commit(NEWS_CATALOG);
	return server;
}

Server *
server_to_update(FunctionCallInfo fcinfo, int n, const char *function)
{
	return server_to_operate(fcinfo, n, function, ShareUpdateExclusiveLock);
}

void
warn_of_pins(const Server *server)
{
	ServerReport report;
	ListCell *cell;

	/* A copy's pins are those of the original, which may still need them. */
	if (server->is_copy)
		return;
	if (server_report_read(&server->id, &report) &&
		report.state == SERVER_IS_RUNNING)
		return;
	foreach(cell, pin_rows_list(&server->id))
		pin_report_left(server, lfirst(cell));
}

void
before_subscription_prefix_changed(const Server *server)
{
	StoredBookmark bookmark;

	if (!server->is_copy && pin_rows_list(&server->id) != NIL)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_IN_USE),
			 errmsg(
				 "cannot change the subscription prefix of server \"%s\" because it has pins",
				 NameStr(server->name)),
			 errhint(
				 "Call pulsar.pause(), and wait until pulsar.pins is empty.")));
	if (bookmark_read(&server->id, &bookmark))
		ereport(
			WARNING,
			(errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
			 errmsg("subscription \"%s%s\" stays on witness topic \"%s\"",
					server->options.subscription_prefix, WITNESS_SUBSCRIPTION,
					cstring_from_utf8_string(server->options.witness_topic)),
			 errdetail("The topic grows until it is removed."),
			 errhint(
				 "Once the server is running again, remove it with pulsar-admin topics unsubscribe.")));
}

PG_FUNCTION_INFO_V1(pg_pulsar_pause);
Datum
pg_pulsar_pause(PG_FUNCTION_ARGS)
{
	Server *server = server_to_update(fcinfo, 0, "pause()");

	server->paused = true;
	server_write(server);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pg_pulsar_resume);
Datum
pg_pulsar_resume(PG_FUNCTION_ARGS)
{
	Server *server = server_to_update(fcinfo, 0, "resume()");

	if (server->is_copy)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg(
				 "cannot resume server \"%s\" because this database is a copy",
				 NameStr(server->name)),
			 errhint(COPY_HINT)));
	server->paused = false;
	server_write(server);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pg_pulsar_take_over);
Datum
pg_pulsar_take_over(PG_FUNCTION_ARGS)
{
	Server *server = server_to_update(fcinfo, 0, "take_over()");
	int64 now = unix_ms_from_timestamp(GetCurrentTimestamp());

	/* An old dump knows nothing of later epochs, but the clock is past them. */
	server->epoch = Max(server->epoch + 1, now);
	server->paused = server->is_copy = false;
	server_write(server);
	PG_RETURN_VOID();
}

static int64
drop_backlog(const Server *server)
{
	int64 n_rows = 0;
	TableScan scan;
	JournalRow row;

	journal_scan_in_order(&scan, VIEW_COMMITTED, &server->id, 0);
	scan.lock_mode = RowExclusiveLock;
	while (scan_next(&scan))
	{
		journal_get_header(&scan, &row);
		if (!journal_try_delete(&scan, &row, true))
			continue;
		history_record(&server->id, &row.id, 1, true);
		n_rows++;
	}
	scan_end(&scan);
	return n_rows;
}

/* Returns how many of them are in use. */
static int
move_subscriptions(const pg_uuid_t *from, const pg_uuid_t *to)
{
	int n_live = 0;
	ListCell *cell;

	foreach(cell, subscription_list(from))
	{
		SubscriptionDef *def = lfirst(cell);

		/* What the original had yet to do on the broker is not for us. */
		def->server = *to;
		def->must_seek = def->unsubscribe = false;
		positions_delete(&def->id);
		if (subscription_is_dropped(def))
			subscription_delete(&def->id);
		else
			subscription_write(def);
		n_live += !subscription_is_dropped(def);
	}
	return n_live;
}

PG_FUNCTION_INFO_V1(pg_pulsar_reset);
Datum
pg_pulsar_reset(PG_FUNCTION_ARGS)
{
	Server *server =
		server_to_operate(fcinfo, 0, "reset()", AccessExclusiveLock);
	const char *name = NameStr(server->name);
	pg_uuid_t new_id;
	int64 n_dropped;

	if (txn_find_outbox(&server->id) != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_IN_USE),
			 errmsg(
				 "cannot reset server \"%s\" because this transaction has operations for it",
				 name),
			 errhint("Call pulsar.txn_abort() first.")));

	n_dropped = drop_backlog(server);
	if (n_dropped > 0)
		ereport(NOTICE,
				(errmsg_plural("discarded %lld undelivered transaction",
							   "discarded %lld undelivered transactions",
							   n_dropped, (long long) n_dropped)));

	warn_of_pins(server);

	uuid_generate_ordered(&new_id);
	schemas_move(&server->id, &new_id);
	publications_move(&server->id, &new_id);
	grants_move(&server->id, &new_id);
	server_unregister(&server->id);
	server_register(name, &new_id, !server->is_from_0_1_0);
	if (move_subscriptions(&server->id, &new_id) > 0)
		ereport(
			NOTICE,
			(errmsg(
				 "the subscriptions of server \"%s\" keep their names on the broker",
				 name),
			 errdetail(
				 "On the same broker, this database and the original share their messages."),
			 errhint(
				 "Drop them, or change service_url, in the same transaction.")));
	PG_RETURN_VOID();
}
