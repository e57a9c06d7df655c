/*-------------------------------------------------------------------------
 *
 * rights.h
 *	  The checks of calls that a grant allows as well as USAGE does.
 *
 *-------------------------------------------------------------------------
 */
#ifndef API_RIGHTS_H
#define API_RIGHTS_H

#include "fmgr.h"

#include "store/rights.h"

/*
 * Check that the user has USAGE, or one of "rights" on the topic "typed".
 * Returns the server as server_use() does, by default that of pulsar.server,
 * and yields the topic's full name in UTF-8.
 */
extern const Server *topic_server(const char *server_name, const char *typed,
								  Rights rights, char topic[TOPIC_NAME_SIZE]);

/* The same for two arguments. */
extern const Server *topic_server_argument(FunctionCallInfo fcinfo,
										   int server_n, int topic_n,
										   Rights rights,
										   char topic[TOPIC_NAME_SIZE]);

/* For a call that names no topic, and needs one of "rights" on any. */
extern const Server *granted_server_argument(FunctionCallInfo fcinfo, int n,
											 Rights rights);

/* subscription_server() for receiving and acknowledging. */
extern const Server *receiving_server(const SubscriptionDef *def);

/*
 * check_subscription_owner() and lock_subscription_argument() for changing its
 * consumer, which a role that may receive can do unless that is another's.
 */
extern void check_consumer_owner(const SubscriptionDef *def);
extern void lock_consumer_argument(FunctionCallInfo fcinfo, int n,
								   SubscriptionDef *def);

#endif /* API_RIGHTS_H */
