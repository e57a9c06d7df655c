/*-------------------------------------------------------------------------
 *
 * crew.h
 *	  The background workers of a subscription's managed consumer.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_CREW_H
#define RELAY_CREW_H

#include "postmaster/bgworker.h"

#include "store/consumer.h"

/* What a worker finds in bgw_extra. */
typedef struct Assignment
{
	Oid database;
	Oid role;
	pg_uuid_t subscription;
	int32 n_suspects; /* messages, of which one may have ended a worker */
} Assignment;

/* All zeroes is a crew that is yet to look for its definition. */
typedef struct Crew
{
	bool is_current;
	bool is_wanted;
	ConsumerDef def;
	List *workers; /* BackgroundWorkerHandles */
	TimestampTz start_at;
	int start_delay_ms;
	TimestampTz last_start;
	bool has_lost_a_worker;
	Failure failure; /* why some are missing */
} Crew;

/* Start and stop workers as is due; all of them stop unless "may_work". */
extern void crew_advance(Crew *crew, const SubscriptionDef *subscription,
						 bool may_work);
extern void crew_dismiss(Crew *crew);

#endif /* RELAY_CREW_H */
