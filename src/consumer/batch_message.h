/*-------------------------------------------------------------------------
 *
 * batch_message.h
 *	  The messages that a managed consumer receives.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_BATCH_MESSAGE_H
#define CONSUMER_BATCH_MESSAGE_H

#include "consumer/transaction.h"
#include "xact/receiving.h"

typedef struct BatchMessage
{
	Received received;
	bool is_done; /* applied, given back, or skipped with its key */
} BatchMessage;

/* Good until the next use of any server. */
extern const Server *batch_server(const ConsumerXact *xact);

/* In a transaction of its own.  Returns how many there are. */
extern int batch_receive(ConsumerXact *xact, bool only_one,
						 BatchMessage **messages);

/* Those that are not done. */
extern void batch_acknowledge(const ConsumerXact *xact,
							  const BatchMessage *first,
							  const BatchMessage *end);

#endif /* CONSUMER_BATCH_MESSAGE_H */
