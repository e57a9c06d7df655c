/*-------------------------------------------------------------------------
 *
 * pruning.h
 *	  Deleting old claims and old history.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_PRUNING_H
#define RELAY_PRUNING_H

#include "relay/subscription.h"

extern void pruning_advance_feed(Subscription *subscription, Feed *feed);

/* What belongs to no one server. */
extern void pruning_advance_database(void);

#endif /* RELAY_PRUNING_H */
