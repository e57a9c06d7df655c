/*-------------------------------------------------------------------------
 *
 * backlog_survey.h
 *	  Finding out the backlog of subscriptions, when a session asks.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_BACKLOG_SURVEY_H
#define RELAY_RECEIVE_BACKLOG_SURVEY_H

#include "relay/receive/backlog_sample.h"
#include "relay/receive/subscription.h"

/* Those of one server. */
typedef struct BacklogSurveys
{
	SubscriptionSet *subscriptions;
	Sampler sampler;
	MemoryContext memory;
	HTAB *by_subscription;
	dlist_head under_way;
	dlist_head ended; /* the oldest first */
	TimestampTz all_asked_as_of;
	TimestampTz keep_client_until;
} BacklogSurveys;

extern void backlog_surveys_init(BacklogSurveys *surveys,
								 SubscriptionSet *subscriptions);
extern void backlog_surveys_destroy(BacklogSurveys *surveys);

/* Serve a REQUEST_BACKLOG.  Returns false if it has to wait. */
extern bool backlog_surveys_serve(BacklogSurveys *surveys,
								  const Request *request,
								  BacklogReport *report);

/* Call this first in every iteration. */
extern void backlog_surveys_set_paused(BacklogSurveys *surveys, bool is_paused);

static inline bool
backlog_surveys_have_work(BacklogSurveys *surveys)
{
	return !dlist_is_empty(&surveys->under_way);
}

extern void backlog_surveys_advance(BacklogSurveys *surveys, Client *client);

/* Whether a paused server's client is still needed. */
extern bool backlog_surveys_keep_client(BacklogSurveys *surveys);

/* Before the client is destroyed. */
extern void backlog_surveys_cancel(BacklogSurveys *surveys);

#endif /* RELAY_RECEIVE_BACKLOG_SURVEY_H */
