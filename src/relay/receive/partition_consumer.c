/*-------------------------------------------------------------------------
 *
 * partition_consumer.c
 *	  The consumer of one partition of a subscription.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/loop/broker_errors.h"
#include "relay/loop/loop.h"
#include "relay/receive/partition_consumer.h"
#include "settings.h"

#define LONGEST_RETRY_MS 2000

/* After this many failures in a row, the partition is left out of txns. */
#define MAX_TXN_ACKS_LOST 2

/* How long txn ids are remembered.  A rebuilt broker may reuse older ones. */
#define TXN_MEMORY_MS (10 * 60 * 1000)

/* A consumer is stopped at this much, far more than the permits aim for. */
#define OVERFLOW_BYTES (INT64CONST(96) * 1024 * 1024)

/* The size of all consumers' entries that are not yet in a receiver queue. */
static int64 unqueued_bytes;

static bool
has_recent_txns(const PartitionConsumer *partition)
{
	return loop_time < partition->last_txn_at + MS_TO_USECS(TXN_MEMORY_MS);
}

static void
on_open(void *arg)
{
	PartitionConsumer *partition = arg;

	partition_wake(partition);
	partition->is_open = true;
	partition->may_have_pending_acks = has_recent_txns(partition);
	partition->failure.sqlstate = 0;
}

static void
on_entry(void *arg, ReceivedEntry *received)
{
	PartitionConsumer *partition = arg;

	/*
	 * One read from the socket can decompress to any size, so this check
	 * cannot wait for the next iteration.
	 */
	if (unqueued_bytes + partition->queue->untouched_bytes > OVERFLOW_BYTES &&
		consumer_permits(partition->consumer) > 0)
	{
		consumer_stop(partition->consumer);
		partition->has_overflowed = true;
	}
	unqueued_bytes += received->size;
	partition_wake(partition);

	received->next = NULL;
	*(partition->first_received ? &partition->last_received->next
								: &partition->first_received) = received;
	partition->last_received = received;
}

ReceivedEntry *
partition_take_entry(PartitionConsumer *partition)
{
	ReceivedEntry *received = partition->first_received;

	if (received == NULL)
		return NULL;
	partition->first_received = received->next;
	unqueued_bytes -= received->size;
	return received;
}

void
partition_consumer_fail(PartitionConsumer *partition, const Reply *reply)
{
	partition_wake(partition);
	if (!partition->has_failed)
		failure_from_topic_reply(&partition->failure, reply, partition->name);
	partition->has_failed = true;
}

void
partition_begin_txn_ack(PartitionConsumer *partition, TxnId txn)
{
	if (!has_recent_txns(partition))
		partition->n_txns = 0;
	partition->last_txn_at = loop_time;
	if (partition->n_txns == 0 ||
		!txn_id_equal(
			partition->recent_txns[(partition->n_txns - 1) % RECENT_TXNS], txn))
		partition->recent_txns[partition->n_txns++ % RECENT_TXNS] = txn;
}

void
partition_note_txn_ack(PartitionConsumer *partition, const Reply *reply)
{
	partition->n_txn_commands--;
	if (reply->kind == REPLY_OK)
		partition->n_txn_acks_lost = 0;
	else if (reply->kind == REPLY_TIMED_OUT ||
			 reply_is_refusal(reply, SERVER_PERSISTENCE_ERROR))
		partition->n_txn_acks_lost++;
}

bool
partition_takes_txn_acks(const PartitionConsumer *partition)
{
	return partition->n_txn_acks_lost < MAX_TXN_ACKS_LOST &&
		   !partition->is_excluded_from_txns && !partition->is_compacted;
}

static void
on_failure(void *arg, const Reply *reply)
{
	partition_consumer_fail(arg, reply);
}

void
partition_consumer_close(PartitionConsumer *partition, ReceiverQueue *queue)
{
	ReceivedEntry *received;

	if (partition->consumer == NULL && partition->helper == NULL)
		return;

	consumer_close(partition->consumer ? partition->consumer
									   : partition->helper);
	while ((received = partition_take_entry(partition)) != NULL)
		received_entry_free(received);
	receiver_queue_lose_partition(queue, partition->number);

	partition->consumer = partition->helper = NULL;
	partition->resume_step = RESUME_UNCHECKED;
	topic_reader_close(&partition->replay.reader);
	partition->replay.step = REPLAY_UNKNOWN;
	partition->progress.step = PROGRESS_UNCHECKED;
	partition->is_open = partition->has_failed =
		partition->cursor_change_is_sent = false;
	partition->has_overflowed = partition->has_more_unreadable = false;
	partition->fetched = (Fetched){0};
	list_free_deep(partition->unreadable);
	partition->unreadable = NIL;
	partition->n_plain_commands = partition->n_txn_commands =
		partition->n_txn_acks_lost = 0;
	partition->open_at =
		loop_back_off(&partition->retry_delay_ms, LONGEST_RETRY_MS);
}

void
partition_consumer_advance(PartitionConsumer *partition, Client *client,
						   const SubscriptionDef *def, ReceiverQueue *queue)
{
	/* Reopen if the size limit has changed: unreadable entries may now fit. */
	if (partition->has_failed ||
		(partition->cursor_change_is_done &&
		 partition->cursor_change_is_sent) ||
		partition->max_size_kb != pulsar_max_message_size_kb)
		partition_consumer_close(partition, queue);
	else if (partition->is_open && !def->unsubscribe)
		partition->retry_delay_ms = 0;

	/* Subscribing again would undo the unsubscribing. */
	if (partition->consumer != NULL ||
		(def->unsubscribe && partition->cursor_change_is_done) ||
		!loop_is_due(partition->open_at))
		return;

	partition->queue = queue;
	partition->is_compacted = def->compacted;
	partition->max_size_kb = pulsar_max_message_size_kb;
	partition->consumer = consumer_open(
		client,
		&(ConsumerOptions){
			.partition = partition->name,
			.subscription = def->broker_name,
			.name = "pg_pulsar",
			.type = def->type,
			.durable = true,
			.needs_existing_topic = def->is_pattern,
			.read_compacted = def->compacted,
			.from_earliest = def->from_earliest || partition->is_added_later ||
							 partition->is_lost,
			.max_size = KB_TO_BYTES(partition->max_size_kb),
			.on_open = on_open,
			.on_entry = on_entry,
			.on_failure = on_failure,
			.arg = partition,
		});
}

static void
on_cursor_changed(void *arg, const Reply *reply)
{
	PartitionConsumer *partition = arg;

	if (reply->kind == REPLY_OK)
		partition->cursor_change_is_done = true;
	else
		partition_consumer_fail(partition, reply);
}

void
partition_change_cursor(PartitionConsumer *partition,
						const SubscriptionDef *def)
{
	if (!partition_is_usable(partition) || partition->cursor_change_is_sent ||
		partition->cursor_change_is_done)
		return;

	partition->cursor_change_is_sent = true;
	if (def->unsubscribe)
		consumer_unsubscribe(partition->consumer, on_cursor_changed, partition);
	else
		consumer_seek(partition->consumer,
					  Max(unix_ms_from_timestamp(def->seek_to), 0),
					  on_cursor_changed, partition);
}
