/*-------------------------------------------------------------------------
 *
 * host.c
 *	  Running the extension's journal loop, with the simulation's driver.
 *
 * This stands in for the relay's main loop and its shared memory.  The tables
 * are in store.c, the subscription in receiving.c, and PostgreSQL's own
 * functions in postgres.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"

#include "backoff.h"
#include "convert.h"
#include "ipc/relays.h"
#include "ipc/reports.h"
#include "relay/loop/loop.h"
#include "relay/send/journal_loop.h"
#include "settings.h"
#include "simulation/planted.h"
#include "simulation/receiving.h"
#include "simulation/store.h"

#define FIRST_BACKOFF_MS 100

struct Host
{
	struct Process *process;
	Database *database;
	JournalLoop *journal;
	Receiving receiving;
	ServerSlot slot;
	bool has_new_rows;
	bool is_paused;
	uint32 news;
	List *stages; /* Deliveries */
};

TimestampTz loop_time;
bool waiters_need_answers;
int pulsar_broker_timeout_ms = PATIENCE_MS;
int pulsar_max_linger_ms;
int pulsar_max_message_size_kb;

static Host *running;
static TimestampTz next_iteration;

/* The loop reads its server's epoch only when it is created. */
static Server server;

static void
enter(Host *host)
{
	running = host;
	loop_time = MS_TO_USECS(world.now);
	next_iteration = DT_NOEND;
}

Database *
host_database(void)
{
	return running->database;
}

/* The delivery method. */

static void *
create(JournalLoop *journal, Bookmark bookmark)
{
	driver_create(running->process, &journal->fencing, bookmark);
	return running->process;
}

static void
destroy(void *state)
{
	driver_destroy(state);
}

static MethodStatus
step(void *state, bool may_run)
{
	static const MethodStatus statuses[] = {[DRIVER_STOPPED] = METHOD_STOPPED,
											[DRIVER_PROGRESSED] =
												METHOD_PROGRESSED,
											[DRIVER_WAITING] = METHOD_WAITING,
											[DRIVER_READY] = METHOD_READY};

	return statuses[driver_step(state, may_run)];
}

static void
deliver(void *state, Delivery *delivery)
{
	driver_deliver(state, delivery->id, commit_group_ids(delivery->group),
				   commit_group_ticket(delivery->group));
}

static bool
takes_rows(const void *state, const Delivery *delivery)
{
	return driver_takes_rows(state, delivery->id);
}

static bool
add_row(void *state, Delivery *delivery, const JournalRow *row)
{
	return driver_add_row(state, delivery->id, row->id.data[0]);
}

static bool
stage_before(void *state, Delivery *next)
{
	return driver_stage(state);
}

static bool
is_staged(const void *state, uint64 ticket)
{
	return driver_is_staged(state, ticket);
}

static const DeliveryMethod method = {.create = create,
									  .destroy = destroy,
									  .step = step,
									  .deliver = deliver,
									  .takes_rows = takes_rows,
									  .add_row = add_row,
									  .stage_before = stage_before,
									  .is_staged = is_staged};

Host *
host_create(struct Process *process, Database *database)
{
	Host *host = world_alloc0(sizeof(Host));

	host->process = host->receiving.process = process;
	host->database = database;
	pulsar_max_linger_ms = world.lingers ? 50 : 0;
	enter(host);
	memcpy(server.id.data, database->writer.installation, ID_SIZE);
	server.epoch = database->writer.epoch;
#if PG_VERSION_NUM < 150000
	ThisTimeLineID = database->writer.timeline;
#endif
	host->journal = journal_loop_create(&server, &host->receiving.subscriptions,
										&host->slot, &method);
	return host;
}

void
host_destroy(Host *host)
{
	enter(host);
	journal_loop_destroy(host->journal);
	receiving_start_over(&host->receiving);
}

static bool
is_running(const Host *host)
{
	return !host->is_paused && !host->database->settled->is_superseded;
}

/* This follows the extension's relay_server_advance(). */
static void
advance_subscription(Host *host)
{
	if (!is_running(host))
		receiving_pause(&host->receiving);
	else if (host->journal->fencing.is_active)
		receiving_advance(&host->receiving);
	else
		receiving_start_over(&host->receiving);
}

uint64_t
host_advance(Host *host)
{
	enter(host);
	journal_loop_take_news(host->journal, host->news);
	if ((host->news & NEWS_RETRY_OR_DISCARD) &&
		host->receiving.subscription != NULL &&
		!is_planted(PLANT_DISCARD_UNCHECKED))
		host->receiving.subscription->must_recheck_inbox = true;
	host->news = 0;
	journal_loop_advance(host->journal, is_running(host));
	if (world.has_subscription)
		advance_subscription(host);
	return next_iteration == DT_NOEND ? NEVER
									  : (uint64_t) next_iteration / 1000;
}

void
host_note_commit(Host *host)
{
	host->has_new_rows = true;
}

MessageSet
host_receive(Host *host)
{
	enter(host);
	return receiving_take(&host->receiving);
}

void
host_note_retry_or_discard(Host *host)
{
	host->news |= NEWS_RETRY_OR_DISCARD;
}

void
host_reconnect(Host *host)
{
	enter(host);
	receiving_start_over(&host->receiving);
	journal_loop_reconnect(host->journal);
}

void
host_pause(Host *host)
{
	host->is_paused = true;
}

int
host_count_blocked(const Host *host)
{
	return list_length(host->journal->scanner.blocked.xacts);
}

int
host_row_limit(const Host *host)
{
	return host->journal->scanner.row_limit;
}

bool
host_forbids_discard(const Host *host, int row)
{
	return in_flight_range(&host->slot.in_flight, ORDER_NUMBER(row)) != NULL &&
		   !host->slot.in_flight.outcome_unknown;
}

bool
host_is_due(uint64_t time)
{
	return time != NEVER && loop_is_due(MS_TO_USECS(time));
}

RowSet
host_inherited_rows(void)
{
	return rows_below(running->journal->inherited_below);
}

bool
host_awaits_rows(uint64_t delivery)
{
	return journal_loop_find(running->journal, delivery)->awaits_rows;
}

void
host_give_up(uint64_t delivery)
{
	journal_loop_give_up(running->journal,
						 journal_loop_find(running->journal, delivery));
}

void
host_give_up_next(void)
{
	if (running->journal->next != NULL)
		journal_loop_give_up(running->journal, running->journal->next);
}

void
host_give_up_all(bool outcome_is_unknown)
{
	journal_loop_give_up_all(running->journal, outcome_is_unknown);
}

void
host_refused(uint64_t delivery, int row)
{
	static Refusal refusal;
	const Delivery *refused = journal_loop_find(running->journal, delivery);
	ListCell *cell;

	refusal.row = NULL;
	foreach(cell, refused->group->rows)
		if (((JournalRow *) lfirst(cell))->order_number == ORDER_NUMBER(row))
			refusal.row = lfirst(cell);
	journal_loop_refused(running->journal, refused, lappend(NIL, &refusal));
}

void
host_delivered(uint64_t delivery, Bookmark bookmark)
{
	journal_loop_delivered(running->journal,
						   journal_loop_find(running->journal, delivery),
						   bookmark);
}

bool
host_is_acknowledging(void)
{
	return running->journal->acknowledging.deliveries != NIL;
}

bool
host_is_up_to_date(void)
{
	return journal_loop_is_up_to_date(running->journal);
}

uint64_t
host_new_delivery_id(void)
{
	return delivery_create(commit_group_create())->id;
}

/* This and the next follow the extension's stage_requests.c. */
uint64_t
host_begin_stage(int draft)
{
	JournalLoop *journal = running->journal;
	JournalRow *row = palloc0(sizeof(JournalRow));
	CommitGroup *group = commit_group_create();
	Delivery *delivery = delivery_create(group);

	row->topics = store_topic_names(row_topics(draft));
	if (topic_order_is_in_use(&journal->scanner.order, row,
							  journal->next ? journal->next->group : NULL))
		return NO_DELIVERY;
	host_give_up_next();
	group->is_uncommitted = true;
	group->rows = lappend(NIL, row);
	scanner_add_stage(&journal->scanner, group);
	running->stages = lappend(running->stages, delivery);
	return delivery->id;
}

void
host_end_stage(uint64_t delivery)
{
	ListCell *cell;

	foreach(cell, running->stages)
		if (((Delivery *) lfirst(cell))->id == delivery)
			scanner_give_up(&running->journal->scanner,
							((Delivery *) lfirst(cell))->group);
}

void
host_found_delivered(Bytes ids, Bookmark bookmark)
{
	(void) journal_loop_found_delivered(running->journal, ids, bookmark);
}

void
host_in_doubt(Bytes ids, bool is_gap)
{
	(void) journal_loop_in_doubt(running->journal, ids, is_gap);
}

void
host_recovered(void)
{
	journal_loop_recovered(running->journal);
}

void
host_settled(void)
{
	journal_loop_settled(running->journal);
}

/* In place of relay/loop/. */

bool
loop_is_due(TimestampTz time)
{
	if (time > loop_time)
		next_iteration = Min(next_iteration, time);
	return time <= loop_time;
}

void
loop_run_again(void)
{
	next_iteration = loop_time;
}

TimestampTz
loop_wake_in_ms(int64 ms)
{
	next_iteration = Min(next_iteration, loop_time + MS_TO_USECS(ms));
	return loop_time + MS_TO_USECS(ms);
}

TimestampTz
loop_back_off(int *delay_ms, int limit_ms)
{
	*delay_ms = backoff_next(*delay_ms, FIRST_BACKOFF_MS, limit_ms);
	return loop_wake_in_ms(backoff_jitter(*delay_ms, draw()));
}

bool
loop_begin_server_xact(Oid oid)
{
	return true;
}

bool
loop_begin_xact(void)
{
	return true;
}

/* In place of ipc/. */

void
server_slot_set_backlog(ServerSlot *slot, BacklogSize size)
{
}

void
server_slot_set_in_flight(ServerSlot *slot, const InFlight *in_flight)
{
	slot->in_flight = *in_flight;
}

bool
server_slot_has_new_rows(ServerSlot *slot)
{
	return running->has_new_rows;
}

void
server_slot_take_new_rows(ServerSlot *slot)
{
	running->has_new_rows = false;
}

/* In place of errors.c: no text is ever read. */

void
failure_set(Failure *failure, int sqlstate, const char *format, ...)
{
	failure->sqlstate = sqlstate;
}

void
failure_reword(Failure *failure, const char *format, ...)
{
}

void
failure_set_detail(Failure *failure, const char *format, ...)
{
}

void
failure_set_hint(Failure *failure, const char *hint)
{
}

void
failure_report(int elevel, const Failure *failure)
{
}
