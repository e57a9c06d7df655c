/*-------------------------------------------------------------------------
 *
 * wait.h
 *	  Waiting until a committed transaction is delivered.
 *
 *-------------------------------------------------------------------------
 */
#ifndef XACT_WAIT_H
#define XACT_WAIT_H

#include "utils/uuid.h"

/* Reports at "elevel" unless the transaction is delivered in time. */
extern void await_delivery(const pg_uuid_t *id, int64 timeout_us, int elevel);

/* The same for COMMIT, which can only warn. */
extern void AfterCommit_AwaitDelivery(const pg_uuid_t *id, int64 timeout_us);

#endif /* XACT_WAIT_H */
