/*-------------------------------------------------------------------------
 *
 * end_txn.h
 *	  Committing and aborting Pulsar transactions.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_TXN_END_TXN_H
#define RELAY_TXN_END_TXN_H

#include "relay/events/witness_topic.h"
#include "relay/send/producer_cache.h"
#include "relay/txn/unfinished.h"
#include "relay/txn/verify_commit.h"

/* All zeroes is the state before the first action. */
typedef struct EndTxn
{
	/* These are the present connection's. */
	Client *client;
	EventQueue *events;
	WitnessTopic *witness_topic;
	ProducerCache *producers;

	/* The action in progress. */
	ActionKind kind;
	TxnId txn;
	ByteBuffer partitions;
	bool must_verify; /* the coordinator has just agreed */
	Verification *verification;

	Unfinished unfinished;

	/* A txn that the coordinator seems unable to end: END_TXN has timed out. */
	bool has_stuck;
	bool stuck_is_confirmed; /* by asking again */
	TxnId stuck;
	TxnId last_timed_out; /* that one, or a later one */
} EndTxn;

/* ACTION_COMMIT, ACTION_WRITE_MARKERS, ACTION_ABORT or ACTION_CHECK_OPEN. */
extern void end_txn_perform(EndTxn *end_txn, const Action *action);

/* Call in every iteration.  The answer goes to the event queue. */
extern void end_txn_poll(EndTxn *end_txn);

/*
 * Ask again about the stuck txn; only while the machine is idle.
 */
extern void end_txn_check_stuck(EndTxn *end_txn);

extern void end_txn_disconnect(EndTxn *end_txn);

#endif /* RELAY_TXN_END_TXN_H */
