/*-------------------------------------------------------------------------
 *
 * subscription_loop.h
 *	  What the relay does for one subscription in each iteration.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_SUBSCRIPTION_LOOP_H
#define RELAY_RECEIVE_SUBSCRIPTION_LOOP_H

#include "relay/receive/subscription.h"

/* Returns false once a dropped subscription has nothing left to do. */
extern bool subscription_advance(Subscription *subscription, Client *client);

/*
 * For one that is not running: bring its partitions up to date, and open none.
 * Call it until it returns true, and subscription_disconnect() afterwards.
 */
extern bool subscription_find_partitions(Subscription *subscription,
										 Client *client);

#endif /* RELAY_RECEIVE_SUBSCRIPTION_LOOP_H */
