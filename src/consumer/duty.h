/*-------------------------------------------------------------------------
 *
 * duty.h
 *	  The transactions of a managed consumer's worker.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_DUTY_H
#define CONSUMER_DUTY_H

#include "relay/crew.h"

/* What a worker is to do, as the catalogs have it now. */
typedef struct Duty
{
	SubscriptionDef subscription;
	ConsumerDef consumer;
	Oid handler;
} Duty;

extern Assignment my_assignment;

/*
 * Begin a transaction that is connected to SPI.  If the duty has ended or
 * cannot be done, the worker exits instead.
 */
extern void duty_begin(Duty *duty);
extern void duty_commit(void);

/* Run one of our own queries, with a text as $1 and any value as $2. */
extern void duty_execute(const char *query, const char *first, Oid type,
						 Datum second);

#endif /* CONSUMER_DUTY_H */
