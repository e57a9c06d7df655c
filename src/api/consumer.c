/*-------------------------------------------------------------------------
 *
 * consumer.c
 *	  Creating, dropping, pausing and resuming managed consumers and sinks.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/heap.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/syscache.h"

#include "api/arguments.h"
#include "api/rights.h"
#include "api/table_arguments.h"
#include "compat.h"
#include "ipc/relays.h"
#include "store/consumer.h"
#include "store/sinks.h"
#include "xact/flags.h"

#define MAX_BATCH_SIZE 100000
#define MAX_WORKERS 1000
#define SINK_BATCH_SIZE 5000

static int32
count_argument(FunctionCallInfo fcinfo, int n, const char *name, int32 max)
{
	require_argument(fcinfo, n, name);
	if (PG_GETARG_INT32(n) < 1 || PG_GETARG_INT32(n) > max)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("%s must be between 1 and %d, not %d", name, max,
							   PG_GETARG_INT32(n))));
	return PG_GETARG_INT32(n);
}

static void
describe_handler(Oid oid, ConsumerDef *def)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(oid));
	Form_pg_proc handler;

	if (tuple == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_FUNCTION),
						errmsg("function with OID %u does not exist", oid)));

	handler = (Form_pg_proc) GETSTRUCT(tuple);
	if (handler->pronargs != 1 ||
		handler->proargtypes.values[0] != message_type_oid() ||
		(handler->prokind != PROKIND_FUNCTION &&
		 handler->prokind != PROKIND_PROCEDURE) ||
		isAnyTempNamespace(handler->pronamespace))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("%s cannot be a handler", format_procedure(oid)),
			 errhint(
				 "Name a function or procedure, not a temporary one, whose only argument is a pulsar.message.")));

	strlcpy(
		def->handler,
		quote_qualified_identifier(get_namespace_name(handler->pronamespace),
								   NameStr(handler->proname)),
		sizeof(def->handler));
	def->handler_owner = handler->proowner;
	ReleaseSysCache(tuple);
}

PG_FUNCTION_INFO_V1(pg_pulsar_create_consumer);

Datum
pg_pulsar_create_consumer(PG_FUNCTION_ARGS)
{
	SubscriptionDef subscription;
	ConsumerDef def = {0};
	Failure failure;

	require_writable("create_consumer()");
	require_argument(fcinfo, 1, "handler");
	lock_consumer_argument(fcinfo, 0, &subscription);

	/* One that is paused stays so. */
	(void) consumer_def_read(&subscription.id, &def, NULL);
	def.subscription = subscription.id;
	def.owner = GetUserId();
	describe_handler(PG_GETARG_OID(1), &def);
	def.batch_size = count_argument(fcinfo, 2, "batch_size", MAX_BATCH_SIZE);
	def.n_workers = count_argument(fcinfo, 3, "workers", MAX_WORKERS);
	if (!OidIsValid(consumer_def_check(&def, &subscription, &failure)))
		failure_report(ERROR, &failure);

	sink_delete(&subscription.id);
	consumer_def_write(&def, namespace_search_path);
	xact_post_at_commit(NEWS_CATALOG);
	PG_RETURN_VOID();
}

static void
check_sink(const Sink *sink, const SubscriptionDef *subscription)
{
	Relation table = open_table_argument(sink->relation, AccessShareLock);

	check_key_columns(table, sink->key);
	check_key_columns(table, sink_key(sink, table));
	if (sink->mode == SINK_APPEND && sink->key != NIL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("a sink that appends has no key")));
	if (sink->mode != SINK_APPEND && subscription->type == SUBSCRIPTION_SHARED)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg(
				 "subscription \"%s\" is shared, and so does not keep the order of a key",
				 subscription->name),
			 errhint(
				 "Use a subscription of another type, or the mode \"append\".")));
	if (sink->on_new_column == NEW_COLUMN_ADD &&
		!table_ownercheck(sink->relation, GetUserId()))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("must be owner of table %s to add columns to it",
							   RelationGetRelationName(table))));
	if (sink->mode == SINK_MIRROR &&
		heap_truncate_find_FKs(list_make1_oid(sink->relation)) != NIL)
		ereport(
			WARNING,
			(errcode(ERRCODE_WARNING),
			 errmsg("a foreign key refers to table \"%s\"",
					RelationGetRelationName(table)),
			 errdetail(
				 "The sink deletes all its rows when its source is truncated or sent anew, and that may fail or cascade.")));
	table_close(table, NoLock);
}

PG_FUNCTION_INFO_V1(pg_pulsar_create_sink);

Datum
pg_pulsar_create_sink(PG_FUNCTION_ARGS)
{
	SubscriptionDef subscription;
	ConsumerDef def = {0};
	Failure failure;
	Sink *sink;

	require_writable("create_sink()");
	require_argument(fcinfo, 1, "relation");
	lock_consumer_argument(fcinfo, 0, &subscription);

	/* What it has learned of its source holds for the same table. */
	sink_lock(&subscription.id, ExclusiveLock);
	if ((sink = sink_read(&subscription.id)) == NULL ||
		sink->relation != PG_GETARG_OID(1))
	{
		sink = palloc(sizeof(Sink));
		*sink = (Sink){subscription.id, PG_GETARG_OID(1),
					   .created_at = unix_us_after(0)};
	}
	sink->mode =
		choice_argument(fcinfo, 2, "mode", sink_mode_names, N_SINK_MODES);
	sink->key = names_argument(fcinfo, 3, "key");
	sink->on_new_column =
		choice_argument(fcinfo, 4, "on_new_column", new_column_action_names,
						N_NEW_COLUMN_ACTIONS);
	sink->awaited_column = sink->stop_reason = "";
	check_sink(sink, &subscription);
	sink_write(sink);

	(void) consumer_def_read(&subscription.id, &def, NULL);
	def = (ConsumerDef){subscription.id,
						GetUserId(),
						.handler_owner = GetUserId(),
						.batch_size = SINK_BATCH_SIZE,
						.n_workers =
							count_argument(fcinfo, 5, "workers", MAX_WORKERS),
						.paused = def.paused};
	if (!OidIsValid(consumer_def_check(&def, &subscription, &failure)))
		failure_report(ERROR, &failure);
	consumer_def_write(&def, namespace_search_path);
	xact_post_at_commit(NEWS_CATALOG);
	PG_RETURN_VOID();
}

static void
raise_no_consumer(const char *name)
{
	ereport(ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg("subscription \"%s\" has no consumer", excerpt(name)),
			 errhint("Create one with pulsar.create_consumer().")));
}

PG_FUNCTION_INFO_V1(pg_pulsar_drop_consumer);

Datum
pg_pulsar_drop_consumer(PG_FUNCTION_ARGS)
{
	SubscriptionDef subscription;
	ConsumerDef def;
	char *name;
	bool if_exists;
	bool is_subscribed;

	require_writable("drop_consumer()");
	name = text_argument(fcinfo, 0, "subscription");
	if_exists = bool_argument(fcinfo, 1, "if_exists");

	is_subscribed =
		subscription_lock_by_name(name, &subscription, check_consumer_owner);
	if (is_subscribed && consumer_def_read(&subscription.id, &def, NULL))
	{
		consumer_def_delete(&subscription.id);
		xact_post_at_commit(NEWS_CATALOG);
	}
	else if (if_exists)
		ereport(NOTICE, (errmsg("subscription \"%s\" has no consumer, skipping",
								excerpt(name))));
	else if (is_subscribed)
		raise_no_consumer(name);
	else
		raise_no_subscription(name);
	PG_RETURN_VOID();
}

static Datum
set_paused(FunctionCallInfo fcinfo, const char *function, bool paused)
{
	SubscriptionDef subscription;
	ConsumerDef def;
	char *search_path;

	require_writable(function);
	lock_consumer_argument(fcinfo, 0, &subscription);
	if (!consumer_def_read(&subscription.id, &def, &search_path))
		raise_no_consumer(subscription.name);

	def.paused = paused;
	consumer_def_write(&def, search_path);
	xact_post_at_commit(NEWS_CATALOG);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pg_pulsar_pause_consumer);

Datum
pg_pulsar_pause_consumer(PG_FUNCTION_ARGS)
{
	return set_paused(fcinfo, "pause_consumer()", true);
}

PG_FUNCTION_INFO_V1(pg_pulsar_resume_consumer);

Datum
pg_pulsar_resume_consumer(PG_FUNCTION_ARGS)
{
	return set_paused(fcinfo, "resume_consumer()", false);
}
