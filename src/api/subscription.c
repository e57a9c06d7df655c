/*-------------------------------------------------------------------------
 *
 * subscription.c
 *	  Creating, altering and dropping subscriptions, and seek.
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
#include "store/patterns.h"
#include "store/positions.h"
#include "xact/flags.h"
#include "xact/new_subscriptions.h"
#include "xact/relay_call.h"

enum
{
	ARG_NAME,
	ARG_TOPIC,

	/* Only subscribe() has these. */
	ARG_PATTERN,
	ARG_COMPACTED,
	ARG_NOTIFY
};

/* Both functions end with these arguments. */
enum
{
	LAST_TYPE,
	LAST_START,
	LAST_MAX_ATTEMPTS,
	LAST_RETRY_DELAY,
	LAST_BROKER_NAME,
	LAST_WAIT,
	LAST_SERVER,
	N_LAST
};

#define ARG(last) (PG_NARGS() - N_LAST + (last))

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
read_type(FunctionCallInfo fcinfo, SubscriptionDef *def)
{
	char *type = text_argument(fcinfo, ARG(LAST_TYPE), "type");

	if (!subscription_type_parse(type, &def->type))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("invalid subscription type \"%s\"", excerpt(type)),
			 errhint(
				 "Valid types are \"key_shared\", \"shared\", \"failover\" and \"exclusive\".")));
	if (def->compacted && def->type != SUBSCRIPTION_FAILOVER &&
		def->type != SUBSCRIPTION_EXCLUSIVE)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg(
				 "a subscription of type \"%s\" cannot read the compacted view",
				 type),
			 errhint("Use \"failover\" or \"exclusive\".")));
}

static void
read_settings(FunctionCallInfo fcinfo, SubscriptionDef *def)
{
	char *start = text_argument(fcinfo, ARG(LAST_START), "start");

	copy_name(def->name, text_argument(fcinfo, ARG_NAME, "name"),
			  "subscription name");
	copy_name(
		def->broker_name,
		utf8_from_cstring(
			PG_ARGISNULL(ARG(LAST_BROKER_NAME))
				? def->name
				: text_argument(fcinfo, ARG(LAST_BROKER_NAME), "broker_name")),
		"broker name");

	def->from_earliest = pg_strcasecmp(start, "earliest") == 0;
	if (!def->from_earliest && pg_strcasecmp(start, "latest") != 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("invalid subscription start \"%s\"", excerpt(start)),
				 errhint("Valid starts are \"earliest\" and \"latest\".")));

	if (!PG_ARGISNULL(ARG(LAST_MAX_ATTEMPTS)) &&
		PG_GETARG_INT32(ARG(LAST_MAX_ATTEMPTS)) < 1)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("max_attempts must be at least 1, not %d",
							   PG_GETARG_INT32(ARG(LAST_MAX_ATTEMPTS)))));
	def->max_attempts = PG_ARGISNULL(ARG(LAST_MAX_ATTEMPTS))
							? 0
							: PG_GETARG_INT32(ARG(LAST_MAX_ATTEMPTS));
	def->retry_delay_ms = duration_argument(fcinfo, ARG(LAST_RETRY_DELAY),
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
	if (existing->compacted != wanted->compacted)
		ereport(
			ERROR,
			(errcode(ERRCODE_DUPLICATE_OBJECT),
			 existing->compacted
				 ? errmsg(
					   "subscription \"%s\" already exists, and reads the compacted view",
					   existing->name)
				 : errmsg(
					   "subscription \"%s\" already exists, and does not read the compacted view",
					   existing->name),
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

/* Parked messages are acknowledged, so the broker will not send them again. */
static void
check_none_is_stranded(const SubscriptionDef *def,
					   const SubscriptionDef *adopted)
{
	ListCell *cell;

	foreach(cell, subscription_list(&def->server))
	{
		const SubscriptionDef *other = lfirst(cell);

		if (!other->unsubscribe && subscriptions_overlap(other, def) &&
			(adopted == NULL || !uuid_equal(&other->id, &adopted->id)) &&
			parked_exist(&other->id))
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg(
					 "a dropped subscription to \"%s\" with this broker name has parked messages",
					 cstring_from_utf8_string(other->topic)),
				 errhint("Create it again, and apply or skip them first.")));
	}
}

/*
 * Give a new subscription the id of a dropped one which the broker still has,
 * if any.  For a pattern, an overlapping one will do, since its matches come
 * with it.  Returns true if an old one is yet to be unsubscribed.
 */
static bool
choose_identity(SubscriptionDef *def)
{
	const SubscriptionDef *dropped = NULL;
	bool must_unsubscribe_first = false;
	ListCell *cell;

	foreach(cell, subscription_list(&def->server))
	{
		SubscriptionDef *other = lfirst(cell);

		if (!subscriptions_overlap(other, def))
			continue;

		/* With an inbox each, the two could both apply one message. */
		if (!subscription_is_dropped(other))
			ereport(
				ERROR,
				(errcode(ERRCODE_DUPLICATE_OBJECT),
				 errmsg(
					 "subscription \"%s\" already has this topic and broker name",
					 other->name),
				 errhint(
					 "Receive from that subscription, or choose another broker_name.")));
		if (other->unsubscribe)
			must_unsubscribe_first = true;
		else if (subscriptions_coincide(other, def) ||
				 (dropped == NULL && other->is_pattern && def->is_pattern))
			dropped = other;
	}

	check_none_is_stranded(def, dropped);
	if (dropped != NULL)
	{
		check_dead_letters_are_ours(dropped);
		def->id = dropped->id;
		def->has_started = dropped->has_started;
		if (!def->compacted)
			positions_delete(&def->id);
	}
	return must_unsubscribe_first;
}

/* A broker takes these characters in a name, and creates such a topic. */
static void
warn_if_like_a_pattern(const char *topic)
{
	if (strpbrk(strrchr(topic, '/'), WILDCARDS) != NULL)
		ereport(
			WARNING,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("topic \"%s\" is taken literally, not as a pattern",
					cstring_from_utf8_string(topic)),
			 errhint(
				 "For a pattern, use pulsar.subscribe(name, pattern => ...).")));
}

static void
raise_bad_pattern(const char *typed, const char *problem)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		 errmsg("invalid pattern \"%s\"", excerpt(typed)),
		 errdetail("%s", problem),
		 errhint(
			 "Write \"orders-*\" or \"tenant/namespace/orders-*\", and commas between several.")));
}

static void
check_pattern_is_allowed(const Server *server, const char *pattern)
{
	const char *list = server->options.topics;
	char allowed[TOPIC_NAME_SIZE];
	bool is_allowed = list[0] == '\0';

	while (!is_allowed && list != NULL)
		is_allowed =
			options_next_pattern(&list, &server->options, allowed) == NULL &&
			patterns_may_overlap(allowed, pattern);
	if (!is_allowed)
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied for all topics of pattern \"%s\"",
					cstring_from_utf8_string(pattern)),
			 errhint(
				 "The owner of server \"%s\" can add it to the option \"topics\".",
				 NameStr(server->name))));
}

static void
read_pattern(const char *typed, const Server *server,
			 char normalized[TOPIC_NAME_SIZE])
{
	const char *list = utf8_from_cstring(typed);
	char pattern[TOPIC_NAME_SIZE];
	char name_space[TOPIC_NAME_SIZE];

	while (list != NULL)
	{
		const char *problem =
			options_next_pattern(&list, &server->options, pattern);

		if (problem != NULL)
			raise_bad_pattern(typed, problem);
		pattern_namespace(pattern, name_space);
		if (check_namespace(name_space) != NULL)
			raise_bad_pattern(typed,
							  "The tenant and the namespace must be literal.");
		check_pattern_is_allowed(server, pattern);
		if (strlcat(normalized, psprintf("%s%s", pattern, list ? "," : ""),
					TOPIC_NAME_SIZE) >= TOPIC_NAME_SIZE)
			raise_bad_pattern(
				typed, "Written with full names, it is longer than 511 bytes.");
	}
}

static void
read_channel(const char *channel, SubscriptionDef *def)
{
	if (channel[0] == '\0' || strlen(channel) >= NAMEDATALEN)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("invalid channel \"%s\"", excerpt(channel)),
						errhint("Use 1 to %d bytes.", NAMEDATALEN - 1)));
	namestrcpy(&def->notify, channel);
}

/* Complete the definition from the common arguments, and make it so. */
static void
create_or_update(FunctionCallInfo fcinfo, SubscriptionDef def,
				 bool keeps_channel)
{
	SubscriptionDef existing;
	const Server *server;
	pg_uuid_t fresh_id;
	bool exists;
	bool wait;

	read_settings(fcinfo, &def);
	wait = bool_argument(fcinfo, ARG(LAST_WAIT), "wait");
	server = server_argument(fcinfo, ARG(LAST_SERVER));
	if (def.is_pattern)
		read_pattern(text_argument(fcinfo, ARG_PATTERN, "pattern"), server,
					 def.topic);
	else
	{
		topic_argument(fcinfo, ARG_TOPIC, server, def.topic);
		warn_if_like_a_pattern(def.topic);
	}
	def.server = server->id;
	def.owner = GetUserId();
	uuid_generate_ordered(&fresh_id);
	def.id = fresh_id;

	subscription_lock_name(def.name);
	subscription_lock_against_patterns(&def);
	(void) subscription_lock(&def, true);
	exists = subscription_by_name(def.name, &existing);
	if (exists)
	{
		check_same_subscription(&existing, &def);
		def.id = existing.id;
		def.owner = existing.owner;
		def.must_seek = existing.must_seek;
		def.seek_to = existing.seek_to;
		def.has_started = existing.has_started;
		if (keeps_channel)
			def.notify = existing.notify;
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

	/* The broker now has a cursor on each topic that there is so far. */
	if (wait && def.is_pattern && !exists)
	{
		def.has_started = true;
		subscription_write(&def);
	}
}

PG_FUNCTION_INFO_V1(pg_pulsar_create_subscription);
Datum
pg_pulsar_create_subscription(PG_FUNCTION_ARGS)
{
	SubscriptionDef def = {0};

	require_writable("create_subscription()");
	read_type(fcinfo, &def);
	create_or_update(fcinfo, def, true);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pg_pulsar_subscribe);
Datum
pg_pulsar_subscribe(PG_FUNCTION_ARGS)
{
	SubscriptionDef def = {.is_pattern = !PG_ARGISNULL(ARG_PATTERN)};

	require_writable("subscribe()");
	tables_require_update("subscribe()");
	if (PG_ARGISNULL(ARG_TOPIC) == PG_ARGISNULL(ARG_PATTERN))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("exactly one of topic and pattern must be given")));
	if (!PG_ARGISNULL(ARG_NOTIFY))
		read_channel(text_argument(fcinfo, ARG_NOTIFY, "notify"), &def);
	def.compacted = bool_argument(fcinfo, ARG_COMPACTED, "compacted");
	def.type = def.compacted ? SUBSCRIPTION_FAILOVER : SUBSCRIPTION_KEY_SHARED;
	if (!PG_ARGISNULL(ARG(LAST_TYPE)))
		read_type(fcinfo, &def);
	create_or_update(fcinfo, def, false);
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
		!member_can_set_role(GetUserId(), owner))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("must be member of role \"%s\"",
							   GetUserNameFromId(owner, false))));
	def.owner = owner;
	subscription_write(&def);
	grants_note_new_owner();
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
	if (!def.compacted)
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
	if (def.is_pattern)
		table_change_uuid(TABLE_MATCHES, &old_id, &def.id);
	subscription_delete(&old_id);
	def.must_seek = true;
	def.seek_to = PG_GETARG_TIMESTAMPTZ(1);
	subscription_write(&def);
	xact_post_at_commit(NEWS_CATALOG);
	PG_RETURN_VOID();
}
