/*-------------------------------------------------------------------------
 *
 * read_topic.c
 *	  read_topic.
 *
 * A function in FROM is run to its end before the first row is used.  So
 * read_topic is a SQL function, which the planner inlines, and which calls this
 * one in a select list.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"

#include "api/arguments.h"
#include "scan/topic_scan.h"
#include "xact/message_row.h"

enum
{
	ARG_TOPIC,
	ARG_SINCE,
	ARG_UNTIL,
	ARG_KEY,
	ARG_PARTITION,
	ARG_MAX_MESSAGES,
	ARG_COMPACTED,
	ARG_SERVER,
	ARG_HASHING,
	ARG_ON_ERROR
};

static char *
optional_text(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(n));
}

static List *
add_option(List *options, char *name, char *value)
{
	return value == NULL
			   ? options
			   : lappend(options,
						 makeDefElem(name, (Node *) makeString(value), -1));
}

static Source
source_arguments(FunctionCallInfo fcinfo)
{
	List *options = add_option(
		add_option(NIL, "hashing", optional_text(fcinfo, ARG_HASHING)),
		"on_error", optional_text(fcinfo, ARG_ON_ERROR));
	Source source = {optional_text(fcinfo, ARG_SERVER),
					 table_options_parse(options), GetUserId()};

	source.options.topic = text_argument(fcinfo, ARG_TOPIC, "topic");
	source.options.is_compacted =
		!PG_ARGISNULL(ARG_COMPACTED) && PG_GETARG_BOOL(ARG_COMPACTED);
	return source;
}

static ScanFilter
filter_arguments(FunctionCallInfo fcinfo)
{
	ScanFilter filter = SCAN_FILTER_NONE;

	if (!PG_ARGISNULL(ARG_SINCE))
		filter.since = PG_GETARG_TIMESTAMPTZ(ARG_SINCE);
	if (!PG_ARGISNULL(ARG_UNTIL))
		filter.until = PG_GETARG_TIMESTAMPTZ(ARG_UNTIL);
	if ((filter.has_keys = !PG_ARGISNULL(ARG_KEY)))
		filter.keys = list_make1(optional_text(fcinfo, ARG_KEY));
	if ((filter.has_partitions = !PG_ARGISNULL(ARG_PARTITION)))
		filter.partitions = list_make1_int(PG_GETARG_INT32(ARG_PARTITION));
	return filter;
}

static uint64
max_messages_argument(FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(ARG_MAX_MESSAGES))
		return PG_UINT64_MAX;
	if (PG_GETARG_INT64(ARG_MAX_MESSAGES) < 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("max_messages must not be negative: %lld",
							   (long long) PG_GETARG_INT64(ARG_MAX_MESSAGES))));
	return PG_GETARG_INT64(ARG_MAX_MESSAGES);
}

static void
begin_reading(FunctionCallInfo fcinfo)
{
	FuncCallContext *calls = SRF_FIRSTCALL_INIT();
	MemoryContext caller = MemoryContextSwitchTo(calls->multi_call_memory_ctx);
	Source source = source_arguments(fcinfo);
	ScanFilter filter = filter_arguments(fcinfo);

	if (get_call_result_type(fcinfo, NULL, &calls->tuple_desc) !=
			TYPEFUNC_COMPOSITE ||
		calls->tuple_desc->natts != N_MESSAGE_COLUMNS)
		elog(ERROR, "return type does not match the pg_pulsar library");
	calls->max_calls = max_messages_argument(fcinfo);
	calls->user_fctx = topic_scan_create(&source);
	topic_scan_begin(calls->user_fctx, &filter);
	MemoryContextSwitchTo(caller);
}

PG_FUNCTION_INFO_V1(pg_pulsar_scan_topic);
Datum
pg_pulsar_scan_topic(PG_FUNCTION_ARGS)
{
	FuncCallContext *calls;
	Datum values[N_MESSAGE_COLUMNS];
	bool nulls[N_MESSAGE_COLUMNS];

	if (SRF_IS_FIRSTCALL())
		begin_reading(fcinfo);
	calls = SRF_PERCALL_SETUP();
	if (calls->call_cntr == calls->max_calls ||
		!topic_scan_next(calls->user_fctx))
		SRF_RETURN_DONE(calls);

	for (int i = 0; i < N_MESSAGE_COLUMNS; i++)
	{
		NullableDatum column = topic_scan_column(calls->user_fctx, (Meta) i);

		values[i] = column.value;
		nulls[i] = column.isnull;
	}
	SRF_RETURN_NEXT(calls, HeapTupleGetDatum(heap_form_tuple(calls->tuple_desc,
															 values, nulls)));
}
