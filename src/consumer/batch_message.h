/*-------------------------------------------------------------------------
 *
 * batch_message.h
 *	  A message that a managed consumer has received.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_BATCH_MESSAGE_H
#define CONSUMER_BATCH_MESSAGE_H

#include "consumer/transaction.h"

typedef struct BatchMessage
{
	Datum row; /* a pulsar.message */
	char *id;
	char *key; /* the one that orders it, or NULL */
	int32 attempt;
	bool is_done; /* applied, given back, or skipped with its key */
} BatchMessage;

/* In a transaction of its own.  Returns how many there are. */
extern int batch_receive(ConsumerXact *xact, bool only_one,
						 BatchMessage **messages);

#endif /* CONSUMER_BATCH_MESSAGE_H */
