/*-------------------------------------------------------------------------
 *
 * bookkeeping.h
 *	  Short transactions that run none of the users' code.
 *
 *-------------------------------------------------------------------------
 */
#ifndef HELD_BOOKKEEPING_H
#define HELD_BOOKKEEPING_H

/* Both leave the current memory context alone.  The commit is asynchronous. */
extern void bookkeeping_begin(void);
extern void bookkeeping_commit(void);

#endif /* HELD_BOOKKEEPING_H */
