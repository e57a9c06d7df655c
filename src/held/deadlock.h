/*-------------------------------------------------------------------------
 *
 * deadlock.h
 *	  Deadlocks between a held session and its caller.
 *
 *-------------------------------------------------------------------------
 */
#ifndef HELD_DEADLOCK_H
#define HELD_DEADLOCK_H

/* Whether that process waits, directly or not, for a lock that we hold. */
extern bool process_waits_for_me(pid_t pid);

#endif /* HELD_DEADLOCK_H */
