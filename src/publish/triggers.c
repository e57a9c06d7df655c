/*-------------------------------------------------------------------------
 *
 * triggers.c
 *	  The triggers of a published table.
 *
 * They are ordinary triggers, so a dump has them.  They do nothing unless the
 * table has a publication.  Partitions inherit the row trigger, but each needs
 * one of its own for TRUNCATE.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "utils/lsyscache.h"

#include "publish/triggers.h"
#include "store/table_keys.h"
#include "store/tables.h"

#define TRIGGER_MISSING '\0'
#define TRIGGER_REPLACED '?'

/* A table or one of its partitions. */
typedef struct Member
{
	char *name; /* as SQL */
	char kind;
	bool is_permanent;
	char row_trigger; /* how it is enabled */
	char truncate_trigger;
} Member;

static bool is_running_ddl;

bool
triggers_are_changing(void)
{
	return is_running_ddl;
}

static void
run_ddl(const char *sql)
{
	is_running_ddl = true;
	PG_TRY();
	{
		if (SPI_connect() != SPI_OK_CONNECT ||
			SPI_execute(sql, false, 0) != SPI_OK_UTILITY)
			elog(ERROR, "could not run \"%s\"", sql);
		(void) SPI_finish();
	}
	PG_FINALLY();
	{
		is_running_ddl = false;
	}
	PG_END_TRY();
}

bool
trigger_is_ours(const Trigger *trigger)
{
	if (trigger->tgqual != NULL || trigger->tgnattr != 0 ||
		trigger->tgdeferrable)
		return false;
	if (trigger->tgtype == (TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_TRUNCATE))
		return strcmp(trigger->tgname, TRUNCATE_TRIGGER) == 0;
	return trigger->tgtype == (TRIGGER_TYPE_ROW | TRIGGER_TYPE_INSERT |
							   TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE) &&
		   strcmp(trigger->tgname, ROW_TRIGGER) == 0;
}

/* CREATE OR REPLACE TRIGGER may have made it into something else. */
static char
trigger_mode(Relation table, const char *name)
{
	for (int i = 0; table->trigdesc != NULL && i < table->trigdesc->numtriggers;
		 i++)
	{
		/* A lookup may rebuild the descriptor. */
		Trigger trigger = table->trigdesc->triggers[i];

		if (strcmp(trigger.tgname, name) != 0)
			continue;
		if (!trigger_is_ours(&trigger) ||
			get_func_namespace(trigger.tgfoid) !=
				get_namespace_oid(SCHEMA_NAME, true) ||
			strcmp(get_func_name(trigger.tgfoid), "publish_event") != 0)
			return TRIGGER_REPLACED;
		return trigger.tgenabled;
	}
	return TRIGGER_MISSING;
}

static Member
describe(Oid oid)
{
	Relation table = table_open(oid, AccessShareLock);
	Member member = {table_in_sql(table, false), table->rd_rel->relkind,
					 table->rd_rel->relpersistence == RELPERSISTENCE_PERMANENT,
					 trigger_mode(table, ROW_TRIGGER),
					 trigger_mode(table, TRUNCATE_TRIGGER)};

	table_close(table, NoLock);
	return member;
}

static void
complete(Oid table, bool enables)
{
	ListCell *cell;

	foreach(cell, table_with_partitions(table, AccessShareLock))
	{
		Member member = describe(lfirst_oid(cell));

		if (member.kind == RELKIND_FOREIGN_TABLE)
			continue;
		if (member.truncate_trigger == TRIGGER_MISSING)
			run_ddl(psprintf(
				"CREATE TRIGGER " TRUNCATE_TRIGGER " BEFORE TRUNCATE ON %s"
				" FOR EACH STATEMENT EXECUTE FUNCTION pulsar.publish_event()",
				member.name));
		if (member.truncate_trigger != TRIGGER_FIRES_ALWAYS &&
			(enables || member.truncate_trigger != TRIGGER_DISABLED))
			run_ddl(psprintf(
				"ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER " TRUNCATE_TRIGGER,
				member.name));
		if (member.row_trigger != TRIGGER_FIRES_ALWAYS &&
			member.row_trigger != TRIGGER_MISSING &&
			(enables || member.row_trigger != TRIGGER_DISABLED))
			run_ddl(psprintf(
				"ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER " ROW_TRIGGER,
				member.name));
	}
}

void
triggers_complete(Oid table)
{
	complete(table, false);
}

void
triggers_create(Oid table)
{
	Member member = describe(table);

	if (member.row_trigger == TRIGGER_MISSING)
		run_ddl(
			psprintf("CREATE TRIGGER " ROW_TRIGGER
					 " AFTER INSERT OR UPDATE OR DELETE ON %s"
					 " FOR EACH ROW EXECUTE FUNCTION pulsar.publish_event()",
					 member.name));
	complete(table, true);
}

void
triggers_drop(Oid table)
{
	ListCell *cell;

	foreach(cell, table_with_partitions(table, AccessShareLock))
	{
		Member member = describe(lfirst_oid(cell));

		if (member.row_trigger != TRIGGER_MISSING)
			run_ddl(
				psprintf("DROP TRIGGER " ROW_TRIGGER " ON %s", member.name));
		if (member.truncate_trigger != TRIGGER_MISSING)
			run_ddl(psprintf("DROP TRIGGER " TRUNCATE_TRIGGER " ON %s",
							 member.name));
	}
}

const char *
triggers_problem(Oid table)
{
	ListCell *cell;

	foreach(cell, table_with_partitions(table, AccessShareLock))
	{
		Member member = describe(lfirst_oid(cell));

		if (member.kind == RELKIND_FOREIGN_TABLE)
			return psprintf("partition %s is a foreign table", member.name);
		if (!member.is_permanent)
			return psprintf(
				"%s is not logged, so a crash would empty it unseen",
				member.name);
		if (member.row_trigger == TRIGGER_MISSING ||
			member.row_trigger == TRIGGER_DISABLED ||
			member.truncate_trigger == TRIGGER_DISABLED)
			return psprintf(
				"a trigger of pg_pulsar on %s is dropped or disabled",
				member.name);
		if (member.row_trigger == TRIGGER_REPLACED ||
			member.truncate_trigger == TRIGGER_REPLACED)
			return psprintf(
				"a trigger of pg_pulsar on %s has been replaced, and must be dropped",
				member.name);
	}
	return NULL;
}
