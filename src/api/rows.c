/*-------------------------------------------------------------------------
 *
 * rows.c
 *	  Returning messages as rows.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "api/rows.h"
#include "convert.h"
#include "store/record.h"
#include "xact/message_row.h"

Tuplestorestate *
rows_begin_store(FunctionCallInfo fcinfo, TupleDesc descriptor)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	MemoryContext caller;

	if (result == NULL || !IsA(result, ReturnSetInfo) ||
		!(result->allowedModes & SFRM_Materialize))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "set-valued function called in context that cannot accept a set")));

	caller = MemoryContextSwitchTo(result->econtext->ecxt_per_query_memory);
	result->returnMode = SFRM_Materialize;
	result->setDesc = CreateTupleDescCopy(descriptor);
	result->setResult = tuplestore_begin_heap(
		result->allowedModes & SFRM_Materialize_Random, false, work_mem);
	MemoryContextSwitchTo(caller);
	return result->setResult;
}

void
rows_begin(Rows *rows, FunctionCallInfo fcinfo)
{
	if (get_call_result_type(fcinfo, NULL, &rows->descriptor) !=
		TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	rows->store = rows_begin_store(fcinfo, rows->descriptor);
	rows->row_memory = AllocSetContextCreate(
		CurrentMemoryContext, "pg_pulsar row", ALLOCSET_DEFAULT_SIZES);
}

void
row_begin(Rows *rows)
{
	CHECK_FOR_INTERRUPTS();
	rows->caller = MemoryContextSwitchTo(rows->row_memory);
	rows->n_filled = 0;
}

void
row_end(Rows *rows)
{
	if (rows->n_filled != rows->descriptor->natts)
		elog(ERROR, "return type does not match the pg_pulsar library");
	tuplestore_putvalues(rows->store, rows->descriptor, rows->values,
						 rows->nulls);
	MemoryContextSwitchTo(rows->caller);
	MemoryContextReset(rows->row_memory);
}

void
row_add(Rows *rows, Datum value, bool is_null)
{
	Assert(rows->n_filled < lengthof(rows->values));

	rows->values[rows->n_filled] = value;
	rows->nulls[rows->n_filled++] = is_null;
}

void
row_add_cstring(Rows *rows, const char *text)
{
	row_add(rows, text ? CStringGetTextDatum(text) : 0, text == NULL);
}

void
row_add_utf8(Rows *rows, Bytes text)
{
	row_add_cstring(rows, text.data ? cstring_from_utf8(text) : NULL);
}

void
row_add_bytes(Rows *rows, Bytes bytes)
{
	row_add(rows, bytes.data ? varlena_from_bytes(bytes) : 0,
			bytes.data == NULL);
}

void
row_add_schema_version(Rows *rows, Bytes version)
{
	int64 number;
	bool is_number = schema_version_number(version, &number);

	row_add(rows, Int64GetDatum(number), !is_number);
}

void
row_add_partition(Rows *rows, int32 partition)
{
	row_add(rows, Int32GetDatum(partition), partition == NOT_PARTITIONED);
}

void
row_add_time(Rows *rows, uint64 unix_ms)
{
	row_add(rows, TimestampTzGetDatum(timestamp_from_unix_ms(unix_ms)),
			unix_ms == 0);
}

void
row_add_properties(Rows *rows, const Message *message)
{
	row_add(rows, properties_to_jsonb(message), false);
}

void
rows_add_sends(Rows *rows, const char *server, List *topics, Bytes sends)
{
	static ByteBuffer scratch;
	ByteReader reader = {sends};
	Message message;
	uint32 topic;

	while (record_take(&reader, &topic, &message, &scratch) &&
		   topic < list_length(topics))
	{
		row_begin(rows);
		row_add_cstring(rows, server);
		row_add_utf8(rows, bytes_from_string(list_nth(topics, topic)));
		row_add_utf8(rows, message.key);
		row_add_bytes(rows, message.payload);
		row_add_properties(rows, &message);
		row_add_utf8(rows, message.ordering_key);
		row_add_time(rows, message.event_time);
		row_add_time(rows, message.deliver_at);
		row_end(rows);
	}
}
