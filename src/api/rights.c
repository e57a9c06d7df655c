/*-------------------------------------------------------------------------
 *
 * rights.c
 *	  The checks of calls that a grant allows as well as USAGE does.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/acl.h"

#include "api/arguments.h"
#include "api/rights.h"
#include "ipc/relays.h"
#include "settings.h"
#include "store/consumer.h"
#include "xact/flags.h"

static const Server *
use_server(const char *name, Rights rights, bool *has_usage)
{
	bool registered = false;
	const Server *server = server_use_with(name ? name : pulsar_default_server,
										   rights, has_usage, &registered);

	if (registered)
		xact_post_at_commit(NEWS_CATALOG);
	return server;
}

static const char *
server_name_argument(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : text_argument(fcinfo, n, "server");
}

const Server *
topic_server(const char *server_name, const char *typed, Rights rights,
			 char topic[TOPIC_NAME_SIZE])
{
	bool has_usage;
	const Server *server = use_server(server_name, ANY_RIGHT, &has_usage);

	check_topic(typed, server, topic);
	if (!has_usage &&
		!topic_is_granted(GetUserId(), &server->id, rights, topic))
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied for topic \"%s\"", typed),
			 errhint(
				 "The owner of server \"%s\" can allow it with pulsar.%s().",
				 NameStr(server->name),
				 rights & RIGHT_READ ? "grant_read" : "grant_send")));
	return server;
}

const Server *
topic_server_argument(FunctionCallInfo fcinfo, int server_n, int topic_n,
					  Rights rights, char topic[TOPIC_NAME_SIZE])
{
	return topic_server(server_name_argument(fcinfo, server_n),
						text_argument(fcinfo, topic_n, "topic"), rights, topic);
}

const Server *
granted_server_argument(FunctionCallInfo fcinfo, int n, Rights rights)
{
	return use_server(server_name_argument(fcinfo, n), rights, NULL);
}

const Server *
receiving_server(const SubscriptionDef *def)
{
	ForeignServer *object =
		GetForeignServerExtended(server_oid_of(&def->server), FSV_MISSING_OK);

	if (object != NULL && role_may_receive(GetUserId(), def, object->serverid))
		return use_server(object->servername, RIGHT_RECEIVE, NULL);

	if (object != NULL && subscription_grant_has_lapsed(GetUserId(), def))
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied for subscription \"%s\"", def->name),
			 errdetail(
				 "The right to receive holds only while the subscription's owner has USAGE on server \"%s\".",
				 object->servername)));
	return subscription_server(def); /* which says what is missing */
}

void
check_consumer_owner(const SubscriptionDef *def)
{
	ConsumerDef consumer;

	if (!subscription_is_granted(GetUserId(), def) ||
		(consumer_def_read(&def->id, &consumer, NULL) &&
		 !has_privs_of_role(GetUserId(), consumer.owner)))
		check_subscription_owner(def);
}

void
lock_consumer_argument(FunctionCallInfo fcinfo, int n, SubscriptionDef *def)
{
	char *name = text_argument(fcinfo, n, "subscription");

	if (!subscription_lock_by_name(name, def, check_consumer_owner))
		raise_no_subscription(name);
	(void) receiving_server(def);
}
