/*-------------------------------------------------------------------------
 *
 * ddl.c
 *	  The wrapper's validator, and the DDL that concerns servers and relays.
 *
 * Hooks do this rather than event triggers, which session_replication_role can
 * switch off and which do not see commands on databases.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "access/table.h"
#include "catalog/indexing.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_user_mapping.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "api/correlation_admin.h"
#include "api/ddl.h"
#include "compat.h"
#include "ipc/relays.h"
#include "ipc/reports.h"
#include "store/subscription.h"
#include "xact/callbacks.h"
#include "xact/state.h"

#define DISCARD_HINT                                                           \
	"Wait for pulsar.backlog to empty, or settle its transactions with pulsar.discard()."

static object_access_hook_type previous_object_access_hook;
static ProcessUtility_hook_type previous_utility_hook;

/* Keeps a statement out of the log, whatever error it meets. */
static void
hide_statement(void *unused)
{
	errhidestmt(true);
	errhidecontext(true);
}

PG_FUNCTION_INFO_V1(pg_pulsar_validate_options);
Datum
pg_pulsar_validate_options(PG_FUNCTION_ARGS)
{
	List *definitions = untransformRelOptions(PG_GETARG_DATUM(0));
	const char *file = options_find_file(definitions);
	ErrorContextCallback discretion = {error_context_stack, hide_statement};
	ServerOptions options;
	Failure failure;

	/* An option that is refused may well be a secret. */
	error_context_stack = &discretion;
	if (file != NULL && !superuser())
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied to set option \"%s\"", file),
			 errdetail(
				 "Only superusers may name a file, or change an object that does."),
			 errhint("Drop the option, or ask a superuser.")));
	options_init(&options);
	if (!options_parse(definitions, PG_GETARG_OID(1), &options, &failure))
		failure_report(ERROR, &failure);
	error_context_stack = discretion.previous;
	PG_RETURN_VOID();
}

/* The name that the running command has given a server, if that is ours. */
static char *
new_server_name(Oid oid)
{
	Relation catalog = table_open(ForeignServerRelationId, AccessShareLock);
	char *name = NULL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_foreign_server_oid, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(oid));
	scan = systable_beginscan(catalog, ForeignServerOidIndexId, true,
							  SnapshotSelf, 1, &key);
	if ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_foreign_server form = (Form_pg_foreign_server) GETSTRUCT(tuple);

		if (form->srvfdw == get_foreign_data_wrapper_oid(WRAPPER_NAME, true))
			name = pstrdup(NameStr(form->srvname));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return name;
}

static void
after_server_created(const char *name)
{
	pg_uuid_t id;

	/*
	 * A server from a dump gets its identity with the dump's data.  Turning
	 * check_function_bodies off is how a dump makes itself known.
	 */
	if (check_function_bodies && !IsBinaryUpgrade &&
		!server_identity_of(name, &id))
		server_register(name, NULL);
}

/* The system caches still show the server as it was before the command. */
static void
after_server_altered(Oid oid, const char *name)
{
	Server server;
	Failure ignored;

	if (!server_read(oid, &server, &ignored) ||
		namestrcmp(&server.name, name) == 0)
		return;
	namestrcpy(&server.name, name);
	server_write(&server);
}

static void
refuse_uncommitted_operations(const char *object, const pg_uuid_t *server)
{
	if (server != NULL ? txn_find_outbox(server) != NULL
					   : txn_outbox_count() > txn_state()->first_outbox)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_IN_USE),
			 errmsg(
				 "cannot drop %s because this transaction has operations for it",
				 object),
			 errhint("Call pulsar.txn_abort() first.")));
}

/* Every transaction that has used the server has ended: it held a lock. */
static void
before_server_dropped(const char *name)
{
	pg_uuid_t id;
	int64 n_rows;
	ListCell *cell;

	if (!server_identity_of(name, &id))
		return;

	refuse_uncommitted_operations(psprintf("server \"%s\"", name), &id);
	n_rows = journal_count(&id);
	if (n_rows > 0)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_IN_USE),
			 errmsg("cannot drop server \"%s\" because it has a backlog", name),
			 errdetail_plural("%lld committed transaction is undelivered.",
							  "%lld committed transactions are undelivered.",
							  n_rows, (long long) n_rows),
			 errhint(DISCARD_HINT)));

	foreach(cell, subscription_list(&id))
		subscription_delete(&((SubscriptionDef *) lfirst(cell))->id);
	server_unregister(&id);
}

/* However the extension goes, its journal goes with it. */
static void
before_journal_dropped(Oid relid)
{
	refuse_uncommitted_operations("extension \"pg_pulsar\"", NULL);
	if (journal_has_rows(relid))
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_IN_USE),
			 errmsg(
				 "cannot drop extension \"pg_pulsar\" because it has a backlog"),
			 errhint(DISCARD_HINT)));
	xact_post_at_commit(NEWS_CATALOG);
}

static void
on_object_access(ObjectAccessType access, Oid catalog, Oid oid, int sub_id,
				 void *arg)
{
	char *name;

	if (previous_object_access_hook)
		previous_object_access_hook(access, catalog, oid, sub_id, arg);

	if (access == OAT_DROP && catalog == RelationRelationId && sub_id == 0 &&
		is_journal_table(oid))
		before_journal_dropped(oid);
	if (access == OAT_DROP && catalog == RelationRelationId && sub_id == 0)
		correlations_check_drop(oid);
	if (catalog == UserMappingRelationId && tables_exist())
		xact_post_at_commit(NEWS_CATALOG);
	if (catalog != ForeignServerRelationId ||
		(name = new_server_name(oid)) == NULL || !tables_exist())
		return;

	if (access == OAT_POST_CREATE)
		after_server_created(name);
	else if (access == OAT_POST_ALTER)
		after_server_altered(oid, name);
	else if (access == OAT_DROP)
		before_server_dropped(name);
	xact_post_at_commit(NEWS_CATALOG);
}

static char *
string_option(List *options, const char *name)
{
	ListCell *cell;

	foreach(cell, options)
	{
		DefElem *option = lfirst_node(DefElem, cell);

		if (strcmp(option->defname, name) == 0 && option->arg != NULL)
			return defGetString(option);
	}
	return NULL;
}

/* The database that a command can only work on if nobody is connected. */
static const char *
database_needed_alone(Node *statement)
{
	const char *template;

	switch (nodeTag(statement))
	{
		case T_DropdbStmt:
			return ((DropdbStmt *) statement)->dbname;
		case T_CreatedbStmt:
			template = string_option(((CreatedbStmt *) statement)->options,
									 "template");
			return template ? template : "template1";
		case T_RenameStmt:
			return ((RenameStmt *) statement)->renameType == OBJECT_DATABASE
					   ? ((RenameStmt *) statement)->subname
					   : NULL;
		case T_AlterDatabaseStmt:
			return string_option(((AlterDatabaseStmt *) statement)->options,
								 "tablespace")
					   ? ((AlterDatabaseStmt *) statement)->dbname
					   : NULL;
		default:
			return NULL;
	}
}

static bool
may_copy_as_template(Oid database)
{
	HeapTuple role = SearchSysCache1(AUTHOID, ObjectIdGetDatum(GetUserId()));
	HeapTuple template =
		SearchSysCache1(DATABASEOID, ObjectIdGetDatum(database));
	bool allowed = role != NULL && template != NULL &&
				   ((Form_pg_authid) GETSTRUCT(role))->rolcreatedb &&
				   ((Form_pg_database) GETSTRUCT(template))->datistemplate;

	if (role != NULL)
		ReleaseSysCache(role);
	if (template != NULL)
		ReleaseSysCache(template);
	return allowed;
}

/* A command that is going to be refused must not interrupt the relay. */
static void
make_way_for(Node *statement)
{
	const char *name = database_needed_alone(statement);
	Oid database = name ? get_database_oid(name, true) : InvalidOid;

	if (!OidIsValid(database) ||
		(database == MyDatabaseId && !IsA(statement, CreatedbStmt)))
		return;
	if (database_ownercheck(database, GetUserId()) ||
		(IsA(statement, CreatedbStmt) && may_copy_as_template(database)))
	{
		xact_suspend_relay(database);
		correlations_make_way(database);
	}
}

static bool
ends_prepared_transaction(Node *statement)
{
	return IsA(statement, TransactionStmt) &&
		   (((TransactionStmt *) statement)->kind ==
				TRANS_STMT_COMMIT_PREPARED ||
			((TransactionStmt *) statement)->kind ==
				TRANS_STMT_ROLLBACK_PREPARED);
}

static bool
is_pulsar_server(const char *name)
{
	ForeignServer *server = GetForeignServerByName(name, true);

	return server != NULL &&
		   server->fdwid == get_foreign_data_wrapper_oid(WRAPPER_NAME, true);
}

static bool
changes_login(Node *statement)
{
	if (IsA(statement, AlterUserMappingStmt))
		return is_pulsar_server(
			((AlterUserMappingStmt *) statement)->servername);
	return IsA(statement, CreateUserMappingStmt) &&
		   is_pulsar_server(((CreateUserMappingStmt *) statement)->servername);
}

/* One relay delivers for all roles, so any other mapping would be a lie. */
static void
require_public_mapping(const CreateUserMappingStmt *statement)
{
	if (statement->user->roletype != ROLESPEC_PUBLIC)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("server \"%s\" cannot have a user mapping for one role",
					statement->servername),
			 errdetail("A pulsar server logs in with one identity."),
			 errhint(
				 "Use CREATE USER MAPPING FOR PUBLIC, and a server for each identity.")));
}

static void
on_utility(PlannedStmt *planned, const char *query, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo parameters,
		   QueryEnvironment *environment, DestReceiver *destination,
		   QueryCompletion *completion)
{
	/* The statement may be freed by the time that it has run. */
	bool ends_prepared = ends_prepared_transaction(planned->utilityStmt) &&
						 !RecoveryInProgress() && tables_exist();
	ErrorContextCallback discretion = {error_context_stack, hide_statement};

	if (changes_login(planned->utilityStmt))
	{
		error_context_stack = &discretion;
		if (IsA(planned->utilityStmt, CreateUserMappingStmt))
			require_public_mapping(
				(CreateUserMappingStmt *) planned->utilityStmt);
	}
	make_way_for(planned->utilityStmt);
	(previous_utility_hook ? previous_utility_hook : standard_ProcessUtility)(
		planned, query, read_only_tree, context, parameters, environment,
		destination, completion);
	error_context_stack = discretion.previous;

	/* No callback fires for the prepared transaction itself. */
	if (ends_prepared)
	{
		backlog_bytes_distrust();
		relay_notify(NEWS_JOURNAL | NEWS_CATALOG | NEWS_ENDING);
	}
}

void
ddl_hooks_init(void)
{
	previous_object_access_hook = object_access_hook;
	object_access_hook = on_object_access;

	if (process_shared_preload_libraries_in_progress)
	{
		previous_utility_hook = ProcessUtility_hook;
		ProcessUtility_hook = on_utility;
	}
}
