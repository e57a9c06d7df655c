/*-------------------------------------------------------------------------
 *
 * subscription_loop.c
 *	  What the relay does for one subscription in each iteration.
 *
 * A dropped subscription stays until the broker has its acknowledgements, or
 * has been told to unsubscribe.  One that must seek receives nothing until
 * every partition has done the seek and the relay has committed that fact.
 * After a crash before then, it seeks again.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"

#include "relay/loop/loop.h"
#include "relay/receive/acks.h"
#include "relay/receive/compacted_view.h"
#include "relay/receive/dead_letters.h"
#include "relay/receive/discovery.h"
#include "relay/receive/inbox_pruning.h"
#include "relay/receive/notification.h"
#include "relay/receive/parking.h"
#include "relay/receive/prefetch.h"
#include "relay/receive/replay.h"
#include "relay/receive/reservation.h"
#include "relay/receive/resumption.h"
#include "relay/receive/subscription_loop.h"

#define LONGEST_RETRY_MS 2000

/* A broker that is asked to open thousands at once answers none in time. */
#define MAX_OPENING_PARTITIONS 100

static void
on_partitions_counted(void *arg)
{
	Subscription *subscription = arg;

	subscription->has_new_count = true;
	activity_wake(&subscription->queue.activity);
}

static void
match_partitions_to_count(Subscription *subscription)
{
	const PartitionCount *count = &subscription->count;
	bool is_partitioned = count->n_partitions > 0;

	/* Partitions are only ever added, unless the topic was made anew. */
	if (subscription->partitions != NIL &&
		((subscription_partition(subscription, 0)->number == NOT_PARTITIONED) ==
			 is_partitioned ||
		 list_length(subscription->partitions) > partition_count_total(count)))
	{
		subscription_clear_queue(subscription);
		subscription_close_partitions(subscription);
		list_free_deep(subscription->partitions);
		subscription->partitions = NIL;
	}

	for (uint32 index = list_length(subscription->partitions);
		 index < partition_count_total(count); index++)
	{
		PartitionConsumer *partition = subscription_add_partition(
			subscription, is_partitioned ? (int32) index : NOT_PARTITIONED);

		partition->is_added_later = subscription->was_counted;
		partition_count_name(count, index, partition->name);
	}
	subscription->was_counted = true;
}

static void
count_partitions(Subscription *subscription)
{
	if (subscription->has_new_count &&
		subscription->count.failure.sqlstate != 0)
		subscription->count_at =
			loop_back_off(&subscription->count_delay_ms, LONGEST_RETRY_MS);
	else if (subscription->has_new_count)
	{
		match_partitions_to_count(subscription);
		subscription->count_at = loop_wake_in_ms(partition_count_interval_ms());
	}
	subscription->has_new_count = false;

	if (!subscription->count.is_pending && loop_is_due(subscription->count_at))
		partition_count_request(&subscription->count, subscription->client,
								subscription->def.topic, on_partitions_counted,
								subscription);
}

static bool
is_opening(const PartitionConsumer *partition)
{
	return !partition->is_open &&
		   (partition->consumer != NULL || partition->helper != NULL);
}

static void
advance_partitions(Subscription *subscription)
{
	int n_opening = 0;
	ListCell *cell;

	foreach(cell, subscription->partitions)
		n_opening += is_opening(lfirst(cell));
	foreach(cell, subscription->partitions)
	{
		PartitionConsumer *partition = lfirst(cell);

		if (n_opening >= MAX_OPENING_PARTITIONS && !partition->is_open &&
			!is_opening(partition))
			continue;
		n_opening -= is_opening(partition);
		if (resumption_advance(subscription, partition))
			partition_consumer_advance(partition, subscription->client,
									   &subscription->def,
									   &subscription->queue);
		n_opening += is_opening(partition);
	}
}

bool
subscription_find_partitions(Subscription *subscription, Client *client)
{
	subscription->client = client;
	subscription->count.needs_existing_topic = true;
	if (!subscription->def.is_pattern)
		count_partitions(subscription);
	else if (!discovery_advance(subscription))
		return false;
	return !subscription->count.is_pending && !subscription->has_new_count;
}

/* Seek or unsubscribe.  Returns true once every partition has done so. */
static bool
change_cursors(Subscription *subscription)
{
	bool all_done = subscription->was_counted;
	ListCell *cell;

	foreach(cell, subscription->partitions)
	{
		partition_change_cursor(lfirst(cell), &subscription->def);
		all_done &= ((PartitionConsumer *) lfirst(cell))->cursor_change_is_done;
	}
	return all_done;
}

/* Returns true once the broker has unsubscribed and our row is deleted. */
static bool
unsubscribe(Subscription *subscription)
{
	const Failure *failure = subscription_failure(subscription);
	bool topic_is_gone =
		failure != NULL &&
		failure->sqlstate == ERRCODE_FROM_BROKER(SERVER_TOPIC_NOT_FOUND);

	if (!(change_cursors(subscription) || topic_is_gone) ||
		!subscription_try_lock_server(subscription))
		return false;

	/*
	 * Commit durably: unsubscribing again after a crash could remove a new
	 * subscription with the same name.
	 */
	subscription_delete(&subscription->def.id);
	ForceSyncCommit();
	loop_commit_xact();
	return true;
}

static void
seek(Subscription *subscription)
{
	SubscriptionDef def;

	if (!change_cursors(subscription) ||
		!subscription_try_lock(subscription, &def))
		return;

	if (!replay_delete_parked(subscription) ||
		(def.compacted && !compacted_view_note_seek(subscription)))
	{
		loop_commit_xact();
		return;
	}
	def.must_seek = false;
	subscription_write(&def);
	loop_commit_xact();
	subscription_redefine(subscription, &def);
}

/* Workers keep running through a transient failure, but not a lasting one. */
static bool
workers_may_run(const Subscription *subscription)
{
	const Failure *failure = subscription_failure(subscription);

	return !subscription_is_dropped(&subscription->def) &&
		   subscription->declared_by.number == 0 &&
		   (failure == NULL ? subscription->was_counted : failure->transient);
}

static bool
advance(Subscription *subscription, Client *client)
{
	const SubscriptionDef *def = &subscription->def;
	ListCell *cell;

	subscription->client = client;
	if (!def->is_pattern)
		count_partitions(subscription);
	else if (!discovery_advance(subscription))
		return true;
	advance_partitions(subscription);
	if (def->compacted && !def->unsubscribe)
		compacted_view_advance(subscription);

	if (!def->unsubscribe && !def->must_seek && parking_count(subscription))
	{
		/* These come first, or a long backlog would leave them no room. */
		if (!subscription_is_dropped(def))
			dead_letters_queue_redriven(subscription);
		prefetch_advance(subscription);
	}

	/* Do this in every state, since a delivery may be waiting for it. */
	acks_flush(subscription);

	if (def->unsubscribe)
		return !unsubscribe(subscription);
	if (def->must_seek)
	{
		seek(subscription);
		return true;
	}
	if (subscription_is_dropped(def))
		return subscription->must_recheck_inbox ||
			   !dlist_is_empty(&subscription->queue.in_delivery) ||
			   acks_are_outstanding(list_make1(subscription));

	if (!subscription->parking.is_counted)
		return true;
	reservation_end_delays(&subscription->queue);
	dead_letters_advance(subscription);
	parking_advance(subscription);
	foreach(cell, subscription->partitions)
		inbox_pruning_advance(subscription, lfirst(cell));
	notification_advance(subscription);
	return true;
}

static bool
has_work(Subscription *subscription)
{
	ReceiverQueue *queue = &subscription->queue;

	return queue->activity.was_woken || !subscription_is_ready(subscription) ||
		   subscription_is_dropped(&subscription->def) ||
		   subscription->declared_by.number != 0 ||
		   subscription->rewound.sqlstate != 0 ||
		   subscription->unreadable.sqlstate != 0 ||
		   subscription->must_recheck_inbox ||
		   discovery_has_work(subscription) ||
		   subscription_has_acks_under_way(subscription) ||
		   !subscription->parking.is_counted || queue->is_held_up ||
		   (subscription->may_have_redriven &&
			prefetch_has_room(subscription)) ||
		   subscription->may_have_redriven_claims ||
		   subscription->unqueued_acks != NIL ||
		   !dlist_is_empty(&queue->exhausted) ||
		   !dlist_is_empty(&queue->finished) ||
		   !dlist_is_empty(&queue->keys_to_load);
}

/* When advance() next has something to do, unless there is news before. */
static TimestampTz
next_work_at(Subscription *subscription)
{
	const QueuedMessage *delayed =
		receiver_queue_first_delayed(&subscription->queue);
	TimestampTz time = delayed != NULL ? delayed->delayed_until : DT_NOEND;
	ListCell *cell;

	if (has_work(subscription))
		return 0;
	time = Min(time, subscription->workers.check_at);
	if (!subscription->count.is_pending)
		time = Min(time, subscription->count_at);
	time = Min(time, notification_due(subscription));
	foreach(cell, subscription->partitions)
	{
		const PartitionConsumer *partition = lfirst(cell);

		if (partition->first_received != NULL ||
			partition->must_store_position || !partition_may_receive(partition))
			return 0;
		if (partition->is_compacted && progress_is_behind(&partition->progress))
			time = Min(time, subscription->progress_at);
		time = Min(time, inbox_pruning_due(partition));
	}
	return time;
}

bool
subscription_advance(Subscription *subscription, Client *client)
{
	Activity *activity = &subscription->queue.activity;

	activity->was_woken = false;
	if (!advance(subscription, client))
		return false;
	consumer_workers_advance(&subscription->workers, &subscription->def,
							 &subscription->queue,
							 workers_may_run(subscription));
	activity_idle_until(activity, next_work_at(subscription));
	return true;
}
