/*-------------------------------------------------------------------------
 *
 * linger.h
 *	  Letting commits share a delivery while they come fast.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_LINGER_H
#define RELAY_SEND_LINGER_H

#include "relay/send/commit_group.h"

typedef struct Linger
{
	TimestampTz until;		   /* before the next scan */
	TimestampTz joining_until; /* for the last group */
	TimestampTz steady_until;  /* a commit before this has come steadily */
	bool is_cut_short; /* someone has begun to wait since the last group */
} Linger;

/* Whether the group's rows have come too fast for more to join. */
extern bool linger_is_busy(const CommitGroup *group);

extern void linger_after(Linger *linger, const CommitGroup *delivered);

/* If not, the loop is woken when it is. */
extern bool linger_is_over(const Linger *linger);

/* A scan has found it. */
extern void linger_note_group(Linger *linger, const CommitGroup *group);

/* Whether to keep that group's delivery open.  The loop is woken at the end. */
extern bool linger_awaits_rows(const Linger *linger);

#endif /* RELAY_SEND_LINGER_H */
