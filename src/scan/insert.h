/*-------------------------------------------------------------------------
 *
 * insert.h
 *	  INSERT and COPY into a foreign table.
 *
 *-------------------------------------------------------------------------
 */
#ifndef SCAN_INSERT_H
#define SCAN_INSERT_H

#include "nodes/execnodes.h"

/* The wrapper's ExecForeignInsert. */
extern TupleTableSlot *insert_row(EState *executor, ResultRelInfo *target,
								  TupleTableSlot *row, TupleTableSlot *planned);

#endif /* SCAN_INSERT_H */
