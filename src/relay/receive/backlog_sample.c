/*-------------------------------------------------------------------------
 *
 * backlog_sample.c
 *	  Asking the broker what a subscription has yet to do on one partition.
 *
 * The broker tells a backlog's size and ends only to a consumer, and its age
 * to nobody.  All of this needs just the right to consume:
 *
 * 1. On a paused server the subscription has no consumer, so a visitor joins
 *    it for a moment, and grants no permits.  Subscribing would create a
 *    subscription that is gone, so first we probe as resumption.c does.
 * 2. Ask for the size and, unless that is 0, where the backlog starts and ends.
 * 3. If it goes on past what the relay has fetched, a reader looks there for
 *    the first message that is neither claimed nor delayed.
 * 4. The reader may be refused, or be throttled along with the topic.  Then
 *    the last message that was fetched stands in for the next.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/loop/broker_errors.h"
#include "relay/loop/loop.h"
#include "relay/receive/backlog_sample.h"
#include "settings.h"
#include "store/inbox.h"
#include "store/tables.h"

/* A broker that is asked to open thousands at once answers none in time. */
#define MAX_SUBSCRIBING 64

/* How long an open reader may be silent, if there is an estimate. */
#define READER_PATIENCE_MS 500

#define LOCATE_INTERVAL_MS 100

/* Mostly the first entry will do.  If not, this many are read ahead. */
#define SEARCH_PREFETCH 100

/* Returns false if the sample has to wait its turn. */
static bool
begin_subscribing(BacklogSample *sample)
{
	if (!sample->is_subscribing &&
		sample->sampler->n_subscribing == MAX_SUBSCRIBING)
		return false;
	sample->sampler->n_subscribing += !sample->is_subscribing;
	sample->is_subscribing = true;
	return true;
}

static void
begin_step(BacklogSample *sample, SampleStep step)
{
	sample->step = step;
	sample->deadline = loop_wake_in_ms(pulsar_broker_timeout_ms);
}

static void
close_visitor(BacklogSample *sample)
{
	if (sample->visitor != NULL)
		consumer_close(sample->visitor);
	sample->visitor = NULL;
}

static void
finish(BacklogSample *sample)
{
	close_visitor(sample);
	topic_reader_close(&sample->reader);
	sample->sampler->n_subscribing -= sample->is_subscribing;
	sample->is_subscribing = sample->is_locating = false;
	sample->asked = NULL;
	sample->step = SAMPLE_DONE;
	loop_run_again();
}

void
backlog_sample_cancel(BacklogSample *sample)
{
	if (sample->step == SAMPLE_DONE)
		return;
	if (sample->asked != NULL)
		client_cancel(sample->sampler->client, sample);
	sample->has_size = sample->has_oldest = false;
	finish(sample);
}

/* ---- Step 2 ---- */

static void
on_failure(void *arg, const Reply *reply)
{
	BacklogSample *sample = arg;

	if (sample->step != SAMPLE_COUNTED)
		sample->step = SAMPLE_FAILED;
}

static bool
goes_on(BacklogSample *sample, const Reply *reply)
{
	if (reply->kind != REPLY_OK)
		sample->step = SAMPLE_FAILED;
	return sample->step == SAMPLE_COUNTING;
}

static void
on_end(void *arg, const Reply *reply, Position end)
{
	BacklogSample *sample = arg;

	sample->end = end;
	if (goes_on(sample, reply))
		sample->step = SAMPLE_COUNTED;
}

static void
on_start(void *arg, const Reply *reply, Position start)
{
	BacklogSample *sample = arg;

	sample->start = start;
	if (goes_on(sample, reply))
		consumer_backlog_end(sample->asked, on_end, sample);
}

static void
on_size(void *arg, const Reply *reply, uint64 size)
{
	BacklogSample *sample = arg;

	if (!goes_on(sample, reply))
		return;
	sample->new_size = Min(size, PG_INT64_MAX);
	sample->start = sample->end = (Position){0, 0};
	if (size == 0)
		sample->step = SAMPLE_COUNTED;
	else
		consumer_backlog_start(sample->asked, on_start, sample);
}

static void
ask(BacklogSample *sample, Consumer *consumer)
{
	sample->asked = consumer;
	consumer_backlog_size(consumer, on_size, sample);
}

/* ---- Step 1 ---- */

static void
open_visitor(BacklogSample *sample, const SubscriptionDef *def,
			 ConsumerOptions options)
{
	close_visitor(sample);
	options.partition = sample->partition;
	options.subscription = def->broker_name;
	options.name = "pg_pulsar";
	options.type = def->type;
	options.read_compacted = def->compacted;
	options.needs_existing_topic = options.from_earliest = true;
	options.arg = sample;
	sample->visitor = consumer_open(sample->sampler->client, &options);
}

static void
on_probe_open(void *arg)
{
	((BacklogSample *) arg)->step = SAMPLE_FAILED;
}

static void
on_probe_failure(void *arg, const Reply *reply)
{
	((BacklogSample *) arg)->step =
		reply_is_refusal(reply, SERVER_NOT_ALLOWED) &&
				reply_policy(reply) == POLICY_NONE
			? SAMPLE_PROBED
			: SAMPLE_FAILED;
}

static void
on_visitor_open(void *arg)
{
	BacklogSample *sample = arg;

	ask(sample, sample->visitor);
}

static void
start(BacklogSample *sample, const SubscriptionDef *def,
	  PartitionConsumer *partition)
{
	if (partition_is_usable(partition))
	{
		begin_step(sample, SAMPLE_COUNTING);
		ask(sample, partition->consumer);
	}
	else if (!sample->sampler->is_paused)
		backlog_sample_cancel(sample);
	else if (begin_subscribing(sample))
	{
		begin_step(sample, SAMPLE_PROBING);
		open_visitor(sample, def,
					 (ConsumerOptions){.on_open = on_probe_open,
									   .on_failure = on_probe_failure});
	}
}

static void
visit(BacklogSample *sample, const SubscriptionDef *def)
{
	/* It must not displace the active consumer of another program. */
	int32 priority = def->type == SUBSCRIPTION_FAILOVER ? PG_INT32_MAX / 2 : 0;

	begin_step(sample, SAMPLE_COUNTING);
	open_visitor(sample, def,
				 (ConsumerOptions){.durable = true,
								   .priority = priority,
								   .on_open = on_visitor_open,
								   .on_failure = on_failure});
}

/* ---- Steps 3 and 4 ---- */

static bool
search_is_over(const BacklogSample *sample)
{
	return sample->search.is_over ||
		   position_compare(sample->search.next, sample->end) >= 0;
}

static void
finish_with(BacklogSample *sample, uint64 oldest)
{
	sample->has_oldest = true;
	sample->oldest = oldest;
	if (oldest == 0)
		sample->caught_up_at = unix_ms_from_timestamp(loop_time);
	finish(sample);
}

/* Whether a message that is no younger than the next to come is still open. */
static bool
queue_has_older(const PartitionConsumer *partition)
{
	dlist_iter iterator;

	dlist_foreach(iterator, &partition->queue->in_order)
	{
		const QueuedEntry *entry =
			dlist_container(QueuedEntry, in_queue, iterator.cur);

		if (entry->n_open > 0)
			return entry->id.publish_time <= partition->fetched.publish_time;
	}
	return false;
}

static void
on_reader_failure(void *arg, const Reply *reply)
{
	((BacklogSample *) arg)->deadline = 0;
}

static void
take_count(BacklogSample *sample, const PartitionConsumer *partition)
{
	BacklogSearch *search = &sample->search;
	const Fetched *fetched = &partition->fetched;
	Position start = position_max(sample->start, fetched->end);

	close_visitor(sample);
	sample->asked = NULL;
	sample->has_size = true;
	sample->size = sample->new_size;

	/* During a pause, skip() does not move the start. */
	if (position_compare(start, search->start) != 0 || sample->size == 0 ||
		(sample->sampler->is_paused && search->is_over))
		*search = (BacklogSearch){start, start};
	if (search_is_over(sample))
	{
		finish_with(sample, search->oldest);
		return;
	}

	sample->oldest = Max(fetched->publish_time, sample->caught_up_at);
	sample->has_oldest = fetched->publish_time != 0 &&
						 position_compare(start, search->next) == 0;
	if (sample->has_oldest && queue_has_older(partition))
		finish(sample);
	else
		begin_step(sample, SAMPLE_READING);
}

static void
count_claim(void *arg, const Claim *claim)
{
	*(int32 *) arg += claim->committed;
}

static bool
is_claimed(const SubscriptionDef *def, const PartitionConsumer *partition,
		   const ReceivedEntry *entry)
{
	MessageId id = {.position = entry->position,
					.publish_time = entry->publish_time,
					.partition = partition->number};
	int32 n_claims = 0;

	memcpy(id.subscription, def->id.data, UUID_LEN);
	if (tables_exist())
		inbox_visit_entry(&id, count_claim, &n_claims);
	return n_claims >= Max(entry->metadata->num_messages_in_batch, 1);
}

static void
examine(BacklogSearch *search, const SubscriptionDef *def,
		const PartitionConsumer *partition, const ReceivedEntry *entry)
{
	const Pb__MessageMetadata *metadata = entry->metadata;
	uint64 due = entry->publish_time;

	search->next = position_next(entry->position);

	/* A chunked message is claimed under its last chunk. */
	if (metadata == NULL ||
		metadata->chunk_id < (int64) metadata->num_chunks_from_msg - 1 ||
		is_claimed(def, partition, entry))
		return;

	if (metadata->deliver_at_time > 0 && (def->type == SUBSCRIPTION_SHARED ||
										  def->type == SUBSCRIPTION_KEY_SHARED))
		due = Max(due, (uint64) metadata->deliver_at_time);
	search->oldest = search->oldest != 0 ? Min(search->oldest, due) : due;
	search->is_over = search->oldest <= entry->publish_time;
}

static void
on_located(void *arg, const Reply *reply, Position next)
{
	BacklogSample *sample = arg;

	sample->is_locating = false;
	if (reply->kind == REPLY_OK && position_compare(next, sample->end) >= 0)
		sample->search.next = sample->end;
}

/* Older brokers let a backlog end with entries that no reader gets. */
static void
watch_silence(BacklogSample *sample)
{
	if (sample->silent_since == 0)
		sample->silent_since = sample->locate_at = loop_time;
	if (sample->has_oldest &&
		loop_is_due(sample->silent_since + MS_TO_USECS(READER_PATIENCE_MS)))
		sample->deadline = 0;
	if (!sample->is_locating &&
		loop_is_due(sample->locate_at + MS_TO_USECS(LOCATE_INTERVAL_MS)))
	{
		sample->is_locating = true;
		sample->locate_at = loop_time;
		topic_reader_locate(&sample->reader, on_located, sample);
	}
}

static void
search_backlog(BacklogSample *sample, const SubscriptionDef *def,
			   const PartitionConsumer *partition)
{
	TopicReader *reader = &sample->reader;
	const ReceivedEntry *entry;

	if (reader->consumer == NULL && begin_subscribing(sample))
	{
		sample->silent_since = 0;
		topic_reader_open(
			reader, sample->sampler->client,
			&(TopicReaderOptions){
				.partition = sample->partition,
				.start = &sample->search.next,
				.max_size = KB_TO_BYTES(pulsar_max_message_size_kb),
				.n_prefetched = 1,
				.reads_only_metadata = true,
				.on_failure = on_reader_failure,
				.arg = sample,
			});
	}

	while (!search_is_over(sample) &&
		   (reader->first_unread == NULL || loop_begin_xact()) &&
		   (entry = topic_reader_next(reader)) != NULL)
	{
		examine(&sample->search, def, partition, entry);
		if (!search_is_over(sample))
			topic_reader_ack_up_to(reader, entry->position);
		reader->options.n_prefetched = SEARCH_PREFETCH;
		sample->has_oldest = false;
	}

	if (search_is_over(sample))
	{
		finish_with(sample, sample->search.oldest);
		return;
	}
	if (reader->is_open)
		watch_silence(sample);
	if (loop_is_due(sample->deadline))
		finish(sample);
}

/* A consumer that is closed forgets its requests. */
static bool
is_abandoned(const BacklogSample *sample, const PartitionConsumer *partition)
{
	return loop_is_due(sample->deadline) ||
		   (sample->visitor == NULL && sample->asked != partition->consumer);
}

bool
backlog_sample_advance(BacklogSample *sample, const SubscriptionDef *def,
					   PartitionConsumer *partition)
{
	if (sample->step == SAMPLE_PROBED || sample->step == SAMPLE_COUNTED)
		sample->sampler->answered_at = loop_time;

	if (sample->step == SAMPLE_WANTED)
		start(sample, def, partition);
	else if (sample->step == SAMPLE_PROBED)
		visit(sample, def);
	else if (sample->step == SAMPLE_COUNTED)
		take_count(sample, partition);
	else if (sample->step == SAMPLE_FAILED ||
			 ((sample->step == SAMPLE_PROBING ||
			   sample->step == SAMPLE_COUNTING) &&
			  is_abandoned(sample, partition)))
		backlog_sample_cancel(sample);

	if (sample->step == SAMPLE_READING)
		search_backlog(sample, def, partition);
	return sample->step == SAMPLE_DONE;
}
