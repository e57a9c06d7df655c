/*-------------------------------------------------------------------------
 *
 * suspension.h
 *	  Keeping relays stopped for the rest of a transaction.
 *
 *-------------------------------------------------------------------------
 */
#ifndef XACT_SUSPENSION_H
#define XACT_SUSPENSION_H

/* Until this transaction ends, or this subtransaction aborts. */
extern void xact_suspend_relay(Oid database);

#endif /* XACT_SUSPENSION_H */
