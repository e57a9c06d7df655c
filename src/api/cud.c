/*-------------------------------------------------------------------------
 *
 * cud.c
 *	  txn_cud and txn_query.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/lsyscache.h"

#include "api/arguments.h"
#include "api/correlation.h"
#include "api/rows.h"
#include "compat.h"
#include "correlation/caller.h"
#include "correlation/json_rows.h"
#include "correlation/query.h"
#include "correlation/session.h"
#include "settings.h"
#include "store/tables.h"

/* In txn_query, the correlation id comes before these. */
enum
{
	ARG_DATASOURCE,
	ARG_QUERY,
	ARG_PARAMETERS
};

static void
set_for_output(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
}

/* In styles that any server reads back unchanged, whatever its own. */
static const char **
values_as_text(const Datum *values, const Oid *types, const bool *nulls, int n)
{
	const char **texts = palloc0(sizeof(char *) * n);
	int level = NewGUCNestLevel();

	if (DateStyle != USE_ISO_DATES)
		set_for_output("datestyle", "ISO");
	if (IntervalStyle != INTSTYLE_POSTGRES)
		set_for_output("intervalstyle", "postgres");
	if (extra_float_digits < 1)
		set_for_output("extra_float_digits", "1");

	for (int i = 0; i < n; i++)
	{
		Oid output;
		bool is_varlena;

		getTypeOutputInfo(types[i], &output, &is_varlena);
		if (!nulls[i])
			texts[i] = OidOutputFunctionCall(output, values[i]);
	}
	AtEOXact_GUC(true, level);
	return texts;
}

/* Returns how many there are, counting any correlation id. */
static int
read_parameters(FunctionCallInfo fcinfo, int first, Statement *statement)
{
	Datum *values;
	bool *nulls;
	int n;

	if (PG_NARGS() == first)
		n = 0;
	else
		n = extract_variadic_args(fcinfo, first, false, &values,
								  &statement->types, &nulls);
	if (n <= 0)
		return 0;
	statement->values = values_as_text(values, statement->types, nulls, n);

	/* An anonymous row can only be read back as the type of its place. */
	for (int i = 0; i < Min(n, statement->n_parameters); i++)
		if (statement->types[i] == RECORDOID ||
			statement->types[i] == RECORDARRAYOID)
			statement->types[i] = UNKNOWNOID;
	return n;
}

static bool
is_text(Oid type)
{
	return type == UNKNOWNOID || TypeCategory(type) == TYPCATEGORY_STRING;
}

static void
refuse_parameters(int n_placeholders, int n_given, const char *hint)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		 errmsg_plural(
			 "query has %d placeholder, but the number of parameters is %d",
			 "query has %d placeholders, but the number of parameters is %d",
			 n_placeholders, n_placeholders, n_given),
		 errhint("%s", hint)));
}

static const char *
find_correlation_id(const Statement *statement, int n_given)
{
	int n_placeholders = statement->n_parameters;

	if (n_given == n_placeholders)
		return NULL;
	if (n_given - 1 != n_placeholders ||
		!is_text(statement->types[n_given - 1]))
		refuse_parameters(
			n_placeholders, n_given,
			"Give one parameter for each placeholder, and after them any correlation id, as text.");
	return check_correlation_id(statement->values[n_given - 1]);
}

static const char *
datasource_argument(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : text_argument(fcinfo, n, "datasource");
}

static int64
execute(const HeldCall *call)
{
	if (call->id != NULL && held_session_holds(call->id))
		return held_session_execute(&call->statement, call->rows);
	return held_call(call).n_rows;
}

/* The count is easily taken for the id that the statement returns. */
static void
warn_of_returning(void)
{
	ereport(
		WARNING,
		(errmsg(
			 "txn_cud() returns the number of rows changed, not the values of RETURNING"),
		 tables_are_updated()
			 ? errhint("To get them, call pulsar.txn_query().")
			 : errhint(
				   "To get them, run ALTER EXTENSION pg_pulsar UPDATE, and call pulsar.txn_query().")));
}

PG_FUNCTION_INFO_V1(pg_pulsar_txn_cud);
Datum
pg_pulsar_txn_cud(PG_FUNCTION_ARGS)
{
	HeldCall call = {.may_begin = pulsar_implicit_begin};
	Statement *statement = &call.statement;
	bool has_returning;

	require_writable("txn_cud()");
	has_returning =
		query_read(text_argument(fcinfo, ARG_QUERY, "query"), &call);
	call.id = find_correlation_id(
		statement, read_parameters(fcinfo, ARG_PARAMETERS, statement));

	/* An ending is for the whole id, whichever datasource it names. */
	if (call_is_ending(&call))
	{
		if (call.id == NULL)
			ereport(
				ERROR,
				(errcode(ERRCODE_TRANSACTION_NOT_FOUND),
				 errmsg(
					 "there is no transaction to end without a correlation id"),
				 errhint("Pass the id after the query.")));
		(void) end_correlation(call.id, call.kind);
		PG_RETURN_INT64(0);
	}

	if (has_returning)
		warn_of_returning();
	statement->datasource = datasource_argument(fcinfo, ARG_DATASOURCE);
	PG_RETURN_INT64(execute(&call));
}

PG_FUNCTION_INFO_V1(pg_pulsar_txn_query);
Datum
pg_pulsar_txn_query(PG_FUNCTION_ARGS)
{
	HeldCall call = {.may_begin = pulsar_implicit_begin,
					 .statement.returns_rows = true};
	Statement *statement = &call.statement;
	int n_given;

	require_writable("txn_query()");
	call.id = correlation_id_argument(fcinfo, 0);
	statement->datasource = datasource_argument(fcinfo, 1 + ARG_DATASOURCE);
	(void) query_read(text_argument(fcinfo, 1 + ARG_QUERY, "query"), &call);
	n_given = read_parameters(fcinfo, 1 + ARG_PARAMETERS, statement);
	if (n_given != statement->n_parameters)
		refuse_parameters(statement->n_parameters, n_given,
						  "Give one parameter for each placeholder.");

	call.rows = rows_begin_store(fcinfo, json_rows_descriptor());
	(void) execute(&call);
	return (Datum) 0;
}
