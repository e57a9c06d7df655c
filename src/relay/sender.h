/*-------------------------------------------------------------------------
 *
 * sender.h
 *	  Putting one load's messages on the wire.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SENDER_H
#define RELAY_SENDER_H

#include "relay/load.h"
#include "relay/outlets.h"

typedef struct Sender Sender;

typedef enum SenderProgress
{
	SENDER_WORKING,
	SENDER_DONE,
	SENDER_REFUSED, /* because of what the load holds */
	SENDER_FAILED
} SenderProgress;

/* It lives in the load's memory, and needs no freeing of its own. */
extern Sender *sender_create(Load *load, Outlets *outlets,
							 const ServerOptions *options);

/* Call each once a turn until it is no longer working. */
extern SenderProgress sender_open(Sender *sender);
extern SenderProgress sender_send(Sender *sender, TxnId txn);

/* The partitions opened, each ending in NUL. */
extern Bytes sender_partitions(const Sender *sender);

/* Refusals, in the order of their rows; at least one unless it is done. */
extern List *sender_refusals(const Sender *sender);

#endif /* RELAY_SENDER_H */
