/*-------------------------------------------------------------------------
 *
 * unreadable.h
 *	  Entries that the relay has fetched, and cannot read.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_UNREADABLE_H
#define RELAY_RECEIVE_UNREADABLE_H

#include "relay/receive/subscription.h"

typedef struct UnreadableEntry
{
	MessageId id;
	char fault[256];
	Bytes key; /* absent unless its metadata has a short one */
	size_t n_other_chunks;
	Position other_chunks[FLEXIBLE_ARRAY_MEMBER];
} UnreadableEntry;

/* These two need a transaction.  "id" is that of the entry's first message. */
extern void unreadable_add(Subscription *subscription,
						   PartitionConsumer *partition, const MessageId *id,
						   const ReceivedEntry *received);

/* Acknowledge the entry with this id, if there is one and it is claimed. */
extern void unreadable_acknowledge(Subscription *subscription,
								   const MessageId *id);

/* These return NULL if there is none. */
extern const UnreadableEntry *unreadable_find(const Subscription *subscription,
											  const MessageId *id);
extern const UnreadableEntry *unreadable_oldest(
	const Subscription *subscription);

#endif /* RELAY_RECEIVE_UNREADABLE_H */
