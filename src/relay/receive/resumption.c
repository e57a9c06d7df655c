/*-------------------------------------------------------------------------
 *
 * resumption.c
 *	  Going on with a subscription that the broker has deleted.
 *
 * A broker may expire a subscription that has no consumer.  Subscribing then
 * creates it anew, without a word, and one that starts at "latest" would skip
 * all that was published meanwhile.  So for those:
 *
 * 1. Each sample of the backlog's start (see inbox_pruning.c) is stored.  The
 *    inbox has the claims from there on.
 * 2. Before a consumer is opened, a reader of the same name is.  The broker
 *    refuses that if the subscription exists, which the protocol has no other
 *    way to ask.
 * 3. If the reader opens, it finds the topic's first position.  Unless that is
 *    past the stored one, the subscription is created there, and everything
 *    before the stored one is acknowledged.  Until that is done the position
 *    is stored as lost: a new relay would find a subscription that exists,
 *    and must not trust its cursor.
 * 4. Otherwise messages may be lost.  That is recorded, and the subscription
 *    is created at the start, to keep what is left.  It receives nothing until
 *    a seek.  But under a pattern, topics may well be deleted and made again,
 *    and the compacted view outlasts trimming, so those two just go on.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"

#include "convert.h"
#include "relay/loop/broker_errors.h"
#include "relay/loop/loop.h"
#include "relay/receive/resumption.h"
#include "store/positions.h"
#include "store/tables.h"

static void
open_helper(Subscription *subscription, PartitionConsumer *partition,
			ConsumerOptions options)
{
	options.partition = partition->name;
	options.subscription = subscription->def.broker_name;
	options.name = "pg_pulsar";
	options.from_earliest = true;
	options.needs_existing_topic = subscription->def.is_pattern;
	options.arg = partition;
	partition->helper = consumer_open(subscription->client, &options);
}

static void
close_helper(PartitionConsumer *partition)
{
	if (partition->helper != NULL)
		consumer_close(partition->helper);
	partition->helper = NULL;
}

static void
on_topic_start(void *arg, const Reply *reply, Position start)
{
	PartitionConsumer *partition = arg;

	partition->topic_start = start;
	if (reply->kind == REPLY_OK)
		partition->resume_step = RESUME_FOUND_GONE;
	else
		partition_consumer_fail(partition, reply);
}

static void
on_probe_open(void *arg)
{
	PartitionConsumer *partition = arg;

	consumer_backlog_start(partition->helper, on_topic_start, partition);
}

static void
on_probe_failure(void *arg, const Reply *reply)
{
	PartitionConsumer *partition = arg;

	if (reply_is_refusal(reply, SERVER_NOT_ALLOWED))
		partition->resume_step =
			partition->is_resuming ? RESUME_FOUND_GONE : RESUME_CHECKED;
	else
		partition_consumer_fail(partition, reply);
}

static void
probe(Subscription *subscription, PartitionConsumer *partition)
{
	StoredPosition stored;

	if (!loop_is_due(partition->open_at) || !loop_begin_xact())
		return;
	partition->resume_step = RESUME_CHECKED;
	if (!position_read(&subscription->def.id, partition->number, &stored))
	{
		partition->is_resuming = false;
		return;
	}
	partition->resume_at = stored.position;
	partition->is_lost = stored.is_lost && !partition->is_resuming;
	if (partition->is_lost)
		return;

	partition->resume_step = RESUME_PROBING;
	open_helper(subscription, partition,
				(ConsumerOptions){.type = subscription->def.type,
								  .on_open = on_probe_open,
								  .on_failure = on_probe_failure});
}

/* The probe may not have left the broker yet, so this is worth repeating. */
static void
on_creation_failure(void *arg, const Reply *reply)
{
	PartitionConsumer *partition = arg;

	partition_consumer_fail(partition, reply);
	partition->failure.transient |= reply_is_refusal(reply, SERVER_NOT_ALLOWED);
}

/* If the cursor was moved by a seek, the broker is about to drop the helper. */
static void
finish_creating(PartitionConsumer *partition)
{
	close_helper(partition);
	partition->resume_step = RESUME_CREATED;
}

static void
on_cursor_moved(void *arg, const Reply *reply)
{
	PartitionConsumer *partition = arg;

	if (reply->kind == REPLY_OK)
		finish_creating(partition);
	else
		partition_consumer_fail(partition, reply);
}

static void
on_created(void *arg)
{
	PartitionConsumer *partition = arg;
	Position before = {partition->resume_at.ledger,
					   partition->resume_at.entry - 1};

	if (position_compare(partition->topic_start, partition->resume_at) == 0)
		finish_creating(partition);
	else
		consumer_ack_up_to(partition->helper, before, on_cursor_moved,
						   partition);
}

static bool
store_position(Subscription *subscription, PartitionConsumer *partition,
			   StoredPosition stored)
{
	SubscriptionDef current;

	if (!subscription_try_lock(subscription, &current))
		return false;
	if (!subscription_is_dropped(&current))
		position_write(&current.id, partition->number, stored);
	if (stored.is_lost || partition->is_resuming)
		ForceSyncCommit();
	loop_commit_xact();
	return true;
}

static void
start_over(Subscription *subscription, PartitionConsumer *partition)
{
	ereport(
		LOG,
		(errmsg(
			"subscription \"%s\" is gone from topic \"%s\", and is created again at its start",
			subscription->def.name,
			cstring_from_utf8_string(partition->name))));
	partition->is_added_later = true;
	partition->sampled_at = 0;
	partition->resume_step = RESUME_CHECKED;
}

static void
resume_or_give_up(Subscription *subscription, PartitionConsumer *partition)
{
	bool is_trimmed =
		position_compare(partition->topic_start, partition->resume_at) > 0;

	if (is_trimmed && !partition->is_resuming &&
		(subscription->def.is_pattern || subscription->def.compacted))
	{
		start_over(subscription, partition);
		return;
	}
	if (!store_position(
			subscription, partition,
			(StoredPosition){partition->resume_at, .is_lost = true}))
		return;
	partition->is_lost = is_trimmed;
	partition->is_resuming = !partition->is_lost;
	if (partition->is_lost)
	{
		partition->resume_step = RESUME_CHECKED;
		return;
	}

	ereport(
		LOG,
		(errmsg(
			"subscription \"%s\" is gone from topic \"%s\", and is created again where it was",
			subscription->def.name,
			cstring_from_utf8_string(partition->name))));

	/* A shared subscription takes no cumulative acknowledgement. */
	close_helper(partition);
	partition->resume_step = RESUME_CREATING;
	open_helper(subscription, partition,
				(ConsumerOptions){.type = subscription->def.type ==
												  SUBSCRIPTION_FAILOVER
											  ? SUBSCRIPTION_FAILOVER
											  : SUBSCRIPTION_EXCLUSIVE,
								  .takes_any_type = true,
								  .durable = true,
								  .on_open = on_created,
								  .on_failure = on_creation_failure});
}

static void
finish_resuming(Subscription *subscription, PartitionConsumer *partition)
{
	if (!store_position(subscription, partition,
						(StoredPosition){partition->resume_at}))
		return;
	partition->is_resuming = false;
	partition->resume_step = RESUME_CHECKED;
}

static void
report_lost(Subscription *subscription, const PartitionConsumer *partition)
{
	Failure *failure = &subscription->rewound;

	failure_set(
		failure, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
		"subscription \"%s\" was deleted on the broker, and may have missed messages",
		subscription->def.name);
	failure_set_detail(
		failure,
		"It could not be resumed at the position that it had reached in topic \"%s\".",
		partition->name);
	failure_set_hint(failure, "Call pulsar.seek() to choose where to go on.");
	failure_report(LOG, failure);
}

bool
resumption_advance(Subscription *subscription, PartitionConsumer *partition)
{
	if (partition->must_store_position)
		partition->must_store_position =
			!partition->is_lost && !partition->is_resuming &&
			!store_position(subscription, partition,
							(StoredPosition){partition->old_sample});
	if (partition->consumer != NULL)
		return true;

	if (partition->has_failed)
		partition_consumer_close(partition, &subscription->queue);
	if (partition->resume_step == RESUME_UNCHECKED)
		probe(subscription, partition);
	else if (partition->resume_step == RESUME_FOUND_GONE)
		resume_or_give_up(subscription, partition);
	else if (partition->resume_step == RESUME_CREATED)
		finish_resuming(subscription, partition);
	if (partition->resume_step != RESUME_CHECKED)
		return false;

	close_helper(partition);
	if (partition->is_lost && subscription->rewound.sqlstate == 0)
		report_lost(subscription, partition);
	return true;
}
