/*-------------------------------------------------------------------------
 *
 * local.c
 *	  Running a call in the held session's own database.
 *
 * An id tends to run a few statements many times, so their plans are kept.
 * They are dropped with the transaction, since only its locks keep the types
 * that were deduced for their parameters valid.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "parser/parser.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "correlation/local.h"
#include "correlation/query.h"
#include "correlation/queue.h"

#define MAX_KEPT_PLANS 32

typedef struct KeptPlan
{
	char *text;
	char *settings; /* see call_parsing_settings() */
	Oid *given_types;
	SPIPlanPtr plan;
} KeptPlan;

static KeptPlan kept[MAX_KEPT_PLANS];
static int n_kept;

static Oid *
copy_types(MemoryContext memory, const Statement *statement)
{
	Oid *types =
		MemoryContextAlloc(memory, sizeof(Oid) * statement->n_parameters);

	for (int i = 0; i < statement->n_parameters; i++)
		types[i] = statement->types[i];
	return types;
}

static SPIPlanPtr
find_plan(const Statement *statement, const char *settings)
{
	for (int i = 0; i < n_kept; i++)
		if (strcmp(kept[i].text, statement->text) == 0 &&
			strcmp(kept[i].settings, settings) == 0 &&
			(statement->n_parameters == 0 ||
			 memcmp(kept[i].given_types, statement->types,
					sizeof(Oid) * statement->n_parameters) == 0))
			return kept[i].plan;
	return NULL;
}

static void
keep_plan(const Statement *statement, const char *settings, SPIPlanPtr plan)
{
	if (n_kept == MAX_KEPT_PLANS)
		return;

	kept[n_kept] =
		(KeptPlan){MemoryContextStrdup(TopTransactionContext, statement->text),
				   MemoryContextStrdup(TopTransactionContext, settings),
				   copy_types(TopTransactionContext, statement), plan};
	if (SPI_keepplan(plan) == 0)
		n_kept++;
}

void
local_forget_plans(void)
{
	while (n_kept > 0)
		SPI_freeplan(kept[--n_kept].plan);
}

/* A literal or a NULL takes its type from its place, as it would in PREPARE. */
static SPIPlanPtr
make_plan(const Statement *statement)
{
	int n_types = statement->n_parameters;
	Oid *types = copy_types(CurrentMemoryContext, statement);
	ErrorContextCallback context = {error_context_stack, query_locate_error,
									unconstify(char *, statement->text)};
	bool has_unknown = false;
	SPIPlanPtr plan;

	for (int i = 0; i < n_types; i++)
		has_unknown |= types[i] == UNKNOWNOID;
	if (has_unknown)
	{
		error_context_stack = &context;
		deduce_parameter_types(
			linitial(raw_parser(statement->text, RAW_PARSE_DEFAULT)),
			statement->text, &types, &n_types);
		error_context_stack = context.previous;
	}
	for (int i = 0; i < n_types; i++)
		if (types[i] == UNKNOWNOID)
			types[i] = TEXTOID;

	plan = SPI_prepare(statement->text, n_types, types);
	if (plan == NULL)
		elog(ERROR, "SPI_prepare failed: %s",
			 SPI_result_code_string(SPI_result));
	return plan;
}

static ParamListInfo
bind_parameters(const Statement *statement, SPIPlanPtr plan)
{
	ParamListInfo list = makeParamList(statement->n_parameters);

	for (int i = 0; i < statement->n_parameters; i++)
	{
		ParamExternData *parameter = &list->params[i];
		Oid input;
		Oid io_parameter;

		parameter->ptype = SPI_getargtypeid(plan, i);
		parameter->pflags = PARAM_FLAG_CONST;
		parameter->isnull = statement->values[i] == NULL;
		getTypeInputInfo(parameter->ptype, &input, &io_parameter);
		parameter->value = OidInputFunctionCall(
			input, unconstify(char *, statement->values[i]), io_parameter, -1);
	}
	return list;
}

int64
local_execute(const Statement *statement, DestReceiver *rows)
{
	SPIExecuteOptions options = {.dest = rows};
	const char *settings = call_parsing_settings();
	SPIPlanPtr plan = find_plan(statement, settings);
	bool is_new = plan == NULL;
	int64 n_rows;
	int status;

	SPI_connect();
	if (is_new)
		plan = make_plan(statement);
	options.params = bind_parameters(statement, plan);
	status = SPI_execute_plan_extended(plan, &options);
	if (status < 0)
		elog(ERROR, "SPI_execute_plan_extended failed: %s",
			 SPI_result_code_string(status));
	n_rows = SPI_processed;

	if (is_new)
		keep_plan(statement, settings, plan);
	SPI_finish();
	return n_rows;
}

static void
send_rows(ReturnSetInfo *set)
{
	TupleTableSlot *slot =
		MakeSingleTupleTableSlot(set->setDesc, &TTSOpsMinimalTuple);

	while (tuplestore_gettupleslot(set->setResult, true, false, slot))
	{
		HeapTuple row = ExecCopySlotHeapTuple(slot);

		call_queue_send_row(row);
		heap_freetuple(row);
	}
	ExecDropSingleTupleTableSlot(slot);
	tuplestore_end(set->setResult);
}

/* The caller's executor has checked its right to execute the function. */
void
local_invoke(FunctionCallInfo function, Answer *answer)
{
	ReturnSetInfo set = {.type = T_ReturnSetInfo,
						 .allowedModes = SFRM_Materialize,
						 .econtext = CreateStandaloneExprContext()};
	Datum result;

	fmgr_info(function->flinfo->fn_oid, function->flinfo);
	function->resultinfo = (Node *) &set;
	result = FunctionCallInvoke(function);
	function->resultinfo = NULL;

	if (function->flinfo->fn_retset)
		send_rows(&set);
	else if (get_func_rettype(function->flinfo->fn_oid) == UUIDOID)
		answer->txn = *DatumGetUUIDP(result);
	FreeExprContext(set.econtext, true);
}
