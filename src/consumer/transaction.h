/*-------------------------------------------------------------------------
 *
 * transaction.h
 *	  The transactions of a managed consumer's worker.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_TRANSACTION_H
#define CONSUMER_TRANSACTION_H

#include "relay/receive/consumer_workers.h"

/* What a worker is to do, as the catalogs have it now. */
typedef struct ConsumerXact
{
	SubscriptionDef subscription;
	ConsumerDef consumer;
	Oid handler; /* or a sink's table */
} ConsumerXact;

extern ConsumerWorkerArgs my_worker_args;

/*
 * Begin a transaction that is connected to SPI.  If the consumer has been
 * dropped or paused, or cannot run, the worker exits instead.
 */
extern void consumer_xact_begin(ConsumerXact *xact);
extern void consumer_xact_commit(void);

/* Run one of our own queries, with a text as $1 and any value as $2. */
extern void consumer_xact_execute(const char *query, const char *first,
								  Oid type, Datum second);

#endif /* CONSUMER_TRANSACTION_H */
