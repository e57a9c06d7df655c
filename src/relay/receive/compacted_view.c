/*-------------------------------------------------------------------------
 *
 * compacted_view.c
 *	  Keeping the place of a subscription in a compacted topic.
 *
 * The broker's cursor cannot be left to do that.  It never passes an entry that
 * was compacted away, since nobody acknowledges it.  And it knows only of
 * ledgers that are not trimmed, though the view has entries from before those.
 * A broker may send them all again, or skip the rest of them after a reconnect.
 * So the database keeps each partition's progress:
 *
 * 1. Entries come in order.  So all is done up to the first that is still in
 *the receiver queue.  Once a second that position is stored, and then all
 *before it is acknowledged cumulatively.  The inbox's floor never passes it.
 * 2. A new consumer gets no permits until it has asked where the cursor is.  If
 *    that is ahead of the progress, it seeks back, which the broker allows
 *    within the view.  What comes again from there on has claims.
 * 3. An entry from before the progress is ignored.
 *
 * Nothing is acknowledged inside a txn, since the broker withholds an entry
 * while that is pending, and step 1 would take it for done.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/receive/compacted_view.h"
#include "store/inbox.h"
#include "store/positions.h"

#define STORE_INTERVAL_MS 1000

/* ---- A new consumer ---- */

static void
on_located(void *arg, const Reply *reply, Position cursor)
{
	PartitionConsumer *partition = arg;

	partition->progress.cursor = cursor;
	if (reply->kind == REPLY_OK)
		partition->progress.step = PROGRESS_LOCATED;
	else
		partition_consumer_fail(partition, reply);
}

static void
on_sought(void *arg, const Reply *reply)
{
	PartitionConsumer *partition = arg;

	partition->progress.has_sought = reply->kind == REPLY_OK;
	if (reply->kind == REPLY_OK)
		partition->progress.step = PROGRESS_SOUGHT;
	else
		partition_consumer_fail(partition, reply);
}

/* The cursor of a rebuilt broker may be behind what is stored. */
static void
check_cursor(Subscription *subscription, PartitionConsumer *partition)
{
	const SubscriptionDef *def = &subscription->def;
	ViewProgress *progress = &partition->progress;
	StoredPosition stored = {progress->cursor};

	if (!position_read(&def->id, partition->number, &stored) &&
		!def->must_seek &&
		(def->from_earliest ||
		 (partition->is_added_later && !partition->may_be_initial)))
		stored.position = inbox_floor(&def->id, partition->number);
	progress->done = progress->received =
		position_min(stored.position, progress->cursor);
	progress->is_stored = false;

	/* After a seek it is still ahead if the view has nothing in between. */
	if (progress->has_sought ||
		position_compare(progress->done, progress->cursor) == 0)
	{
		progress->has_sought = false;
		progress->step = PROGRESS_CHECKED;
		return;
	}
	progress->step = PROGRESS_SEEKING;
	consumer_seek_to(partition->consumer, progress->done, on_sought, partition);
}

static void
prepare_consumer(Subscription *subscription, PartitionConsumer *partition)
{
	ViewProgress *progress = &partition->progress;

	if (progress->step == PROGRESS_SOUGHT)
		partition_consumer_close(partition, &subscription->queue);
	if (!partition_is_usable(partition) || partition->number == UNNUMBERED ||
		(subscription->def.must_seek && (!partition->cursor_change_is_done ||
										 partition->cursor_change_is_sent)))
		return;

	if (progress->step == PROGRESS_UNCHECKED)
	{
		progress->step = PROGRESS_LOCATING;
		consumer_backlog_start(partition->consumer, on_located, partition);
	}
	else if (progress->step == PROGRESS_LOCATED && loop_begin_xact())
		check_cursor(subscription, partition);
}

/* ---- Moving on ---- */

/* Not while it has an entry that the queue knows nothing of. */
static bool
may_move_on(const PartitionConsumer *partition)
{
	return partition_may_receive(partition) &&
		   progress_is_behind(&partition->progress) &&
		   partition->first_received == NULL && partition->unreadable == NIL &&
		   !partition->is_lost;
}

static void
find_next_positions(Subscription *subscription)
{
	dlist_iter iterator;
	ListCell *cell;

	foreach(cell, subscription->partitions)
	{
		PartitionConsumer *partition = lfirst(cell);

		if (partition_is_usable(partition))
			partition->progress.next = consumer_first_incomplete(
				partition->consumer, partition->progress.received);
	}
	dlist_foreach(iterator, &subscription->queue.in_order)
	{
		const QueuedEntry *entry =
			dlist_container(QueuedEntry, in_queue, iterator.cur);
		ViewProgress *progress;

		if (entry->source != ENTRY_FROM_BROKER)
			continue;
		progress = &subscription_partition(subscription, entry->id.partition)
						->progress;
		progress->next = position_min(
			progress->next, entry->n_other_chunks > 0 ? entry->other_chunks[0]
													  : entry->id.position);
	}
}

static void
store_progress(Subscription *subscription, List *partitions)
{
	List *moved = NIL;
	SubscriptionDef current;
	ListCell *cell;

	if (!subscription_try_lock(subscription, &current))
		return;
	foreach(cell, partitions)
	{
		PartitionConsumer *partition = lfirst(cell);
		ViewProgress *progress = &partition->progress;

		if (position_compare(progress->next, progress->done) > 0)
		{
			progress->done = progress->next;
			moved = lappend(moved, partition);
		}
		else if (progress->is_stored)
			continue;
		position_write(&current.id, partition->number,
					   (StoredPosition){progress->done});
		progress->is_stored = true;
	}
	loop_commit_xact();

	foreach(cell, moved)
	{
		PartitionConsumer *partition = lfirst(cell);
		Position done = partition->progress.done;

		consumer_ack_up_to(partition->consumer,
						   (Position){done.ledger, done.entry - 1}, NULL, NULL);
	}
}

void
compacted_view_advance(Subscription *subscription)
{
	List *behind = NIL;
	ListCell *cell;

	foreach(cell, subscription->partitions)
	{
		prepare_consumer(subscription, lfirst(cell));
		if (may_move_on(lfirst(cell)))
			behind = lappend(behind, lfirst(cell));
	}
	if (behind == NIL || subscription->declared_by.number != 0 ||
		subscription->def.must_seek || subscription->rewound.sqlstate != 0 ||
		!loop_is_due(subscription->progress_at))
		return;

	find_next_positions(subscription);
	store_progress(subscription, behind);
	subscription->progress_at = loop_wake_in_ms(STORE_INTERVAL_MS);
}

/*
 * The broker looks for a time only in ledgers that are not trimmed, so just a
 * seek to the very beginning reaches all of the view.
 */
bool
compacted_view_note_seek(Subscription *subscription)
{
	bool is_to_beginning =
		unix_ms_from_timestamp(subscription->def.seek_to) <= 0;
	ListCell *cell;

	foreach(cell, subscription->partitions)
		if (!partition_may_receive(lfirst(cell)))
			return false;
	foreach(cell, subscription->partitions)
	{
		const PartitionConsumer *partition = lfirst(cell);

		position_write(&subscription->def.id, partition->number,
					   (StoredPosition){is_to_beginning
											? (Position){0, 0}
											: partition->progress.cursor});
	}
	return true;
}
