/*-------------------------------------------------------------------------
 *
 * durability.h
 *	  The gate that keeps the broker from getting ahead of the database.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_DURABILITY_H
#define RELAY_DURABILITY_H

#include "access/xlogdefs.h"

/* Flush the commit record of a transaction that is visible as committed. */
extern void durability_flush(TransactionId xid);

/* A WAL position that covers everything flushed so far. */
extern XLogRecPtr durability_target(void);

/* Whether it is safe from failover too; if not, asks for another turn. */
extern bool durability_reached(XLogRecPtr target);

#endif /* RELAY_DURABILITY_H */
