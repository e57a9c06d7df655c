/*-------------------------------------------------------------------------
 *
 * matches.c
 *	  The partitions that the pattern of a subscription has matched.
 *
 * Ids, claims, floors and parked messages tell partitions apart by a number.
 * Under a pattern, these rows give each matched partition one.  A row outlasts
 * its topic, for the messages that are stored here, and so no number is ever
 * used twice.  Only the relay adds rows; see relay/receive/discovery.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "convert.h"
#include "store/matches.h"
#include "store/tables.h"

enum
{
	MATCH_SUBSCRIPTION,
	MATCH_NUMBER,
	MATCH_IS_INITIAL,
	MATCH_IS_READ,
	MATCH_NAME,
	MATCH_TOPIC
};

static void
scan_matches(TableScan *scan, LOCKMODE mode, const pg_uuid_t *subscription,
			 int32 number)
{
	scan_prepare(scan, TABLE_MATCHES, VIEW_LATEST, mode);
	scan_where_uuid(scan, MATCH_SUBSCRIPTION, subscription);
	if (number != NO_MATCH)
		scan_where(scan, MATCH_NUMBER, BTEqualStrategyNumber, F_INT4EQ,
				   Int32GetDatum(number));
}

static char *
name_of(const TableScan *scan)
{
	return cstring_from_bytes(bytes_of_varlena(scan->values[MATCH_NAME]));
}

List *
matches_list(const pg_uuid_t *subscription)
{
	List *matches = NIL;
	TableScan scan;

	scan_matches(&scan, AccessShareLock, subscription, NO_MATCH);
	while (scan_next(&scan))
	{
		Match *match = palloc(sizeof(Match));

		*match =
			(Match){DatumGetInt32(scan.values[MATCH_NUMBER]), name_of(&scan),
					DatumGetBool(scan.values[MATCH_IS_INITIAL]),
					DatumGetBool(scan.values[MATCH_IS_READ])};
		matches = lappend(matches, match);
	}
	scan_end(&scan);
	return matches;
}

void
match_write(const pg_uuid_t *subscription, const Match *match)
{
	Datum values[] = {
		[MATCH_SUBSCRIPTION] = UUIDPGetDatum(subscription),
		[MATCH_NUMBER] = Int32GetDatum(match->number),
		[MATCH_IS_INITIAL] = BoolGetDatum(match->is_initial),
		[MATCH_IS_READ] = BoolGetDatum(match->is_read),
		[MATCH_NAME] = varlena_from_bytes(bytes_from_string(match->name)),
		[MATCH_TOPIC] = CStringGetTextDatum(
			cstring_from_utf8(origin_of_partition(match->name).topic)),
	};
	TableScan scan;

	scan_matches(&scan, RowExclusiveLock, subscription, match->number);
	scan_upsert(&scan, values, NULL);
}

Origin
origin_of_partition(const char *name)
{
	Origin origin = {bytes_from_string(name), NOT_PARTITIONED};
	char topic[TOPIC_NAME_SIZE];

	topic_of_partition(name, topic);
	if (strlen(topic) < origin.topic.len && strrchr(name, '-') != NULL)
		origin.partition =
			Min(strtoul(strrchr(name, '-') + 1, NULL, 10), PG_INT32_MAX);
	origin.topic.len = strlen(topic);
	return origin;
}

Origin
origin_read(const SubscriptionDef *def, const MessageId *id)
{
	Origin origin = {.partition = NOT_PARTITIONED};
	TableScan scan;

	if (!def->is_pattern || message_id_match(id) == NO_MATCH)
		return (Origin){bytes_from_string(def->topic), id->partition};

	scan_matches(&scan, AccessShareLock, &def->id, message_id_match(id));
	if (scan_next(&scan))
		origin = origin_of_partition(name_of(&scan));
	scan_end(&scan);
	return origin;
}
