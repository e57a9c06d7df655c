/*-------------------------------------------------------------------------
 *
 * subxact.h
 *	  Catching the errors of work that may hold more than memory.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_PULSAR_SUBXACT_H
#define PG_PULSAR_SUBXACT_H

/*
 * Returns NULL if the work succeeds, or else its error.  The caller has to
 * throw again any that it does not expect, such as a cancel.
 */
extern ErrorData *attempt_in_subxact(void (*work)(void *arg), void *arg);

#endif /* PG_PULSAR_SUBXACT_H */
