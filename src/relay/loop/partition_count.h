/*-------------------------------------------------------------------------
 *
 * partition_count.h
 *	  How many partitions a topic has, as last reported by the broker.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_LOOP_PARTITION_COUNT_H
#define RELAY_LOOP_PARTITION_COUNT_H

#include "client/client.h"
#include "errors.h"

/* All zeroes is a count that has not been asked for. */
typedef struct PartitionCount
{
	const char *topic;
	bool needs_existing_topic; /* the owner sets this; cancelling clears it */
	bool is_pending;
	bool is_known;		 /* it stays so if a later request fails */
	uint32 n_partitions; /* 0 for an unpartitioned topic */
	Failure failure;	 /* of the last request */

	void (*on_answer)(void *arg);
	void *arg;
} PartitionCount;

/* "topic" must outlast the count.  "on_answer" runs inside libuv. */
extern void partition_count_request(PartitionCount *count, Client *client,
									const char *topic,
									void (*on_answer)(void *arg), void *arg);

/* Forget any request and any failure, but not the number. */
extern void partition_count_cancel(PartitionCount *count, Client *client);

/* Topics can grow, so counts are requested again at this interval. */
extern int partition_count_interval_ms(void);

/* An unpartitioned topic is its own only partition. */
static inline uint32
partition_count_total(const PartitionCount *count)
{
	return Max(count->n_partitions, 1);
}

static inline void
partition_count_name(const PartitionCount *count, uint32 index,
					 char name[PARTITION_NAME_SIZE])
{
	Assert(count->is_known && index < partition_count_total(count));
	partition_name(count->topic, count->n_partitions, index, name);
}

#endif /* RELAY_LOOP_PARTITION_COUNT_H */
