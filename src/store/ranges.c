/*-------------------------------------------------------------------------
 *
 * ranges.c
 *	  The rows that snapshots have yet to send.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "convert.h"
#include "store/publications.h"
#include "store/ranges.h"

enum
{
	RANGE_RELATION,
	RANGE_DUE_AT,
	RANGE_ID,
	RANGE_CONDITION,
	RANGE_COLUMNS,
	RANGE_LOWER,
	RANGE_INCLUDES_LOWER,
	RANGE_UPPER
};

void
range_add(KeyRange *range)
{
	uuid_generate_ordered(&range->id);
	table_add_row(TABLE_RANGES,
				  (Datum[]){ObjectIdGetDatum(range->relation),
							TimestampTzGetDatum(range->due_at),
							UUIDPGetDatum(&range->id),
							CStringGetTextDatum(range->condition),
							array_from_strings(range->columns),
							array_from_strings(range->lower),
							BoolGetDatum(range->includes_lower),
							array_from_strings(range->upper)},
				  NULL);
}

void
range_delete(const KeyRange *range)
{
	TableScan scan;

	publication_scan(&scan, TABLE_RANGES, RowExclusiveLock, range->relation);
	scan_where(&scan, RANGE_DUE_AT, BTEqualStrategyNumber, F_TIMESTAMPTZ_EQ,
			   TimestampTzGetDatum(range->due_at));
	scan_where_uuid(&scan, RANGE_ID, &range->id);
	(void) scan_delete_rest(&scan, NO_LIMIT);
}

void
ranges_delete(Oid relation)
{
	TableScan scan;

	publication_scan(&scan, TABLE_RANGES, RowExclusiveLock, relation);
	(void) scan_delete_rest(&scan, NO_LIMIT);
}

List *
ranges_due(Oid relation, TimestampTz time, int limit)
{
	List *ranges = NIL;
	TableScan scan;

	publication_scan(&scan, TABLE_RANGES, AccessShareLock, relation);
	scan_where(&scan, RANGE_DUE_AT, BTLessEqualStrategyNumber, F_TIMESTAMPTZ_LE,
			   TimestampTzGetDatum(time));
	while (list_length(ranges) < limit && scan_next(&scan))
	{
		KeyRange *range = palloc(sizeof(KeyRange));

		*range = (KeyRange){relation,
							*DatumGetUUIDP(scan.values[RANGE_ID]),
							DatumGetTimestampTz(scan.values[RANGE_DUE_AT]),
							TextDatumGetCString(scan.values[RANGE_CONDITION]),
							strings_from_array(scan.values[RANGE_COLUMNS]),
							strings_from_array(scan.values[RANGE_LOWER]),
							DatumGetBool(scan.values[RANGE_INCLUDES_LOWER]),
							strings_from_array(scan.values[RANGE_UPPER])};
		ranges = lappend(ranges, range);
	}
	scan_end(&scan);
	return ranges;
}

List *
ranges_list_relations(void)
{
	List *relations = NIL;

	for (bool found = tables_are_updated(); found;)
	{
		TableScan scan;

		scan_prepare(&scan, TABLE_RANGES, VIEW_LATEST, AccessShareLock);
		scan_where(
			&scan, RANGE_RELATION, BTGreaterStrategyNumber, F_OIDGT,
			ObjectIdGetDatum(relations ? llast_oid(relations) : InvalidOid));
		if ((found = scan_next(&scan)))
			relations = lappend_oid(
				relations, DatumGetObjectId(scan.values[RANGE_RELATION]));
		scan_end(&scan);
	}
	return relations;
}
