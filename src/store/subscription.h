/*-------------------------------------------------------------------------
 *
 * subscription.h
 *	  The definitions of subscriptions.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_SUBSCRIPTION_H
#define STORE_SUBSCRIPTION_H

#include "nodes/pg_list.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "client/consumer.h"

#define SUBSCRIPTION_NAME_SIZE 256

/* Plain data, so that it can be sent to the relay as it is. */
typedef struct SubscriptionDef
{
	pg_uuid_t id;
	pg_uuid_t server;
	char name[SUBSCRIPTION_NAME_SIZE]; /* empty once dropped */
	Oid owner;
	char topic[TOPIC_NAME_SIZE];			  /* or patterns; UTF-8 */
	char broker_name[SUBSCRIPTION_NAME_SIZE]; /* likewise */
	SubscriptionType type;
	bool from_earliest;
	int32 max_attempts; /* 0: no limit */
	int64 retry_delay_ms;
	bool unsubscribe; /* dropped, and yet to be removed from the broker */
	bool must_seek;
	TimestampTz seek_to;

	/* These need updated tables. */
	bool is_pattern;  /* "topic" is a list of normalized ones */
	bool has_started; /* see relay/receive/discovery.c */
	bool compacted;
	NameData notify; /* a channel, or empty */
} SubscriptionDef;

static inline bool
subscription_is_dropped(const SubscriptionDef *def)
{
	return def->name[0] == '\0';
}

/* Whether its owner has been dropped. */
extern bool subscription_is_ownerless(const SubscriptionDef *def);

/* Whether it is so, and the role owns its server. */
extern bool subscription_may_be_adopted(const SubscriptionDef *def, Oid role);

extern bool subscription_type_parse(const char *name, SubscriptionType *type);

/* Whether the broker takes the two for the same subscription. */
extern bool subscriptions_coincide(const SubscriptionDef *a,
								   const SubscriptionDef *b);

/* Or may take them for the same on some partition. */
extern bool subscriptions_overlap(const SubscriptionDef *a,
								  const SubscriptionDef *b);

extern bool subscription_by_name(const char *name, SubscriptionDef *def);
extern bool subscription_by_id(const pg_uuid_t *id, SubscriptionDef *def);

/* Those of one server, or of all if it is NULL; dropped ones too. */
extern List *subscription_list(const pg_uuid_t *server);

/*
 * A session locks a name before it looks it up to change it.  Whoever changes
 * a row locks all that overlap with it, and then reads it again.
 */
extern void subscription_lock_name(const char *name);
extern bool subscription_lock(const SubscriptionDef *def, bool wait);

/*
 * A pattern's lock does not cover the topics that it matches.  So between those
 * two steps, whoever may be creating a subscription does this.
 */
extern void subscription_lock_against_patterns(const SubscriptionDef *def);

/*
 * All those steps.  "check" may refuse the caller before it makes others wait.
 */
extern bool subscription_lock_by_name(
	const char *name, SubscriptionDef *def,
	void (*check)(const SubscriptionDef *def));

extern void subscription_write(const SubscriptionDef *def);
extern void subscription_delete(const pg_uuid_t *id);

#endif /* STORE_SUBSCRIPTION_H */
