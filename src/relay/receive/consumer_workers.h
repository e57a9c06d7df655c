/*-------------------------------------------------------------------------
 *
 * consumer_workers.h
 *	  How many workers a subscription's managed consumer may use.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_CONSUMER_WORKERS_H
#define RELAY_RECEIVE_CONSUMER_WORKERS_H

#include "relay/receive/turns.h"
#include "store/consumer.h"

/* Of one subscription.  All zeroes is the initial state. */
typedef struct ConsumerWorkers
{
	TimestampTz check_at; /* when to read and check the definition again */
	bool is_wanted;		  /* a consumer is defined, and not paused */
	ConsumerDef def;
	Failure failure; /* why it cannot run */
	Turns turns;

	/* Since the last check, which holds it to fewer workers until the next. */
	WorkerLoss loss;
	int restart_delay_ms;
	TimestampTz restarted_at;
} ConsumerWorkers;

/*
 * Call this after any change to the queue, and by "check_at".  Its turns end
 * unless "may_work".
 */
extern void consumer_workers_advance(ConsumerWorkers *workers,
									 const SubscriptionDef *subscription,
									 ReceiverQueue *queue, bool may_work);
extern void consumer_workers_stop(ConsumerWorkers *workers);

/*
 * Returns its "workers", less those that its waiting messages lack; or 0 if it
 * is not to run.  "failure" says why some are lacking, and is transient if it
 * only waits for its turn.
 */
extern int consumer_workers_report(const ConsumerWorkers *workers,
								   Failure *failure);

#endif /* RELAY_RECEIVE_CONSUMER_WORKERS_H */
