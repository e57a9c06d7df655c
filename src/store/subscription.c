/*-------------------------------------------------------------------------
 *
 * subscription.c
 *	  The definitions of subscriptions.
 *
 * A subscription that is dropped but left on the broker keeps its row, without
 * a name.  The broker may not have all its acknowledgements yet; if it is
 * created again, it gets the same id, and so its claims in the inbox.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "compat.h"
#include "convert.h"
#include "store/grants.h"
#include "store/parked.h"
#include "store/patterns.h"
#include "store/positions.h"
#include "store/server.h"
#include "store/subscription.h"
#include "store/tables.h"

enum
{
	DEF_ID,
	DEF_SERVER,
	DEF_NAME,
	DEF_OWNER,
	DEF_TOPIC,
	DEF_BROKER_NAME,
	DEF_TYPE,
	DEF_FROM_EARLIEST,
	DEF_MAX_ATTEMPTS,
	DEF_RETRY_DELAY_MS,
	DEF_UNSUBSCRIBE,
	DEF_SEEK_TO,
	DEF_COLUMNS
};

enum
{
	OPTION_SUBSCRIPTION,
	OPTION_IS_PATTERN,
	OPTION_HAS_STARTED,
	OPTION_COMPACTED,
	OPTION_NOTIFY
};

/* The kinds of object lock, which all hang off the table's OID. */
enum
{
	LOCK_BY_NAME,
	LOCK_BY_BROKER_NAME,
	LOCK_AGAINST_PATTERNS
};

static const char *const type_names[] = {
	[SUBSCRIPTION_EXCLUSIVE] = "exclusive",
	[SUBSCRIPTION_SHARED] = "shared",
	[SUBSCRIPTION_FAILOVER] = "failover",
	[SUBSCRIPTION_KEY_SHARED] = "key_shared",
};

bool
subscription_type_parse(const char *name, SubscriptionType *type)
{
	for (*type = 0; *type < lengthof(type_names); (*type)++)
		if (pg_strcasecmp(name, type_names[*type]) == 0)
			return true;
	*type = SUBSCRIPTION_KEY_SHARED;
	return false;
}

bool
subscription_is_ownerless(const SubscriptionDef *def)
{
	return !SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(def->owner));
}

bool
subscription_may_be_adopted(const SubscriptionDef *def, Oid role)
{
	Oid server;

	if (!subscription_is_ownerless(def))
		return false;
	server = server_oid_of(&def->server);
	return OidIsValid(server) && server_ownercheck(server, role);
}

bool
subscriptions_coincide(const SubscriptionDef *a, const SubscriptionDef *b)
{
	return uuid_equal(&a->server, &b->server) &&
		   a->is_pattern == b->is_pattern && strcmp(a->topic, b->topic) == 0 &&
		   strcmp(a->broker_name, b->broker_name) == 0;
}

static bool
is_partition_of(const char *name, const char *topic)
{
	char whole[TOPIC_NAME_SIZE];

	topic_of_partition(name, whole);
	return strcmp(whole, topic) == 0;
}

static bool
overlaps_patterns(const SubscriptionDef *def, const char *patterns)
{
	const char *list = def->topic;
	char pattern[TOPIC_NAME_SIZE];

	if (!def->is_pattern)
		return patterns_touch(patterns, def->topic);
	while (list != NULL)
	{
		patterns_next(&list, pattern);
		if (patterns_may_overlap(patterns, pattern))
			return true;
	}
	return false;
}

bool
subscriptions_overlap(const SubscriptionDef *a, const SubscriptionDef *b)
{
	if (!uuid_equal(&a->server, &b->server) ||
		strcmp(a->broker_name, b->broker_name) != 0)
		return false;
	if (a->is_pattern)
		return overlaps_patterns(b, a->topic);
	if (b->is_pattern)
		return overlaps_patterns(a, b->topic);
	return strcmp(a->topic, b->topic) == 0 ||
		   is_partition_of(a->topic, b->topic) ||
		   is_partition_of(b->topic, a->topic);
}

/* With any other snapshot than its row's, a pattern could pass for a topic. */
static void
read_options(Snapshot snapshot, SubscriptionDef *def)
{
	TableScan scan;

	scan_prepare(&scan, TABLE_SUBSCRIPTION_OPTIONS, VIEW_ALL, AccessShareLock);
	scan_where_uuid(&scan, OPTION_SUBSCRIPTION, &def->id);
	while (scan_next(&scan))
	{
		if (!scan_row_is_visible(&scan, snapshot))
			continue;
		def->is_pattern = DatumGetBool(scan.values[OPTION_IS_PATTERN]);
		def->has_started = DatumGetBool(scan.values[OPTION_HAS_STARTED]);
		def->compacted = DatumGetBool(scan.values[OPTION_COMPACTED]);
		def->notify = *DatumGetName(scan.values[OPTION_NOTIFY]);
	}
	scan_end(&scan);
}

static void
write_options(const SubscriptionDef *def)
{
	Datum values[] = {
		[OPTION_SUBSCRIPTION] = UUIDPGetDatum(&def->id),
		[OPTION_IS_PATTERN] = BoolGetDatum(def->is_pattern),
		[OPTION_HAS_STARTED] = BoolGetDatum(def->has_started),
		[OPTION_COMPACTED] = BoolGetDatum(def->compacted),
		[OPTION_NOTIFY] = NameGetDatum(&def->notify),
	};

	table_delete_by_uuid(TABLE_SUBSCRIPTION_OPTIONS, &def->id);
	if (def->is_pattern || def->compacted || NameStr(def->notify)[0] != '\0')
		table_add_row(TABLE_SUBSCRIPTION_OPTIONS, values, NULL);
}

static void
read_row(const TableScan *scan, SubscriptionDef *def)
{
	const Datum *values = scan->values;

	memset(def, 0, sizeof(SubscriptionDef));
	def->id = *DatumGetUUIDP(values[DEF_ID]);
	def->server = *DatumGetUUIDP(values[DEF_SERVER]);
	if (!scan->nulls[DEF_NAME])
		strlcpy(def->name, TextDatumGetCString(values[DEF_NAME]),
				sizeof(def->name));
	def->owner = DatumGetObjectId(values[DEF_OWNER]);
	strlcpy(def->topic,
			utf8_from_cstring(TextDatumGetCString(values[DEF_TOPIC])),
			sizeof(def->topic));
	strlcpy(def->broker_name,
			utf8_from_cstring(TextDatumGetCString(values[DEF_BROKER_NAME])),
			sizeof(def->broker_name));
	(void) subscription_type_parse(TextDatumGetCString(values[DEF_TYPE]),
								   &def->type);
	def->from_earliest = DatumGetBool(values[DEF_FROM_EARLIEST]);
	def->max_attempts = scan->nulls[DEF_MAX_ATTEMPTS]
							? 0
							: DatumGetInt32(values[DEF_MAX_ATTEMPTS]);
	def->retry_delay_ms = DatumGetInt64(values[DEF_RETRY_DELAY_MS]);
	def->unsubscribe = DatumGetBool(values[DEF_UNSUBSCRIBE]);
	def->must_seek = !scan->nulls[DEF_SEEK_TO];
	def->seek_to =
		def->must_seek ? DatumGetTimestampTz(values[DEF_SEEK_TO]) : 0;
	if (tables_are_updated())
		read_options(scan->snapshot, def);
}

static bool
read_only_row(TableScan *scan, SubscriptionDef *def)
{
	bool found = scan_next(scan);

	if (found)
		read_row(scan, def);
	scan_end(scan);
	return found;
}

bool
subscription_by_name(const char *name, SubscriptionDef *def)
{
	TableScan scan;

	scan_prepare(&scan, TABLE_SUBSCRIPTIONS, VIEW_LATEST, AccessShareLock);
	scan.by_second_index = true;
	scan_where(&scan, DEF_NAME, BTEqualStrategyNumber, F_TEXTEQ,
			   CStringGetTextDatum(name));
	return read_only_row(&scan, def);
}

bool
subscription_by_id(const pg_uuid_t *id, SubscriptionDef *def)
{
	pg_uuid_t key = *id; /* which may point into "def" */
	TableScan scan;

	scan_prepare(&scan, TABLE_SUBSCRIPTIONS, VIEW_LATEST, AccessShareLock);
	scan_where_uuid(&scan, DEF_ID, &key);
	return read_only_row(&scan, def);
}

List *
subscription_list(const pg_uuid_t *server)
{
	TableScan scan;
	List *defs = NIL;

	scan_prepare(&scan, TABLE_SUBSCRIPTIONS, VIEW_LATEST, AccessShareLock);
	while (scan_next(&scan))
	{
		if (server != NULL &&
			!uuid_equal(DatumGetUUIDP(scan.values[DEF_SERVER]), server))
			continue;
		defs = lappend(defs, palloc(sizeof(SubscriptionDef)));
		read_row(&scan, llast(defs));
	}
	scan_end(&scan);
	return defs;
}

static bool
lock_string(int kind, const char *string, LOCKMODE mode, bool wait)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(
		tag, MyDatabaseId, table_lock(TABLE_SUBSCRIPTIONS, AccessShareLock),
		hash_bytes((const unsigned char *) string, strlen(string)), kind);
	return LockAcquire(&tag, mode, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

void
subscription_lock_name(const char *name)
{
	(void) lock_string(LOCK_BY_NAME, name, ExclusiveLock, true);
}

bool
subscription_lock(const SubscriptionDef *def, bool wait)
{
	char whole[TOPIC_NAME_SIZE];

	topic_of_partition(def->is_pattern ? "*" : def->topic, whole);
	return lock_string(LOCK_BY_BROKER_NAME,
					   psprintf("%s %s", whole, def->broker_name),
					   ExclusiveLock, wait);
}

void
subscription_lock_against_patterns(const SubscriptionDef *def)
{
	(void) lock_string(LOCK_AGAINST_PATTERNS, def->broker_name,
					   def->is_pattern ? ExclusiveLock : ShareLock, true);
}

bool
subscription_lock_by_name(const char *name, SubscriptionDef *def,
						  void (*check)(const SubscriptionDef *def))
{
	subscription_lock_name(name);
	if (!subscription_by_name(name, def))
		return false;
	check(def);
	(void) subscription_lock(def, true);
	return subscription_by_name(name, def);
}

void
subscription_write(const SubscriptionDef *def)
{
	TableScan scan;
	Datum values[DEF_COLUMNS] = {
		[DEF_ID] = UUIDPGetDatum(&def->id),
		[DEF_SERVER] = UUIDPGetDatum(&def->server),
		[DEF_NAME] = CStringGetTextDatum(def->name),
		[DEF_OWNER] = ObjectIdGetDatum(def->owner),
		[DEF_TOPIC] = CStringGetTextDatum(cstring_from_utf8_string(def->topic)),
		[DEF_BROKER_NAME] =
			CStringGetTextDatum(cstring_from_utf8_string(def->broker_name)),
		[DEF_TYPE] = CStringGetTextDatum(type_names[def->type]),
		[DEF_FROM_EARLIEST] = BoolGetDatum(def->from_earliest),
		[DEF_MAX_ATTEMPTS] = Int32GetDatum(def->max_attempts),
		[DEF_RETRY_DELAY_MS] = Int64GetDatum(def->retry_delay_ms),
		[DEF_UNSUBSCRIBE] = BoolGetDatum(def->unsubscribe),
		[DEF_SEEK_TO] = TimestampTzGetDatum(def->seek_to),
	};
	bool nulls[DEF_COLUMNS] = {
		[DEF_NAME] = subscription_is_dropped(def),
		[DEF_MAX_ATTEMPTS] = def->max_attempts == 0,
		[DEF_SEEK_TO] = !def->must_seek,
	};

	scan_prepare(&scan, TABLE_SUBSCRIPTIONS, VIEW_LATEST, RowExclusiveLock);
	scan_where_uuid(&scan, DEF_ID, &def->id);
	scan_upsert(&scan, values, nulls);
	if (tables_are_updated())
		write_options(def);
}

/* Its claims may be many; the relay sweeps them up later. */
void
subscription_delete(const pg_uuid_t *id)
{
	int64 n_parked = parked_delete_all(id);
	SubscriptionDef def;

	/* The broker has been told that it need not keep them. */
	if (n_parked > 0 && subscription_by_id(id, &def))
		ereport(WARNING,
				(errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				 errmsg_plural(
					 "dropping %lld parked message of subscription \"%s\"",
					 "dropping %lld parked messages of subscription \"%s\"",
					 n_parked, (long long) n_parked,
					 cstring_from_utf8_string(def.broker_name))));
	positions_delete(id);
	grants_delete_on(id);
	table_delete_by_uuid(TABLE_SUBSCRIPTIONS, id);
	table_delete_by_uuid(TABLE_FLOORS, id);
	table_delete_by_uuid(TABLE_DEAD_LETTERS, id);
	table_delete_by_uuid(TABLE_CONSUMERS, id);
	if (!tables_are_updated())
		return;
	table_delete_by_uuid(TABLE_SUBSCRIPTION_OPTIONS, id);
	table_delete_by_uuid(TABLE_MATCHES, id);
}
