/*-------------------------------------------------------------------------
 *
 * notification.h
 *	  Notifying a channel when messages are waiting.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_NOTIFICATION_H
#define RELAY_RECEIVE_NOTIFICATION_H

#include "relay/receive/subscription.h"

extern void notification_advance(Subscription *subscription);

/* When that next has something to do, unless the queue changes. */
extern TimestampTz notification_due(const Subscription *subscription);

#endif /* RELAY_RECEIVE_NOTIFICATION_H */
