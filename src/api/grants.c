/*-------------------------------------------------------------------------
 *
 * grants.c
 *	  grant_send, grant_read, grant_receive, and their revoke_ twins.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_authid.h"
#include "utils/syscache.h"

#include "api/arguments.h"
#include "api/server.h"
#include "compat.h"
#include "store/rights.h"

enum
{
	ARG_ROLE,
	ARG_OBJECT, /* a list of patterns, or a subscription */
	ARG_SERVER
};

typedef void (*GrantAction)(const Grant *grant, const char *object);

static Grant
grant_for_role(FunctionCallInfo fcinfo, Rights right)
{
	const char *name = text_argument(fcinfo, ARG_ROLE, "role");
	Grant grant = {.pattern = "", .right = right};

	/* No role can have this name, and has_table_privilege() takes it too. */
	grant.is_public = strcmp(name, "public") == 0;
	if (!grant.is_public)
		grant.role = get_role_oid(name, false);
	return grant;
}

static void
give(const Grant *grant, const char *object)
{
	/* A concurrent DROP ROLE either finds this grant, or makes it fail. */
	if (!grant->is_public)
		shdepLockAndCheckObject(AuthIdRelationId, grant->role);
	grant_add(grant);
}

/* A pattern that differs from the one granted must not fail in silence. */
static void
take_away(const Grant *grant, const char *object)
{
	if (!grant_delete(grant))
		ereport(WARNING,
				(errcode(ERRCODE_WARNING_PRIVILEGE_NOT_REVOKED),
				 errmsg("no privileges could be revoked for \"%s\"", object),
				 errhint("Name the grant as pulsar.grants shows it.")));
}

static Datum
change_topic_grants(FunctionCallInfo fcinfo, const char *function, Rights right,
					GrantAction action)
{
	const Server *server = server_to_update(fcinfo, ARG_SERVER, function);
	Grant grant = grant_for_role(fcinfo, right);
	const char *typed = text_argument(fcinfo, ARG_OBJECT, "pattern");
	const char *list = utf8_from_cstring(typed);
	char pattern[TOPIC_NAME_SIZE];

	grant.object = server->id;
	grant.pattern = pattern;
	while (list != NULL)
	{
		const char *problem =
			options_next_pattern(&list, &server->options, pattern);

		if (problem != NULL)
			ereport(
				ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("invalid pattern \"%s\"", excerpt(typed)),
				 errdetail("%s", problem),
				 errhint(
					 "Write topics, with * for any characters, and commas between them.")));
		action(&grant, cstring_from_utf8_string(pattern));
	}
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pg_pulsar_grant_send);
Datum
pg_pulsar_grant_send(PG_FUNCTION_ARGS)
{
	return change_topic_grants(fcinfo, "grant_send()", RIGHT_SEND, give);
}

PG_FUNCTION_INFO_V1(pg_pulsar_revoke_send);
Datum
pg_pulsar_revoke_send(PG_FUNCTION_ARGS)
{
	return change_topic_grants(fcinfo, "revoke_send()", RIGHT_SEND, take_away);
}

PG_FUNCTION_INFO_V1(pg_pulsar_grant_read);
Datum
pg_pulsar_grant_read(PG_FUNCTION_ARGS)
{
	return change_topic_grants(fcinfo, "grant_read()", RIGHT_READ, give);
}

PG_FUNCTION_INFO_V1(pg_pulsar_revoke_read);
Datum
pg_pulsar_revoke_read(PG_FUNCTION_ARGS)
{
	return change_topic_grants(fcinfo, "revoke_read()", RIGHT_READ, take_away);
}

static bool
owns_server_of(const SubscriptionDef *def)
{
	Oid server = server_oid_of(&def->server);

	return OidIsValid(server) && server_ownercheck(server, GetUserId());
}

PG_FUNCTION_INFO_V1(pg_pulsar_grant_receive);
Datum
pg_pulsar_grant_receive(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	Grant grant;

	require_writable("grant_receive()");
	lock_subscription_argument(fcinfo, ARG_OBJECT, &def);
	grant = grant_for_role(fcinfo, RIGHT_RECEIVE);
	grant.object = def.id;
	grant.is_delegated = !owns_server_of(&def);
	give(&grant, def.name);
	PG_RETURN_VOID();
}

static void
check_may_revoke(const SubscriptionDef *def)
{
	if (!owns_server_of(def))
		check_subscription_owner(def);
}

PG_FUNCTION_INFO_V1(pg_pulsar_revoke_receive);
Datum
pg_pulsar_revoke_receive(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	Grant grant;
	char *name;

	require_writable("revoke_receive()");
	name = text_argument(fcinfo, ARG_OBJECT, "subscription");
	if (!subscription_lock_by_name(name, &def, check_may_revoke))
		raise_no_subscription(name);
	grant = grant_for_role(fcinfo, RIGHT_RECEIVE);
	grant.object = def.id;
	take_away(&grant, def.name);
	PG_RETURN_VOID();
}

/* For the view pulsar.schemas. */
PG_FUNCTION_INFO_V1(pg_pulsar_may_use_topic);
Datum
pg_pulsar_may_use_topic(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(
		SearchSysCacheExists1(FOREIGNSERVEROID, PG_GETARG_DATUM(0)) &&
		role_may_use(GetUserId(), PG_GETARG_OID(0), ANY_RIGHT,
					 utf8_from_cstring(text_argument(fcinfo, 1, "topic"))));
}
