/*-------------------------------------------------------------------------
 *
 * caller.h
 *	  Making a call in a held session.
 *
 *-------------------------------------------------------------------------
 */
#ifndef HELD_CALLER_H
#define HELD_CALLER_H

#include "held/call.h"
#include "ipc/held_slots.h"

/* Returns its answer, or raises its error. */
extern Answer held_call(const HeldCall *call);

#endif /* HELD_CALLER_H */
