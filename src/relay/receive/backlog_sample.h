/*-------------------------------------------------------------------------
 *
 * backlog_sample.h
 *	  Asking the broker what a subscription has yet to do on one partition.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_BACKLOG_SAMPLE_H
#define RELAY_RECEIVE_BACKLOG_SAMPLE_H

#include "relay/receive/partition_consumer.h"

/* What the samples of one server share. */
typedef struct Sampler
{
	Client *client;
	bool is_paused;	   /* so the subscriptions have no consumers */
	int n_subscribing; /* samples with a consumer or reader of their own */
	TimestampTz answered_at; /* when the broker last let one get further */
} Sampler;

typedef enum SampleStep
{
	SAMPLE_DONE,
	SAMPLE_WANTED,
	SAMPLE_PROBING,
	SAMPLE_PROBED,
	SAMPLE_COUNTING,
	SAMPLE_COUNTED,
	SAMPLE_READING,
	SAMPLE_FAILED
} SampleStep;

/* The search for the oldest waiting message; later samples go on with it. */
typedef struct BacklogSearch
{
	Position start;
	Position next;
	uint64 oldest; /* of the entries before "next"; 0 if none waits */
	bool is_over;  /* no later entry can be older */
} BacklogSearch;

/* It begins as zeroes, but for the first two fields, and must not be moved. */
typedef struct BacklogSample
{
	Sampler *sampler;
	char partition[PARTITION_NAME_SIZE];

	/* The results, which stay until the next sample has its own. */
	bool has_size;
	int64 size;
	bool has_oldest;
	uint64 oldest; /* since when an unfetched message waits; 0 if none does */

	SampleStep step;
	TimestampTz deadline;
	bool is_subscribing;
	Consumer *visitor; /* in the place of the subscription's consumer */
	Consumer *asked;
	int64 new_size;
	Position start;
	Position end;

	BacklogSearch search;
	uint64 caught_up_at; /* when nothing was last found waiting */
	TopicReader reader;
	bool is_locating;
	TimestampTz locate_at;
	TimestampTz silent_since;
} BacklogSample;

static inline void
backlog_sample_begin(BacklogSample *sample)
{
	sample->step = SAMPLE_WANTED;
}

/* Call it in every iteration, until it returns true. */
extern bool backlog_sample_advance(BacklogSample *sample,
								   const SubscriptionDef *def,
								   PartitionConsumer *partition);

/* Before the client is destroyed, or the sample freed. */
extern void backlog_sample_cancel(BacklogSample *sample);

#endif /* RELAY_RECEIVE_BACKLOG_SAMPLE_H */
