/*-------------------------------------------------------------------------
 *
 * matches.h
 *	  The partitions that the pattern of a subscription has matched.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_MATCHES_H
#define STORE_MATCHES_H

#include "store/message_id.h"
#include "store/subscription.h"

typedef struct Match
{
	int32 number;
	const char *name; /* of the partition; UTF-8 */
	bool is_initial;  /* it was there when the subscription started */
	bool is_read;	  /* it is still there, and still matches */
} Match;

/* By number. */
extern List *matches_list(const pg_uuid_t *subscription);
extern void match_write(const pg_uuid_t *subscription, const Match *match);

/* Where a message came from. */
typedef struct Origin
{
	Bytes topic;	 /* UTF-8 */
	int32 partition; /* or NOT_PARTITIONED */
} Origin;

/* The result points into the name. */
extern Origin origin_of_partition(const char *name);

/* The topic is absent if a seek or a drop has removed the message's match. */
extern Origin origin_read(const SubscriptionDef *def, const MessageId *id);

#endif /* STORE_MATCHES_H */
