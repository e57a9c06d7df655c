/*-------------------------------------------------------------------------
 *
 * bound_job.c
 *	  Finding the positions between which a scan reads its partitions.
 *
 * For each partition, a reader that takes no messages does this:
 *
 * 1. It asks for the last message id.  That is before any open txn.
 * 2. For each of the request's times, it seeks there.  The broker drops the
 *    reader to do so, but keeps its cursor for the next of the same name.
 * 3. That next reader asks where the cursor is.
 *
 * Only closing a reader deletes its cursor, so step 3 has to follow step 2 even
 * if nobody waits for the answer, or the seek has failed.  Should the cursor be
 * lost between the two, as in an unload, the new one is where it makes the scan
 * read more, not less.
 *
 * Each step is taken by the callback of the one before, unless it is repeated.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "backoff.h"
#include "relay/loop/broker_errors.h"
#include "relay/loop/loop.h"
#include "relay/scan/job.h"

/*
 * While the broker is still removing the last reader, it refuses the next, or
 * closes it at once.  The delay doubles with each attempt, which gives it five
 * seconds in all.
 */
#define FIRST_REOPENING_MS 5
#define LAST_REOPENING_MS 2560

/* In the order in which they are found. */
typedef enum Sought
{
	SOUGHT_PARTITION_END,
	SOUGHT_END,
	SOUGHT_START
} Sought;

typedef struct Search
{
	struct BoundJob *owner;
	ScanSubscription subscription;
	Consumer *consumer; /* NULL between attempts, and once it has ended */
	Sought sought;
	int64 reopening_delay_ms;
	TimestampTz reopen_at; /* 0 unless it is between attempts */
	Bounds bounds;
} Search;

typedef struct BoundJob
{
	ScanJob job;
	int n_running;
	Search searches[MAX_BOUNDED_PARTITIONS];
} BoundJob;

static void open_reader(Search *search);

/* A partition that has yet to be created is empty. */
static void
note_outcome(Search *search, const Reply *reply)
{
	Failure *failure = &search->owner->job.failure;

	if (reply->kind != REPLY_OK &&
		!reply_is_refusal(reply, SERVER_TOPIC_NOT_FOUND) &&
		(failure->sqlstate == 0 || failure->transient))
		failure_from_topic_reply(failure, reply,
								 search->subscription.partition);
}

static void
close_reader(Search *search)
{
	consumer_close(search->consumer);
	search->consumer = NULL;
}

static void
end_search(Search *search, const Reply *reply)
{
	note_outcome(search, reply);
	close_reader(search);
	if (--search->owner->n_running == 0)
		search->owner->job.must_go_on = false;
}

static void
on_failure(void *arg, const Reply *reply)
{
	Search *search = arg;

	/* Each attempt on a silent broker would take another timeout. */
	if (search->sought == SOUGHT_PARTITION_END ||
		reply->kind == REPLY_TIMED_OUT ||
		search->reopening_delay_ms >= LAST_REOPENING_MS)
	{
		end_search(search, reply);
		return;
	}
	close_reader(search);
	search->reopening_delay_ms = backoff_next(
		search->reopening_delay_ms, FIRST_REOPENING_MS, LAST_REOPENING_MS);
	search->reopen_at = time_after_ms(search->reopening_delay_ms);
}

static void
on_seek_answered(void *arg, const Reply *reply)
{
	Search *search = arg;

	if (reply->kind == REPLY_OK)
	{
		close_reader(search);
		open_reader(search);
	}
	else
	{
		note_outcome(search, reply);
		on_failure(search, reply);
	}
}

/* Returns false if there is nothing more to find. */
static bool
seek_next(Search *search)
{
	ScanJob *job = &search->owner->job;
	const uint64 times[] = {[SOUGHT_END] = job->request.end_time,
							[SOUGHT_START] = job->request.start_time};

	if (job->session == NULL || job->failure.sqlstate != 0 ||
		position_compare(search->bounds.start, search->bounds.end) >= 0)
		return false;
	do
	{
		if (search->sought == SOUGHT_START)
			return false;
	} while (times[++search->sought] == 0);

	job->must_go_on = true;
	consumer_seek(search->consumer, times[search->sought], on_seek_answered,
				  search);
	return true;
}

static void
on_position(void *arg, const Reply *reply, Position position)
{
	Search *search = arg;
	Bounds *bounds = &search->bounds;

	if (reply->kind != REPLY_OK)
	{
		on_failure(search, reply);
		return;
	}

	if (search->sought == SOUGHT_PARTITION_END)
		bounds->end = bounds->partition_end = position;
	else if (search->sought == SOUGHT_END)
		bounds->end = position_min(bounds->end, position);
	else
		bounds->start = position;

	if (!seek_next(search))
		end_search(search, reply);
}

static void
on_open(void *arg)
{
	Search *search = arg;

	if (search->sought == SOUGHT_PARTITION_END)
		consumer_backlog_end(search->consumer, on_position, search);
	else
		consumer_backlog_start(search->consumer, on_position, search);
}

static void
reopen_readers(ScanJob *job)
{
	for (int i = 0; i < job->request.n_partitions; i++)
	{
		Search *search = &((BoundJob *) job)->searches[i];

		if (search->reopen_at == 0 || !loop_is_due(search->reopen_at))
			continue;
		search->reopen_at = 0;
		open_reader(search);
	}
}

static void
open_reader(Search *search)
{
	const ScanJob *job = &search->owner->job;
	ConsumerOptions options =
		scan_subscription_options(&search->subscription, job);

	options.from_earliest = search->sought != SOUGHT_END;
	options.on_open = on_open;
	options.on_failure = on_failure;
	options.arg = search;
	search->consumer = consumer_open(job->client, &options);
}

static void
start_searches(ScanJob *job)
{
	BoundJob *owner = (BoundJob *) job;

	owner->n_running = job->request.n_partitions;
	for (int i = 0; i < job->request.n_partitions; i++)
	{
		Search *search = &owner->searches[i];

		search->owner = owner;
		scan_subscription_init(&search->subscription, job, i);
		open_reader(search);
	}
}

static JobProgress
serve_bounds(ScanJob *job, ByteBuffer *response)
{
	const BoundJob *owner = (BoundJob *) job;

	if (owner->n_running > 0)
		return JOB_IS_WAITING;
	if (job->failure.sqlstate != 0)
		return JOB_HAS_FAILED;
	for (int i = 0; i < job->request.n_partitions; i++)
		buffer_put(response, &owner->searches[i].bounds, sizeof(Bounds));
	return JOB_IS_DONE;
}

static void
close_searches(ScanJob *job)
{
	BoundJob *owner = (BoundJob *) job;

	for (int i = 0; i < job->request.n_partitions; i++)
		if (owner->searches[i].consumer != NULL)
			consumer_close(owner->searches[i].consumer);
}

const JobKind bound_job = {sizeof(BoundJob), start_searches, serve_bounds,
						   close_searches, reopen_readers};
