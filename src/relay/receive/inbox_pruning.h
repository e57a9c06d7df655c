/*-------------------------------------------------------------------------
 *
 * inbox_pruning.h
 *	  Deleting old claims.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_INBOX_PRUNING_H
#define RELAY_RECEIVE_INBOX_PRUNING_H

#include "relay/receive/subscription.h"

extern void inbox_pruning_advance(Subscription *subscription,
								  PartitionConsumer *partition);

/* When that next has something to do. */
extern TimestampTz inbox_pruning_due(const PartitionConsumer *partition);

/*
 * Delete some claims of a partition that no longer exists, and return true if
 * none is left.  The subscription must be locked.
 */
extern bool inbox_pruning_clear(Subscription *subscription, int32 partition);

#endif /* RELAY_RECEIVE_INBOX_PRUNING_H */
