/*-------------------------------------------------------------------------
 *
 * ddl.c
 *	  Following the DDL that concerns servers, relays and grants.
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
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_user_mapping.h"
#include "commands/extension.h"
#include "commands/user.h"
#include "foreign/foreign.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "api/change_plan.h"
#include "api/ddl.h"
#include "api/reassign_owned.h"
#include "api/server.h"
#include "api/stop_workers.h"
#include "api/validator.h"
#include "compat.h"
#include "convert.h"
#include "ipc/relays.h"
#include "ipc/reports.h"
#include "publish/follow.h"
#include "store/correlations.h"
#include "store/dead_letters.h"
#include "store/grants.h"
#include "store/pins.h"
#include "store/subscription.h"
#include "xact/flags.h"
#include "xact/state.h"

#define DISCARD_HINT                                                           \
	"Wait for pulsar.backlog to empty, or settle its transactions with pulsar.discard()."

static object_access_hook_type previous_object_access_hook;
static ProcessUtility_hook_type previous_utility_hook;

/* A server's row as the running command has left it, if the server is ours. */
static HeapTuple
new_server_row(Oid oid)
{
	Relation catalog = table_open(ForeignServerRelationId, AccessShareLock);
	HeapTuple row = NULL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_foreign_server_oid, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(oid));
	scan = systable_beginscan(catalog, ForeignServerOidIndexId, true,
							  SnapshotSelf, 1, &key);
	if ((tuple = systable_getnext(scan)) != NULL &&
		((Form_pg_foreign_server) GETSTRUCT(tuple))->srvfdw ==
			get_foreign_data_wrapper_oid(WRAPPER_NAME, true))
		row = heap_copytuple(tuple);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return row;
}

static const char *
name_in(HeapTuple row)
{
	return NameStr(((Form_pg_foreign_server) GETSTRUCT(row))->srvname);
}

static const ServerOptions *
options_in(HeapTuple row)
{
	ServerOptions *options = palloc(sizeof(ServerOptions));
	Failure ignored;
	bool is_null;
	Datum array = SysCacheGetAttr(FOREIGNSERVEROID, row,
								  Anum_pg_foreign_server_srvoptions, &is_null);

	options_init(options);
	(void) options_parse(is_null ? NIL : untransformRelOptions(array),
						 ForeignServerRelationId, options, &ignored);
	return options;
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
		server_register(name, NULL, true);
}

static bool
is_same_url(const ServiceUrl *a, const ServiceUrl *b)
{
	if (a->tls != b->tls || a->n_hosts != b->n_hosts)
		return false;
	for (int i = 0; i < a->n_hosts; i++)
		if (a->hosts[i].port != b->hosts[i].port ||
			strcmp(a->hosts[i].host, b->hosts[i].host) != 0)
			return false;
	return true;
}

/*
 * No refusal: the old broker may be gone for good, or the new URL may lead to
 * the same cluster.  The topics are named now, since the relay will forget
 * them.
 */
static void
warn_of_pins_at_old_url(const Server *server)
{
	List *partitions = server->is_copy ? NIL : pin_rows_list(&server->id);
	char subscription[PIN_NAME_SIZE];
	StringInfoData topics;
	ListCell *cell;

	if (partitions == NIL)
		return;
	initStringInfo(&topics);
	foreach(cell, partitions)
		appendStringInfo(&topics, "%s\"%s\"", topics.len > 0 ? ", " : "",
						 cstring_from_utf8_string(lfirst(cell)));
	ereport(
		WARNING,
		(errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
		 errmsg("server \"%s\" has pins at its old service_url",
				NameStr(server->name)),
		 errdetail(
			 "If the new one leads to another cluster, these topics keep all their messages until their pins are removed: %s.",
			 topics.data),
		 errhint(
			 "In that case, run on the old cluster: pulsar-admin topics unsubscribe --subscription %s%s TOPIC",
			 cstring_from_utf8_string(server->options.subscription_prefix),
			 pin_name(&server->id, subscription))));
}

/* The system caches still show the server as it was before the command. */
static void
after_server_altered(Oid oid, HeapTuple row)
{
	const ServerOptions *options;
	Server server;
	Failure ignored;

	if (!server_read(oid, &server, &ignored))
		return;
	options = options_in(row);
	if (strcmp(options->subscription_prefix,
			   server.options.subscription_prefix) != 0)
		before_subscription_prefix_changed(&server);
	if (!is_same_url(&options->url, &server.options.url))
		warn_of_pins_at_old_url(&server);
	if (namestrcmp(&server.name, name_in(row)) == 0)
		return;
	namestrcpy(&server.name, name_in(row));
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

static void
drop_with_dead_letters(const SubscriptionDef *def)
{
	int64 n_letters;
	TableScan scan;

	dead_letters_scan(&scan, AccessShareLock, &def->id);
	n_letters = scan_count_rest(&scan);

	if (n_letters > 0)
		ereport(
			WARNING,
			(errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
			 errmsg_plural("dropping %lld dead letter of subscription \"%s\"",
						   "dropping %lld dead letters of subscription \"%s\"",
						   n_letters, (long long) n_letters,
						   cstring_from_utf8_string(def->broker_name))));
	subscription_delete(&def->id);
}

/* Every transaction that has used the server has ended: it held a lock. */
static void
before_server_dropped(Oid oid, const char *name)
{
	pg_uuid_t id;
	Server server;
	Failure ignored;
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
		drop_with_dead_letters(lfirst(cell));
	if (server_read(oid, &server, &ignored))
		warn_of_pins(&server);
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

/* Every open id has ended by now: it held a lock on the table. */
static void
refuse_unresolved_correlations(Oid relid)
{
	if (correlation_table_is_unresolved(relid))
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_IN_USE),
			 errmsg(
				 "cannot drop extension \"pg_pulsar\" because datasources have yet to be told an outcome"),
			 errhint(
				 "Wait until pulsar.correlations shows nothing unresolved, or drop those foreign servers to give up.")));
}

static void
refuse_truncation(Oid relid)
{
	if (is_our_table(relid))
		ereport(
			ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
			 errmsg("cannot truncate table \"%s.%s\"", SCHEMA_NAME,
					get_rel_name(relid)),
			 errdetail("pg_pulsar would lose or repeat messages."),
			 errhint(
				 "To give up a transaction of the backlog, call pulsar.discard().")));
}

/* No grant may pass to a later role that gets the same OID. */
static void
forget_role(ObjectAccessType access, Oid role)
{
	/* DROP ROLE is about to take this lock, which waits for any new grant. */
	if (access == OAT_DROP)
		LockSharedObject(AuthIdRelationId, role, 0, AccessExclusiveLock);
	if (access == OAT_DROP || access == OAT_POST_CREATE)
		grants_delete_of_role(role);
}

static void
on_object_access(ObjectAccessType access, Oid catalog, Oid oid, int sub_id,
				 void *arg)
{
	HeapTuple row;

	if (previous_object_access_hook)
		previous_object_access_hook(access, catalog, oid, sub_id, arg);

	if (access == OAT_DROP && catalog == RelationRelationId && sub_id == 0)
	{
		if (is_journal_table(oid))
			before_journal_dropped(oid);
		refuse_unresolved_correlations(oid);
	}
	if (access == OAT_DROP)
		follow_drop(catalog, oid, sub_id);
	if (access == OAT_TRUNCATE)
		refuse_truncation(oid);
	if (catalog == AuthIdRelationId)
		forget_role(access, oid);
	if (catalog == UserMappingRelationId && tables_exist())
		xact_post_at_commit(NEWS_CATALOG);
	if (catalog != ForeignServerRelationId ||
		(row = new_server_row(oid)) == NULL || !tables_exist())
		return;

	if (access == OAT_POST_CREATE)
		after_server_created(name_in(row));
	else if (access == OAT_POST_ALTER)
		after_server_altered(oid, row);
	else if (access == OAT_DROP)
		before_server_dropped(oid, name_in(row));
	xact_post_at_commit(NEWS_CATALOG);
}

/* pg_repack relies on a trigger, and would lose the rows that it never saw. */
static void
refuse_trigger_on_our_table(const CreateTrigStmt *statement)
{
	Oid relid = RangeVarGetRelid(statement->relation, NoLock, true);

	if (!creating_extension && !IsBinaryUpgrade && is_our_table(relid))
		ereport(ERROR,
				(errcode(ERRCODE_WRONG_OBJECT_TYPE),
				 errmsg("cannot create a trigger on table \"%s.%s\"",
						SCHEMA_NAME, get_rel_name(relid)),
				 errdetail(
					 "pg_pulsar writes to its tables without firing triggers."),
				 errhint("Run pg_repack with --exclude-extension=pg_pulsar.")));
}

static void
refuse_renaming_our_schema(const RenameStmt *statement)
{
	if (statement->renameType == OBJECT_SCHEMA &&
		strcmp(statement->subname, SCHEMA_NAME) == 0 && tables_exist())
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("cannot rename schema \"%s\"", SCHEMA_NAME),
				 errdetail("Extension \"%s\" finds its objects by that name.",
						   EXTENSION_NAME)));
}

static bool
drops_column_or_constraint(const AlterTableStmt *statement)
{
	ListCell *cell;

	foreach(cell, statement->cmds)
	{
		AlterTableType type = lfirst_node(AlterTableCmd, cell)->subtype;

		if (type == AT_DropColumn || type == AT_DropConstraint)
			return true;
	}
	return false;
}

/* The table whose publish_change triggers this may break; or NULL. */
static RangeVar *
table_with_changed_triggers(Node *statement)
{
	if (IsA(statement, CreateTrigStmt))
		return ((CreateTrigStmt *) statement)->relation;
	if (IsA(statement, RenameStmt) &&
		((RenameStmt *) statement)->renameType == OBJECT_COLUMN)
		return ((RenameStmt *) statement)->relation;
	if (IsA(statement, AlterTableStmt) &&
		drops_column_or_constraint((AlterTableStmt *) statement))
		return ((AlterTableStmt *) statement)->relation;
	return NULL;
}

/* The relay may use the new formats once this has committed. */
static void
note_update(const AlterExtensionStmt *statement)
{
	if (strcmp(statement->extname, EXTENSION_NAME) == 0 && tables_exist())
		xact_post_at_commit(NEWS_CATALOG);
}

/* PostgreSQL has checked the rights.  Like privileges, grants go. */
static void
after_drop_owned(const DropOwnedStmt *statement)
{
	ListCell *cell;

	foreach(cell, roleSpecsToIds(statement->roles))
		grants_delete_of_role(lfirst_oid(cell));
}

static bool
is_either(Node *statement, TransactionStmtKind a, TransactionStmtKind b)
{
	return IsA(statement, TransactionStmt) &&
		   (((TransactionStmt *) statement)->kind == a ||
			((TransactionStmt *) statement)->kind == b);
}

static void
run_utility(PlannedStmt *planned, const char *query, bool read_only_tree,
			ProcessUtilityContext context, ParamListInfo parameters,
			QueryEnvironment *environment, DestReceiver *destination,
			QueryCompletion *completion)
{
	ProcessUtility_hook_type run =
		previous_utility_hook ? previous_utility_hook : standard_ProcessUtility;
	Following *following = context == PROCESS_UTILITY_SUBCOMMAND
							   ? NULL
							   : follow_begin(planned->utilityStmt);

	if (following == NULL)
	{
		run(planned, query, read_only_tree, context, parameters, environment,
			destination, completion);
		return;
	}
	PG_TRY();
	{
		follow_prepare(following);
		run(planned, query, read_only_tree, context, parameters, environment,
			destination, completion);
		follow_finish(following);
	}
	PG_FINALLY();
	{
		follow_end(following);
	}
	PG_END_TRY();
}

static void
on_utility(PlannedStmt *planned, const char *query, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo parameters,
		   QueryEnvironment *environment, DestReceiver *destination,
		   QueryCompletion *completion)
{
	/* The statement may be freed by the time that it has run. */
	bool commits =
		is_either(planned->utilityStmt, TRANS_STMT_COMMIT, TRANS_STMT_PREPARE);
	bool ends_prepared =
		is_either(planned->utilityStmt, TRANS_STMT_COMMIT_PREPARED,
				  TRANS_STMT_ROLLBACK_PREPARED) &&
		!RecoveryInProgress() && tables_exist();
	bool reassigns = IsA(planned->utilityStmt, ReassignOwnedStmt);
	bool drops_owned = IsA(planned->utilityStmt, DropOwnedStmt);
	RangeVar *changed_table = table_with_changed_triggers(planned->utilityStmt);
	ErrorContextCallback hide_secrets = {error_context_stack, hide_statement};

	if (may_hold_secret(planned->utilityStmt))
		error_context_stack = &hide_secrets;
	if (IsA(planned->utilityStmt, CreateUserMappingStmt))
		require_public_mapping((CreateUserMappingStmt *) planned->utilityStmt);
	if (IsA(planned->utilityStmt, CreateTrigStmt))
		refuse_trigger_on_our_table((CreateTrigStmt *) planned->utilityStmt);
	if (IsA(planned->utilityStmt, RenameStmt))
		refuse_renaming_our_schema((RenameStmt *) planned->utilityStmt);
	if (IsA(planned->utilityStmt, AlterExtensionStmt))
		note_update((AlterExtensionStmt *) planned->utilityStmt);
	stop_workers_for(planned->utilityStmt, context == PROCESS_UTILITY_TOPLEVEL);
	run_utility(planned, query, read_only_tree, context, parameters,
				environment, destination, completion);
	error_context_stack = hide_secrets.previous;

	if (commits)
		xact_note_commit_statement();
	if (reassigns)
		reassign_owned((ReassignOwnedStmt *) planned->utilityStmt);
	if (drops_owned)
		after_drop_owned((DropOwnedStmt *) planned->utilityStmt);

	/* A dump may create a trigger before its table's primary key. */
	if (changed_table != NULL && check_function_bodies)
		change_plans_check(RangeVarGetRelid(changed_table, NoLock, true));

	/* No callback fires for the prepared transaction itself. */
	if (ends_prepared)
	{
		backlog_distrust();
		relay_notify(NEWS_JOURNAL | NEWS_CATALOG | NEWS_XACT_END);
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
