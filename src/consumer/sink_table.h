/*-------------------------------------------------------------------------
 *
 * sink_table.h
 *	  Applying changes to a sink's table, by sets.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_SINK_TABLE_H
#define CONSUMER_SINK_TABLE_H

#include "utils/rel.h"

#include "store/sinks.h"
#include "store/value_type.h"

typedef struct SinkColumn
{
	Form_pg_attribute attribute;
	ValueType type;
	FmgrInfo input;
	Oid input_parameter;
	bool is_key;
} SinkColumn;

typedef struct SinkTable
{
	Relation relation;
	MemoryContext memory;
	int n_columns;
	SinkColumn *columns; /* by attribute number, less one */
	List *key;			 /* indexes into those; NIL for appending */
	List *changes;		 /* merged, in order */
	struct HTAB *changes_by_key;
} SinkTable;

/* What is to become of one row. */
typedef struct RowChange
{
	bool deletes; /* or else writes */
	bool *has_column;
	char **texts;
} RowChange;

extern SinkTable *sink_table_open(const Sink *sink);
extern RowChange *row_change_create(const SinkTable *table);

/* One that has a key has all of it.  What is needed of it is copied. */
extern void sink_table_add(SinkTable *table, const RowChange *change);

/* Delete all rows at once, and forget the changes so far. */
extern void sink_table_empty(SinkTable *table);

/* Carry out the changes. */
extern void sink_table_close(SinkTable *table);

#endif /* CONSUMER_SINK_TABLE_H */
