/*-------------------------------------------------------------------------
 *
 * picker.c
 *	  Choosing which of a server's journal rows go next.
 *
 * Rows go in the order of their numbers, as one snapshot shows them.  A row
 * with a lower number may still commit later, but then nobody who has
 * committed so far can have depended on it.
 *
 * A transaction that a topic refuses, or that is in doubt, is an "obstacle".
 * It puts a hold on each of its topics.  A later row that uses a held topic
 * waits, and holds its own topics in turn; all other rows flow.  An obstacle
 * is retried alone, with growing pauses.  When one goes away, the holds are
 * worked out anew.
 *
 * Scans start at a floor, so as to pass neither the dead rows of past
 * deliveries nor the waiting ones.  The floor never passes a row that is yet
 * to be loaded, nor a number that some transaction may yet commit.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "convert.h"
#include "ipc/order.h"
#include "relay/picker.h"
#include "relay/turn.h"
#include "settings.h"
#include "store/holds.h"
#include "wire/address.h"

#define LONGEST_RETRY_MS 15000
#define DISCARD_POLL_MS 100
#define UNCOMMITTED_POLL_MS 1000
#define UNBATCHED_MS (5 * 60 * 1000)

typedef struct Obstacle
{
	JournalRow row; /* header and topics */
	Failure failure;
	bool unbatched;
	bool is_public;	  /* a passing fault is not called "blocked" at once */
	bool is_on_trial; /* someone has asked for a retry, which is yet to come */
	TimestampTz since;
	TimestampTz retry_at;
	int retry_delay_ms;
} Obstacle;

typedef struct HeldTopic
{
	char topic[TOPIC_NAME_SIZE];
	int64 since;
	Obstacle *obstacle;
} HeldTopic;

struct Picker
{
	MemoryContext memory;
	pg_uuid_t server;
	const Machine *machine;
	int64 floor;
	TimestampTz scan_at; /* DT_NOEND if there is no reason to */

	List *obstacles;
	HTAB *holds;
	bool holds_changed;
	bool just_retried;

	/* For narrowing down which message a topic refuses. */
	TimestampTz unbatched_until;
	int row_limit;
};

Picker *
picker_create(const pg_uuid_t *server, const Machine *machine)
{
	MemoryContext memory = AllocSetContextCreate(
		TopMemoryContext, "pg_pulsar picker", ALLOCSET_SMALL_SIZES);
	Picker *picker = MemoryContextAllocZero(memory, sizeof(Picker));
	HASHCTL control = {.keysize = TOPIC_NAME_SIZE,
					   .entrysize = sizeof(HeldTopic),
					   .hcxt = memory};

	picker->memory = memory;
	picker->server = *server;
	picker->machine = machine;
	picker->holds = hash_create("pg_pulsar holds", 16, &control,
								HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	picker->holds_changed = true; /* an earlier relay may have left some */
	picker->row_limit = PG_INT32_MAX;
	return picker;
}

void
picker_destroy(Picker *picker)
{
	MemoryContextDelete(picker->memory);
}

void
picker_wake(Picker *picker)
{
	picker->scan_at = 0;
}

static void
hold_topics(Picker *picker, const JournalRow *row, Obstacle *obstacle)
{
	ListCell *cell;

	foreach(cell, row->topics)
	{
		bool found;
		HeldTopic *held =
			hash_search(picker->holds, lfirst(cell), HASH_ENTER, &found);

		if (found && held->since <= row->order_number)
			continue;
		held->since = row->order_number;
		held->obstacle = obstacle;
		picker->holds_changed = true;
	}
}

/* The earliest of the holds on a row's topics, if it is that early. */
static HeldTopic *
hold_on(const Picker *picker, const JournalRow *row, int64 latest)
{
	HeldTopic *earliest = NULL;
	ListCell *cell;

	if (picker->obstacles == NIL)
		return NULL;
	foreach(cell, row->topics)
	{
		HeldTopic *held =
			hash_search(picker->holds, lfirst(cell), HASH_FIND, NULL);

		if (held != NULL && held->since <= latest &&
			(earliest == NULL || held->since < earliest->since))
			earliest = held;
	}
	return earliest;
}

static void
rederive_holds(Picker *picker)
{
	HASH_SEQ_STATUS scan;
	HeldTopic *held;
	ListCell *cell;

	hash_seq_init(&scan, picker->holds);
	while ((held = hash_seq_search(&scan)) != NULL)
	{
		(void) hash_search(picker->holds, held->topic, HASH_REMOVE, NULL);
		picker->holds_changed = true;
	}
	foreach(cell, picker->obstacles)
		hold_topics(picker, &((Obstacle *) lfirst(cell))->row, lfirst(cell));
	picker->floor = 0;
	picker_wake(picker);
}

static void
remove_obstacle(Picker *picker, Obstacle *obstacle)
{
	picker->obstacles = list_delete_ptr(picker->obstacles, obstacle);
	list_free_deep(obstacle->row.topics);
	pfree(obstacle);
	rederive_holds(picker);
}

void
picker_start_over(Picker *picker, bool retry_now)
{
	ListCell *cell;

	foreach(cell, picker->obstacles)
	{
		Obstacle *obstacle = lfirst(cell);

		obstacle->is_on_trial |= retry_now;
		if (retry_now)
			obstacle->retry_at = 0;
	}
	rederive_holds(picker);
}

bool
picker_holds_are_current(const Picker *picker)
{
	ListCell *cell;

	foreach(cell, picker->obstacles)
		if (((Obstacle *) lfirst(cell))->is_on_trial)
			return false;
	return !picker->holds_changed;
}

static void
retry_at(Obstacle *obstacle, TimestampTz time)
{
	obstacle->retry_at = time;
	waiters_need_answers |= obstacle->is_on_trial;
	obstacle->is_on_trial = false;
}

static void
put_off_retry(Obstacle *obstacle)
{
	retry_at(obstacle,
			 turn_back_off(&obstacle->retry_delay_ms, LONGEST_RETRY_MS));
}

static Obstacle *
find_obstacle(const Picker *picker, const JournalRow *row)
{
	ListCell *cell;

	foreach(cell, picker->obstacles)
		if (uuid_equal(&((Obstacle *) lfirst(cell))->row.id, &row->id))
			return lfirst(cell);
	return NULL;
}

static Obstacle *
add_obstacle(Picker *picker, const JournalRow *row)
{
	MemoryContext caller = MemoryContextSwitchTo(picker->memory);
	Obstacle *obstacle = palloc0(sizeof(Obstacle));
	ListCell *cell;

	obstacle->row = (JournalRow){.server = row->server,
								 .order_number = row->order_number,
								 .id = row->id};
	foreach(cell, row->topics)
		obstacle->row.topics =
			lappend(obstacle->row.topics, pstrdup(lfirst(cell)));
	obstacle->since = turn_time;
	picker->obstacles = lappend(picker->obstacles, obstacle);
	MemoryContextSwitchTo(caller);

	hold_topics(picker, row, obstacle);
	return obstacle;
}

static Obstacle *
obstruct(Picker *picker, const JournalRow *row, const Failure *failure)
{
	Obstacle *obstacle = find_obstacle(picker, row);
	bool was_public = obstacle != NULL && obstacle->is_public;
	char id[UUID_TEXT_SIZE];

	if (obstacle == NULL)
		obstacle = add_obstacle(picker, row);
	obstacle->is_public |=
		!failure->transient ||
		turn_time > obstacle->since + MS_TO_USECS(pulsar_broker_timeout_ms);
	put_off_retry(obstacle);
	picker->holds_changed |=
		obstacle->is_public && (!was_public || strcmp(obstacle->failure.message,
													  failure->message) != 0);
	obstacle->failure = *failure;

	if (obstacle->is_public && !was_public)
		ereport(LOG, (errmsg("pg_pulsar cannot deliver transaction %s: %s",
							 uuid_format(&row->id, id), failure->message),
					  failure->detail[0] ? errdetail("%s", failure->detail) : 0,
					  errhint("See pulsar.backlog.")));
	return obstacle;
}

static bool
obstruct_if_in_doubt(Picker *picker, const JournalRow *row)
{
	Failure failure;

	if (!doubt_exists(row))
		return false;
	doubt_describe(row, &failure);
	(void) obstruct(picker, row, &failure);
	return true;
}

void
picker_refused(Picker *picker, const Load *load, const Refusal *refusal)
{
	const JournalRow *culprit = refusal->row;
	int n_rows = list_length(load->rows);

	picker_wake(picker);
	if (culprit == NULL && load->unbatched && n_rows == 1)
		culprit = linitial(load->rows);

	/* It waits behind a row that has just been refused too. */
	if (culprit != NULL &&
		hold_on(picker, culprit, culprit->order_number - 1) != NULL)
		return;

	/* A topic's size limit applies to a whole batch, so first try without. */
	if (culprit != NULL)
		obstruct(picker, culprit, &refusal->failure)->unbatched =
			load->unbatched;
	else if (!load->unbatched)
		picker->unbatched_until = turn_time + MS_TO_USECS(UNBATCHED_MS);
	else
		picker->row_limit = n_rows / 2;
}

void
picker_delivered(Picker *picker, const Load *load)
{
	Obstacle *obstacle = find_obstacle(picker, linitial(load->rows));

	if (obstacle != NULL)
		remove_obstacle(picker, obstacle);
	if (picker->row_limit < PG_INT32_MAX / 2)
		picker->row_limit *= 2;
	picker_wake(picker);
}

/* Returns false if the row has to wait. */
static bool
may_go(Picker *picker, const TableScan *scan, JournalRow *row, bool any_doubts)
{
	HeldTopic *held;

	journal_get_topics(scan, row);
	held = hold_on(picker, row, row->order_number);

	/* Only a damaged row can be an obstacle and have no topic to hold it by. */
	if (row->topics == NIL && find_obstacle(picker, row) != NULL)
		return false;
	if (held != NULL)
		hold_topics(picker, row, held->obstacle);
	return held == NULL && !(any_doubts && obstruct_if_in_doubt(picker, row));
}

/*
 * Fill the load, and raise the floor.  Returns the number below which no
 * committed row is free to go.
 */
static int64
scan_journal(Picker *picker, Load *load, bool *saw_rows)
{
	int64 floor = order_number_horizon();
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	MemoryContext row_memory = AllocSetContextCreate(
		CurrentMemoryContext, "pg_pulsar row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = CurrentMemoryContext;
	bool any_doubts = doubts_exist();
	int64 first_free = PG_INT64_MAX;
	bool stop = false;
	TableScan scan;

	/* A dirty scan, since prepared transactions show nowhere else. */
	picker->scan_at = DT_NOEND;
	journal_scan_in_order(&scan, VIEW_DIRTY, &picker->server, picker->floor);
	while (!stop && scan_next(&scan))
	{
		bool being_discarded = TransactionIdIsValid(scan.dirty.xmax);
		JournalRow row;

		*saw_rows = true;
		MemoryContextSwitchTo(row_memory);
		journal_get_header(&scan, &row);
		if (!scan_row_is_visible(&scan, snapshot))
		{
			/* Logical replication commits a prepared row without a word. */
			picker->scan_at = turn_time_plus_ms(UNCOMMITTED_POLL_MS);
			floor = Min(floor, row.order_number);
		}
		else if (may_go(picker, &scan, &row, any_doubts))
		{
			/* A staged row has a Pulsar transaction to itself. */
			bool is_staged =
				machine_find_stage(picker->machine, row.ticket) != NULL;

			first_free = Min(first_free, row.order_number);
			if (being_discarded)
				picker->scan_at = turn_time_plus_ms(DISCARD_POLL_MS);
			else if (!is_staged || load->rows == NIL)
				load_add_row(load, &scan, &row);
			stop = being_discarded || is_staged || load_is_full(load) ||
				   list_length(load->rows) >= picker->row_limit;
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_memory);
	}
	scan_end(&scan);
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(row_memory);

	picker->floor = Min(floor, first_free);
	return first_free;
}

/* One that is due, and has no undelivered row before it on any topic. */
static Obstacle *
obstacle_to_retry(Picker *picker, int64 first_free)
{
	ListCell *cell;

	foreach(cell, picker->obstacles)
	{
		Obstacle *obstacle = lfirst(cell);

		if (obstacle->retry_at > turn_time)
			continue;
		if (obstacle->row.order_number < first_free &&
			hold_on(picker, &obstacle->row, obstacle->row.order_number - 1) ==
				NULL)
			return obstacle;
		put_off_retry(obstacle);
	}
	return NULL;
}

static void
load_obstacle(Picker *picker, Obstacle *obstacle, Load *load)
{
	TableScan scan;
	JournalRow row = {0};

	journal_scan_in_order(&scan, VIEW_DIRTY, &picker->server,
						  obstacle->row.order_number);
	if (scan_next(&scan))
		journal_get_header(&scan, &row);
	if (!uuid_equal(&row.id, &obstacle->row.id))
		remove_obstacle(picker, obstacle);
	else if (TransactionIdIsValid(scan.dirty.xmax))
		retry_at(obstacle, turn_time_plus_ms(DISCARD_POLL_MS));
	else if (!obstruct_if_in_doubt(picker, &obstacle->row))
	{
		journal_get_topics(&scan, &row);
		load_add_row(load, &scan, &row);
		load->unbatched = obstacle->unbatched;
	}
	scan_end(&scan);
}

static void
publish_holds(Picker *picker)
{
	HASH_SEQ_STATUS scan;
	HeldTopic *held;

	holds_clear(&picker->server);
	hash_seq_init(&scan, picker->holds);
	while ((held = hash_seq_search(&scan)) != NULL)
		if (held->obstacle->is_public)
			holds_add(&picker->server,
					  &(Hold){held->topic, held->since, held->obstacle->row.id,
							  &held->obstacle->failure});
	picker->holds_changed = false;
	waiters_need_answers = true;
}

bool
picker_has_work(Picker *picker)
{
	bool has_work = turn_is_due(picker->scan_at) || picker->holds_changed;
	ListCell *cell;

	foreach(cell, picker->obstacles)
		has_work |= turn_is_due(((Obstacle *) lfirst(cell))->retry_at);
	return has_work;
}

Load *
picker_next_load(Picker *picker, bool *journal_is_empty)
{
	Load *load = load_create();
	bool saw_rows = false;
	int64 first_free = scan_journal(picker, load, &saw_rows);
	Obstacle *obstacle = NULL;

	/* However many obstacles are due, they get only every other turn. */
	if (load->rows == NIL || !picker->just_retried)
		obstacle = obstacle_to_retry(picker, first_free);
	picker->just_retried = obstacle != NULL;

	*journal_is_empty = !saw_rows && picker->obstacles == NIL;
	if (obstacle != NULL)
	{
		load_free(load);
		load = load_create();
		load_obstacle(picker, obstacle, load);
		picker_wake(picker);
	}
	if (picker->holds_changed)
		publish_holds(picker);

	if (load->rows == NIL)
	{
		load_free(load);
		return NULL;
	}
	load->unbatched |= turn_time < picker->unbatched_until;
	load_seal(load);
	return load;
}

const Failure *
picker_first_obstacle(const Picker *picker)
{
	ListCell *cell;

	foreach(cell, picker->obstacles)
		if (((Obstacle *) lfirst(cell))->is_public)
			return &((Obstacle *) lfirst(cell))->failure;
	return NULL;
}
