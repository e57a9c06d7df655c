/*-------------------------------------------------------------------------
 *
 * partition_count.c
 *	  How many partitions a topic has, as last reported by the broker.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/loop/broker_errors.h"
#include "relay/loop/partition_count.h"
#include "settings.h"

#define LONGEST_INTERVAL_MS 60000

static void
on_counted(void *arg, const Reply *reply, uint32_t n_partitions)
{
	PartitionCount *count = arg;

	count->is_pending = false;
	count->failure.sqlstate = 0;
	if (reply->kind == REPLY_OK)
	{
		count->is_known = true;
		count->n_partitions = n_partitions;
	}
	else
		failure_from_topic_reply(&count->failure, reply, count->topic);
	count->on_answer(count->arg);
}

void
partition_count_request(PartitionCount *count, Client *client,
						const char *topic, void (*on_answer)(void *arg),
						void *arg)
{
	Assert(!count->is_pending);
	count->topic = topic;
	count->on_answer = on_answer;
	count->arg = arg;
	count->is_pending = true;
	if (count->needs_existing_topic)
		client_count_existing_partitions(client, topic, on_counted, count);
	else
		client_count_partitions(client, topic, on_counted, count);
}

void
partition_count_cancel(PartitionCount *count, Client *client)
{
	if (count->is_pending)
		client_cancel(client, count);
	count->is_pending = count->needs_existing_topic = false;
	count->failure.sqlstate = 0;
}

int
partition_count_interval_ms(void)
{
	return Min(LONGEST_INTERVAL_MS, 6 * (int64) pulsar_broker_timeout_ms);
}
