/*-------------------------------------------------------------------------
 *
 * delivery.h
 *	  A delivery, and the interface of the methods that carry one out.
 *
 * The journal loop decides what is delivered and when; a method decides how.  A
 * method tells the loop what has happened through the functions of
 * journal_loop.h.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_DELIVERY_H
#define RELAY_SEND_DELIVERY_H

#include "relay/loop/request.h"
#include "relay/send/publisher.h"
#include "relay/witness/witness_record.h"

typedef enum DeliveryStep
{
	DELIVERY_NOT_STARTED,
	DELIVERY_IN_PROGRESS,  /* the method has it */
	DELIVERY_ACKNOWLEDGING /* the broker has its messages */
} DeliveryStep;

/* For this long, a step of one delivery keeps the next from starting. */
#define DELIVERY_STEP_MS 100

/* One attempt to bring a commit group to the broker. */
typedef struct Delivery
{
	uint64 id; /* never 0, and never used twice by one relay */
	CommitGroup *group;
	DeliveryStep step;
	TimestampTz step_began_at;
	Publisher *publisher; /* once the method has begun to open producers */
	bool awaits_rows; /* more are likely to join, if it stays open for them */

	/* See acknowledging.c. */
	Bookmark bookmark;
	List *subscriptions; /* the ids of those that its rows acknowledge on */
	bool awaits_answers;
	bool is_late;
} Delivery;

/* It lives in the group's memory, and is freed with the group. */
extern Delivery *delivery_create(CommitGroup *group);

typedef enum MethodStatus
{
	METHOD_STOPPED, /* it has no connection, and nothing open on the broker */
	METHOD_PROGRESSED, /* call it again at once */
	METHOD_WAITING,	   /* for the broker, a timer or a lock */
	METHOD_READY	   /* for a delivery */
} MethodStatus;

struct JournalLoop;

typedef struct DeliveryMethod
{
	/* Returns the state that the others are passed.  It starts out stopped. */
	void *(*create)(struct JournalLoop *journal, Bookmark bookmark);
	void (*destroy)(void *state);

	/* Before that: the server is gone, so remove what it has on the broker. */
	void (*clean_up)(void *state);

	/*
	 * Do one step of work, without waiting.  While "may_run" is false, stop as
	 * soon as that leaves nothing open on the broker.
	 */
	MethodStatus (*step)(void *state, bool may_run);

	/*
	 * When ready: begin a delivery, whose rows are flushed and replicated.
	 * Others may be in progress, but none of them uses one of its topics.
	 */
	void (*deliver)(void *state, Delivery *delivery);

	/* Whether rows could join one of those just now. */
	bool (*takes_rows)(const void *state, const Delivery *delivery);

	/*
	 * If so: have it send this one too, which is flushed and replicated, and
	 * uses only its topics.  Returns false if that would mean waiting.
	 */
	bool (*add_row)(void *state, Delivery *delivery, const JournalRow *row);

	/* Set the report's state, and its error if the method knows better. */
	void (*report)(const void *state, ServerReport *report);

	/*
	 * The rest is for txn_prepare_commit.  Serve a REQUEST_STAGE: this is
	 * called in every iteration until it returns true, with a failure or none.
	 */
	bool (*serve_stage)(void *state, int session, const Request *request,
						Bytes body, Failure *failure);

	/*
	 * When ready: begin or abort a stage, if that has to precede "next", which
	 * may be NULL.  Returns true if so, and may have given "next" up.
	 */
	bool (*stage_before)(void *state, Delivery *next);

	/* Whether the row with this ticket has a stage that can still commit. */
	bool (*is_staged)(const void *state, uint64 ticket);
} DeliveryMethod;

#endif /* RELAY_SEND_DELIVERY_H */
