/*-------------------------------------------------------------------------
 *
 * sink.h
 *	  Applying a batch of messages to a table.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_SINK_H
#define CONSUMER_SINK_H

#include "consumer/batch_message.h"
#include "consumer/transaction.h"

/* While an error would be one message's fault, "running" is that message. */
extern void sink_apply(const ConsumerXact *xact, BatchMessage *first,
					   const BatchMessage *end, BatchMessage **running);

/* If that has failed for want of a column: record it, commit, and exit. */
extern void sink_stop_for_column(const ConsumerXact *xact,
								 const ErrorData *error);

#endif /* CONSUMER_SINK_H */
