/*-------------------------------------------------------------------------
 *
 * grants.c
 *	  The rights that have been granted in place of USAGE.
 *
 * A grant names its role by OID, and must be gone before another role can get
 * that OID.  DROP ROLE deletes the grants in the database where it runs.  In
 * each other database the relay prunes them, and a CREATE ROLE there deletes
 * any that are left.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/pg_authid.h"
#include "utils/builtins.h"
#include "utils/inval.h"

#include "convert.h"
#include "store/grants.h"
#include "store/tables.h"

enum
{
	GRANT_OBJECT,
	GRANT_PATTERN,
	GRANT_ID,
	GRANT_PRIVILEGE,
	GRANT_ROLE,
	GRANT_DELEGATED,
	GRANT_COLUMNS
};

/* The rows to be scanned for; what is zero selects them all. */
typedef struct Selection
{
	const pg_uuid_t *object;
	Oid role;
	const Grant *same_as;
} Selection;

static uint64 change_count = 1;
static Oid catalog;

static void
count_change(Datum unused, Oid relid)
{
	if (!OidIsValid(relid) || relid == catalog)
		change_count++;
}

uint64
grants_change_count(void)
{
	return change_count;
}

static void
announce_change(void)
{
	CacheInvalidateRelcacheByRelid(table_lock(TABLE_GRANTS, AccessShareLock));
	CommandCounterIncrement();
}

void
grants_note_new_owner(void)
{
	if (tables_are_updated())
		announce_change();
}

static const char *
right_name(Rights right)
{
	return right == RIGHT_SEND	 ? "send"
		   : right == RIGHT_READ ? "read"
								 : "receive";
}

static Grant
current_grant(const TableScan *scan)
{
	const Datum *values = scan->values;
	const char *privilege = TextDatumGetCString(values[GRANT_PRIVILEGE]);
	Grant grant = {.object = *DatumGetUUIDP(values[GRANT_OBJECT]),
				   .pattern = utf8_from_cstring(
					   TextDatumGetCString(values[GRANT_PATTERN])),
				   .is_public = scan->nulls[GRANT_ROLE],
				   .is_delegated = DatumGetBool(values[GRANT_DELEGATED])};

	if (!grant.is_public)
		grant.role = DatumGetObjectId(values[GRANT_ROLE]);
	for (Rights right = 1; right & ANY_RIGHT; right <<= 1)
		if (strcmp(privilege, right_name(right)) == 0)
			grant.right = right;
	return grant;
}

static Datum
pattern_datum(const Grant *grant)
{
	return CStringGetTextDatum(cstring_from_utf8_string(grant->pattern));
}

static void
scan_for(TableScan *scan, LOCKMODE mode, Selection selection)
{
	scan_prepare(scan, TABLE_GRANTS, VIEW_LATEST, mode);
	if (selection.object != NULL)
		scan_where_uuid(scan, GRANT_OBJECT, selection.object);
	if (selection.same_as != NULL)
		scan_where(scan, GRANT_PATTERN, BTEqualStrategyNumber, F_TEXTEQ,
				   pattern_datum(selection.same_as));
}

/* With NULL, it has ended the scan. */
static Grant *
next_grant(TableScan *scan, Selection selection)
{
	const Grant *same = selection.same_as;

	while (scan_next(scan))
	{
		Grant grant = current_grant(scan);

		if ((!OidIsValid(selection.role) || grant.role == selection.role) &&
			(same == NULL ||
			 (grant.right == same->right && grant.role == same->role &&
			  grant.is_public == same->is_public)))
			return memcpy(palloc(sizeof(Grant)), &grant, sizeof(Grant));
	}
	scan_end(scan);
	return NULL;
}

List *
grants_read(const pg_uuid_t *object)
{
	bool is_watching = OidIsValid(catalog);
	Selection selection = {object};
	List *grants = NIL;
	TableScan scan;
	Grant *grant;

	if (!tables_are_updated())
		return NIL;
	catalog = table_lock(TABLE_GRANTS, AccessShareLock);
	if (!is_watching)
		CacheRegisterRelcacheCallback(count_change, 0);

	scan_for(&scan, AccessShareLock, selection);
	while ((grant = next_grant(&scan, selection)) != NULL)
		grants = lappend(grants, grant);
	return grants;
}

static void
insert(const Grant *grant)
{
	pg_uuid_t id;
	Datum values[GRANT_COLUMNS] = {
		[GRANT_OBJECT] = UUIDPGetDatum(&grant->object),
		[GRANT_PATTERN] = pattern_datum(grant),
		[GRANT_ID] = UUIDPGetDatum(&id),
		[GRANT_PRIVILEGE] = CStringGetTextDatum(right_name(grant->right)),
		[GRANT_ROLE] = ObjectIdGetDatum(grant->role),
		[GRANT_DELEGATED] = BoolGetDatum(grant->is_delegated)};
	bool nulls[GRANT_COLUMNS] = {[GRANT_ROLE] = grant->is_public};

	uuid_generate_ordered(&id);
	table_add_row(TABLE_GRANTS, values, nulls);
}

/*
 * Returns what it has deleted.  Callers have no lock in common, so it waits for
 * whoever is deleting a row, and then looks again: that one may have moved it.
 */
static List *
delete_selected(Selection selection)
{
	List *deleted = NIL;
	bool is_done = !tables_are_updated();

	while (!is_done)
	{
		TM_FailureData failure;
		TableScan scan;
		Grant *grant;

		is_done = true;
		scan_for(&scan, RowExclusiveLock, selection);
		while ((grant = next_grant(&scan, selection)) != NULL)
			if (table_tuple_delete(scan.relation, &scan.tuple->t_self,
								   GetCurrentCommandId(true), scan.snapshot,
								   InvalidSnapshot, true, &failure,
								   false) == TM_Ok)
				deleted = lappend(deleted, grant);
			else
				is_done = false;
	}
	if (deleted != NIL)
		announce_change();
	return deleted;
}

void
grant_add(const Grant *grant)
{
	Grant merged = *grant;
	ListCell *cell;

	foreach(cell,
			delete_selected((Selection){&grant->object, .same_as = grant}))
		merged.is_delegated &= ((Grant *) lfirst(cell))->is_delegated;
	insert(&merged);
	announce_change();
}

bool
grant_delete(const Grant *grant)
{
	return delete_selected((Selection){&grant->object, .same_as = grant}) !=
		   NIL;
}

void
grants_move(const pg_uuid_t *from, const pg_uuid_t *to)
{
	ListCell *cell;

	foreach(cell, delete_selected((Selection){from}))
	{
		Grant *grant = lfirst(cell);

		grant->object = *to;
		insert(grant);
	}
}

void
grants_delete_on(const pg_uuid_t *object)
{
	(void) delete_selected((Selection){object});
}

void
grants_delete_of_role(Oid role)
{
	Assert(OidIsValid(role));
	(void) delete_selected((Selection){.role = role});
}

/* The system cache may not yet know a role that committed with its grant. */
static bool
role_exists(Oid role, Snapshot snapshot)
{
	Relation roles = table_open(AuthIdRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	bool exists;

	ScanKeyInit(&key, Anum_pg_authid_oid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(role));
	scan = systable_beginscan(roles, AuthIdOidIndexId, true, snapshot, 1, &key);
	exists = systable_getnext(scan) != NULL;
	systable_endscan(scan);
	table_close(roles, AccessShareLock);
	return exists;
}

void
grants_prune(void)
{
	TableScan scan;

	if (!tables_are_updated())
		return;
	scan_for(&scan, RowExclusiveLock, (Selection){0});
	while (scan_next(&scan))
		if (!scan.nulls[GRANT_ROLE] &&
			!role_exists(DatumGetObjectId(scan.values[GRANT_ROLE]),
						 scan.snapshot))
			(void) scan_try_delete(&scan);
	scan_end(&scan);
}
