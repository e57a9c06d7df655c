/*-------------------------------------------------------------------------
 *
 * unfinished.h
 *	  Txns that a coordinator has decided, and may have stopped finishing.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_TXN_UNFINISHED_H
#define RELAY_TXN_UNFINISHED_H

#include "datatype/timestamp.h"

#include "client/coordinator.h"

#define MAX_UNFINISHED_TXNS 16

typedef struct UnfinishedTxn
{
	TxnId id;
	int n_attempts_left; /* 0 if this is not in use */
	TimestampTz attempt_at;
	Client *client; /* while an attempt is under way */
} UnfinishedTxn;

/* All zeroes is the empty set. */
typedef struct Unfinished
{
	UnfinishedTxn txns[MAX_UNFINISHED_TXNS];
} Unfinished;

/* Any txn may be added, since one that is open is left alone. */
extern void unfinished_add(Unfinished *unfinished, TxnId id);

/* Call in every iteration while connected. */
extern void unfinished_advance(Unfinished *unfinished, Client *client,
							   const char *witness_partition);

extern void unfinished_disconnect(Unfinished *unfinished);

#endif /* RELAY_TXN_UNFINISHED_H */
