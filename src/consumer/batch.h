/*-------------------------------------------------------------------------
 *
 * batch.h
 *	  Applying a batch of messages with a handler.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_BATCH_H
#define CONSUMER_BATCH_H

#include "nodes/pg_list.h"

typedef struct BatchMessage
{
	Datum row; /* a pulsar.message */
	char *id;
	char *key; /* the one that orders it, or NULL */
	int32 attempt;
} BatchMessage;

/* Outside any transaction, in a memory context that outlasts them. */
extern void batch_apply(List *messages);

#endif /* CONSUMER_BATCH_H */
