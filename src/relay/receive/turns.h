/*-------------------------------------------------------------------------
 *
 * turns.h
 *	  Sharing a relay's workers among its managed consumers.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_TURNS_H
#define RELAY_RECEIVE_TURNS_H

#include "errors.h"
#include "relay/receive/receiver_queue.h"
#include "store/subscription.h"

/* Why a consumer has lost a worker in its turn; the worst comes last. */
typedef enum WorkerLoss
{
	LOSS_NONE,
	LOSS_INTERRUPTED,
	LOSS_REFUSED,
	LOSS_DIED
} WorkerLoss;

/* The turns of one consumer.  All zeroes is the initial state. */
typedef struct Turns
{
	/* Its owner sets these. */
	const SubscriptionDef *subscription;
	ReceiverQueue *queue;
	Oid role;
	int max_running;
	int32 n_to_handle_singly; /* which its turns count down */

	/* Its subscription is woken when these change, and clears the second. */
	int n_running;
	WorkerLoss loss;

	/* The rest is private to turns.c. */
	int64 usage;
	bool is_slow; /* its last turn was overdue */
	TimestampTz last_given_at;
	uint64 scan_before_last;   /* the queue's last scan at that time */
	TimestampTz waiting_since; /* 0 unless it could use another turn */
	bool is_queued;
	dlist_node in_queue;
} Turns;

/* For a consumer that is new or resumed: have a fresh worker ready, if we can.
 */
extern void turns_begin(Turns *turns);

/* End the workers that serve it or served it last, and zero the struct. */
extern void turns_end(Turns *turns);

/* Queue it for a turn, or take it out.  Call this after any change. */
extern void turns_update(Turns *turns);

/* Whether it may have messages that a further worker would get. */
extern bool turns_have_messages(const Turns *turns);

/* Whether those have waited for longer than it takes to pass a worker on. */
extern bool turns_are_lacking(const Turns *turns);
extern void turns_describe_lack(const Turns *turns, Failure *failure);
extern void turns_log_failure(const Turns *turns, const Failure *failure);

/* For the main loop: before the subscriptions advance, and after. */
extern void turns_note_catalog_change(void);
extern void turns_collect(void);
extern void turns_give_out(void);

#endif /* RELAY_RECEIVE_TURNS_H */
