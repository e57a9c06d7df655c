/*-------------------------------------------------------------------------
 *
 * validator.c
 *	  Checking the options and user mappings that DDL gives a server or table.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_foreign_table.h"
#include "fmgr.h"
#include "foreign/foreign.h"
#include "miscadmin.h"

#include "api/validator.h"
#include "store/server.h"
#include "store/table_options.h"
#include "store/tables.h"

void
hide_statement(void *unused)
{
	errhidestmt(true);
	errhidecontext(true);
}

static void
validate_for_server(List *definitions, Oid catalog)
{
	const char *file = options_find_file(definitions);
	const char *new_option = options_find_new(definitions);
	ErrorContextCallback hide_secrets = {error_context_stack, hide_statement};
	ServerOptions options;
	Failure failure;

	/* An option that is refused may well be a secret. */
	error_context_stack = &hide_secrets;
	if (file != NULL && !superuser())
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied to set option \"%s\"", file),
			 errdetail(
				 "Only superusers may name a file, or change an object that does."),
			 errhint("Drop the option, or ask a superuser.")));
	options_init(&options);
	if (!options_parse(definitions, catalog, &options, &failure))
		failure_report(ERROR, &failure);
	if (options.gathers_by_key)
		new_option = "batching 'by_key'";

	/* pg_upgrade creates servers before the tables. */
	if (new_option != NULL && !IsBinaryUpgrade)
		tables_require_update(psprintf("option \"%s\"", new_option));
	error_context_stack = hide_secrets.previous;
}

PG_FUNCTION_INFO_V1(pg_pulsar_validate_options);
Datum
pg_pulsar_validate_options(PG_FUNCTION_ARGS)
{
	List *definitions = untransformRelOptions(PG_GETARG_DATUM(0));
	Oid catalog = PG_GETARG_OID(1);

	if (catalog != ForeignTableRelationId && catalog != AttributeRelationId)
	{
		validate_for_server(definitions, catalog);
		PG_RETURN_VOID();
	}

	if (definitions != NIL && !IsBinaryUpgrade)
		tables_require_update("a foreign table");
	if (catalog == ForeignTableRelationId)
		(void) table_options_parse(definitions);
	else
		(void) column_options_parse(definitions);
	PG_RETURN_VOID();
}

static bool
is_pulsar_server(const char *name)
{
	ForeignServer *server = GetForeignServerByName(name, true);

	return server != NULL &&
		   server->fdwid == get_foreign_data_wrapper_oid(WRAPPER_NAME, true);
}

/* A name that does not exist may be a misspelling of ours. */
static bool
may_mean_pulsar_server(const char *name)
{
	return !OidIsValid(get_foreign_server_oid(name, true)) ||
		   is_pulsar_server(name);
}

static bool
may_mean_our_wrapper(const char *name)
{
	return strcmp(name, WRAPPER_NAME) == 0 ||
		   !OidIsValid(get_foreign_data_wrapper_oid(name, true));
}

bool
may_hold_secret(Node *statement)
{
	switch (nodeTag(statement))
	{
		case T_CreateForeignServerStmt:
			return may_mean_our_wrapper(
				((CreateForeignServerStmt *) statement)->fdwname);
		case T_AlterForeignServerStmt:
			return may_mean_pulsar_server(
				((AlterForeignServerStmt *) statement)->servername);
		case T_CreateUserMappingStmt:
			return may_mean_pulsar_server(
				((CreateUserMappingStmt *) statement)->servername);
		case T_AlterUserMappingStmt:
			return may_mean_pulsar_server(
				((AlterUserMappingStmt *) statement)->servername);
		default:
			return false;
	}
}

/*
 * One relay delivers for all roles, so any other mapping would have no effect.
 */
void
require_public_mapping(const CreateUserMappingStmt *statement)
{
	if (statement->user->roletype != ROLESPEC_PUBLIC &&
		is_pulsar_server(statement->servername))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("server \"%s\" cannot have a user mapping for one role",
					statement->servername),
			 errdetail("A pulsar server logs in with one identity."),
			 errhint(
				 "Use CREATE USER MAPPING FOR PUBLIC, and a server for each identity.")));
}
