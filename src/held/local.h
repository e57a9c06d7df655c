/*-------------------------------------------------------------------------
 *
 * local.h
 *	  Running a call in the held session's own database.
 *
 *-------------------------------------------------------------------------
 */
#ifndef HELD_LOCAL_H
#define HELD_LOCAL_H

#include "held/call.h"
#include "ipc/held_slots.h"

/* Returns the number of rows changed. */
extern int64 local_execute(const Statement *statement);

/* The rows of a set go to the caller at once. */
extern void local_invoke(FunctionCallInfo function, Answer *answer);

/* When the transaction has ended. */
extern void local_forget_plans(void);

#endif /* HELD_LOCAL_H */
