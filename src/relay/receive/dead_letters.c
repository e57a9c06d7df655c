/*-------------------------------------------------------------------------
 *
 * dead_letters.c
 *	  Storing dead letters, and queuing the redriven ones again.
 *
 * A message that becomes available after its last attempt is given to no xact.
 * It holds up its key until the relay has inserted a claim for it and stored
 * it as a dead letter, both in one transaction.
 *
 * A redriven letter enters the receiver queue as a message that the broker
 * never sent.  Its row stays until a claim on its new id has committed, so it
 * is applied once.  Row and claim are then deleted together; see
 * store/dead_letters.c.  One pass over the letters queues them as room is made.
 *
 * A session can store a letter too; see api/skip.c.  Its claim comes to us in a
 * journal row like any other, but may be for a message that is not in the
 *queue.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"

#include "relay/loop/loop.h"
#include "relay/receive/acks.h"
#include "relay/receive/dead_letters.h"
#include "relay/receive/parking.h"
#include "relay/receive/prefetch.h"
#include "relay/receive/reservation.h"
#include "relay/receive/unreadable.h"
#include "store/dead_letters.h"
#include "store/inbox.h"

/* Each step is short, so as not to hold up deliveries. */
#define ROWS_PER_STEP 1000

/* Returns false if the message has a claim already. */
static bool
store_letter(QueuedMessage *queued)
{
	const ReceivedEntry *received = queued->entry->received;
	DeadLetter letter = {
		.id = queued_message_id(queued),
		.failed_at = loop_time,
		.attempts = queued->attempts,
		.error = queued->reason
					 ? queued->reason
					 : "its transaction ended without acknowledging it",
		.schema_version = received->schema_version,
	};
	ClaimResult result;

	inbox_claim(&letter.id, 1, &result);
	if (result != CLAIM_MADE)
		return false;
	letter.message = *queued_message_contents(queued);
	dead_letter_add(&letter);
	return true;
}

static void
store_exhausted(ReceiverQueue *queue)
{
	List *exhausted = NIL;
	List *stored = NIL;
	TransactionId xid;
	dlist_iter iterator;
	ListCell *cell;

	dlist_foreach(iterator, &queue->exhausted)
	{
		exhausted = lappend(exhausted,
							dlist_container(QueuedMessage, node, iterator.cur));
		if (list_length(exhausted) == ROWS_PER_STEP)
			break;
	}

	/* Check the inbox first: the last attempt may well have succeeded. */
	foreach(cell, exhausted)
	{
		QueuedMessage *queued = lfirst(cell);

		if (queued->state == MESSAGE_AVAILABLE)
			reservation_check_inbox(queued->entry);
		if (queued->state == MESSAGE_AVAILABLE && store_letter(queued))
			stored = lappend(stored, queued);
	}

	xid = GetTopTransactionIdIfAny();
	loop_commit_xact();
	foreach(cell, stored)
		acks_queue_claimed(lfirst(cell), xid);
	loop_run_again();
}

/* For a stored message whose claim has committed. */
static void
delete_rows(Subscription *subscription, MessageId id)
{
	QueuedMessage *queued = receiver_queue_find(&subscription->queue, &id);

	if (queued != NULL && queued->entry->source != ENTRY_FROM_BROKER)
		receiver_queue_remove(queued->entry);
	parking_delete(subscription, &id);
	if (subscription->parking.n_messages == 0)
		subscription->parking.damaged.sqlstate = 0;
	if (message_id_is_redriven(&id))
	{
		dead_letter_delete_redriven(&id);
		inbox_prune_redriven(&id);
	}
}

static void
delete_finished(Subscription *subscription)
{
	dlist_head *finished = &subscription->queue.finished;

	for (int i = 0; i < ROWS_PER_STEP && !dlist_is_empty(finished); i++)
		delete_rows(subscription,
					dlist_head_element(QueuedEntry, in_finished, finished)->id);
	loop_commit_xact();
	loop_run_again();
}

static void
finish_unqueued(Subscription *subscription)
{
	for (int i = 0; i < ROWS_PER_STEP && subscription->unqueued_acks != NIL;
		 i++)
	{
		MessageId *id = llast(subscription->unqueued_acks);

		delete_rows(subscription, *id);
		unreadable_acknowledge(subscription, id);
		pfree(id);
		subscription->unqueued_acks =
			list_delete_last(subscription->unqueued_acks);
	}
	loop_commit_xact();
	loop_run_again();
}

/* For the claims that an earlier relay has left. */
static void
prune_redriven_claims(Subscription *subscription)
{
	List *ids = inbox_list_redriven(&subscription->def.id, ROWS_PER_STEP);
	SubscriptionDef current;
	ListCell *cell;

	subscription->may_have_redriven_claims = ids != NIL;
	if (ids == NIL || !subscription_try_lock(subscription, &current))
		return;
	foreach(cell, ids)
		delete_rows(subscription, *(MessageId *) lfirst(cell));
	loop_commit_xact();
	loop_run_again();
}

void
dead_letters_advance(Subscription *subscription)
{
	ReceiverQueue *queue = &subscription->queue;
	SubscriptionDef current;

	if (subscription->declared_by.number != 0)
		return;

	if (!dlist_is_empty(&queue->exhausted) &&
		subscription_try_lock(subscription, &current))
		store_exhausted(queue);
	if (!dlist_is_empty(&queue->finished) &&
		subscription_try_lock(subscription, &current))
		delete_finished(subscription);
	if (subscription->unqueued_acks != NIL &&
		subscription_try_lock(subscription, &current))
		finish_unqueued(subscription);
	if (subscription->may_have_redriven_claims && loop_begin_xact() &&
		tables_exist())
		prune_redriven_claims(subscription);
}

static void
queue_letter(Subscription *subscription, const TableScan *scan)
{
	ReceiverQueue *queue = &subscription->queue;
	DeadLetter letter;
	bool has_id = dead_letter_get_header(scan, &letter);

	if (!letter.is_redriven ||
		(has_id && receiver_queue_find(queue, &letter.id) != NULL))
		return;
	if (has_id && letter.id.batch_index == message_id_match(&letter.id) &&
		dead_letter_get_contents(scan, &letter))
	{
		(void) receiver_queue_add_redriven(
			queue, &letter.id,
			received_entry_from_message(&letter.message,
										letter.schema_version));
		return;
	}
	failure_set(&subscription->damaged, ERRCODE_DATA_CORRUPTED,
				"redriven dead letter \"%s\" cannot be read",
				dead_letter_stored_id(scan));
	failure_report(LOG, &subscription->damaged);
}

void
dead_letters_queue_redriven(Subscription *subscription)
{
	TableScan scan;

	if (!subscription->may_have_redriven ||
		subscription->declared_by.number != 0 ||
		!prefetch_has_room(subscription) || !loop_begin_xact() ||
		!tables_exist())
		return;

	dead_letters_scan_redriven(&scan, &subscription->def.id,
							   subscription->last_redriven);
	for (int i = 0; i < ROWS_PER_STEP && prefetch_has_room(subscription); i++)
	{
		subscription->may_have_redriven = scan_next(&scan);
		if (!subscription->may_have_redriven)
			break;
		queue_letter(subscription, &scan);
		strlcpy(subscription->last_redriven, dead_letter_stored_id(&scan),
				sizeof(subscription->last_redriven));
		loop_run_again();
	}
	scan_end(&scan);
}
