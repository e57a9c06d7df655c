/*-------------------------------------------------------------------------
 *
 * validator.c
 *	  Checking the options and user mappings that DDL gives a server.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "fmgr.h"
#include "foreign/foreign.h"
#include "miscadmin.h"

#include "api/validator.h"
#include "store/server.h"

void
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

static bool
is_pulsar_server(const char *name)
{
	ForeignServer *server = GetForeignServerByName(name, true);

	return server != NULL &&
		   server->fdwid == get_foreign_data_wrapper_oid(WRAPPER_NAME, true);
}

bool
changes_login(Node *statement)
{
	if (IsA(statement, AlterUserMappingStmt))
		return is_pulsar_server(
			((AlterUserMappingStmt *) statement)->servername);
	return IsA(statement, CreateUserMappingStmt) &&
		   is_pulsar_server(((CreateUserMappingStmt *) statement)->servername);
}

/* One relay delivers for all roles, so any other mapping would be a lie. */
void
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
