/*-------------------------------------------------------------------------
 *
 * database.c
 *	  A model of the databases: a journal, and what a relay settles in it.
 *
 * Settlements become durable only when the relay asks for that, so a crash or
 * a failover can take back many more of them than it would in PostgreSQL.
 *
 *-------------------------------------------------------------------------
 */
#include "simulation/database.h"

static int n_rows;
static int n_drafts;
static uint64_t topics_of_rows[MAX_ROWS + MAX_DRAFTS];
static int tickets[MAX_ROWS];

void
database_reset(void)
{
	n_rows = n_drafts = 0;
}

Database
database_create(void)
{
	static const Settled nothing;

	return (Database){
		.writer = {.installation = {1}, .epoch = 1, .system = 1, .timeline = 1},
		.settled = &nothing,
		.durable = &nothing};
}

static uint64_t
draw_topics(void)
{
	return draw() % 3 == 0 ? draw_between(1, BIT(N_DATA_TOPICS) - 1)
						   : BIT(draw() % N_DATA_TOPICS);
}

static void
commit(Database *database, uint64_t topics, int ticket)
{
	if (n_rows == MAX_ROWS)
		return;
	topics_of_rows[n_rows] = topics;
	tickets[n_rows] = ticket;
	trace("row %d commits, for the set of topics %#x, with ticket %d", n_rows,
		  (unsigned) topics, ticket);
	database->committed |= BIT(n_rows++);
}

void
database_commit_row(Database *database)
{
	commit(database, draw_topics(), 0);
}

int
database_begin_draft(void)
{
	if (n_drafts == MAX_DRAFTS)
		return NO_ROW;
	topics_of_rows[MAX_ROWS + n_drafts] = draw_topics();
	return MAX_ROWS + n_drafts++;
}

void
database_commit_draft(Database *database, int draft, bool is_changed)
{
	commit(database, row_topics(draft), is_changed ? 0 : draft);
}

int
row_of_message(int label)
{
	for (int row = 0; row < n_rows; row++)
	{
		if (row == label || (label >= MAX_ROWS && tickets[row] == label))
			return row;
	}
	return NO_ROW;
}

int
row_ticket(int row)
{
	return tickets[row];
}

uint64_t
row_topics(int row)
{
	return topics_of_rows[row];
}

uint64_t
rows_topics(RowSet rows)
{
	uint64_t topics = 0;

	for (; rows != 0; rows &= rows - 1)
		topics |= row_topics(__builtin_ctzll(rows));
	return topics;
}

Bytes
rows_to_ids(RowSet rows)
{
	size_t len = (size_t) __builtin_popcountll(rows) * ID_SIZE;
	uint8_t *ids = world_alloc0(len);

	for (size_t offset = 0; rows != 0; rows &= rows - 1, offset += ID_SIZE)
		ids[offset] = __builtin_ctzll(rows);
	return (Bytes){ids, len};
}

RowSet
rows_from_ids(Bytes ids)
{
	RowSet rows = 0;

	for (size_t offset = 0; offset < ids.len; offset += ID_SIZE)
		rows |= BIT(ids.data[offset]);
	return rows;
}

RowSet
database_deliverable(const Database *database, uint64_t refusing_topics)
{
	RowSet deliverable = 0;

	for (RowSet rows = database->committed & ~(database->settled->delivered |
											   database->settled->in_doubt);
		 rows != 0; rows &= rows - 1)
	{
		int row = __builtin_ctzll(rows);

		if (row_topics(row) & refusing_topics)
			refusing_topics |= row_topics(row);
		else
			deliverable |= BIT(row);
	}
	return deliverable;
}

Settled *
database_settle(Database *database)
{
	Settled *settled = world_alloc0(sizeof(Settled));

	*settled = *database->settled;
	settled->before = database->settled;
	database->settled = settled;
	return settled;
}

void
database_flush(Database *database)
{
	database->durable = database->settled;
}

void
database_crash(Database *database)
{
	while (database->settled != database->durable && draw() % 3 != 0)
		database->settled = database->settled->before;
	database_flush(database);
}

Database
database_promote_standby(const Database *primary)
{
	Database standby = *primary;

	database_crash(&standby);
	standby.writer.timeline++;
	return standby;
}

Database
database_take_over(const Database *dump)
{
	Database copy = *dump;

	copy.writer.epoch++;
	copy.writer.system++;
	copy.writer.timeline = 1;
	database_flush(&copy);
	return copy;
}
