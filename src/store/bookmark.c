/*-------------------------------------------------------------------------
 *
 * bookmark.c
 *	  Where recovery starts to read a server's witness topic.
 *
 * This is a table of its own because only the relay writes it, and so never
 * has to wait for a session that is changing the server.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "store/bookmark.h"
#include "store/tables.h"

enum
{
	BOOKMARKS_SERVER,
	BOOKMARKS_EPOCH,
	BOOKMARKS_SUPERSEDED,
	BOOKMARKS_LEDGER,
	BOOKMARKS_ENTRY,
	BOOKMARKS_STAMP
};

bool
bookmark_read(const pg_uuid_t *server, StoredBookmark *bookmark)
{
	TableScan scan;
	bool found;

	memset(bookmark, 0, sizeof(StoredBookmark));
	scan_prepare(&scan, TABLE_BOOKMARKS, VIEW_LATEST, AccessShareLock);
	scan_where_uuid(&scan, BOOKMARKS_SERVER, server);
	found = scan_next(&scan);
	if (found)
	{
		bookmark->epoch = DatumGetInt64(scan.values[BOOKMARKS_EPOCH]);
		bookmark->superseded = DatumGetBool(scan.values[BOOKMARKS_SUPERSEDED]);
		bookmark->position.ledger =
			DatumGetUInt64(scan.values[BOOKMARKS_LEDGER]);
		bookmark->position.entry = DatumGetUInt64(scan.values[BOOKMARKS_ENTRY]);
		bookmark->stamp = DatumGetUInt64(scan.values[BOOKMARKS_STAMP]);
	}
	scan_end(&scan);
	return found;
}

void
bookmark_write(const pg_uuid_t *server, const StoredBookmark *bookmark)
{
	TableScan scan;
	Datum values[] = {
		[BOOKMARKS_SERVER] = UUIDPGetDatum(server),
		[BOOKMARKS_EPOCH] = Int64GetDatum(bookmark->epoch),
		[BOOKMARKS_SUPERSEDED] = BoolGetDatum(bookmark->superseded),
		[BOOKMARKS_LEDGER] = UInt64GetDatum(bookmark->position.ledger),
		[BOOKMARKS_ENTRY] = UInt64GetDatum(bookmark->position.entry),
		[BOOKMARKS_STAMP] = UInt64GetDatum(bookmark->stamp),
	};

	scan_prepare(&scan, TABLE_BOOKMARKS, VIEW_LATEST, RowExclusiveLock);
	scan_where_uuid(&scan, BOOKMARKS_SERVER, server);
	scan_upsert(&scan, values, NULL);
}
