/*-------------------------------------------------------------------------
 *
 * subscription.h
 *	  The relay's state for one subscription.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_SUBSCRIPTION_H
#define RELAY_RECEIVE_SUBSCRIPTION_H

#include "relay/loop/partition_count.h"
#include "relay/loop/request.h"
#include "relay/receive/consumer_workers.h"
#include "relay/receive/partition_consumer.h"

/* See parking.c.  All zeroes is the initial state. */
typedef struct Parking
{
	bool is_counted; /* the totals are known, and so are the keys' rows */
	int64 n_messages;
	int64 bytes;
	int64 last_number;
	bool needs_update; /* the tables were those of 0.1.0 at the last try */

	Failure damaged; /* about the last row that cannot be read */

	/* The last row that has been counted. */
	int64 counted_key;
	int64 counted_number;
} Parking;

/* See discovery.c.  All zeroes is the initial state. */
typedef struct Discovery
{
	HTAB *by_name;
	int32 last_number;
	bool must_store;
	XLogRecPtr stored_lsn; /* new numbers wait for this to be replicated */

	uint64 n_listings;
	const char *next_pattern; /* whose namespace is yet to be listed */
	ByteBuffer listed;		  /* names, each with its NUL */
} Discovery;

/* See notification.c.  Likewise. */
typedef struct Notification
{
	bool is_outstanding; /* sent, and the queue has not been drained since */
	uint64 seen_version; /* of the queue, when nothing was waiting */
	TimestampTz not_before;
	TimestampTz repeat_at;
} Notification;

/* One server's subscriptions. */
typedef struct SubscriptionSet
{
	const Server *server;
	List *all;
	HTAB *by_id;
	Activities activities;
} SubscriptionSet;

typedef struct Subscription
{
	SubscriptionSet *set;
	MemoryContext memory;
	SubscriptionDef def;
	SessionXact declared_by; /* if its definition is not committed */
	ReceiverQueue queue;
	ConsumerWorkers workers;

	Client *client;	  /* NULL while disconnected */
	List *partitions; /* PartitionConsumers, by number */
	bool was_counted; /* a partition count, or a listing, has succeeded */
	PartitionCount count;
	bool has_new_count;
	TimestampTz count_at; /* when to count the partitions again */
	int count_delay_ms;
	Discovery discovery;
	Notification notification;
	TimestampTz progress_at; /* see compacted_view.c */

	double message_size; /* estimate in bytes; see prefetch.c */
	bool must_recheck_inbox;
	Parking parking;

	/* See dead_letters.c. */
	bool may_have_redriven; /* letters after the last that was queued */
	char last_redriven[MESSAGE_ID_TEXT_SIZE];
	bool may_have_redriven_claims; /* that no queued entry stands for */
	Failure damaged;			   /* about the last one that cannot be read */
	List *unqueued_acks; /* MessageIds, which skip() may have claimed */

	Failure rewound;	/* set if an entry came from below the floor */
	Failure unreadable; /* about the last unreadable entry */
	int64 n_suppressed; /* redeliveries with claims, not yet reported */
} Subscription;

extern void subscription_set_init(SubscriptionSet *set);
extern void subscription_set_destroy(SubscriptionSet *set);

/* These add it to the set, and take it out. */
extern Subscription *subscription_create(SubscriptionSet *set,
										 const SubscriptionDef *def);
extern void subscription_destroy(Subscription *subscription);

/* Close the consumers, but keep reservations, leases, delays and attempts. */
extern void subscription_disconnect(Subscription *subscription);

/* Empty its queue, and read what is stored of it anew. */
extern void subscription_clear_queue(Subscription *subscription);

/* Look in the set that these belong to.  NULL if none has this id. */
extern Subscription *subscription_find(List *subscriptions, const void *id);

/*
 * Leave out the idle ones, if this is the whole of a set.  The result stays as
 * it is when one is woken.
 */
extern List *subscriptions_busy(List *subscriptions);

/* Whether a delivery may have to wait for it, or to clean up after it. */
extern bool subscription_has_acks_under_way(Subscription *subscription);

extern void subscription_redefine(Subscription *subscription,
								  const SubscriptionDef *def);

/* Add one at the end of the list. */
extern PartitionConsumer *subscription_add_partition(Subscription *subscription,
													 int32 number);

extern void subscription_close_partitions(Subscription *subscription);

/*
 * Begin a transaction in which the server cannot be dropped or reset.  Returns
 * false if that would mean waiting.
 */
extern bool subscription_try_lock_server(const Subscription *subscription);

/* Likewise, but also lock the subscription and read its current definition. */
extern bool subscription_try_lock(const Subscription *subscription,
								  SubscriptionDef *current);

extern bool subscription_is_ready(const Subscription *subscription);

/* What keeps it from receiving, or NULL. */
extern const Failure *subscription_failure(const Subscription *subscription);

/* Or else, what keeps a pattern from some of its topics. */
extern const Failure *subscription_any_failure(
	const Subscription *subscription);

extern void subscription_report(Subscription *subscription,
								SubscriptionReport *report);

/*
 * Find the partition of a message id.  The result is -1 or NULL if the id is
 * made up, or its topic has been deleted.
 */
extern int subscription_partition_index(const Subscription *subscription,
										int32 partition);

static inline PartitionConsumer *
subscription_partition(const Subscription *subscription, int32 partition)
{
	int index = subscription_partition_index(subscription, partition);

	return index >= 0 ? list_nth(subscription->partitions, index) : NULL;
}

#endif /* RELAY_RECEIVE_SUBSCRIPTION_H */
