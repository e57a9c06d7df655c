/*-------------------------------------------------------------------------
 *
 * arguments.c
 *	  Checking the arguments of SQL-callable functions.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "foreign/foreign.h"
#include "utils/builtins.h"

#include "api/arguments.h"
#include "compat.h"
#include "convert.h"
#include "ipc/relays.h"
#include "settings.h"
#include "store/rights.h"
#include "xact/flags.h"

/* Longer durations are cut to this, so that adding one cannot overflow. */
#define LONGEST_DURATION_US (100 * 365.25 * USECS_PER_DAY)

void
require_writable(const char *function)
{
	require_preload();
	PreventCommandDuringRecovery(function);
	PreventCommandIfReadOnly(function);
	PreventCommandIfParallelMode(function);
}

void
require_argument(FunctionCallInfo fcinfo, int n, const char *name)
{
	if (PG_ARGISNULL(n))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("%s must not be null", name)));
}

char *
text_argument(FunctionCallInfo fcinfo, int n, const char *name)
{
	require_argument(fcinfo, n, name);
	return text_to_cstring(PG_GETARG_TEXT_PP(n));
}

bool
bool_argument(FunctionCallInfo fcinfo, int n, const char *name)
{
	require_argument(fcinfo, n, name);
	return PG_GETARG_BOOL(n);
}

int64
duration_argument(FunctionCallInfo fcinfo, int n, const char *name,
				  int64 fallback)
{
	Interval *interval;
	double us;

	if (PG_ARGISNULL(n))
		return fallback;

	interval = PG_GETARG_INTERVAL_P(n);
	us = interval->time +
		 ((double) interval->month * DAYS_PER_MONTH + interval->day) *
			 USECS_PER_DAY;
	if (us < 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("%s must not be negative: \"%s\"", name,
							   DatumGetCString(DirectFunctionCall1(
								   interval_out, PG_GETARG_DATUM(n))))));
	return (int64) Min(us, LONGEST_DURATION_US);
}

int64
timeout_argument(FunctionCallInfo fcinfo, int n)
{
	return duration_argument(fcinfo, n, "timeout",
							 MS_TO_USECS(pulsar_operation_timeout_ms));
}

static const Server *
use_server(const char *name)
{
	bool registered = false;
	const Server *server = server_use(name, &registered);

	if (registered)
		xact_post_at_commit(NEWS_CATALOG);
	return server;
}

const Server *
default_server(void)
{
	return use_server(pulsar_default_server);
}

const Server *
server_argument(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? default_server()
						   : use_server(text_to_cstring(PG_GETARG_TEXT_PP(n)));
}

static bool
is_witness_topic(const Server *server, const char *topic)
{
	char whole[TOPIC_NAME_SIZE];

	topic_of_partition(topic, whole);
	return strcmp(topic, server->options.witness_topic) == 0 ||
		   strcmp(whole, server->options.witness_topic) == 0 ||
		   strncmp(strrchr(topic, '/') + 1, WITNESS_TOPIC_PREFIX,
				   strlen(WITNESS_TOPIC_PREFIX)) == 0;
}

/* A bulk send gives the same name over and over, and checking it is slow. */
static const char *
normalize_topic_cached(const char *text, const char *namespace,
					   char topic[TOPIC_NAME_SIZE])
{
	static char last_text[TOPIC_NAME_SIZE];
	static char last_namespace[TOPIC_NAME_SIZE];
	static char last_topic[TOPIC_NAME_SIZE];
	const char *problem;

	if (last_topic[0] != '\0' && strcmp(text, last_text) == 0 &&
		strcmp(namespace, last_namespace) == 0)
	{
		memcpy(topic, last_topic, TOPIC_NAME_SIZE);
		return NULL;
	}
	if ((problem = normalize_topic(text, namespace, topic)) != NULL)
		return problem;

	strlcpy(last_text, text, TOPIC_NAME_SIZE);
	strlcpy(last_namespace, namespace, TOPIC_NAME_SIZE);
	strlcpy(last_topic, topic, TOPIC_NAME_SIZE);
	return NULL;
}

void
check_topic(const char *typed, const Server *server,
			char topic[TOPIC_NAME_SIZE])
{
	const char *problem = normalize_topic_cached(
		utf8_from_cstring(typed), server->options.namespace, topic);

	if (problem != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("invalid topic \"%s\"", excerpt(typed)),
			 errdetail("%s", problem),
			 errhint(
				 "Write \"topic\", \"tenant/namespace/topic\" or \"persistent://tenant/namespace/topic\".")));
	if (is_witness_topic(server, topic))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for topic \"%s\"", typed),
						errdetail("Witness topics are for the relay alone.")));
	if (!options_allow_topic(&server->options, topic))
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied for topic \"%s\"", typed),
			 errhint(
				 "The owner of server \"%s\" can add it to the option \"topics\".",
				 NameStr(server->name))));
}

void
topic_argument(FunctionCallInfo fcinfo, int n, const Server *server,
			   char topic[TOPIC_NAME_SIZE])
{
	check_topic(text_argument(fcinfo, n, "topic"), server, topic);
}

int
errhint_owner(Oid owner)
{
	char *name = GetUserNameFromId(owner, true);

	if (name == NULL)
		return errhint("Its owner no longer exists, so it takes a superuser.");
	return errhint("It belongs to role \"%s\" and that role's members.", name);
}

void
check_subscription_owner(const SubscriptionDef *def)
{
	if (!has_privs_of_role(GetUserId(), def->owner))
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied for subscription \"%s\"", def->name),
			 subscription_is_ownerless(def)
				 ? errhint(
					   "Its owner no longer exists. The server's owner can give it another with pulsar.alter_subscription().")
				 : errhint_owner(def->owner)));
}

void
raise_no_subscription(const char *name)
{
	ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
					errmsg("subscription \"%s\" does not exist", excerpt(name)),
					errhint("Create it with pulsar.create_subscription().")));
}

const Server *
subscription_server(const SubscriptionDef *def)
{
	ForeignServer *object =
		GetForeignServerExtended(server_oid_of(&def->server), FSV_MISSING_OK);

	check_subscription_owner(def);
	if (object == NULL)
		raise_no_subscription(def->name);
	return use_server(object->servername);
}

void
parse_message_id(Datum value, bool is_null, MessageId *id)
{
	Bytes given;

	if (is_null)
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("message id must not be null")));

	given = bytes_of_varlena(value);

	/* The inbox stores positions as bigint; no broker gives a negative one. */
	if (!message_id_parse(given, id) ||
		(int64) (id->position.ledger | id->position.entry) < 0)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("invalid message id \"%s\"",
					excerpt(TextDatumGetCString(value))),
			 given.len > 0 && given.data[0] == '{'
				 ? errhint("To acknowledge an array of ids, cast it to text[].")
				 : errhint(
					   "Pass the id column of pulsar.txn_receive() unchanged.")));
}

void
lock_subscription_argument(FunctionCallInfo fcinfo, int n, SubscriptionDef *def)
{
	char *name = text_argument(fcinfo, n, "subscription");

	if (!subscription_lock_by_name(name, def, check_subscription_owner))
		raise_no_subscription(name);
	(void) subscription_server(def);
}

Datum
uuid_result(const pg_uuid_t *uuid)
{
	return UUIDPGetDatum(memcpy(palloc(UUID_LEN), uuid, UUID_LEN));
}

bool
visible_subscription_argument(FunctionCallInfo fcinfo, int n,
							  SubscriptionDef *def, bool *is_owner)
{
	if (!subscription_by_id(PG_GETARG_UUID_P(n), def) ||
		subscription_is_dropped(def))
		return false;
	*is_owner = has_privs_of_role(GetUserId(), def->owner);
	return *is_owner || has_privs_of_role(GetUserId(), ROLE_PG_MONITOR) ||
		   subscription_may_be_adopted(def, GetUserId()) ||
		   subscription_is_granted(GetUserId(), def);
}
