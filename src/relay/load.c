/*-------------------------------------------------------------------------
 *
 * load.c
 *	  The journal rows that one delivery carries.
 *
 * A row's parts stay in the table until the sender gets to them, so a load
 * takes little memory whatever the size of its transactions.  Likewise, those
 * of a load that is being staged stay in the temporary file of its session.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>

#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "relay/durability.h"
#include "relay/load.h"
#include "relay/turn.h"
#include "settings.h"
#include "store/record.h"

/* A load is full once it has reached either of these. */
#define FULL_ROWS 10000
#define FULL_BYTES (8 * 1024 * 1024)

/*
 * Recovery aborts a transaction that is left open, so its TTL matters only
 * while the database is down; for that long, it holds up its topics' readers.
 */
#define BASE_TTL_MS 60000
#define SLOWEST_BYTES_PER_MS 1000
#define SLOWEST_MESSAGES_PER_MS 2

Load *
load_create(void)
{
	MemoryContext memory = AllocSetContextCreate(
		TopMemoryContext, "pg_pulsar load", ALLOCSET_DEFAULT_SIZES);
	Load *load = MemoryContextAllocZero(memory, sizeof(Load));

	load->memory = memory;
	return load;
}

void
load_add_row(Load *load, const TableScan *scan, const JournalRow *row)
{
	MemoryContext caller = MemoryContextSwitchTo(load->memory);
	JournalRow *copy = palloc(sizeof(JournalRow));
	ListCell *cell;

	*copy = *row;
	copy->topics = NIL;
	foreach(cell, row->topics)
		copy->topics = lappend(copy->topics, pstrdup(lfirst(cell)));
	journal_get_acks(scan, copy);
	journal_get_sends(scan, copy);

	load->rows = lappend(load->rows, copy);
	load->n_messages += row->n_messages;
	load->n_bytes += row->n_bytes;
	MemoryContextSwitchTo(caller);

	durability_flush(HeapTupleHeaderGetXmin(scan->tuple->t_data));
}

bool
load_is_full(const Load *load)
{
	return list_length(load->rows) >= FULL_ROWS || load->n_bytes >= FULL_BYTES;
}

void
load_seal(Load *load)
{
	ListCell *cell;

	load->ids = MemoryContextAlloc(load->memory,
								   sizeof(pg_uuid_t) * list_length(load->rows));
	foreach(cell, load->rows)
		load->ids[foreach_current_index(cell)] =
			((JournalRow *) lfirst(cell))->id;
	load->durable_at = durability_target();
}

void
draft_put(ByteBuffer *buffer, const Draft *draft)
{
	ListCell *cell;

	/* These come first, so that they are aligned. */
	buffer_put_u64(buffer, draft->n_parts);
	buffer_put(buffer, draft->part_ends, sizeof(int64) * draft->n_parts);
	buffer_put_sized(buffer, bytes_from_string(draft->spill_path));
	buffer_put_u64(buffer, draft->n_messages);
	buffer_put_sized(buffer, draft->acks);
	buffer_put_sized(buffer, draft->sends);
	foreach(cell, draft->topics)
		buffer_put_sized(buffer, bytes_from_string(lfirst(cell)));
}

static char *
take_string(ByteReader *reader)
{
	Bytes string = reader_sized(reader);

	return pnstrdup((const char *) string.data, string.len);
}

Load *
load_from_draft(const pg_uuid_t *id, Bytes draft)
{
	Load *load = load_create();
	MemoryContext caller = MemoryContextSwitchTo(load->memory);
	JournalRow *row = palloc0(sizeof(JournalRow));
	ByteReader reader = {
		{memcpy(palloc(draft.len), draft.data, draft.len), draft.len}};
	char *spill_path;

	row->id = *id;
	row->format = JOURNAL_FORMAT;
	row->n_parts = (int32) reader_u64(&reader);
	load->part_ends =
		(const int64 *) reader_take(&reader, sizeof(int64) * row->n_parts).data;
	spill_path = take_string(&reader);
	row->n_messages = (int64) reader_u64(&reader);
	row->acks = reader_sized(&reader);
	row->sends = reader_sized(&reader);
	while (reader.rest.len > 0)
		row->topics = lappend(row->topics, take_string(&reader));

	load->is_uncommitted = true;
	load->rows = list_make1(row);
	load->ids = &row->id;
	load->n_messages = row->n_messages;
	load->n_bytes = draft.len;
	if (row->n_parts > 0)
	{
		load->n_bytes += load->part_ends[row->n_parts - 1];
		load->spill = PathNameOpenFile(spill_path, O_RDONLY | PG_BINARY);
	}
	MemoryContextSwitchTo(caller);
	return load;
}

/*
 * A session that has stopped waiting may be overwriting its file.  But then it
 * has given up its ticket, and whatever we stage is aborted.
 */
static Bytes
read_spilled_part(const Load *load, int32 part)
{
	int64 start = part > 0 ? load->part_ends[part - 1] : 0;
	int len = load->part_ends[part] - start;
	char *data = palloc(len);

	if (load->spill <= 0 ||
		FileRead(load->spill, data, len, start, WAIT_EVENT_BUFFILE_READ) != len)
		return (Bytes){0};
	return (Bytes){(uint8_t *) data, len};
}

bool
load_read_part(const Load *load, const JournalRow *row, int32 part,
			   Bytes *sends)
{
	MemoryContext caller = CurrentMemoryContext;

	if (load->is_uncommitted)
	{
		*sends = read_spilled_part(load, part);
		return true;
	}
	if (!turn_begin_xact() || !tables_exist())
		return false;
	MemoryContextSwitchTo(caller);
	*sends = journal_read_part(row, part);
	return true;
}

void
load_close_spill(Load *load)
{
	if (load->spill > 0)
		FileClose(load->spill);
	load->spill = 0;
}

Bytes
load_ids(const Load *load)
{
	return (Bytes){load->ids->data,
				   sizeof(pg_uuid_t) * list_length(load->rows)};
}

uint64
load_least_ttl_ms(void)
{
	return Max(BASE_TTL_MS, 6 * pulsar_broker_timeout_ms);
}

uint64
load_ttl_ms(const Load *load)
{
	return load_least_ttl_ms() + load->n_bytes / SLOWEST_BYTES_PER_MS +
		   load->n_messages / SLOWEST_MESSAGES_PER_MS;
}

void
load_free(Load *load)
{
	load_close_spill(load);
	MemoryContextDelete(load->memory);
}
