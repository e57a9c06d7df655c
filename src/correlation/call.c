/*-------------------------------------------------------------------------
 *
 * call.c
 *	  A call for a held session, and its form in transit.
 *
 * The arguments of our own functions are of built-in types, and travel as they
 * are.  A statement's parameters travel as text: the two processes need not
 * agree on the layout of a type that the caller has changed and not committed.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "correlation/call.h"
#include "settings.h"

typedef struct ForwardedSetting
{
	const char *name;
	bool affects_parsing; /* it decides what names or literals mean */
} ForwardedSetting;

/* These make a call mean the same in the held session as in its caller. */
static const ForwardedSetting forwarded_settings[] = {
	{"search_path", true},
	{"standard_conforming_strings", true},
	{"timezone", true},
	{"datestyle", true},
	{"intervalstyle", true},
	{"lc_monetary", true},
	{"row_security", false},
	{"lock_timeout", false},
	{"synchronous_commit", false},
	{"client_min_messages", false},
	{"pulsar.server", false},
	{"pulsar.properties", false},
	{"pulsar.implicit_begin", false},
	{"pulsar.operation_timeout", false},
	{"pulsar.prepare_lifetime", false},
	{"pulsar.max_message_size", false},
	{"pulsar.max_transaction_size", false},
	{"pulsar.max_backlog", false},
};

/* pq_sendstring() would convert it to the client's encoding. */
static void
put_string(StringInfo packed, const char *string)
{
	pq_sendbyte(packed, string != NULL);
	if (string != NULL)
		appendBinaryStringInfo(packed, string, strlen(string) + 1);
}

static const char *
take_string(StringInfo packed)
{
	return pq_getmsgbyte(packed) ? pq_getmsgrawstring(packed) : NULL;
}

static uint32
take_integer(StringInfo packed)
{
	return pq_getmsgint(packed, sizeof(uint32));
}

static void
put_statement(StringInfo packed, const Statement *statement)
{
	put_string(packed, statement->datasource);
	put_string(packed, statement->text);
	pq_sendbyte(packed, statement->returns_rows);
	pq_sendint32(packed, statement->n_parameters);
	for (int i = 0; i < statement->n_parameters; i++)
	{
		pq_sendint32(packed, statement->types[i]);
		put_string(packed, statement->values[i]);
	}
}

static void
take_statement(StringInfo packed, Statement *statement)
{
	statement->datasource = take_string(packed);
	statement->text = take_string(packed);
	statement->returns_rows = pq_getmsgbyte(packed);
	statement->n_parameters = take_integer(packed);
	statement->types = palloc(sizeof(Oid) * statement->n_parameters);
	statement->values = palloc(sizeof(char *) * statement->n_parameters);
	for (int i = 0; i < statement->n_parameters; i++)
	{
		statement->types[i] = take_integer(packed);
		statement->values[i] = take_string(packed);
	}
}

static void
put_argument(StringInfo packed, NullableDatum argument, Oid type)
{
	int16 len;
	bool by_value;
	char *end;

	/* A TOAST pointer may lead to a row that only the caller can see. */
	get_typlenbyval(type, &len, &by_value);
	if (len == -1 && !argument.isnull)
		argument.value =
			PointerGetDatum(PG_DETOAST_DATUM_PACKED(argument.value));

	enlargeStringInfo(
		packed,
		datumEstimateSpace(argument.value, argument.isnull, by_value, len));
	end = packed->data + packed->len;
	datumSerialize(argument.value, argument.isnull, by_value, len, &end);
	packed->len = end - packed->data;
}

static void
put_function(StringInfo packed, FunctionCallInfo function)
{
	Oid *types;
	int n_arguments;

	(void) get_func_signature(function->flinfo->fn_oid, &types, &n_arguments);
	Assert(n_arguments == function->nargs);
	pq_sendint32(packed, function->flinfo->fn_oid);
	pq_sendint32(packed, n_arguments);
	for (int i = 0; i < n_arguments; i++)
		put_argument(packed, function->args[i], types[i]);
}

static FunctionCallInfo
take_function(StringInfo packed)
{
	FmgrInfo *info = palloc0(sizeof(FmgrInfo));
	FunctionCallInfo function;
	int n_arguments;
	char *next;

	info->fn_oid = take_integer(packed);
	n_arguments = take_integer(packed);
	function = palloc0(SizeForFunctionCallInfo(n_arguments));
	InitFunctionCallInfoData(*function, info, n_arguments, InvalidOid, NULL,
							 NULL);
	next = packed->data + packed->cursor;
	for (int i = 0; i < n_arguments; i++)
		function->args[i].value =
			datumRestore(&next, &function->args[i].isnull);
	return function;
}

void
call_pack(const HeldCall *call, StringInfo packed)
{
	initStringInfo(packed);
	pq_sendint32(packed, call->kind);
	put_string(packed, call->id);
	pq_sendbyte(packed, call->may_begin);
	pq_sendint32(packed, pulsar_correlation_lifetime_ms);
	for (int i = 0; i < lengthof(forwarded_settings); i++)
		put_string(packed,
				   GetConfigOption(forwarded_settings[i].name, false, false));

	if (call->kind == CALL_STATEMENT)
		put_statement(packed, &call->statement);
	else if (call->kind == CALL_FUNCTION)
		put_function(packed, call->function);
}

void
call_unpack(StringInfo packed, HeldCall *call)
{
	memset(call, 0, sizeof(HeldCall));
	call->kind = take_integer(packed);
	call->id = take_string(packed);
	call->may_begin = pq_getmsgbyte(packed);
	call->lifetime_ms = take_integer(packed);
	call->settings = palloc(sizeof(char *) * lengthof(forwarded_settings));
	for (int i = 0; i < lengthof(forwarded_settings); i++)
		call->settings[i] = take_string(packed);

	if (call->kind == CALL_STATEMENT)
		take_statement(packed, &call->statement);
	else if (call->kind == CALL_FUNCTION)
		call->function = take_function(packed);
}

/* The caller had these values, so even a superuser's settings grant nothing. */
static void
adopt_setting(const char *name, const char *value)
{
	if (strcmp(GetConfigOption(name, false, false), value) != 0)
		SetConfigOption(name, value, PGC_SUSET, PGC_S_SESSION);
}

void
call_adopt_settings(const HeldCall *call)
{
	for (int i = 0; i < lengthof(forwarded_settings); i++)
		adopt_setting(forwarded_settings[i].name, call->settings[i]);

	/* Our client, to whom errors go, is another process of this database. */
	adopt_setting("client_encoding", GetDatabaseEncodingName());
}

char *
call_parsing_settings(void)
{
	StringInfoData values;

	initStringInfo(&values);
	for (int i = 0; i < lengthof(forwarded_settings); i++)
	{
		if (!forwarded_settings[i].affects_parsing)
			continue;
		appendStringInfoString(
			&values, GetConfigOption(forwarded_settings[i].name, false, false));
		appendStringInfoChar(&values, '\n');
	}
	return values.data;
}
