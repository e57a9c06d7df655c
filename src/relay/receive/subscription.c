/*-------------------------------------------------------------------------
 *
 * subscription.c
 *	  The relay's state for one subscription.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/receive/subscription.h"
#include "store/server.h"
#include "store/tables.h"

#define LOCK_RETRY_MS 100

typedef struct SetEntry
{
	pg_uuid_t id;
	Subscription *subscription;
} SetEntry;

void
subscription_set_init(SubscriptionSet *set)
{
	HASHCTL control = {.keysize = sizeof(pg_uuid_t),
					   .entrysize = sizeof(SetEntry)};

	set->all = NIL;
	set->by_id = hash_create("pg_pulsar subscriptions", 16, &control,
							 HASH_ELEM | HASH_BLOBS);
	activities_init(&set->activities);
}

void
subscription_set_destroy(SubscriptionSet *set)
{
	while (set->all != NIL)
		subscription_destroy(linitial(set->all));
	hash_destroy(set->by_id);
}

static void
look_for_redriven(Subscription *subscription)
{
	subscription->may_have_redriven = true;
	subscription->last_redriven[0] = '\0';
	subscription->damaged.sqlstate = 0;
}

Subscription *
subscription_create(SubscriptionSet *set, const SubscriptionDef *def)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	MemoryContext memory = AllocSetContextCreate(
		TopMemoryContext, "pg_pulsar subscription", ALLOCSET_DEFAULT_SIZES);
	Subscription *subscription =
		MemoryContextAllocZero(memory, sizeof(Subscription));
	SetEntry *entry = hash_search(set->by_id, &def->id, HASH_ENTER, NULL);

	entry->subscription = subscription;
	set->all = lappend(set->all, subscription);
	MemoryContextSwitchTo(caller);

	subscription->set = set;
	subscription->memory = memory;
	subscription->def = *def;
	receiver_queue_init(&subscription->queue, memory);
	activity_begin(&subscription->queue.activity, &set->activities);
	subscription->queue.max_attempts = def->max_attempts;
	subscription_clear_queue(subscription);
	return subscription;
}

void
subscription_clear_queue(Subscription *subscription)
{
	receiver_queue_clear(&subscription->queue);
	subscription->parking = (Parking){0};
	subscription->may_have_redriven_claims = true;
	look_for_redriven(subscription);
}

PartitionConsumer *
subscription_add_partition(Subscription *subscription, int32 number)
{
	MemoryContext caller = MemoryContextSwitchTo(subscription->memory);
	PartitionConsumer *partition = palloc0(sizeof(PartitionConsumer));

	partition->number = number;
	partition->broker_name = subscription->def.broker_name;
	partition->queue = &subscription->queue;
	subscription->partitions = lappend(subscription->partitions, partition);
	MemoryContextSwitchTo(caller);
	return partition;
}

int
subscription_partition_index(const Subscription *subscription, int32 partition)
{
	int low = 0;
	int high = list_length(subscription->partitions);

	if (!subscription->def.is_pattern)
		return Max(partition, 0) < high ? Max(partition, 0) : -1;
	while (low < high)
	{
		int middle = low + (high - low) / 2;
		const PartitionConsumer *found =
			list_nth(subscription->partitions, middle);

		if (found->number == partition)
			return middle;
		if (found->number < partition)
			low = middle + 1;
		else
			high = middle;
	}
	return -1;
}

void
subscription_close_partitions(Subscription *subscription)
{
	ListCell *cell;

	foreach(cell, subscription->partitions)
		partition_consumer_close(lfirst(cell), &subscription->queue);
}

void
subscription_disconnect(Subscription *subscription)
{
	ListCell *cell;

	if (subscription->client == NULL)
		return;

	activity_wake(&subscription->queue.activity);
	consumer_workers_stop(&subscription->workers);
	subscription_close_partitions(subscription);
	partition_count_cancel(&subscription->count, subscription->client);
	subscription->client = NULL;
	subscription->has_new_count = false;
	subscription->count_at = 0;

	/* Whatever is still wrong will be found again. */
	subscription->rewound.sqlstate = subscription->unreadable.sqlstate = 0;
	foreach(cell, subscription->partitions)
		((PartitionConsumer *) lfirst(cell))->failure.sqlstate = 0;
}

void
subscription_destroy(Subscription *subscription)
{
	SubscriptionSet *set = subscription->set;

	receiver_queue_clear(&subscription->queue);
	subscription_disconnect(subscription);
	activity_end(&subscription->queue.activity);
	(void) hash_search(set->by_id, &subscription->def.id, HASH_REMOVE, NULL);
	set->all = list_delete_ptr(set->all, subscription);
	buffer_free(&subscription->discovery.listed);
	MemoryContextDelete(subscription->memory);
}

static SubscriptionSet *
set_of(List *subscriptions)
{
	return ((Subscription *) linitial(subscriptions))->set;
}

Subscription *
subscription_find(List *subscriptions, const void *id)
{
	const SetEntry *entry =
		subscriptions != NIL
			? hash_search(set_of(subscriptions)->by_id, id, HASH_FIND, NULL)
			: NULL;

	return entry != NULL ? entry->subscription : NULL;
}

List *
subscriptions_busy(List *subscriptions)
{
	List *busy = NIL;
	dlist_iter iterator;

	if (subscriptions == NIL || subscriptions != set_of(subscriptions)->all)
		return subscriptions;
	dlist_foreach(iterator, &set_of(subscriptions)->activities.busy)
		busy =
			lappend(busy, dlist_container(Subscription, queue.activity.in_busy,
										  iterator.cur));
	return busy;
}

bool
subscription_has_acks_under_way(Subscription *subscription)
{
	ListCell *cell;

	foreach(cell, subscription->partitions)
	{
		const PartitionConsumer *partition = lfirst(cell);

		if (partition->n_plain_commands > 0 || partition->n_txn_commands > 0 ||
			partition->txn_ack != TXN_ACK_NONE ||
			partition->may_have_pending_acks ||
			partition->is_excluded_from_txns)
			return true;
	}
	return !dlist_is_empty(&subscription->queue.ack_queue) ||
		   !dlist_is_empty(&subscription->queue.in_delivery);
}

void
subscription_redefine(Subscription *subscription, const SubscriptionDef *def)
{
	ListCell *cell;

	/* One that is dropped and created again may have another pattern. */
	if (def->is_pattern && (strcmp(def->topic, subscription->def.topic) != 0 ||
							subscription_is_dropped(def) !=
								subscription_is_dropped(&subscription->def)))
	{
		partition_count_cancel(&subscription->count, subscription->client);
		subscription->was_counted = subscription->has_new_count = false;
		subscription->count_at = 0;
	}
	if (strcmp(NameStr(def->notify), NameStr(subscription->def.notify)) != 0)
		subscription->notification = (Notification){0};

	if (def->type != subscription->def.type ||
		def->compacted != subscription->def.compacted ||
		def->must_seek != subscription->def.must_seek)
		subscription_close_partitions(subscription);
	if (def->must_seek != subscription->def.must_seek)
		foreach(cell, subscription->partitions)
			((PartitionConsumer *) lfirst(cell))->cursor_change_is_done = false;

	subscription->must_recheck_inbox |=
		subscription_is_dropped(def) &&
		!subscription_is_dropped(&subscription->def);
	receiver_queue_set_max_attempts(&subscription->queue, def->max_attempts);
	look_for_redriven(subscription);
	activity_wake(&subscription->queue.activity);
	subscription->workers.check_at = 0;
	subscription->def = *def;
}

/* DROP SERVER and reset() change a subscription's rows under that lock. */
bool
subscription_try_lock_server(const Subscription *subscription)
{
	return loop_begin_xact() && tables_exist() &&
		   loop_begin_server_xact(server_oid_of(&subscription->def.server));
}

bool
subscription_try_lock(const Subscription *subscription,
					  SubscriptionDef *current)
{
	if (subscription_try_lock_server(subscription) &&
		subscription_lock(&subscription->def, false) &&
		subscription_by_id(&subscription->def.id, current))
		return true;
	(void) loop_wake_in_ms(LOCK_RETRY_MS);
	return false;
}

bool
subscription_is_ready(const Subscription *subscription)
{
	ListCell *cell;

	foreach(cell, subscription->partitions)
		if (!partition_is_usable(lfirst(cell)))
			return false;
	return subscription->was_counted && !subscription->def.must_seek &&
		   subscription->count.failure.sqlstate !=
			   ERRCODE_PROGRAM_LIMIT_EXCEEDED;
}

const Failure *
subscription_any_failure(const Subscription *subscription)
{
	ListCell *cell;

	if (subscription->rewound.sqlstate != 0)
		return &subscription->rewound;
	foreach(cell, subscription->partitions)
		if (((PartitionConsumer *) lfirst(cell))->failure.sqlstate != 0)
			return &((PartitionConsumer *) lfirst(cell))->failure;
	return (subscription->partitions == NIL || subscription->def.is_pattern) &&
				   subscription->count.failure.sqlstate != 0
			   ? &subscription->count.failure
			   : NULL;
}

/* A pattern does, for as long as some topic has not failed. */
static bool
goes_on_in_part(const Subscription *subscription)
{
	ListCell *cell;

	if (!subscription->def.is_pattern || subscription->def.must_seek ||
		subscription->def.unsubscribe || subscription->rewound.sqlstate != 0)
		return false;
	foreach(cell, subscription->partitions)
		if (((PartitionConsumer *) lfirst(cell))->failure.sqlstate == 0)
			return true;
	return false;
}

const Failure *
subscription_failure(const Subscription *subscription)
{
	return goes_on_in_part(subscription)
			   ? NULL
			   : subscription_any_failure(subscription);
}

/* It counts as ready once it reads some topic, and tells of any other. */
static void
report_in_part(const Subscription *subscription, SubscriptionReport *report)
{
	const Failure *failure = subscription_any_failure(subscription);
	ListCell *cell;

	foreach(cell, subscription->partitions)
		report->is_ready |= partition_is_usable(lfirst(cell));
	if (failure == NULL)
		return;
	report->unreadable = *failure;
	if (failure->detail[0] != '\0')
		failure_reword(&report->unreadable, "%s (%s)", failure->message,
					   failure->detail);
}

/* A delay that its sender has asked for is no lag. */
static uint64
waiting_since(const QueuedEntry *entry)
{
	const Pb__MessageMetadata *metadata = entry->received->metadata;
	int64 due = metadata != NULL ? metadata->deliver_at_time : 0;

	return due > 0 && due <= unix_ms_from_timestamp(loop_time)
			   ? Max(entry->id.publish_time, (uint64) due)
			   : entry->id.publish_time;
}

/* Also report the txn_nack reason of the message whose delay ends last. */
static void
report_entry(const QueuedEntry *entry, SubscriptionReport *report,
			 TimestampTz *last_delay)
{
	if (entry->source != ENTRY_PARKED)
		report->n_open += entry->n_open;
	else if (entry->is_finished)
		report->n_open--;
	if (entry->n_open > 0 &&
		(report->oldest_publish_time == 0 ||
		 waiting_since(entry) < report->oldest_publish_time))
		report->oldest_publish_time = waiting_since(entry);

	for (uint32 i = 0; i < entry->n_messages; i++)
	{
		const QueuedMessage *queued = &entry->messages[i];

		if (queued->state != MESSAGE_DELAYED || queued->reason == NULL ||
			queued->delayed_until < *last_delay)
			continue;
		*last_delay = queued->delayed_until;
		strlcpy(report->reason, queued->reason, sizeof(report->reason));
	}
}

void
subscription_report(Subscription *subscription, SubscriptionReport *report)
{
	TimestampTz last_delay = DT_NOBEGIN;
	dlist_iter iterator;

	report->is_ready = subscription_is_ready(subscription);
	report->is_rewound = subscription->rewound.sqlstate != 0;
	report->n_workers = consumer_workers_report(&subscription->workers,
												&report->workers_failure);
	report->unreadable = subscription->unreadable.sqlstate != 0
							 ? subscription->unreadable
							 : subscription->damaged;
	if (goes_on_in_part(subscription))
		report_in_part(subscription, report);

	report->n_received = subscription->queue.counts.n_received;
	report->n_acknowledged = subscription->queue.counts.n_acknowledged;
	report->n_open = subscription->parking.n_messages;
	dlist_foreach(iterator, &subscription->queue.in_order)
		report_entry(dlist_container(QueuedEntry, in_queue, iterator.cur),
					 report, &last_delay);
}
