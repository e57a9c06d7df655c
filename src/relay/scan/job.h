/*-------------------------------------------------------------------------
 *
 * job.h
 *	  What the kinds of job have in common.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SCAN_JOB_H
#define RELAY_SCAN_JOB_H

#include "lib/ilist.h"

#include "client/consumer.h"
#include "convert.h"
#include "errors.h"
#include "relay/loop/scan_request.h"

/* Each kind's state is a struct that begins with this. */
typedef struct ScanJob
{
	dlist_node link;
	const void *session; /* NULL once that has abandoned the job */
	Client *client;
	ScanRequest request; /* the first */
	Failure failure;
	bool must_go_on; /* closing it now would leave a cursor on the broker */
} ScanJob;

typedef enum JobProgress
{
	JOB_IS_WAITING,
	JOB_HAS_MORE, /* the response is complete, and another can be asked for */
	JOB_IS_DONE,  /* it is complete, and the last */
	JOB_HAS_FAILED
} JobProgress;

typedef struct JobKind
{
	size_t size;
	void (*start)(ScanJob *job);
	/* Called in each iteration while the session waits. */
	JobProgress (*serve)(ScanJob *job, ByteBuffer *response);
	void (*close)(ScanJob *job);
	/* Called in each iteration, with or without a session.  May be NULL. */
	void (*advance)(ScanJob *job);
} JobKind;

extern const JobKind count_job;
extern const JobKind list_job;
extern const JobKind bound_job;
extern const JobKind read_job;

/* A non-durable subscription to one of a job's partitions. */
typedef struct ScanSubscription
{
	char partition[PARTITION_NAME_SIZE];
	char name[UUID_TEXT_SIZE];
} ScanSubscription;

static inline void
scan_subscription_init(ScanSubscription *subscription, const ScanJob *job,
					   int n)
{
	pg_uuid_t unique;

	partition_name(job->request.topic, job->request.topic_partitions,
				   job->request.partitions[n], subscription->partition);
	uuid_generate_ordered(&unique);
	(void) uuid_format(&unique, subscription->name);
}

/* Like Pulsar's Reader it is Exclusive, and so in order and never delayed. */
static inline ConsumerOptions
scan_subscription_options(const ScanSubscription *subscription,
						  const ScanJob *job)
{
	return (ConsumerOptions){.partition = subscription->partition,
							 .subscription = subscription->name,
							 .is_prefixed = true,
							 .name = "pg_pulsar",
							 .type = SUBSCRIPTION_EXCLUSIVE,
							 .from_earliest = true,
							 .read_compacted = job->request.is_compacted,
							 .needs_existing_topic = true};
}

#endif /* RELAY_SCAN_JOB_H */
