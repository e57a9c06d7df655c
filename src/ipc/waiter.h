/*-------------------------------------------------------------------------
 *
 * waiter.h
 *	  Waiting for a committed transaction's delivery.
 *
 *-------------------------------------------------------------------------
 */
#ifndef IPC_WAITER_H
#define IPC_WAITER_H

#include "ipc/shared.h"

/* For a session.  None of these raises an error. */
extern void waiter_begin(const pg_uuid_t *id);
extern bool waiter_has_answer(Failure *answer);
extern void waiter_end(void);

/* For the relay.  "decide" returns false while there is nothing to tell. */
extern void waiters_answer(bool (*decide)(const pg_uuid_t *id,
										  Failure *answer));

#endif /* IPC_WAITER_H */
