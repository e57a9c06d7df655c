/*-------------------------------------------------------------------------
 *
 * ack_commands.h
 *	  Building the ACK commands for queued entries.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_ACK_COMMANDS_H
#define RELAY_RECEIVE_ACK_COMMANDS_H

#include "relay/receive/subscription.h"

/* Read ids from "acks" until one is of a queued message.  NULL at the end. */
extern QueuedMessage *next_acked_message(List *subscriptions, ByteReader *acks);

extern int entry_count(const QueuedEntry *entry, MessageState state);
extern void entry_change_states(QueuedEntry *entry, MessageState from,
								MessageState to);

/* Whether no member is still open or waiting for its journal row. */
extern bool entry_is_complete(const QueuedEntry *entry);

/* Whether the current consumer received it, and so may acknowledge it (I9). */
extern bool entry_is_ackable(const Subscription *subscription,
							 const QueuedEntry *entry);

/* Whether it may be acknowledged as a whole, or by single members. */
extern bool entry_may_ack_whole(const QueuedEntry *entry);
extern bool entry_may_ack_members(const QueuedEntry *entry);

/* Allocate an array with an empty command for each partition. */
extern ByteBuffer *ack_commands_create(const Subscription *subscription);
extern ByteBuffer *ack_command_for(const Subscription *subscription,
								   ByteBuffer *commands,
								   const QueuedEntry *entry);

/* "members" is NULL for the whole entry, or must last until it is sent. */
extern void ack_command_add(ByteBuffer *command, QueuedEntry *entry,
							const bool *members);

/* Add the whole entry if that is allowed, or else its members in this state. */
extern void ack_command_add_state(ByteBuffer *command, QueuedEntry *entry,
								  MessageState state);

/* Returns false if the command is empty.  "txn" may be NULL. */
extern bool ack_command_send(PartitionConsumer *partition, ByteBuffer *command,
							 const TxnId *txn, ReplyCallback callback,
							 void *arg);

#endif /* RELAY_RECEIVE_ACK_COMMANDS_H */
