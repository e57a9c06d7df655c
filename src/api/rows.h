/*-------------------------------------------------------------------------
 *
 * rows.h
 *	  Returning messages as rows.
 *
 *-------------------------------------------------------------------------
 */
#ifndef API_ROWS_H
#define API_ROWS_H

#include "funcapi.h"

#include "store/message_id.h"
#include "wire/message.h"

/* The result of a set-returning function, built up row by row. */
typedef struct Rows
{
	Tuplestorestate *store;
	TupleDesc descriptor;
	MemoryContext row_memory;
	MemoryContext caller;
	int n_filled;
	Datum values[16];
	bool nulls[16];
} Rows;

extern void rows_begin(Rows *rows, FunctionCallInfo fcinfo);

/* For a function that fills the store itself. */
extern Tuplestorestate *rows_begin_store(FunctionCallInfo fcinfo,
										 TupleDesc descriptor);

/* Between these two, add each column in turn; palloc is reclaimed. */
extern void row_begin(Rows *rows);
extern void row_end(Rows *rows);

extern void row_add(Rows *rows, Datum value, bool is_null);
extern void row_add_cstring(Rows *rows, const char *text); /* or NULL */
extern void row_add_utf8(Rows *rows, Bytes text);
extern void row_add_bytes(Rows *rows, Bytes bytes);
extern void row_add_time(Rows *rows, uint64 unix_ms); /* NULL for 0 */
extern void row_add_properties(Rows *rows, const Message *message);
extern void row_add_schema_version(Rows *rows, Bytes version);
extern void row_add_partition(Rows *rows, int32 partition);

/* Add a pulsar.outgoing_message for each record. */
extern void rows_add_sends(Rows *rows, const char *server, List *topics,
						   Bytes sends);

#endif /* API_ROWS_H */
