/*-------------------------------------------------------------------------
 *
 * receiving.c
 *	  Running the extension's code for one subscription.
 *
 * This stands in for subscription_loop.c.  The broker's side is in
 * subscription.c, and the consumers in between are in consumer.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/receive/acks.h"
#include "relay/receive/prefetch.h"
#include "relay/receive/reservation.h"
#include "relay/receive/unreadable.h"
#include "simulation/receiving.h"
#include "store/inbox.h"
#include "store/parked.h"

static void
start(Receiving *receiving)
{
	Subscription *subscription;

	subscription_set_init(&receiving->set);
	subscription = subscription_create(&receiving->set,
									   &(SubscriptionDef){.name = "input"});

	for (int i = 0; i < N_INPUT_PARTITIONS; i++)
	{
		PartitionConsumer *partition = palloc0(sizeof(PartitionConsumer));

		partition->number = i;
		memcpy(partition->name, topic_name(TOPIC_OF_PARTITION(i)),
			   strlen(topic_name(TOPIC_OF_PARTITION(i))) + 1);
		subscription->partitions = lappend(subscription->partitions, partition);
	}
	receiving->subscription = subscription;
	receiving->subscriptions = receiving->set.all;
}

void
receiving_advance(Receiving *receiving)
{
	Subscription *subscription;
	ListCell *cell;

	if (receiving->subscription == NULL)
		start(receiving);
	subscription = receiving->subscription;
	if (subscription->client == NULL)
		subscription->client = consumers_connect(receiving->process);
	foreach(cell, subscription->partitions)
		partition_consumer_advance(lfirst(cell), subscription->client,
								   &subscription->def, &subscription->queue);
	prefetch_advance(subscription);
	acks_flush(subscription);
}

static void
disconnect(Subscription *subscription)
{
	Client *client = subscription->client;

	subscription_disconnect(subscription);
	if (client != NULL)
		client_destroy(client);
}

void
receiving_pause(Receiving *receiving)
{
	if (receiving->subscription == NULL)
		return;
	disconnect(receiving->subscription);
	acks_flush(receiving->subscription);
}

void
receiving_start_over(Receiving *receiving)
{
	if (receiving->subscription == NULL)
		return;
	disconnect(receiving->subscription);
	subscription_destroy(receiving->subscription);
	*receiving = (Receiving){receiving->process};
}

static MessageId
id_of(int message)
{
	int entry = message / MAX_MEMBERS;

	return (MessageId){.position = {1, entry},
					   .partition = PARTITION_OF_ENTRY(entry),
					   .batch_index = message % MAX_MEMBERS};
}

MessageSet
receiving_take(Receiving *receiving)
{
	MessageSet taken = 0;

	if (receiving->subscription == NULL)
		return 0;
	for_each_bit(message, (MessageSet) draw())
	{
		MessageId id = id_of(message);
		QueuedMessage *queued =
			receiver_queue_find(&receiving->subscription->queue, &id);

		if (queued != NULL)
			reservation_check_inbox(queued->entry);
		if (queued == NULL || !queued_message_is_open(queued))
			continue;
		queued_message_make_available(queued);
		taken |= BIT(message);
	}
	return taken;
}

Bytes
messages_to_ids(MessageSet messages)
{
	static ByteBuffer ids;

	if (messages == 0)
		return (Bytes){0};
	ids.len = 0;
	for_each_bit(message, messages)
	{
		MessageId id = id_of(message);

		message_id_put(&ids, &id);
	}
	return arena_copy(&world.arena, buffer_bytes(&ids));
}

/* The model has no managed consumers, and never counts partitions. */

void
consumer_workers_stop(ConsumerWorkers *workers)
{
}

void
partition_count_cancel(PartitionCount *count, Client *client)
{
}

/* Nor does it park any message, redrive one, or meet an unreadable one. */

void
unreadable_add(Subscription *subscription, PartitionConsumer *partition,
			   const MessageId *id, const ReceivedEntry *received)
{
	abort();
}

void
parked_visit_entry(const MessageId *id, ParkedVisitor visit, void *arg)
{
	abort();
}

void
inbox_visit_message(const MessageId *id, ClaimVisitor visit, void *arg)
{
	abort();
}

/* Nor has it any claim that is uncommitted. */
ReservingXact *
reserving_xact_for_claim(TransactionId xid)
{
	abort();
}
