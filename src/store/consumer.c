/*-------------------------------------------------------------------------
 *
 * consumer.c
 *	  The definitions of managed consumers.
 *
 * Nothing keeps a consumer's handler or role from being dropped, so that
 * migrations need not know of it.  It is checked instead: by the relay before
 * it starts a worker, by the worker before each transaction, and by the view.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "compat.h"
#include "store/consumer.h"
#include "store/rights.h"
#include "store/sinks.h"

enum
{
	DEF_SUBSCRIPTION,
	DEF_OWNER,
	DEF_HANDLER,
	DEF_HANDLER_OWNER,
	DEF_BATCH_SIZE,
	DEF_WORKERS,
	DEF_PAUSED,
	DEF_SEARCH_PATH
};

#define RECREATE_HINT                                                          \
	"Call pulsar.create_consumer() again, or pulsar.drop_consumer()."

static void
scan_for(TableScan *scan, LOCKMODE mode, const pg_uuid_t *subscription)
{
	scan_prepare(scan, TABLE_CONSUMERS, VIEW_LATEST, mode);
	scan_where_uuid(scan, DEF_SUBSCRIPTION, subscription);
}

bool
consumer_def_read(const pg_uuid_t *subscription, ConsumerDef *def,
				  char **search_path)
{
	TableScan scan;
	bool found;

	scan_for(&scan, AccessShareLock, subscription);
	if ((found = scan_next(&scan)))
	{
		const Datum *values = scan.values;

		*def = (ConsumerDef){
			.subscription = *subscription,
			.owner = DatumGetObjectId(values[DEF_OWNER]),
			.handler_owner = DatumGetObjectId(values[DEF_HANDLER_OWNER]),
			.batch_size = DatumGetInt32(values[DEF_BATCH_SIZE]),
			.n_workers = DatumGetInt32(values[DEF_WORKERS]),
			.paused = DatumGetBool(values[DEF_PAUSED]),
		};
		strlcpy(def->handler, TextDatumGetCString(values[DEF_HANDLER]),
				sizeof(def->handler));
		if (search_path != NULL)
			*search_path = TextDatumGetCString(values[DEF_SEARCH_PATH]);
	}
	scan_end(&scan);
	return found;
}

void
consumer_def_write(const ConsumerDef *def, const char *search_path)
{
	TableScan scan;
	Datum values[] = {
		[DEF_SUBSCRIPTION] = UUIDPGetDatum(&def->subscription),
		[DEF_OWNER] = ObjectIdGetDatum(def->owner),
		[DEF_HANDLER] = CStringGetTextDatum(def->handler),
		[DEF_HANDLER_OWNER] = ObjectIdGetDatum(def->handler_owner),
		[DEF_BATCH_SIZE] = Int32GetDatum(def->batch_size),
		[DEF_WORKERS] = Int32GetDatum(def->n_workers),
		[DEF_PAUSED] = BoolGetDatum(def->paused),
		[DEF_SEARCH_PATH] = CStringGetTextDatum(search_path),
	};

	scan_for(&scan, RowExclusiveLock, &def->subscription);
	scan_upsert(&scan, values, NULL);
}

void
consumer_def_delete(const pg_uuid_t *subscription)
{
	sink_delete(subscription);
	table_delete_by_uuid(TABLE_CONSUMERS, subscription);
}

void
consumer_def_move(const pg_uuid_t *from, const pg_uuid_t *to)
{
	ConsumerDef def;
	char *search_path;
	Sink *sink;

	if (!consumer_def_read(from, &def, &search_path))
		return;
	if (consumer_is_sink(&def))
		sink_lock(from, ExclusiveLock);
	sink = consumer_is_sink(&def) ? sink_read(from) : NULL;
	consumer_def_delete(from);
	if (sink != NULL)
	{
		sink->subscription = *to;
		sink_write(sink);
	}
	def.subscription = *to;
	consumer_def_write(&def, search_path);
}

Oid
message_type_oid(void)
{
	return GetSysCacheOid2(
		TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum("message"),
		ObjectIdGetDatum(get_namespace_oid(SCHEMA_NAME, false)));
}

/* The caller releases the result, which may be NULL. */
static HeapTuple
find_handler(const char *qualified_name)
{
	Oid argument = message_type_oid();
	List *names;

	if (!SplitIdentifierString(pstrdup(qualified_name), '.', &names) ||
		list_length(names) != 2)
		return NULL;
	return SearchSysCache3(
		PROCNAMEARGSNSP, CStringGetDatum(lsecond(names)),
		PointerGetDatum(buildoidvector(&argument, 1)),
		ObjectIdGetDatum(get_namespace_oid(linitial(names), true)));
}

static bool
may_call(Oid role, Form_pg_proc handler)
{
	return DatumGetBool(DirectFunctionCall3(has_function_privilege_id_id,
											ObjectIdGetDatum(role),
											ObjectIdGetDatum(handler->oid),
											CStringGetTextDatum("EXECUTE"))) &&
		   DatumGetBool(DirectFunctionCall3(
			   has_schema_privilege_id_id, ObjectIdGetDatum(role),
			   ObjectIdGetDatum(handler->pronamespace),
			   CStringGetTextDatum("USAGE")));
}

static Oid
check_handler(const ConsumerDef *def, const char *role, Failure *failure)
{
	HeapTuple tuple = find_handler(def->handler);
	Form_pg_proc handler;
	Oid oid;

	if (tuple == NULL)
	{
		failure_set(failure, ERRCODE_UNDEFINED_FUNCTION,
					"handler %s(pulsar.message) does not exist", def->handler);
		failure_set_hint(failure,
						 "Create it again, or call pulsar.drop_consumer().");
		return InvalidOid;
	}

	/* Whoever reuses a dropped one's name must not get the role's rights. */
	handler = (Form_pg_proc) GETSTRUCT(tuple);
	oid = handler->oid;
	if (handler->proowner != def->handler_owner &&
		!has_privs_of_role(handler->proowner, def->owner))
	{
		failure_set(failure, ERRCODE_INSUFFICIENT_PRIVILEGE,
					"handler %s has another owner than it had", def->handler);
		failure_set_hint(failure, RECREATE_HINT);
	}
	else if (!may_call(def->owner, handler))
	{
		failure_set(failure, ERRCODE_INSUFFICIENT_PRIVILEGE,
					"role \"%s\" may not call handler %s", role, def->handler);
		failure_set_hint(
			failure,
			"Grant it EXECUTE on the handler, and USAGE on its schema.");
	}
	ReleaseSysCache(tuple);
	return failure->sqlstate == 0 ? oid : InvalidOid;
}

static bool
may_receive(Oid role, const SubscriptionDef *subscription)
{
	Oid server = server_oid_of(&subscription->server);

	return OidIsValid(server) && role_may_receive(role, subscription, server);
}

Oid
consumer_def_check(const ConsumerDef *def, const SubscriptionDef *subscription,
				   Failure *failure)
{
	const char *role = GetUserNameFromId(def->owner, true);

	failure->sqlstate = 0;
	if (role == NULL)
	{
		failure_set(failure, ERRCODE_UNDEFINED_OBJECT,
					"the role that created the consumer does not exist");
		failure_set_hint(failure, RECREATE_HINT);
		return InvalidOid;
	}
	if (!may_receive(def->owner, subscription))
	{
		failure_set(failure, ERRCODE_INSUFFICIENT_PRIVILEGE,
					"role \"%s\" may not receive from subscription \"%s\"",
					role, subscription->name);
		failure_set_hint(
			failure,
			"It needs pulsar.grant_receive(); or USAGE on the server, and the rights of the subscription's owner.");
		return InvalidOid;
	}
	return consumer_is_sink(def)
			   ? sink_check(&def->subscription, def->owner, failure)
			   : check_handler(def, role, failure);
}
