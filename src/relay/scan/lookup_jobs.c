/*-------------------------------------------------------------------------
 *
 * lookup_jobs.c
 *	  Counting a topic's partitions, and listing a namespace's topics.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/loop/broker_errors.h"
#include "relay/scan/job.h"

typedef struct LookupJob
{
	ScanJob job;
	bool is_answered;
	ByteBuffer answer;
} LookupJob;

static void
on_counted(void *arg, const Reply *reply, uint32_t n_partitions)
{
	LookupJob *lookup = arg;

	lookup->is_answered = true;
	if (reply->kind == REPLY_OK)
		buffer_put_u32(&lookup->answer, n_partitions);
	else if (!reply_is_refusal(reply, SERVER_TOPIC_NOT_FOUND))
		failure_from_topic_reply(&lookup->job.failure, reply,
								 lookup->job.request.topic);
}

static void
start_count(ScanJob *job)
{
	client_count_existing_partitions(job->client, job->request.topic,
									 on_counted, job);
}

static void
on_listed(void *arg, const Reply *reply, char *const *names, size_t n_names)
{
	LookupJob *lookup = arg;

	lookup->is_answered = true;
	if (reply->kind != REPLY_OK)
		failure_from_reply(&lookup->job.failure, reply);
	for (size_t i = 0; i < n_names; i++)
		buffer_put(&lookup->answer, names[i], strlen(names[i]) + 1);
}

static void
start_list(ScanJob *job)
{
	client_list_topics(job->client, job->request.topic, on_listed, job);
}

static JobProgress
serve_lookup(ScanJob *job, ByteBuffer *response)
{
	const LookupJob *lookup = (LookupJob *) job;

	if (!lookup->is_answered)
		return JOB_IS_WAITING;
	if (job->failure.sqlstate != 0)
		return JOB_HAS_FAILED;
	buffer_put(response, lookup->answer.data, lookup->answer.len);
	return JOB_IS_DONE;
}

static void
close_lookup(ScanJob *job)
{
	client_cancel(job->client, job);
	buffer_free(&((LookupJob *) job)->answer);
}

const JobKind count_job = {sizeof(LookupJob), start_count, serve_lookup,
						   close_lookup};
const JobKind list_job = {sizeof(LookupJob), start_list, serve_lookup,
						  close_lookup};
