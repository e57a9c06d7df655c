/*-------------------------------------------------------------------------
 *
 * backlog_survey.c
 *	  Finding out the backlog of subscriptions, when a session asks.
 *
 * A survey takes a sample of each partition of one subscription.  None is made
 * unless a query wants the figures, so an idle subscription costs nothing.
 *
 * A view asks for one row after another.  From its second row on, all of the
 * server's subscriptions are surveyed at once, and a request waits only until
 * its survey is a second old.  So neither their number nor a silent broker
 * makes the query slow.  A survey that takes longer goes on, and until it ends
 * or fails, the figures of the one before stand in.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/receive/backlog_survey.h"
#include "relay/receive/subscription_loop.h"

#define PATIENCE_MS 1000

/* How long a survey's figures are kept. */
#define KEEP_MS (2 * 60 * 1000)

/* After a resume, a visitor's goodbye must precede the subscription's hello. */
#define KEEP_CLIENT_MS 1000

typedef struct Survey
{
	pg_uuid_t subscription;
	dlist_node node;
	bool is_under_way;
	bool has_begun_samples;
	TimestampTz began_at;
	TimestampTz ended_at;
	bool knows_partitions;
	List *samples; /* one for each, in their order */
} Survey;

void
backlog_surveys_init(BacklogSurveys *surveys, SubscriptionSet *subscriptions)
{
	HASHCTL control = {.keysize = sizeof(pg_uuid_t),
					   .entrysize = sizeof(Survey)};

	*surveys = (BacklogSurveys){subscriptions};
	surveys->memory = control.hcxt = AllocSetContextCreate(
		TopMemoryContext, "pg_pulsar backlog surveys", ALLOCSET_SMALL_SIZES);
	surveys->by_subscription =
		hash_create("pg_pulsar backlog surveys", 16, &control,
					HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	dlist_init(&surveys->under_way);
	dlist_init(&surveys->ended);
}

void
backlog_surveys_destroy(BacklogSurveys *surveys)
{
	Assert(!backlog_surveys_have_work(surveys));
	MemoryContextDelete(surveys->memory);
}

static Subscription *
subscription_of(const BacklogSurveys *surveys, const Survey *survey)
{
	return subscription_find(surveys->subscriptions->all,
							 &survey->subscription);
}

static void
drop_samples(Survey *survey)
{
	ListCell *cell;

	foreach(cell, survey->samples)
		backlog_sample_cancel(lfirst(cell));
	list_free_deep(survey->samples);
	survey->samples = NIL;
	survey->knows_partitions = false;
}

static void
end_survey(BacklogSurveys *surveys, Survey *survey)
{
	Subscription *subscription = subscription_of(surveys, survey);
	TimestampTz now = GetCurrentTimestamp();

	if (surveys->sampler.is_paused && subscription != NULL)
		subscription_disconnect(subscription);
	survey->is_under_way = false;
	survey->ended_at = Max(now, survey->began_at);
	dlist_delete(&survey->node);
	dlist_push_tail(&surveys->ended, &survey->node);
	surveys->keep_client_until = now + MS_TO_USECS(KEEP_CLIENT_MS);
	loop_run_again();
}

void
backlog_surveys_cancel(BacklogSurveys *surveys)
{
	while (backlog_surveys_have_work(surveys))
	{
		Survey *survey = dlist_head_element(Survey, node, &surveys->under_way);

		drop_samples(survey);
		end_survey(surveys, survey);
	}
	surveys->keep_client_until = 0;
}

void
backlog_surveys_set_paused(BacklogSurveys *surveys, bool is_paused)
{
	if (is_paused != surveys->sampler.is_paused)
		backlog_surveys_cancel(surveys);
	surveys->sampler.is_paused = is_paused;
}

bool
backlog_surveys_keep_client(BacklogSurveys *surveys)
{
	return surveys->sampler.is_paused &&
		   (backlog_surveys_have_work(surveys) ||
			!loop_is_due(surveys->keep_client_until));
}

static bool
samples_match(const Survey *survey, const Subscription *subscription)
{
	ListCell *sample;
	ListCell *partition;

	forboth(sample, survey->samples, partition, subscription->partitions)
		if (strcmp(((BacklogSample *) lfirst(sample))->partition,
				   ((PartitionConsumer *) lfirst(partition))->name) != 0)
			return false;
	return list_length(survey->samples) ==
		   list_length(subscription->partitions);
}

static void
replace_samples(BacklogSurveys *surveys, Survey *survey,
				const Subscription *subscription)
{
	MemoryContext caller = MemoryContextSwitchTo(surveys->memory);
	ListCell *cell;

	drop_samples(survey);
	foreach(cell, subscription->partitions)
	{
		BacklogSample *sample = palloc0(sizeof(BacklogSample));

		sample->sampler = &surveys->sampler;
		strlcpy(sample->partition, ((PartitionConsumer *) lfirst(cell))->name,
				sizeof(sample->partition));
		survey->samples = lappend(survey->samples, sample);
	}
	survey->has_begun_samples = false;
	MemoryContextSwitchTo(caller);
}

/* Returns true once it is over. */
static bool
advance_survey(BacklogSurveys *surveys, Survey *survey)
{
	Subscription *subscription = subscription_of(surveys, survey);
	bool is_paused = surveys->sampler.is_paused;
	bool is_over = true;
	ListCell *sample;
	ListCell *partition;

	if (subscription != NULL && is_paused && !survey->has_begun_samples &&
		!subscription_find_partitions(subscription, surveys->sampler.client))
		return false;
	if (subscription == NULL || subscription->def.must_seek ||
		subscription_is_dropped(&subscription->def) ||
		(is_paused && subscription->count.failure.sqlstate != 0))
	{
		drop_samples(survey);
		return true;
	}

	if (!samples_match(survey, subscription))
		replace_samples(surveys, survey, subscription);
	forboth(sample, survey->samples, partition, subscription->partitions)
	{
		if (!survey->has_begun_samples)
			backlog_sample_begin(lfirst(sample));
		is_over &= backlog_sample_advance(lfirst(sample), &subscription->def,
										  lfirst(partition));
	}
	survey->has_begun_samples = true;
	survey->knows_partitions = subscription->was_counted;
	return is_over;
}

void
backlog_surveys_advance(BacklogSurveys *surveys, Client *client)
{
	dlist_mutable_iter iterator;

	surveys->sampler.client = client;
	dlist_foreach_modify(iterator, &surveys->under_way)
	{
		Survey *survey = dlist_container(Survey, node, iterator.cur);

		if (advance_survey(surveys, survey))
			end_survey(surveys, survey);
	}
}

static void
forget_old_surveys(BacklogSurveys *surveys)
{
	while (!dlist_is_empty(&surveys->ended))
	{
		Survey *survey = dlist_head_element(Survey, node, &surveys->ended);

		if (loop_time < survey->ended_at + MS_TO_USECS(KEEP_MS))
			break;
		drop_samples(survey);
		dlist_delete(&survey->node);
		(void) hash_search(surveys->by_subscription, &survey->subscription,
						   HASH_REMOVE, NULL);
	}
}

/* One that is under way, or has ended since "as_of". */
static Survey *
survey_since(BacklogSurveys *surveys, const pg_uuid_t *subscription,
			 TimestampTz as_of)
{
	bool found;
	Survey *survey =
		hash_search(surveys->by_subscription, subscription, HASH_ENTER, &found);

	if (!found)
		*survey = (Survey){*subscription};
	else if (survey->is_under_way || survey->ended_at >= as_of)
		return survey;
	else
		dlist_delete(&survey->node);

	survey->is_under_way = true;
	survey->has_begun_samples = false;
	survey->began_at = Max(loop_time, as_of);
	dlist_push_tail(&surveys->under_way, &survey->node);
	loop_run_again();
	return survey;
}

static void
add_up(const Survey *survey, BacklogReport *report)
{
	ListCell *cell;

	*report = (BacklogReport){.has_size = survey->knows_partitions,
							  .has_oldest = survey->knows_partitions};
	foreach(cell, survey->samples)
	{
		const BacklogSample *sample = lfirst(cell);

		report->has_size &= sample->has_size;
		report->size += Min(sample->size, PG_INT64_MAX - report->size);
		report->has_oldest &= sample->has_oldest;
		if (sample->has_oldest && sample->oldest != 0 &&
			(report->oldest == 0 || sample->oldest < report->oldest))
			report->oldest = sample->oldest;
	}

	/* A message that is not yet due says nothing of the other partitions. */
	if (report->oldest > (uint64) unix_ms_from_timestamp(loop_time))
		report->oldest = 0;
}

bool
backlog_surveys_serve(BacklogSurveys *surveys, const Request *request,
					  BacklogReport *report)
{
	const Survey *survey;
	ListCell *cell;

	forget_old_surveys(surveys);
	survey = survey_since(surveys, &request->subscription.id, request->as_of);
	if (request->is_one_of_many && surveys->all_asked_as_of < request->as_of)
	{
		surveys->all_asked_as_of = request->as_of;
		foreach(cell, surveys->subscriptions->all)
			(void) survey_since(surveys,
								&((Subscription *) lfirst(cell))->def.id,
								request->as_of);
	}
	if (survey->is_under_way &&
		!loop_is_due(survey->began_at + MS_TO_USECS(PATIENCE_MS)))
		return false;

	add_up(survey, report);
	if (report->has_oldest || !survey->is_under_way)
		return true;

	/* With nothing to show, it is worth waiting while the broker answers. */
	return loop_is_due(surveys->sampler.answered_at +
					   MS_TO_USECS(PATIENCE_MS)) ||
		   loop_is_due(survey->began_at + MS_TO_USECS(LONGEST_SURVEY_WAIT_MS));
}
