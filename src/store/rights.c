/*-------------------------------------------------------------------------
 *
 * rights.c
 *	  What a role may do, by USAGE on a server or by a grant.
 *
 * USAGE allows all that a grant does, and is checked first, so that its holders
 * pay nothing for grants.  A call accepts grants only if it says which kinds:
 * server_use() and server_check_usage() accept none.
 *
 * A subscription's owner can grant the right to receive.  That must not outlast
 * its own USAGE, or it could put itself beyond a REVOKE.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "foreign/foreign.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "compat.h"
#include "convert.h"
#include "store/patterns.h"
#include "store/rights.h"

typedef struct TopicRight
{
	pg_uuid_t server;
	Rights right;
	bool is_literal; /* a topic, though it may look like a pattern */
	char pattern[FLEXIBLE_ARRAY_MEMBER];
} TopicRight;

typedef struct RoleRights
{
	Oid role;
	List *topic_rights;
	const TopicRight *last_used; /* or NULL */
} RoleRights;

typedef struct UsageCheck
{
	Oid server;
	Oid role;
	uint64 as_of;
	bool result;
} UsageCheck;

static uint64 change_count;
static MemoryContext cache_memory;
static HTAB *cache;
static TimestampTz emptied_in_statement;

static bool
grant_is_for(const Grant *grant, Oid role)
{
	return grant->is_public ||
		   (OidIsValid(grant->role) && has_privs_of_role(role, grant->role));
}

static bool
grant_holds(const Grant *grant, const SubscriptionDef *def)
{
	Oid server;

	if (!grant->is_delegated)
		return true;
	server = server_oid_of(&def->server);
	return OidIsValid(server) && server_has_usage(server, def->owner);
}

static bool
has_grant_on(Oid role, const SubscriptionDef *def, bool that_holds)
{
	ListCell *cell;

	foreach(cell, grants_read(&def->id))
		if (grant_is_for(lfirst(cell), role) &&
			grant_holds(lfirst(cell), def) == that_holds)
			return true;
	return false;
}

bool
subscription_is_granted(Oid role, const SubscriptionDef *def)
{
	return has_grant_on(role, def, true);
}

bool
subscription_grant_has_lapsed(Oid role, const SubscriptionDef *def)
{
	return has_grant_on(role, def, false);
}

bool
role_may_receive(Oid role, const SubscriptionDef *def, Oid server)
{
	return (has_privs_of_role(role, def->owner) &&
			server_has_usage(server, role)) ||
		   subscription_is_granted(role, def);
}

/* ---- What every send asks, and is therefore cached ---- */

static void
count_change(Datum unused, int syscache, uint32 hash)
{
	change_count++;
}

/* It grows whenever anything changes that rights depend on. */
static uint64
rights_change_count(void)
{
	/* Who is a member of what, pg_database_owner too; and who has USAGE. */
	static const int watched[] = {AUTHOID, AUTHMEMROLEMEM, DATABASEOID,
								  FOREIGNSERVEROID};
	static int n_watched;

	for (; n_watched < lengthof(watched); n_watched++)
		CacheRegisterSyscacheCallback(watched[n_watched], count_change, 0);
	return change_count + grants_change_count();
}

static bool
user_has_usage(Oid server)
{
	static UsageCheck last;
	UsageCheck check = {server, GetUserId(), rights_change_count()};

	if (check.server != last.server || check.role != last.role ||
		check.as_of != last.as_of)
	{
		check.result = server_has_usage(server, check.role);
		last = check;
	}
	return last.result;
}

static void
refresh_cache(void)
{
	static uint64 filled_at;
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(RoleRights)};

	if (cache_memory == NULL)
		cache_memory = AllocSetContextCreate(
			TopMemoryContext, "pg_pulsar rights", ALLOCSET_SMALL_SIZES);

	/* A revocation reaches a transaction that is under way. */
	AcceptInvalidationMessages();
	if (cache != NULL && filled_at == rights_change_count())
		return;

	cache = NULL;
	filled_at = rights_change_count();
	emptied_in_statement = GetCurrentStatementStartTimestamp();
	MemoryContextReset(cache_memory);
	control.hcxt = cache_memory;
	cache = hash_create("pg_pulsar rights", 8, &control,
						HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static List *
append_right(List *topic_rights, const pg_uuid_t *server, Rights right,
			 const char *pattern)
{
	MemoryContext caller = MemoryContextSwitchTo(cache_memory);
	size_t size = strlen(pattern) + 1;
	TopicRight *new = palloc(offsetof(TopicRight, pattern) + size);

	new->server = *server;
	new->right = right;
	new->is_literal = false;
	memcpy(new->pattern, pattern, size);
	topic_rights = lappend(topic_rights, new);
	MemoryContextSwitchTo(caller);
	return topic_rights;
}

static List *
append_subscription(List *topic_rights, const SubscriptionDef *def)
{
	char pattern[TOPIC_NAME_SIZE];

	if (!def->is_pattern)
	{
		topic_rights =
			append_right(topic_rights, &def->server, RIGHT_RECEIVE, def->topic);
		((TopicRight *) llast(topic_rights))->is_literal =
			strpbrk(def->topic, WILDCARDS) != NULL;
		return topic_rights;
	}
	for (const char *list = def->topic; list != NULL;)
	{
		patterns_next(&list, pattern);
		topic_rights =
			append_right(topic_rights, &def->server, RIGHT_RECEIVE, pattern);
	}
	return topic_rights;
}

static List *
read_topic_rights(Oid role)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "pg_pulsar grants", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	List *topic_rights = NIL;
	ListCell *cell;

	foreach(cell, grants_read(NULL))
	{
		const Grant *grant = lfirst(cell);
		SubscriptionDef def;

		if (!grant_is_for(grant, role))
			continue;
		if (grant->right != RIGHT_RECEIVE)
			topic_rights = append_right(topic_rights, &grant->object,
										grant->right, grant->pattern);
		else if (subscription_by_id(&grant->object, &def) &&
				 grant_holds(grant, &def))
			topic_rights = append_subscription(topic_rights, &def);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return topic_rights;
}

static RoleRights *
rights_of(Oid role)
{
	RoleRights *cached;
	List *topic_rights;

	refresh_cache();
	if ((cached = hash_search(cache, &role, HASH_FIND, NULL)) != NULL)
		return cached;
	topic_rights = read_topic_rights(role);
	cached = hash_search(cache, &role, HASH_ENTER, NULL);
	*cached = (RoleRights){role, topic_rights};
	return cached;
}

static bool
covers(const TopicRight *held, const pg_uuid_t *server, Rights rights,
	   const char *topic)
{
	return (held->right & rights) != 0 && uuid_equal(&held->server, server) &&
		   (topic == NULL ||
			(held->is_literal ? strcmp(held->pattern, topic) == 0
							  : pattern_matches_topic(held->pattern, topic)));
}

static bool
cache_allows(Oid role, const pg_uuid_t *server, Rights rights,
			 const char *topic)
{
	RoleRights *cached = rights_of(role);
	ListCell *cell;

	if (cached->last_used != NULL &&
		covers(cached->last_used, server, rights, topic))
		return true;
	foreach(cell, cached->topic_rights)
	{
		if (covers(lfirst(cell), server, rights, topic))
		{
			cached->last_used = lfirst(cell);
			return true;
		}
	}
	return false;
}

bool
topic_is_granted(Oid role, const pg_uuid_t *server, Rights rights,
				 const char *topic)
{
	if (cache_allows(role, server, rights, topic))
		return true;

	/* A restore adds rows without a word, so a no lasts only one statement. */
	if (emptied_in_statement == GetCurrentStatementStartTimestamp())
		return false;
	cache = NULL;
	return cache_allows(role, server, rights, topic);
}

bool
role_may_use(Oid role, Oid server, Rights rights, const char *topic)
{
	pg_uuid_t id;

	return server_has_usage(server, role) ||
		   (server_identity_of(GetForeignServer(server)->servername, &id) &&
			topic_is_granted(role, &id, rights, topic));
}

const Server *
server_use_with(const char *name, Rights rights, bool *has_usage,
				bool *registered)
{
	const Server *server;
	bool by_usage;

	do
	{
		server = server_find(name, registered);
		by_usage = user_has_usage(server->oid);
		if (!by_usage &&
			!topic_is_granted(GetUserId(), &server->id, rights, NULL))
			server_check_usage(server->oid);
	} while (!server_hold(server));

	if (has_usage != NULL)
		*has_usage = by_usage;
	return server;
}
