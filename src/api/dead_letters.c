/*-------------------------------------------------------------------------
 *
 * dead_letters.c
 *	  The view pulsar.dead_letters, redrive and drop_dead_letters.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/arguments.h"
#include "api/rows.h"
#include "ipc/relays.h"
#include "store/dead_letters.h"
#include "store/matches.h"
#include "xact/flags.h"

static void
add_letter(Rows *rows, const SubscriptionDef *def, const TableScan *scan,
		   DeadLetter *letter, bool with_contents)
{
	char id[MESSAGE_ID_TEXT_SIZE];
	Origin origin;

	row_begin(rows);
	origin = origin_read(def, &letter->id);
	dead_letter_require(scan, dead_letter_get_contents(scan, letter));
	if (!with_contents)
		letter->message = (Message){.event_time = letter->message.event_time};
	message_id_format(&letter->id, id);

	row_add_cstring(rows, def->name);
	row_add_cstring(rows, id);
	row_add_utf8(rows, origin.topic);
	row_add_utf8(rows, letter->message.key);
	row_add_bytes(rows, letter->message.payload);
	row_add_properties(rows, &letter->message);
	row_add_utf8(rows, letter->message.ordering_key);
	row_add_time(rows, letter->id.publish_time);
	row_add_time(rows, letter->message.event_time);
	row_add(rows, Int32GetDatum(letter->attempts), false);
	row_add(rows, TimestampTzGetDatum(letter->failed_at), false);
	row_add_cstring(rows, with_contents ? letter->error : NULL);
	row_add_schema_version(rows, letter->schema_version);
	row_add_partition(rows, origin.partition);
	row_end(rows);
}

/* The view of 0.1.0 asks for all of a subscription's, and the later one by id.
 */
PG_FUNCTION_INFO_V1(pg_pulsar_list_dead_letters);
Datum
pg_pulsar_list_dead_letters(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	DeadLetter letter;
	TableScan scan;
	Rows rows;
	bool is_owner;

	rows_begin(&rows, fcinfo);
	if (!visible_subscription_argument(fcinfo, 0, &def, &is_owner))
		return (Datum) 0;

	if (PG_NARGS() > 1)
		dead_letter_scan_for(&scan, AccessShareLock, &def.id,
							 text_argument(fcinfo, 1, "id"));
	else
		dead_letters_scan(&scan, AccessShareLock, &def.id);
	while (scan_next(&scan))
	{
		dead_letter_require(&scan, dead_letter_get_header(&scan, &letter));
		if (!letter.is_redriven)
			add_letter(&rows, &def, &scan, &letter, is_owner);
	}
	scan_end(&scan);
	return (Datum) 0;
}

/* Scan the letter that the second argument names, or else all. */
static void
scan_for_change(FunctionCallInfo fcinfo, bool wants_all, TableScan *scan,
				SubscriptionDef *def)
{
	MessageId wanted;
	char id[MESSAGE_ID_TEXT_SIZE];

	lock_subscription_argument(fcinfo, 0, def);
	if (wants_all)
	{
		dead_letters_scan(scan, RowExclusiveLock, &def->id);
		return;
	}
	parse_message_id(PG_GETARG_DATUM(1), PG_ARGISNULL(1), &wanted);
	message_id_format(&wanted, id);
	dead_letter_scan_for(scan, RowExclusiveLock, &def->id, id);
}

PG_FUNCTION_INFO_V1(pg_pulsar_redrive);
Datum
pg_pulsar_redrive(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	DeadLetter letter;
	TableScan scan;
	int64 n_redriven = 0;
	int64 n_unreadable = 0;

	require_writable("redrive()");
	scan_for_change(fcinfo, PG_ARGISNULL(1), &scan, &def);
	while (scan_next(&scan))
	{
		/* A message without its payload would pass for a tombstone. */
		dead_letter_require(&scan, dead_letter_get_header(&scan, &letter));
		if (letter.is_unreadable)
			n_unreadable++;
		else if (!letter.is_redriven)
			n_redriven += dead_letter_redrive(&scan, &letter);
	}
	scan_end(&scan);

	if (n_unreadable > 0)
		ereport(
			PG_ARGISNULL(1) ? WARNING : ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg_plural(
				 "%lld dead letter cannot be redriven, since its message could not be read",
				 "%lld dead letters cannot be redriven, since their messages could not be read",
				 n_unreadable, (long long) n_unreadable),
			 errhint("Delete such letters with pulsar.drop_dead_letters().")));
	xact_post_at_commit(NEWS_CATALOG);
	PG_RETURN_INT64(n_redriven);
}

/* Unlike in redrive(), a null id is an error, lest a slip delete them all. */
PG_FUNCTION_INFO_V1(pg_pulsar_drop_dead_letters);
Datum
pg_pulsar_drop_dead_letters(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	TableScan scan;
	int64 n_dropped = 0;

	require_writable("drop_dead_letters()");
	scan_for_change(fcinfo, PG_NARGS() == 1, &scan, &def);
	while (scan_next(&scan))
	{
		CHECK_FOR_INTERRUPTS();
		n_dropped += dead_letter_drop(&scan);
	}
	scan_end(&scan);
	PG_RETURN_INT64(n_dropped);
}
