/*-------------------------------------------------------------------------
 *
 * discovery.h
 *	  Finding the partitions that a pattern matches.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_DISCOVERY_H
#define RELAY_RECEIVE_DISCOVERY_H

#include "relay/receive/subscription.h"

/*
 * Bring the subscription's list of partitions up to date, as is due.  Nothing
 * else may be done for it until this has returned true.
 */
extern bool discovery_advance(Subscription *subscription);

/* Whether the subscription has to stay busy for that. */
extern bool discovery_has_work(const Subscription *subscription);

#endif /* RELAY_RECEIVE_DISCOVERY_H */
