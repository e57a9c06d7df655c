/*-------------------------------------------------------------------------
 *
 * prefetch.c
 *	  Fetching messages from the broker into a receiver queue.
 *
 * Each entry is checked against the inbox when it arrives, so a redelivered
 * message that has a claim is acknowledged even if no session receives again.
 * So is one that is parked.
 *
 * Permits count messages, but our limits are in bytes.  So permits are granted
 * by an estimate of the message size, which rises at once and falls slowly.
 * If a run of large messages overflows the queue nevertheless, the consumer is
 * closed, which drops the untouched entries.  For a while the new consumer
 * gets one permit at a time, because the small messages that misled the
 * estimate come again too.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/receive/acks.h"
#include "relay/receive/compacted_view.h"
#include "relay/receive/prefetch.h"
#include "relay/receive/unreadable.h"
#include "store/inbox.h"
#include "store/parked.h"
#include "store/tables.h"

#define MB (INT64CONST(1024) * 1024)

/* How much is fetched before any session asks for it. */
#define PREFETCH_MESSAGES 10000
#define PREFETCH_BYTES (12 * MB)

/* Those limits are multiplied by this while no available key is free. */
#define RESERVED_KEYS_PREFETCH_FACTOR 5

#define FIRST_SIZE_GUESS (64 * 1024)
#define SIZE_GUESS_DECAY 0.99

/* How long permits are granted singly after an overflow. */
#define SINGLE_PERMITS_MS 30000

typedef struct Suppression
{
	QueuedEntry *entry;
	int n_suppressed;
} Suppression;

static void
suppress_if_committed(void *arg, const Claim *claim)
{
	Suppression *suppression = arg;
	QueuedMessage *queued =
		queued_entry_member(suppression->entry, claim->batch_index);

	if (!claim->committed || queued == NULL)
		return;
	acks_queue_claimed(queued, claim->xid);
	suppression->n_suppressed++;
}

/*
 * Queue plain acknowledgements for the entry's messages that have committed
 * claims, and return their number.
 */
static int
suppress_claimed(QueuedEntry *entry)
{
	Suppression suppression = {entry};

	if (tables_exist())
		inbox_visit_entry(&entry->id, suppress_if_committed, &suppression);
	return suppression.n_suppressed;
}

static void
suppress_parked(void *arg, uint32 batch_index, TransactionId parked_by)
{
	QueuedMessage *queued = queued_entry_member(arg, batch_index);

	if (queued != NULL)
		acks_queue_claimed(queued, parked_by);
}

static void
report_rewound(Subscription *subscription, const PartitionConsumer *partition)
{
	Failure *failure = &subscription->rewound;

	failure_set(failure, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				"subscription \"%s\" is rewound", subscription->def.name);
	failure_set_detail(
		failure,
		"Topic \"%s\" delivered a message from before the oldest acknowledgement on record, so it may have been applied already.",
		partition->name);
	failure_set_hint(failure, "Call pulsar.seek() to choose where to go on.");
	failure_report(LOG, failure);
}

static void
update_size_guess(Subscription *subscription, const ReceivedEntry *received)
{
	double size = (double) received->size / received->n_messages;

	subscription->message_size *= pow(SIZE_GUESS_DECAY, received->n_messages);
	subscription->message_size = Max(subscription->message_size, size);
}

static void
queue_entry(Subscription *subscription, PartitionConsumer *partition,
			ReceivedEntry *received)
{
	MessageId id = {.position = received->position,
					.publish_time = received->publish_time,
					.partition = partition->number};
	QueuedEntry *entry;

	if (partition->is_compacted &&
		!progress_note_entry(&partition->progress, received->position))
	{
		received_entry_free(received);
		return;
	}
	if (position_compare(received->position, partition->floor) < 0 &&
		subscription->rewound.sqlstate == 0)
		report_rewound(subscription, partition);
	if (subscription->rewound.sqlstate == 0 &&
		position_compare(id.position, partition->fetched.end) >= 0)
		partition->fetched =
			(Fetched){position_next(id.position), id.publish_time};
	memcpy(id.subscription, subscription->def.id.data, UUID_LEN);
	if (received->n_messages == 0)
		unreadable_add(subscription, partition, &id, received);
	if (received->n_messages == 0 || subscription->rewound.sqlstate != 0)
	{
		received_entry_free(received);
		return;
	}

	update_size_guess(subscription, received);
	entry = receiver_queue_add(&subscription->queue, &id, received);
	subscription->n_suppressed += suppress_claimed(entry);
	if (subscription->parking.n_messages > 0)
		parked_visit_entry(&id, suppress_parked, entry);
	if (entry->n_open == 0)
		acks_queue(entry);
}

static void
queue_entries(Subscription *subscription, PartitionConsumer *partition)
{
	ReceivedEntry *received;

	if (!partition->floor_is_known && tables_exist())
		partition->floor =
			inbox_floor(&subscription->def.id, partition->number);
	partition->floor_is_known = true;

	while ((received = partition_take_entry(partition)) != NULL)
		queue_entry(subscription, partition, received);

	if (partition->has_overflowed)
	{
		partition_consumer_close(partition, &subscription->queue);
		partition->single_permits_until =
			loop_time + MS_TO_USECS(SINGLE_PERMITS_MS);
	}
}

/* For how many more messages of this size. */
static int64
room_for(const ReceiverQueue *queue, double message_size)
{
	int factor =
		queue->all_keys_are_reserved ? RESERVED_KEYS_PREFETCH_FACTOR : 1;
	int64 room_bytes = Min(factor * PREFETCH_BYTES - queue->untouched_bytes,
						   QUEUE_BYTES - queue->bytes);

	return Min(factor * PREFETCH_MESSAGES - queue->n_available,
			   (int64) ceil(room_bytes / message_size));
}

bool
prefetch_has_room(const Subscription *subscription)
{
	return room_for(&subscription->queue, 1) > 0;
}

static void
grant_permits(Subscription *subscription)
{
	int64 room = room_for(&subscription->queue, subscription->message_size);
	int64 share = Max(room / Max(list_length(subscription->partitions), 1), 1);
	ListCell *cell;

	if (room <= 0)
		return;
	foreach(cell, subscription->partitions)
	{
		PartitionConsumer *partition = lfirst(cell);
		int64 wanted = loop_time < partition->single_permits_until ? 1 : share;

		if (partition_may_receive(partition) &&
			partition->first_received == NULL &&
			consumer_permits(partition->consumer) <= wanted / 2)
			consumer_grant(partition->consumer,
						   wanted - consumer_permits(partition->consumer));
	}
}

/*
 * Acknowledge every queued message that has a committed claim.  This is for
 * claims whose journal rows will be delivered too late, or never.
 */
static void
recheck_inbox(Subscription *subscription)
{
	dlist_iter iterator;

	dlist_foreach(iterator, &subscription->queue.in_order)
		(void) suppress_claimed(
			dlist_container(QueuedEntry, in_queue, iterator.cur));
	subscription->must_recheck_inbox = false;
}

/*
 * Clear the report of an unreadable entry once its consumer has closed.  The
 * entry comes again, and is reported again if it is still unreadable.
 */
static void
clear_stale_report(Subscription *subscription)
{
	ListCell *cell;

	foreach(cell, subscription->partitions)
		if (((PartitionConsumer *) lfirst(cell))->unreadable != NIL)
			return;
	subscription->unreadable.sqlstate = 0;
}

void
prefetch_advance(Subscription *subscription)
{
	ListCell *cell;

	if (subscription->message_size == 0)
		subscription->message_size = FIRST_SIZE_GUESS;

	foreach(cell, subscription->partitions)
		if (((PartitionConsumer *) lfirst(cell))->first_received != NULL &&
			loop_begin_xact())
			queue_entries(subscription, lfirst(cell));
	clear_stale_report(subscription);
	if (subscription->must_recheck_inbox && loop_begin_xact())
		recheck_inbox(subscription);

	if (!subscription_is_dropped(&subscription->def) &&
		subscription->rewound.sqlstate == 0)
		grant_permits(subscription);
}
