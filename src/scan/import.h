/*-------------------------------------------------------------------------
 *
 * import.h
 *	  IMPORT FOREIGN SCHEMA.
 *
 *-------------------------------------------------------------------------
 */
#ifndef SCAN_IMPORT_H
#define SCAN_IMPORT_H

#include "nodes/parsenodes.h"

/* The wrapper's ImportForeignSchema. */
extern List *import_namespace(ImportForeignSchemaStmt *statement, Oid server);

#endif /* SCAN_IMPORT_H */
