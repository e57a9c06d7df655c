/*-------------------------------------------------------------------------
 *
 * subscription.c
 *	  create_subscription, alter_subscription, drop_subscription and seek.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"

#include "api/arguments.h"
#include "compat.h"
#include "convert.h"
#include "ipc/relays.h"
#include "settings.h"
#include "store/consumer.h"
#include "store/dead_letters.h"
#include "store/grants.h"
#include "store/parked.h"
#include "store/positions.h"
#include "xact/flags.h"
#include "xact/new_subscriptions.h"
#include "xact/relay_call.h"

enum
{
	ARG_NAME,
	ARG_TOPIC,
	ARG_TYPE,
	ARG_START,
	ARG_MAX_ATTEMPTS,
	ARG_RETRY_DELAY,
	ARG_BROKER_NAME,
	ARG_WAIT,
	ARG_SERVER
};

static void
copy_name(char destination[SUBSCRIPTION_NAME_SIZE], const char *name,
		  const char *argument)
{
	size_t len = strlen(name);
	bool has_control = false;

	for (size_t i = 0; i < len; i++)
		has_control |= (unsigned char) name[i] < ' ';
	if (len == 0 || len >= SUBSCRIPTION_NAME_SIZE || has_control)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("invalid %s \"%s\"", argument, excerpt(name)),
				 errhint("Use 1 to %d bytes, without control characters.",
						 SUBSCRIPTION_NAME_SIZE - 1)));
	memcpy(destination, name, len + 1);
}

static void
read_settings(FunctionCallInfo fcinfo, SubscriptionDef *def)
{
	char *type = text_argument(fcinfo, ARG_TYPE, "type");
	char *start = text_argument(fcinfo, ARG_START, "start");

	if (!subscription_type_parse(type, &def->type))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("invalid subscription type \"%s\"", excerpt(type)),
			 errhint(
				 "Valid types are \"key_shared\", \"shared\", \"failover\" and \"exclusive\".")));

	def->from_earliest = pg_strcasecmp(start, "earliest") == 0;
	if (!def->from_earliest && pg_strcasecmp(start, "latest") != 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("invalid subscription start \"%s\"", excerpt(start)),
				 errhint("Valid starts are \"earliest\" and \"latest\".")));

	if (!PG_ARGISNULL(ARG_MAX_ATTEMPTS) &&
		PG_GETARG_INT32(ARG_MAX_ATTEMPTS) < 1)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("max_attempts must be at least 1, not %d",
							   PG_GETARG_INT32(ARG_MAX_ATTEMPTS))));
	def->max_attempts =
		PG_ARGISNULL(ARG_MAX_ATTEMPTS) ? 0 : PG_GETARG_INT32(ARG_MAX_ATTEMPTS);
	def->retry_delay_ms = duration_argument(fcinfo, ARG_RETRY_DELAY,
											"retry_delay", USECS_PER_SEC) /
						  1000;
}

/* Calling again may change the settings, but not what is subscribed to. */
static void
check_same_subscription(const SubscriptionDef *existing,
						const SubscriptionDef *wanted)
{
	check_subscription_owner(existing);
	if (!subscriptions_coincide(existing, wanted))
		ereport(
			ERROR,
			(errcode(ERRCODE_DUPLICATE_OBJECT),
			 errmsg(
				 "subscription \"%s\" already exists with another topic, broker name or server",
				 existing->name),
			 errdetail("It is \"%s\" on topic \"%s\".",
					   cstring_from_utf8_string(existing->broker_name),
					   cstring_from_utf8_string(existing->topic)),
			 errhint("Drop it first, or choose another name.")));
}

/*
 * Dead letters and parked messages come back with the subscription, but only
 * for whoever may see them.
 */
static void
check_dead_letters_are_ours(const SubscriptionDef *dropped)
{
	TableScan scan;

	if (has_privs_of_role(GetUserId(), dropped->owner))
		return;
	dead_letters_scan(&scan, AccessShareLock, &dropped->id);
	if (scan_next(&scan) || parked_exist(&dropped->id))
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied for broker name \"%s\" on this topic",
					cstring_from_utf8_string(dropped->broker_name)),
			 errdetail(
				 "A dropped subscription of another role still has dead letters or parked messages there."),
			 errhint_owner(dropped->owner)));
	scan_end(&scan);
}

/*
 * Give a new subscription the id of a dropped one which the broker still has,
 * if any.  Returns true if an old one is yet to be unsubscribed.
 */
static bool
choose_identity(SubscriptionDef *def)
{
	bool must_unsubscribe_first = false;
	ListCell *cell;

	foreach(cell, subscription_list(&def->server))
	{
		SubscriptionDef *other = lfirst(cell);

		/* With an inbox each, the two could both apply one message. */
		if (!subscription_is_dropped(other) &&
			subscriptions_overlap(other, def))
			ereport(
				ERROR,
				(errcode(ERRCODE_DUPLICATE_OBJECT),
				 errmsg(
					 "subscription \"%s\" already has this topic and broker name",
					 other->name),
				 errhint(
					 "Receive from that subscription, or choose another broker_name.")));
		if (!subscriptions_coincide(other, def))
			continue;
		if (other->unsubscribe)
			must_unsubscribe_first = true;
		else
		{
			check_dead_letters_are_ours(other);
			def->id = other->id;
		}
	}
	return must_unsubscribe_first;
}

/* A broker takes these characters in a name, and creates such a topic. */
static void
warn_if_like_a_pattern(const char *topic)
{
	if (strpbrk(strrchr(topic, '/'), "*?[") != NULL)
		ereport(WARNING,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("topic \"%s\" is taken literally, not as a pattern",
						cstring_from_utf8_string(topic)),
				 errhint("Create a subscription for each topic.")));
}

PG_FUNCTION_INFO_V1(pg_pulsar_create_subscription);
Datum
pg_pulsar_create_subscription(PG_FUNCTION_ARGS)
{
	SubscriptionDef def = {0};
	SubscriptionDef existing;
	const Server *server;
	pg_uuid_t fresh_id;
	bool wait;

	require_writable("create_subscription()");
	copy_name(def.name, text_argument(fcinfo, ARG_NAME, "name"),
			  "subscription name");
	copy_name(def.broker_name,
			  utf8_from_cstring(
				  PG_ARGISNULL(ARG_BROKER_NAME)
					  ? def.name
					  : text_argument(fcinfo, ARG_BROKER_NAME, "broker_name")),
			  "broker name");
	read_settings(fcinfo, &def);
	wait = bool_argument(fcinfo, ARG_WAIT, "wait");
	server = server_argument(fcinfo, ARG_SERVER);
	topic_argument(fcinfo, ARG_TOPIC, server, def.topic);
	warn_if_like_a_pattern(def.topic);
	def.server = server->id;
	def.owner = GetUserId();
	uuid_generate_ordered(&fresh_id);
	def.id = fresh_id;

	subscription_lock_name(def.name);
	(void) subscription_lock(&def, true);
	if (subscription_by_name(def.name, &existing))
	{
		check_same_subscription(&existing, &def);
		def.id = existing.id;
		def.owner = existing.owner;
		def.must_seek = existing.must_seek;
		def.seek_to = existing.seek_to;
	}
	else if (choose_identity(&def) && wait && xact_will_post(NEWS_UNSUBSCRIBE))
	{
		/*
		 * The relay can unsubscribe a dropped one while we wait, but not one
		 * whose dropping is ours and uncommitted.
		 */
		wait = false;
		ereport(
			WARNING,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg(
				 "subscription \"%s\" is created on the broker only after this transaction has committed",
				 def.name),
			 errdetail("Its predecessor has to be unsubscribed first."),
			 errhint(
				 "Call create_subscription() again after the commit to wait for that.")));
	}
	subscription_write(&def);
	xact_post_at_commit(NEWS_CATALOG);

	if (wait)
		(void) relay_call(request_create(REQUEST_SUBSCRIBE, server, &def),
						  time_after_ms(pulsar_operation_timeout_ms),
						  ERRCODE_OPERATION_TIMEOUT,
						  "the subscription to open");
	if (wait && uuid_equal(&def.id, &fresh_id))
		xact_note_new_subscription(&def);
	PG_RETURN_VOID();
}

static void
check_may_give_away(const SubscriptionDef *def)
{
	if (!subscription_may_be_adopted(def, GetUserId()))
		check_subscription_owner(def);
}

/* Its consumer keeps its role, and works if that has the new owner's rights. */
PG_FUNCTION_INFO_V1(pg_pulsar_alter_subscription);
Datum
pg_pulsar_alter_subscription(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	char *name;
	Oid owner;

	require_writable("alter_subscription()");
	name = text_argument(fcinfo, 0, "name");
	owner = get_role_oid(text_argument(fcinfo, 1, "owner"), false);
	if (!subscription_lock_by_name(name, &def, check_may_give_away))
		raise_no_subscription(name);

	if (!subscription_may_be_adopted(&def, GetUserId()) &&
		!is_member_of_role(GetUserId(), owner))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("must be member of role \"%s\"",
							   GetUserNameFromId(owner, false))));
	def.owner = owner;
	subscription_write(&def);
	xact_post_at_commit(NEWS_CATALOG);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pg_pulsar_drop_subscription);
Datum
pg_pulsar_drop_subscription(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	char *name;
	bool unsubscribe;
	bool if_exists;

	require_writable("drop_subscription()");
	name = text_argument(fcinfo, 0, "name");
	unsubscribe = bool_argument(fcinfo, 1, "unsubscribe");
	if_exists = bool_argument(fcinfo, 2, "if_exists");

	if (!subscription_lock_by_name(name, &def, check_subscription_owner))
	{
		if (!if_exists)
			raise_no_subscription(name);
		ereport(NOTICE, (errmsg("subscription \"%s\" does not exist, skipping",
								excerpt(name))));
		PG_RETURN_VOID();
	}

	consumer_def_delete(&def.id);
	grants_delete_on(&def.id);
	positions_delete(&def.id);
	def.name[0] = '\0';
	def.unsubscribe = unsubscribe;
	def.must_seek = false;
	subscription_write(&def);
	xact_post_at_commit(NEWS_CATALOG | (unsubscribe ? NEWS_UNSUBSCRIBE : 0));
	PG_RETURN_VOID();
}

/*
 * The subscription gets a new id, and so do all its messages.  No claim,
 * journal row or open transaction from before can then touch what is replayed.
 */
PG_FUNCTION_INFO_V1(pg_pulsar_seek);
Datum
pg_pulsar_seek(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	pg_uuid_t old_id;

	require_writable("seek()");
	require_argument(fcinfo, 1, "since");
	if (TIMESTAMP_IS_NOEND(PG_GETARG_TIMESTAMPTZ(1)))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("cannot seek to \"infinity\""),
				 errhint("Use now() to skip all that has been published.")));
	lock_subscription_argument(fcinfo, 0, &def);

	old_id = def.id;
	uuid_generate_ordered(&def.id);
	dead_letters_move(&old_id, &def.id);
	parked_move(&old_id, &def.id, PG_GETARG_TIMESTAMPTZ(1));
	consumer_def_move(&old_id, &def.id);
	grants_move(&old_id, &def.id);
	subscription_delete(&old_id);
	def.must_seek = true;
	def.seek_to = PG_GETARG_TIMESTAMPTZ(1);
	subscription_write(&def);
	xact_post_at_commit(NEWS_CATALOG);
	PG_RETURN_VOID();
}
