/*-------------------------------------------------------------------------
 *
 * linger.h
 *	  Letting commits gather while they come fast.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_LINGER_H
#define RELAY_LINGER_H

#include "relay/load.h"

typedef struct Linger
{
	TimestampTz until;
	bool is_awaited; /* a session has begun to wait since the last load */
} Linger;

extern void linger_after(Linger *linger, const Load *delivered);

/* If not, a turn is taken when it is. */
extern bool linger_is_over(const Linger *linger);

#endif /* RELAY_LINGER_H */
