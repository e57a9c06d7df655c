/*-------------------------------------------------------------------------
 *
 * load.c
 *	  The journal rows that one delivery carries.
 *
 * A row's parts stay in the table until the sender gets to them, so a load
 * takes little memory whatever the size of its transactions.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "relay/durability.h"
#include "relay/load.h"
#include "settings.h"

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

Bytes
load_ids(const Load *load)
{
	return (Bytes){load->ids->data,
				   sizeof(pg_uuid_t) * list_length(load->rows)};
}

uint64
load_ttl_ms(const Load *load)
{
	return Max(BASE_TTL_MS, 6 * pulsar_broker_timeout_ms) +
		   load->n_bytes / SLOWEST_BYTES_PER_MS +
		   load->n_messages / SLOWEST_MESSAGES_PER_MS;
}

void
load_free(Load *load)
{
	MemoryContextDelete(load->memory);
}
