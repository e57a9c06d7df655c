/*-------------------------------------------------------------------------
 *
 * jobs.c
 *	  The relay's side of scans.
 *
 * A request starts a job, unless one with its number is under way.  The request
 * holds all that is needed for that, so a job may be closed at any time: when
 * it has failed, with its client, or with its session's channel.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "relay/scan/job.h"
#include "relay/scan/jobs.h"

static const JobKind *const kinds[] = {
	[SCAN_COUNT] = &count_job,
	[SCAN_BOUND] = &bound_job,
	[SCAN_READ] = &read_job,
	[SCAN_LIST] = &list_job,
};

static dlist_head jobs = DLIST_STATIC_INIT(jobs);

static ScanJob *
find_or_start(const void *session, Client *client, const ScanRequest *request)
{
	dlist_iter each;
	ScanJob *job;

	dlist_foreach(each, &jobs)
	{
		job = dlist_container(ScanJob, link, each.cur);
		if (job->session == session && job->request.job == request->job)
			return job;
	}

	job = MemoryContextAllocZero(TopMemoryContext, kinds[request->step]->size);
	job->session = session;
	job->client = client;
	job->request = *request;
	dlist_push_head(&jobs, &job->link);
	kinds[request->step]->start(job);
	return job;
}

static void
close_job(ScanJob *job)
{
	kinds[job->request.step]->close(job);
	dlist_delete(&job->link);
	pfree(job);
}

bool
scan_jobs_serve(const void *session, Client *client, const ScanRequest *request,
				Failure *failure, ByteBuffer *response)
{
	ScanJob *job = find_or_start(session, client, request);
	JobProgress progress = kinds[request->step]->serve(job, response);

	failure->sqlstate = 0;
	if (progress == JOB_HAS_FAILED)
		*failure = job->failure;
	if (progress == JOB_HAS_FAILED || progress == JOB_IS_DONE)
		close_job(job);
	return progress != JOB_IS_WAITING;
}

void
scan_jobs_abandon(const void *session)
{
	dlist_iter each;

	dlist_foreach(each, &jobs)
	{
		ScanJob *job = dlist_container(ScanJob, link, each.cur);

		if (job->session == session)
			job->session = NULL;
	}
}

void
scan_jobs_sweep(void)
{
	dlist_mutable_iter each;

	dlist_foreach_modify(each, &jobs)
	{
		ScanJob *job = dlist_container(ScanJob, link, each.cur);

		if (job->session == NULL && !job->must_go_on)
			close_job(job);
		else if (kinds[job->request.step]->advance != NULL)
			kinds[job->request.step]->advance(job);
	}
}

void
scan_jobs_disconnect(const Client *client)
{
	dlist_mutable_iter each;

	dlist_foreach_modify(each, &jobs)
	{
		ScanJob *job = dlist_container(ScanJob, link, each.cur);

		if (job->client == client)
			close_job(job);
	}
}
