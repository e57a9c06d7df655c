/*-------------------------------------------------------------------------
 *
 * ack_commands.h
 *	  Putting acknowledgements into the broker's terms.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_ACK_COMMANDS_H
#define RELAY_ACK_COMMANDS_H

#include "relay/subscription.h"

/* Step to the next acknowledged message that the relay has. */
extern Offer *next_acked_offer(List *subscriptions, ByteReader *acks);

extern int entry_count(const Entry *entry, OfferState state);

/* Whether no member is left whose acknowledgement is yet to come up. */
extern bool entry_is_complete(const Entry *entry);

/* Whether the present consumer was given it, and so may acknowledge it. */
extern bool entry_is_ours(const Subscription *subscription, const Entry *entry);
extern bool entry_may_go_whole(const Entry *entry);
extern bool entry_may_go_in_part(const Entry *entry);

/* An array with a command for each feed. */
extern ByteBuffer *ack_commands_create(const Subscription *subscription);
extern ByteBuffer *ack_command_for(ByteBuffer *commands, const Entry *entry);

/* "members" is NULL for the whole entry, or must last until it is sent. */
extern void ack_command_add(ByteBuffer *command, Entry *entry,
							const bool *members);

/* Returns false if the command is empty.  "txn" may be NULL. */
extern bool ack_command_send(Feed *feed, ByteBuffer *command, const TxnId *txn,
							 ReplyCallback callback, void *arg);

#endif /* RELAY_ACK_COMMANDS_H */
