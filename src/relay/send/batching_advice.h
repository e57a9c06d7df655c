/*-------------------------------------------------------------------------
 *
 * batching_advice.h
 *	  Noticing that the default batching makes a backlog slow.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_BATCHING_ADVICE_H
#define RELAY_SEND_BATCHING_ADVICE_H

#include "lib/hyperloglog.h"

#include "wire/message.h"

/* What a delivery has sent.  All zeroes is one that counts nothing. */
typedef struct BatchTally
{
	bool is_counting;
	int64 n_messages;
	int64 n_batches;
	hyperLogLogState keys;
} BatchTally;

/* For a delivery of so many messages, in the current memory context. */
extern void batch_tally_init(BatchTally *tally, int64 n_messages);

/* "last_key" is for the caller to keep, one for each partition. */
extern void batch_tally_add(BatchTally *tally, const Message *message,
							uint32 *last_key);

/* Log the advice, if there is any.  "topic" is one of the delivery's. */
extern void batch_tally_advise(BatchTally *tally, const char *topic);

#endif /* RELAY_SEND_BATCHING_ADVICE_H */
