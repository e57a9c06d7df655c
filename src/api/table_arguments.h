/*-------------------------------------------------------------------------
 *
 * table_arguments.h
 *	  Checking the arguments that name tables and their columns.
 *
 *-------------------------------------------------------------------------
 */
#ifndef API_TABLE_ARGUMENTS_H
#define API_TABLE_ARGUMENTS_H

#include "fmgr.h"
#include "utils/rel.h"

/* A table of a user's that is not temporary. */
extern Relation open_table_argument(Oid oid, LOCKMODE mode);

/* Of a text[] without nulls or repeats, that is not empty.  NIL for NULL. */
extern List *names_argument(FunctionCallInfo fcinfo, int n, const char *name);

/* Which of these it is. */
extern int choice_argument(FunctionCallInfo fcinfo, int n, const char *name,
						   const char *const *choices, int n_choices);

extern void check_key_columns(Relation table, List *names);

#endif /* API_TABLE_ARGUMENTS_H */
