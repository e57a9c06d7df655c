/*-------------------------------------------------------------------------
 *
 * inbox_pruning.c
 *	  Deleting old claims.
 *
 * A claim is needed for as long as its message can be redelivered.  A broker
 * stores its cursors lazily, and falls back in a crash, so its mark-delete
 * position is not yet that point.  We sample the position once in each
 * pulsar.inbox_retention, and prune up to the sample before, provided that the
 * broker has stayed past it.  A parked message has yet to be applied, so the
 * floor stays below that too.
 *
 * Each step is a short transaction, so as not to hold up deliveries.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/receive/inbox_pruning.h"
#include "settings.h"
#include "store/inbox.h"
#include "store/parked.h"

#define ROWS_PER_STEP 2000

static void
on_sample(void *arg, const Reply *reply, Position first)
{
	PartitionConsumer *partition = arg;

	partition->has_new_sample = reply->kind == REPLY_OK;
	partition->new_sample = partition->is_compacted
								? position_min(first, partition->progress.done)
								: first;
	partition_wake(partition);
}

static TimestampTz
next_sample_at(const PartitionConsumer *partition)
{
	return partition->sampled_at + SECS_TO_USECS(pulsar_inbox_retention_s);
}

static void
prune_step(Subscription *subscription, PartitionConsumer *partition)
{
	SubscriptionDef current;

	/*
	 * Without this lock, we could block on the floor's row while an
	 * uncommitted seek has changed it.
	 */
	if (!subscription_try_lock(subscription, &current))
		return;

	partition->prune_below = parked_lowest(
		&subscription->def.id, partition->number, partition->prune_below);
	receiver_queue_remove_below(&subscription->queue, partition->number,
								partition->prune_below);
	if (inbox_prune(&subscription->def.id, partition->number,
					partition->prune_below, ROWS_PER_STEP))
		loop_run_again();
	else
		partition->prune_below = (Position){0, 0};
	partition->floor_is_known = false;
	loop_commit_xact();
}

bool
inbox_pruning_clear(Subscription *subscription, int32 partition)
{
	const pg_uuid_t *id = &subscription->def.id;
	Position end = inbox_end(id, partition);
	Position floor = parked_lowest(id, partition, end);

	return !inbox_prune(id, partition, floor, ROWS_PER_STEP) &&
		   position_compare(floor, end) == 0;
}

TimestampTz
inbox_pruning_due(const PartitionConsumer *partition)
{
	if (partition->has_new_sample ||
		position_compare(partition->prune_below, (Position){0, 0}) > 0)
		return 0;
	return next_sample_at(partition);
}

void
inbox_pruning_advance(Subscription *subscription, PartitionConsumer *partition)
{
	if (subscription->declared_by.number != 0)
		return;

	if (partition->has_new_sample)
	{
		if (position_compare(partition->new_sample, partition->old_sample) >= 0)
			partition->prune_below = partition->old_sample;
		partition->old_sample = partition->new_sample;
		partition->must_store_position =
			!subscription->def.from_earliest && !subscription->def.compacted;
		if (partition->must_store_position)
			loop_run_again();
		partition->has_new_sample = false;
	}
	if (position_compare(partition->prune_below, (Position){0, 0}) > 0)
		prune_step(subscription, partition);

	if (partition_may_receive(partition) &&
		loop_is_due(next_sample_at(partition)))
	{
		consumer_backlog_start(partition->consumer, on_sample, partition);
		partition->sampled_at = loop_time;
	}
}
