/*-------------------------------------------------------------------------
 *
 * arguments.h
 *	  Checking the arguments of SQL-callable functions.
 *
 *-------------------------------------------------------------------------
 */
#ifndef API_ARGUMENTS_H
#define API_ARGUMENTS_H

#include "fmgr.h"

#include "convert.h"
#include "store/message_id.h"
#include "store/server.h"
#include "store/subscription.h"

/* What every function that writes begins with. */
extern void require_writable(const char *function);

/* "name" is the argument's, for the error. */
extern void require_argument(FunctionCallInfo fcinfo, int n, const char *name);
extern char *text_argument(FunctionCallInfo fcinfo, int n, const char *name);
extern bool bool_argument(FunctionCallInfo fcinfo, int n, const char *name);

/* These take NULL for the default.  Durations are in microseconds. */
extern int64 duration_argument(FunctionCallInfo fcinfo, int n, const char *name,
							   int64 fallback);
extern int64 timeout_argument(FunctionCallInfo fcinfo, int n);
extern const Server *server_argument(FunctionCallInfo fcinfo, int n);
extern const Server *default_server(void);

/* These yield the full name, in UTF-8, of a topic that the server allows. */
extern void check_topic(const char *typed, const Server *server,
						char topic[TOPIC_NAME_SIZE]);
extern void topic_argument(FunctionCallInfo fcinfo, int n, const Server *server,
						   char topic[TOPIC_NAME_SIZE]);

/* An errhint() that says who has the rights of an owner. */
extern int errhint_owner(Oid owner);

extern void check_subscription_owner(const SubscriptionDef *def);
extern void raise_no_subscription(const char *name);

/* Checks that the user may use both the subscription and its server. */
extern const Server *subscription_server(const SubscriptionDef *def);

/* The same for the subscription that an argument names, locked for changing. */
extern void lock_subscription_argument(FunctionCallInfo fcinfo, int n,
									   SubscriptionDef *def);

extern void parse_message_id(Datum value, bool is_null, MessageId *id);

extern Datum uuid_result(const pg_uuid_t *uuid);

/* For views, by id.  Returns false if it is gone, or not for us to see. */
extern bool visible_subscription_argument(FunctionCallInfo fcinfo, int n,
										  SubscriptionDef *def, bool *is_owner);

#endif /* API_ARGUMENTS_H */
