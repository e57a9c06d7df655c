/*-------------------------------------------------------------------------
 *
 * rights.h
 *	  What a role may do, by USAGE on a server or by a grant.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_RIGHTS_H
#define STORE_RIGHTS_H

#include "store/grants.h"
#include "store/server.h"
#include "store/subscription.h"

/*
 * Whether a grant gives the role one of these rights on a normalized topic, or
 * with NULL on some topic.  The right to receive is on its subscription's.
 */
extern bool topic_is_granted(Oid role, const pg_uuid_t *server, Rights rights,
							 const char *topic);

/* Likewise, or else it has USAGE.  The server must exist. */
extern bool role_may_use(Oid role, Oid server, Rights rights,
						 const char *topic);

/* Whether a grant lets the role receive from it. */
extern bool subscription_is_granted(Oid role, const SubscriptionDef *def);

/* Likewise, or else it owns the subscription and has USAGE on "server". */
extern bool role_may_receive(Oid role, const SubscriptionDef *def, Oid server);

/* Whether a grant would, if the subscription's owner still had USAGE. */
extern bool subscription_grant_has_lapsed(Oid role, const SubscriptionDef *def);

/*
 * server_use() for a user who may instead have been granted one of these rights
 * on some topic.  Which topic is for the caller to check, unless *has_usage,
 * which may be NULL.
 */
extern const Server *server_use_with(const char *name, Rights rights,
									 bool *has_usage, bool *registered);

#endif /* STORE_RIGHTS_H */
