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
	FmgrInfo input; /* these two only for the key */
	Oid input_parameter;
	bool is_key;
} SinkColumn;

typedef struct SinkTable
{
	Relation relation;
	int n_columns;
	SinkColumn *columns; /* by attribute number, less one */
	List *key;			 /* indexes into those; NIL for appending */
	List *changes;		 /* in order */
	struct HTAB *changes_by_key;
} SinkTable;

/* What is to become of one row. */
typedef struct RowChange
{
	bool deletes; /* first */
	bool writes;
	bool *has_column;
	char **texts;

	bool exists; /* for sink_table.c */
} RowChange;

extern SinkTable *sink_table_open(const Sink *sink);
extern RowChange *row_change_create(const SinkTable *table);

/* One that has a key has all of it. */
extern void sink_table_add(SinkTable *table, RowChange *change);

/* Delete all rows at once, and forget the changes so far. */
extern void sink_table_empty(SinkTable *table);

/* Carry out the changes. */
extern void sink_table_close(SinkTable *table);

#endif /* CONSUMER_SINK_TABLE_H */
