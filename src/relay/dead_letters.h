/*-------------------------------------------------------------------------
 *
 * dead_letters.h
 *	  Making dead letters, and offering the redriven ones again.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_DEAD_LETTERS_H
#define RELAY_DEAD_LETTERS_H

#include "relay/subscription.h"

extern void dead_letters_advance(Subscription *subscription);

#endif /* RELAY_DEAD_LETTERS_H */
