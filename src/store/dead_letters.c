/*-------------------------------------------------------------------------
 *
 * dead_letters.c
 *	  Messages that have used up their attempts.
 *
 * A dead letter is stored in the transaction that claims its message, so to the
 * inbox and the broker it is acknowledged.  To be received again it therefore
 * needs a new id.  That has a position which no broker reaches, so the inbox's
 * floor never passes it.
 *
 * Such an id is good only while its letter is redriven or parked.  The relay
 * deletes that row and the claim together, and a session looks for the row only
 * after it has claimed.  It therefore meets the old claim, or misses the row.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapam.h"
#include "utils/builtins.h"

#include "convert.h"
#include "store/dead_letters.h"
#include "store/parked.h"
#include "store/record.h"

enum
{
	LETTER_SUBSCRIPTION,
	LETTER_ID,
	LETTER_FAILED_AT,
	LETTER_ATTEMPTS,
	LETTER_REDRIVEN,
	LETTER_FORMAT,
	LETTER_ERROR,
	LETTER_SCHEMA_VERSION,
	LETTER_RECORD
};

/* In the place of JOURNAL_FORMAT: a record that holds no more than a key. */
#define UNREADABLE_FORMAT (-1)

static ByteBuffer scratch;

void
dead_letter_scan_for(TableScan *scan, LOCKMODE mode,
					 const pg_uuid_t *subscription, const char *id)
{
	dead_letters_scan(scan, mode, subscription);
	scan_where(scan, LETTER_ID, BTEqualStrategyNumber, F_TEXTEQ,
			   CStringGetTextDatum(id));
}

static void
scan_letter(TableScan *scan, LOCKMODE mode, const MessageId *id)
{
	char text[MESSAGE_ID_TEXT_SIZE];

	message_id_format(id, text);
	dead_letter_scan_for(scan, mode, (const pg_uuid_t *) id->subscription,
						 text);
}

static bool
has_row(const MessageId *id, bool is_redriven)
{
	TableScan scan;
	bool found;

	scan_letter(&scan, AccessShareLock, id);
	found = scan_next(&scan) &&
			DatumGetBool(scan.values[LETTER_REDRIVEN]) == is_redriven;
	scan_end(&scan);
	return found;
}

bool
dead_letter_exists(const MessageId *id)
{
	return has_row(id, false);
}

/* In this order, since it may be parked between the two. */
bool
dead_letter_is_offered(const MessageId *id)
{
	return has_row(id, true) || parked_exists(id);
}

void
dead_letter_delete_redriven(const MessageId *id)
{
	TableScan scan;

	scan_letter(&scan, RowExclusiveLock, id);
	if (scan_next(&scan) && DatumGetBool(scan.values[LETTER_REDRIVEN]))
		simple_heap_delete(scan.relation, &scan.tuple->t_self);
	scan_end(&scan);
}

void
dead_letter_add(const DeadLetter *letter)
{
	ByteBuffer record = {0};
	char id[MESSAGE_ID_TEXT_SIZE];
	TableScan scan;

	record_put(&record, 0, &letter->message);
	message_id_format(&letter->id, id);

	/* One that was redriven and has failed again still has its row. */
	scan_letter(&scan, RowExclusiveLock, &letter->id);
	scan_upsert(
		&scan,
		(Datum[]){
			[LETTER_SUBSCRIPTION] = PointerGetDatum(letter->id.subscription),
			[LETTER_ID] = CStringGetTextDatum(id),
			[LETTER_FAILED_AT] = TimestampTzGetDatum(letter->failed_at),
			[LETTER_ATTEMPTS] = Int32GetDatum(letter->attempts),
			[LETTER_REDRIVEN] = BoolGetDatum(letter->is_redriven),
			[LETTER_FORMAT] = Int16GetDatum(
				letter->is_unreadable ? UNREADABLE_FORMAT : JOURNAL_FORMAT),
			[LETTER_ERROR] = CStringGetTextDatum(letter->error),
			[LETTER_SCHEMA_VERSION] =
				varlena_from_bytes(letter->schema_version),
			[LETTER_RECORD] = varlena_from_bytes(buffer_bytes(&record)),
		},
		NULL);
	buffer_free(&record);
}

void
dead_letters_scan(TableScan *scan, LOCKMODE mode, const pg_uuid_t *subscription)
{
	scan_prepare(scan, TABLE_DEAD_LETTERS, VIEW_LATEST, mode);
	scan_where_uuid(scan, LETTER_SUBSCRIPTION, subscription);
}

void
dead_letters_scan_redriven(TableScan *scan, const pg_uuid_t *subscription,
						   const char *after)
{
	MessageId id = {.position = {REDRIVEN_LEDGER},
					.partition = NOT_PARTITIONED};
	char lowest[MESSAGE_ID_TEXT_SIZE];

	/* Their ids differ only from the entry on, and ':' follows the digits. */
	memcpy(id.subscription, subscription, UUID_LEN);
	message_id_format(&id, lowest);
	lowest[strlen(lowest) - strlen("0:0:0")] = '\0';

	dead_letters_scan(scan, AccessShareLock, subscription);
	scan_where(scan, LETTER_ID, BTGreaterStrategyNumber, F_TEXT_GT,
			   CStringGetTextDatum(after[0] != '\0' ? after : lowest));
	scan_where(scan, LETTER_ID, BTLessStrategyNumber, F_TEXT_LT,
			   CStringGetTextDatum(psprintf("%s:", lowest)));
}

char *
dead_letter_stored_id(const TableScan *scan)
{
	return TextDatumGetCString(scan->values[LETTER_ID]);
}

bool
dead_letter_get_header(const TableScan *scan, DeadLetter *letter)
{
	letter->failed_at = DatumGetTimestampTz(scan->values[LETTER_FAILED_AT]);
	letter->attempts = DatumGetInt32(scan->values[LETTER_ATTEMPTS]);
	letter->is_redriven = DatumGetBool(scan->values[LETTER_REDRIVEN]);
	letter->is_unreadable =
		DatumGetInt16(scan->values[LETTER_FORMAT]) == UNREADABLE_FORMAT;
	return message_id_parse(bytes_of_varlena(scan->values[LETTER_ID]),
							&letter->id);
}

bool
dead_letter_get_contents(const TableScan *scan, DeadLetter *letter)
{
	int16 format = DatumGetInt16(scan->values[LETTER_FORMAT]);
	ByteReader record = {bytes_of_varlena(scan->values[LETTER_RECORD]),
						 format != JOURNAL_FORMAT &&
							 format != UNREADABLE_FORMAT};
	uint32 no_topic;

	letter->error = TextDatumGetCString(scan->values[LETTER_ERROR]);
	letter->schema_version =
		bytes_of_varlena(scan->values[LETTER_SCHEMA_VERSION]);
	return record_take(&record, &no_topic, &letter->message, &scratch);
}

void
dead_letter_require(const TableScan *scan, bool is_intact)
{
	if (!is_intact)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("dead letter \"%s\" cannot be read",
							   dead_letter_stored_id(scan))));
}

/* Replace the current row with one under the letter's id. */
static bool
rekey(TableScan *scan, const DeadLetter *letter)
{
	char id[MESSAGE_ID_TEXT_SIZE];

	if (!scan_try_delete(scan))
		return false;
	message_id_format(&letter->id, id);
	scan->values[LETTER_SUBSCRIPTION] =
		PointerGetDatum(letter->id.subscription);
	scan->values[LETTER_ID] = CStringGetTextDatum(id);
	scan->values[LETTER_REDRIVEN] = BoolGetDatum(letter->is_redriven);
	table_add_row(TABLE_DEAD_LETTERS, scan->values, NULL);
	return true;
}

bool
dead_letter_redrive(TableScan *scan, DeadLetter *letter)
{
	uint64 random;

	random_bytes(&random, sizeof(random));
	letter->id.batch_index = message_id_match(&letter->id);
	letter->id.position = (Position){REDRIVEN_LEDGER, random >> 1};
	letter->id.partition = NOT_PARTITIONED;
	letter->is_redriven = true;
	return rekey(scan, letter);
}

bool
dead_letter_drop(TableScan *scan)
{
	return !DatumGetBool(scan->values[LETTER_REDRIVEN]) &&
		   scan_try_delete(scan);
}

/* One that was redriven stays so, and is received again with the replay. */
void
dead_letters_move(const pg_uuid_t *from, const pg_uuid_t *to)
{
	TableScan scan;
	DeadLetter letter;

	dead_letters_scan(&scan, RowExclusiveLock, from);
	while (scan_next(&scan))
	{
		dead_letter_require(&scan, dead_letter_get_header(&scan, &letter));
		memcpy(letter.id.subscription, to->data, UUID_LEN);
		(void) rekey(&scan, &letter);
	}
	scan_end(&scan);
}
