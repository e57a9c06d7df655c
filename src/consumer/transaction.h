/*-------------------------------------------------------------------------
 *
 * transaction.h
 *	  The transactions of a managed consumer's worker.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_TRANSACTION_H
#define CONSUMER_TRANSACTION_H

#include "ipc/consumer_slots.h"
#include "store/consumer.h"

/* What a worker is to do, as the catalogs have it now. */
typedef struct ConsumerXact
{
	SubscriptionDef subscription;
	ConsumerDef consumer;
	Oid handler; /* or a sink's table */
} ConsumerXact;

extern Turn my_turn;
extern TimestampTz my_turn_began_at;

/* Whether others wait, and this turn or transaction has had its time. */
extern bool consumer_turn_is_over(void);
extern bool consumer_xact_is_over(void);

/* Exit, because the consumer cannot run as it is.  That is no failure. */
extern void consumer_refuse_turn(void) __attribute__((noreturn));

/*
 * Begin a transaction that is connected to SPI.  If the consumer has been
 * dropped or paused, or cannot run, the turn is refused instead.
 */
extern void consumer_xact_begin(ConsumerXact *xact);
extern void consumer_xact_commit(void);

/* Run one of our own queries, with a text as $1 and any value as $2. */
extern void consumer_xact_execute(const char *query, const char *first,
								  Oid type, Datum second);

#endif /* CONSUMER_TRANSACTION_H */
