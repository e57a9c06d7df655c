/*-------------------------------------------------------------------------
 *
 * server.c
 *	  Servers: the foreign server object, and its lasting identity.
 *
 * OIDs survive neither a dump nor pg_upgrade, so everything stored names a
 * server by a UUID, which pulsar.servers ties to the object's name.
 *
 * A row of pulsar.homes says that this very database delivers for a server.
 * Dumps leave that table out, and a template copy has another database OID, so
 * both kinds of copy can tell that they are copies.  pg_upgrade keeps both.
 *
 * A default that changes applies only to new servers.  So
 * pulsar.server_versions has the release that created each, unless that was
 * 0.1.0.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "access/xact.h"
#include "catalog/pg_user_mapping.h"
#include "foreign/foreign.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "compat.h"
#include "convert.h"
#include "ipc/order.h"
#include "ipc/relays.h"
#include "settings.h"
#include "store/bookmark.h"
#include "store/grants.h"
#include "store/journal.h"
#include "store/server.h"
#include "store/tables.h"

enum
{
	SERVERS_ID,
	SERVERS_NAME,
	SERVERS_EPOCH,
	SERVERS_PAUSED
};
enum
{
	HOMES_SERVER,
	HOMES_DATABASE
};

enum
{
	VERSIONS_SERVER,
	VERSIONS_VERSION
};

/* The servers that this session has used. */
static List *cached_servers;
static bool cache_is_stale;
static Oid servers_table;

static bool
scan_by_name(TableScan *scan, Name name)
{
	scan_prepare(scan, TABLE_SERVERS, VIEW_LATEST, AccessShareLock);
	scan->by_second_index = true;
	scan_where(scan, SERVERS_NAME, BTEqualStrategyNumber, F_NAMEEQ,
			   NameGetDatum(name));
	return scan_next(scan);
}

bool
server_identity_of(const char *name, pg_uuid_t *id)
{
	TableScan scan;
	NameData key;
	bool found;

	namestrcpy(&key, name);
	found = scan_by_name(&scan, &key);
	if (found)
		*id = *DatumGetUUIDP(scan.values[SERVERS_ID]);
	scan_end(&scan);
	return found;
}

static bool
is_home(const pg_uuid_t *id)
{
	TableScan scan;
	bool home;

	scan_prepare(&scan, TABLE_HOMES, VIEW_LATEST, AccessShareLock);
	scan_where_uuid(&scan, HOMES_SERVER, id);
	home = scan_next(&scan) &&
		   DatumGetObjectId(scan.values[HOMES_DATABASE]) == MyDatabaseId;
	scan_end(&scan);
	return home;
}

static bool
has_version(const pg_uuid_t *id)
{
	TableScan scan;

	scan_prepare(&scan, TABLE_SERVER_VERSIONS, VIEW_LATEST, AccessShareLock);
	scan_where_uuid(&scan, VERSIONS_SERVER, id);
	return scan_count_rest(&scan) > 0;
}

static bool
read_identity(Server *server)
{
	TableScan scan;
	StoredBookmark bookmark;
	bool found = scan_by_name(&scan, &server->name);

	if (found)
	{
		server->id = *DatumGetUUIDP(scan.values[SERVERS_ID]);
		server->epoch = DatumGetInt64(scan.values[SERVERS_EPOCH]);
		server->paused = DatumGetBool(scan.values[SERVERS_PAUSED]);
		server->is_copy = !is_home(&server->id);
		server->is_updated = tables_are_updated();
		server->is_from_0_1_0 =
			!server->is_updated || !has_version(&server->id);
		server->superseded = bookmark_read(&server->id, &bookmark) &&
							 bookmark.superseded &&
							 bookmark.epoch == server->epoch;
	}
	scan_end(&scan);
	return found;
}

/* Unlike GetUserMapping(), this can do without one. */
static List *
public_mapping_options(Oid server)
{
	HeapTuple tuple =
		SearchSysCache2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(InvalidOid),
						ObjectIdGetDatum(server));
	List *definitions = NIL;
	Datum array;
	bool is_null;

	if (tuple == NULL)
		return NIL;
	array = SysCacheGetAttr(USERMAPPINGUSERSERVER, tuple,
							Anum_pg_user_mapping_umoptions, &is_null);
	if (!is_null)
		definitions = untransformRelOptions(array);
	ReleaseSysCache(tuple);
	return definitions;
}

/* An owner chooses the address, and so where a file's contents are sent. */
static bool
check_files(const ForeignServer *object, List *login, Failure *problem)
{
	const char *file =
		options_find_file(list_concat_copy(login, object->options));

	if (file == NULL || superuser_arg(object->owner))
		return true;
	failure_set(problem, ERRCODE_INSUFFICIENT_PRIVILEGE,
				"option \"%s\" holds only while a superuser owns server \"%s\"",
				file, object->servername);
	failure_set_hint(
		problem, "Make a superuser the server's owner, or drop the option.");
	return false;
}

static void
read_options(const ForeignServer *object, Server *server, Failure *problem)
{
	ServerOptions *options = &server->options;
	List *login = public_mapping_options(object->serverid);
	char id[UUID_TEXT_SIZE];

	options_init(options);
	server->is_well_defined = options_parse(
		object->options, ForeignServerRelationId, options, problem);
	if (options->acks == ACKS_DEFAULT)
		options->acks =
			server->is_from_0_1_0 && options->delivery != DELIVERY_DIRECT
				? ACKS_TRANSACTIONAL
				: ACKS_PLAIN;
	if (options->witness_topic[0] == '\0')
		snprintf(options->witness_topic, sizeof(options->witness_topic),
				 "persistent://%s/" WITNESS_TOPIC_PREFIX "%s",
				 options->namespace, uuid_format(&server->id, id));

	/* The relay takes an uncommitted server on trust, so leave it no files. */
	if (!server->is_well_defined || !check_files(object, login, problem) ||
		!options_parse(login, UserMappingRelationId, options, problem))
		memset(&options->credentials, 0, sizeof(Credentials));
}

/* Returns false if there is no such server, or it has no identity yet. */
bool
server_read(Oid oid, Server *server, Failure *problem)
{
	ForeignServer *object = GetForeignServerExtended(oid, FSV_MISSING_OK);

	memset(server, 0, sizeof(Server));
	problem->sqlstate = 0;
	if (object == NULL)
		return false;

	server->oid = oid;
	namestrcpy(&server->name, object->servername);
	if (!read_identity(server))
		return false;
	read_options(object, server, problem);
	return true;
}

/* Of one server, or with a NULL id of all. */
static List *
find_oids(const pg_uuid_t *id)
{
	TableScan scan;
	List *oids = NIL;

	scan_prepare(&scan, TABLE_SERVERS, VIEW_LATEST, AccessShareLock);
	if (id != NULL)
		scan_where_uuid(&scan, SERVERS_ID, id);
	while (scan_next(&scan))
	{
		Oid oid = get_foreign_server_oid(
			NameStr(*DatumGetName(scan.values[SERVERS_NAME])), true);

		if (OidIsValid(oid))
			oids = lappend_oid(oids, oid);
	}
	scan_end(&scan);
	return oids;
}

Oid
server_oid_of(const pg_uuid_t *id)
{
	List *oids = find_oids(id);

	return oids != NIL ? linitial_oid(oids) : InvalidOid;
}

List *
server_list_oids(void)
{
	return find_oids(NULL);
}

void
servers_invalidate(void)
{
	CacheInvalidateRelcacheByRelid(table_lock(TABLE_SERVERS, AccessShareLock));
	CommandCounterIncrement();
}

void
server_write(const Server *server)
{
	TableScan scan;
	Datum identity[] = {UUIDPGetDatum(&server->id), NameGetDatum(&server->name),
						Int64GetDatum(server->epoch),
						BoolGetDatum(server->paused)};
	Datum home[] = {UUIDPGetDatum(&server->id), ObjectIdGetDatum(MyDatabaseId)};

	scan_prepare(&scan, TABLE_SERVERS, VIEW_LATEST, RowExclusiveLock);
	scan_where_uuid(&scan, SERVERS_ID, &server->id);
	scan_upsert(&scan, identity, NULL);

	if (!server->is_copy && !is_home(&server->id))
	{
		scan_prepare(&scan, TABLE_HOMES, VIEW_LATEST, RowExclusiveLock);
		scan_where_uuid(&scan, HOMES_SERVER, &server->id);
		scan_upsert(&scan, home, NULL);
	}
	servers_invalidate();
}

void
server_register(const char *name, const pg_uuid_t *id, bool is_new)
{
	Server *server = palloc0(sizeof(Server));

	namestrcpy(&server->name, name);
	if (id != NULL)
		server->id = *id;
	else
		uuid_generate_ordered(&server->id);
	server->epoch = 1;
	if (is_new && tables_are_updated())
	{
		Datum version[] = {[VERSIONS_SERVER] = UUIDPGetDatum(&server->id),
						   [VERSIONS_VERSION] =
							   CStringGetTextDatum(PG_PULSAR_VERSION)};

		table_add_row(TABLE_SERVER_VERSIONS, version, NULL);
	}
	server_write(server);
	pfree(server);
}

void
server_unregister(const pg_uuid_t *id)
{
	table_delete_by_uuid(TABLE_SERVERS, id);
	table_delete_by_uuid(TABLE_HOMES, id);
	table_delete_by_uuid(TABLE_BOOKMARKS, id);
	table_delete_by_uuid(TABLE_HOLDS, id);
	table_delete_by_uuid(TABLE_SCHEMAS, id);
	if (tables_are_updated())
	{
		table_delete_by_uuid(TABLE_SERVER_VERSIONS, id);
		table_delete_by_uuid(TABLE_PINS, id);
		table_delete_by_uuid(TABLE_REPLACED_SCHEMAS, id);
		table_delete_by_uuid(TABLE_VALIDATED_TOPICS, id);
		table_delete_by_uuid(TABLE_REGISTRY, id);
	}
	grants_delete_on(id);
	servers_invalidate();
}

static void
invalidate_by_syscache(Datum unused, int cache, uint32 hash)
{
	cache_is_stale = true;
}

static void
invalidate_by_relcache(Datum unused, Oid relid)
{
	if (!OidIsValid(relid) || relid == servers_table)
		cache_is_stale = true;
}

bool
server_has_usage(Oid oid, Oid role)
{
	return server_aclcheck(oid, role, ACL_USAGE) == ACLCHECK_OK;
}

void
server_check_usage(Oid oid)
{
	const char *name;

	if (server_has_usage(oid, GetUserId()))
		return;
	name = GetForeignServer(oid)->servername;
	ereport(ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied for foreign server %s", name),
			 errhint("The server's owner can GRANT USAGE ON FOREIGN SERVER %s.",
					 quote_identifier(name))));
}

static Oid
find_pulsar_server(const char *name)
{
	ForeignServer *object =
		strlen(name) < NAMEDATALEN ? GetForeignServerByName(name, true) : NULL;

	if (object == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg("server \"%s\" does not exist", name),
			 errhint(
				 "Create it with CREATE SERVER ... FOREIGN DATA WRAPPER pulsar, or name another in pulsar.server.")));
	if (object->fdwid != get_foreign_data_wrapper_oid(WRAPPER_NAME, true))
		ereport(
			ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg("server \"%s\" is not a pulsar server", name),
			 errhint(
				 "Name a server that was created with FOREIGN DATA WRAPPER pulsar.")));
	return object->serverid;
}

/* A server restored from a dump of the schema alone has no identity yet. */
static void
register_on_first_use(Oid oid, const char *name)
{
	pg_uuid_t id;

	server_check_usage(oid);
	PreventCommandIfReadOnly("first use of a pulsar server");
	LockDatabaseObject(servers_table, oid, 0, ExclusiveLock);
	if (!server_identity_of(name, &id))
		server_register(name, NULL, true);
}

/* Returns NULL if it has to be tried again. */
static Server *
load_into_cache(const char *name, bool *registered)
{
	Oid oid = find_pulsar_server(name);
	Server *server = palloc(sizeof(Server));
	Failure problem;
	MemoryContext caller;

	servers_table = table_lock(TABLE_SERVERS, AccessShareLock);
	if (!server_read(oid, server, &problem))
	{
		register_on_first_use(find_pulsar_server(name), name);
		*registered = true;
		return NULL;
	}

	/* A bad login is like an outage: commits go on. */
	if (!server->is_well_defined)
		failure_report(ERROR, &problem);

	order_number_skip_past(journal_last_order_number(&server->id));

	caller = MemoryContextSwitchTo(CacheMemoryContext);
	server = memcpy(palloc(sizeof(Server)), server, sizeof(Server));
	cached_servers = lappend(cached_servers, server);
	MemoryContextSwitchTo(caller);
	return server;
}

static Server *
find_in_cache(const char *name)
{
	static bool watching;
	ListCell *cell;

	if (!watching)
	{
		CacheRegisterSyscacheCallback(FOREIGNSERVEROID, invalidate_by_syscache,
									  0);
		CacheRegisterSyscacheCallback(USERMAPPINGOID, invalidate_by_syscache,
									  0);
		CacheRegisterSyscacheCallback(AUTHOID, invalidate_by_syscache, 0);
		CacheRegisterRelcacheCallback(invalidate_by_relcache, 0);
		watching = true;
	}
	if (cache_is_stale)
	{
		list_free_deep(cached_servers);
		cached_servers = NIL;
		cache_is_stale = false;
	}

	foreach(cell, cached_servers)
		if (namestrcmp(&((Server *) lfirst(cell))->name, name) == 0 &&
			strlen(name) < NAMEDATALEN)
			return lfirst(cell);
	return NULL;
}

const Server *
server_find(const char *name, bool *registered)
{
	Server *server = NULL;

	while (server == NULL)
		if ((server = find_in_cache(name)) == NULL)
			server = load_into_cache(name, registered);
	return server;
}

bool
server_hold(const Server *server)
{
	/* Locking brings in whatever changed while we waited. */
	LockDatabaseObject(ForeignServerRelationId, server->oid, 0,
					   AccessShareLock);
	return !cache_is_stale;
}

const Server *
server_use(const char *name, bool *registered)
{
	const Server *server;

	do
	{
		server = server_find(name, registered);
		server_check_usage(server->oid);
	} while (!server_hold(server));
	return server;
}

ServerState
server_intended_state(const Server *server)
{
	if (!pulsar_enabled)
		return SERVER_IS_DISABLED;
	if (server->paused || server->is_copy)
		return SERVER_IS_PAUSED;
	return server->superseded ? SERVER_IS_SUPERSEDED : SERVER_IS_RUNNING;
}

bool
server_is_only_paused(const Server *server)
{
	return server_intended_state(server) == SERVER_IS_PAUSED &&
		   !server->is_copy && !server->superseded;
}

bool
server_is_closed(const Server *server, Failure *failure)
{
	const char *name = NameStr(server->name);

	switch (server_intended_state(server))
	{
		case SERVER_IS_DISABLED:
			failure_set(failure, ERRCODE_NOT_ALLOWED,
						"server \"%s\" is disabled", name);
			failure_set_hint(failure, "Set pulsar.enabled to on.");
			return true;
		case SERVER_IS_PAUSED:
			failure_set(failure, ERRCODE_HANDLER_CLOSED,
						"server \"%s\" is paused", name);
			if (server->is_copy)
				failure_set_detail(
					failure,
					"This database is a copy of the one that delivers for it.");
			failure_set_hint(
				failure, server->is_copy ? COPY_HINT : "Call pulsar.resume().");
			return true;
		case SERVER_IS_SUPERSEDED:
			failure_set(failure, ERRCODE_HANDLER_CLOSED,
						"server \"%s\" is superseded", name);
			failure_set_detail(
				failure,
				"A promoted standby or a restored copy now delivers for it.");
			failure_set_hint(
				failure, "Use that database, or call pulsar.take_over() here.");
			return true;
		default:
			return false;
	}
}

bool
server_can_stage(const Server *server, Failure *failure)
{
	if (server->options.delivery != DELIVERY_DIRECT)
		return true;
	failure_set(failure, ERRCODE_NOT_ALLOWED,
				"cannot stage operations for server \"%s\"",
				NameStr(server->name));
	failure_set_detail(
		failure,
		"The server has direct delivery, which uses no Pulsar transaction.");
	failure_set_hint(
		failure,
		"Commit without txn_prepare_commit(), or set the server's option delivery to 'transactional'.");
	return false;
}
