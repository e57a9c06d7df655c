/*-------------------------------------------------------------------------
 *
 * columns.h
 *	  A foreign table's columns, and their values in a message.
 *
 *-------------------------------------------------------------------------
 */
#ifndef SCAN_COLUMNS_H
#define SCAN_COLUMNS_H

#include "executor/tuptable.h"

#include "scan/topic_scan.h"
#include "store/value_type.h"

typedef struct Column
{
	int index; /* in a row */
	const char *name;
	Meta meta;
	const char *field; /* if it has no meta */

	Oid declared_type;
	int32 typmod;
	bool is_native; /* it takes the datum of pulsar.message as it is */
	ValueType type;
	FmgrInfo input;
	Oid input_parameter;
	bool input_is_ours; /* PostgreSQL's, and holds nothing but memory */
} Column;

extern ColumnOptions column_options_of(Oid table, AttrNumber number);

/* For those of the attribute numbers that are not dropped. */
extern List *columns_describe(Relation table, List *numbers);

/* All the attribute numbers up to this one. */
extern List *column_numbers(AttrNumber last);

/* Store the scan's current message.  The slot's other columns become NULL. */
extern void columns_store(List *columns, const Source *source, TopicScan *scan,
						  TupleTableSlot *slot);

#endif /* SCAN_COLUMNS_H */
