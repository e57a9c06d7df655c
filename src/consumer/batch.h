/*-------------------------------------------------------------------------
 *
 * batch.h
 *	  Applying a batch of messages with a handler, or a sink.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_BATCH_H
#define CONSUMER_BATCH_H

#include "consumer/batch_message.h"

/* Outside any transaction, in a memory context that outlasts them. */
extern void batch_apply(BatchMessage *messages, int n_messages);

#endif /* CONSUMER_BATCH_H */
