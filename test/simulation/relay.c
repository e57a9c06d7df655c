/*-------------------------------------------------------------------------
 *
 * relay.c
 *	  The simulation's driver of the state machine.
 *
 * It follows the extension's driver.c, and is called by the same journal loop;
 * see host.c.
 *
 *-------------------------------------------------------------------------
 */
#include <inttypes.h>

#include "simulation/excuses.h"
#include "simulation/plants.h"
#include "simulation/totals.h"
#include "simulation/verdict.h"

static const char *const action_names[N_ACTION_KINDS] = {
	[ACTION_CONNECT] = "connect",
	[ACTION_ACQUIRE_WITNESS_TOPIC] = "claim the witness topic",
	[ACTION_OPEN_PRODUCERS] = "open producers",
	[ACTION_NEW_TXN] = "begin",
	[ACTION_REGISTER] = "register",
	[ACTION_WRITE_INTENT] = "write the intent",
	[ACTION_WRITE_WITNESS] = "write the witness",
	[ACTION_SEND_MESSAGES] = "send the load",
	[ACTION_WRITE_RECEIPTS] = "write the receipts",
	[ACTION_COMMIT] = "commit",
	[ACTION_WRITE_MARKERS] = "write markers",
	[ACTION_READ_BACK] = "read back",
	[ACTION_BEGIN_REPAIR] = "begin a repair",
	[ACTION_REOPEN_PRODUCERS] = "reopen producers",
	[ACTION_ABORT] = "abort",
	[ACTION_CHECK_OPEN] = "check that it is open",
	[ACTION_WRITE_CHECKPOINT] = "write a checkpoint",
	[ACTION_SEND_BARRIERS] = "send barriers",
	[ACTION_SEND_TAGGED] = "send the load with tags",
	[ACTION_READ_TAGS] = "read tags",
	[ACTION_REVIEW_ROWS] = "review rows",
	[ACTION_DISCONNECT] = "disconnect",
	[ACTION_READ] = "read",
	[ACTION_STOP_READING] = "stop reading",
	[ACTION_SET_TIMER] = "set the timer",
	[ACTION_STAGED] = "report a stage",
	[ACTION_GIVE_UP] = "give up",
	[ACTION_DELIVERED] = "delete rows",
	[ACTION_IN_DOUBT] = "doubt",
	[ACTION_ASSUMED] = "assume",
	[ACTION_RECOVERED] = "report the recovery",
	[ACTION_SETTLED] = "report the settling",
	[ACTION_SUPERSEDED] = "give way",
};

static const char *const event_names[] = {
	[EVENT_START] = "start",		 [EVENT_STOP] = "stop",
	[EVENT_CLOSE] = "close",		 [EVENT_DELIVER] = "load",
	[EVENT_STAGE] = "stage",		 [EVENT_UNSTAGE] = "unstage",
	[EVENT_TIMER] = "timer",		 [EVENT_RECORD] = "record",
	[EVENT_DONE] = "done",			 [EVENT_BUSY] = "busy",
	[EVENT_REFUSED] = "refused",	 [EVENT_ALREADY_ENDED] = "already ended",
	[EVENT_NO_ANSWER] = "no answer", [EVENT_UNVERIFIED] = "unverified",
	[EVENT_FAILED] = "failed",
};

Load *
relay_add_load(Process *process, Load load)
{
	Load **link = &process->loads;

	totals[TOTAL_SIDE_BY_SIDE] += machine_is_sending(&process->machine);
	while (*link != NULL)
		link = &(*link)->next;
	*link = world_alloc0(sizeof(Load));
	**link = load;
	return *link;
}

Load *
relay_find_load(const Process *process, uint64_t delivery)
{
	Load *load = process->loads;

	while (load != NULL && load->delivery != delivery)
		load = load->next;
	return load;
}

static void
remove_load(Process *process, const Load *load)
{
	Load **link = &process->loads;

	while (*link != load)
		link = &(*link)->next;
	*link = load->next;
	if (load->draft != 0)
		host_end_stage(load->delivery);
}

static void
give_up_load(Process *process, const Load *load)
{
	remove_load(process, load);
	if (load->draft == 0)
		host_give_up(load->delivery);
}

static void
end_stage(Process *process, const Load *load, bool succeeded)
{
	sessions_note_staged(process, load->draft, succeeded);
	remove_load(process, load);
}

static void
note_delivered(Process *process, const Action *action)
{
	const Load *load = relay_find_load(process, action->delivery);

	if (action->delivery == NO_DELIVERY)
	{
		host_found_delivered(action->ids, action->bookmark);
		return;
	}
	host_delivered(action->delivery, action->bookmark);
	if (process->machine.is_direct)
		totals[TOTAL_DIRECT] += __builtin_popcountll(load->rows);
	remove_load(process, load);
}

static void
doubt(Process *process, const Action *action)
{
	RowSet rows = database_journal(&process->relay->database) &
				  (action->ids.data != NULL ? rows_from_ids(action->ids)
											: host_inherited_rows());

	rows = rows_with_messages(rows);
	if (action->is_gap)
		verdict_check_gap(process->recovering_from);
	else if (process->machine.phase == PHASE_SETTLING)
		excuses_check_direct_doubt(process, rows);
	else
		excuses_check_doubt(process);
	totals[TOTAL_IN_DOUBT] += __builtin_popcountll(rows);
	verdict_note_doubt(rows);
	host_in_doubt(action->ids, action->is_gap);
}

static void
review_rows(Process *process, const Action *action)
{
	const Database *database = &process->relay->database;
	RowSet inherited = host_inherited_rows();

	host_give_up_next();
	for_each_bit(row, database_journal(database) &
						  (rows_from_ids(action->ids) |
						   (action->with_inherited ? inherited : 0)))
		settling_review_row(
			&process->machine,
			&(ReviewedRow){.id = (uint8_t[ID_SIZE]){row},
						   .n_messages = row_contents(row)->n_messages,
						   .topics = topics_to_parent_names(row_topics(row)),
						   .is_inherited = inherited & BIT(row),
						   .is_in_doubt =
							   database->settled->unverified & BIT(row)});
	excuses_note_review(process);
	relay_post_done(process, action->kind);
}

static void
begin_repair(Process *process, const Action *action)
{
	const Database *database = &process->relay->database;
	uint64_t topics = topics_from_names(action->record.items);
	Load *load;

	if (process->repair_is_refused)
	{
		actions_post(process,
					 (Event){.kind = EVENT_REFUSED, .action = action->kind});
		return;
	}

	load = relay_add_load(
		process,
		(Load){.delivery = host_new_delivery_id(),
			   .keyless_topic = receipts_keyless_topic(action->record.receipts),
			   .spared_topics = ~topics});
	for_each_bit(row, rows_from_ids(action->ids) & database_journal(database) &
						  ~database->settled->unverified)
		load->rows |= row_topics(row) & topics ? BIT(row) : 0;
	totals[load->rows != 0 ? TOTAL_REPAIRS : TOTAL_WITNESS_REPAIRS]++;
	actions_post(process, (Event){.kind = EVENT_DONE,
								  .action = action->kind,
								  .delivery = load->delivery,
								  .ttl_ms = LOAD_TTL_MS});
}

static void
disconnect(Process *process)
{
	actions_disconnect(process);
	while (process->loads != NULL)
		remove_load(process, process->loads);
	host_give_up_all(machine_has_unknown_outcome(&process->machine));
	process->timer_at = NEVER;
}

static void
perform(Process *process, const Action *action)
{
	Database *database = &process->relay->database;

	switch (action->kind)
	{
		case ACTION_SET_TIMER:
			process->timer_at = world.now + action->delay_ms;
			break;
		case ACTION_DISCONNECT:
			disconnect(process);
			break;
		case ACTION_STAGED:
			end_stage(process, relay_find_load(process, action->delivery),
					  true);
			break;
		case ACTION_GIVE_UP:
			totals[TOTAL_ABORTED_ALONE]++;
			give_up_load(process, relay_find_load(process, action->delivery));
			break;
		case ACTION_DELIVERED:
			note_delivered(process, action);
			break;
		case ACTION_IN_DOUBT:
			doubt(process, action);
			break;
		case ACTION_REVIEW_ROWS:
			review_rows(process, action);
			break;
		case ACTION_BEGIN_REPAIR:
			begin_repair(process, action);
			break;
		case ACTION_ASSUMED:
			excuses_note_assumption(action->record.txn);
			break;
		case ACTION_RECOVERED:
			process->repair_is_refused = false;
			process->relay->has_recovered = true;
			host_recovered();
			break;
		case ACTION_SETTLED:
			host_settled();
			break;
		case ACTION_SUPERSEDED:
			database_settle(database)->is_superseded = true;
			database_flush(database);
			break;
		case ACTION_CONNECT:
			totals[TOTAL_BORROWED_COORDINATORS] +=
				process->machine.needs_coordinator;
			process->recovering_from = process->machine.bookmark;
			actions_perform(process, action);
			break;
		default:
			actions_perform(process, action);
			break;
	}
}

static bool
take(Queue *queue, Event *event)
{
	if (queue->first == NULL)
		return false;
	*event = queue->first->event;
	queue->first = queue->first->next;
	return true;
}

static bool
make_event(Event *event, EventKind kind)
{
	*event = (Event){.kind = kind};
	return true;
}

static bool
next_event(Process *process, bool may_run, Event *event)
{
	Machine *machine = &process->machine;

	if (sessions_next_unwanted(process, event))
		return true;

	if (machine->phase == PHASE_STOPPED)
		return may_run && make_event(event, EVENT_START);
	if (!may_run && machine_may_close(machine))
		return make_event(event, EVENT_CLOSE);
	if (!may_run && machine_may_stop(machine) &&
		(!machine_is_running(machine) ||
		 (!host_is_acknowledging() && pins_release_all(process))))
		return make_event(event, EVENT_STOP);

	actions_poll(process);
	if (take(&process->actions.events, event) ||
		take(&process->actions.records, event))
		return true;

	if (!host_is_due(process->timer_at))
		return false;
	process->timer_at = NEVER;
	return make_event(event, EVENT_TIMER);
}

static void
perform_actions(Process *process)
{
	Machine *machine = &process->machine;
	const Action *next;

	for (; (next = machine_next_action(machine)) != NULL;
		 machine_action_done(machine))
	{
		Action action = *next;
		const Load *load = relay_find_load(process, action.delivery);

		trace("relay %d acts: %s (txn %" PRIu64 ", set of rows %#" PRIx64 ")",
			  process->relay->number, action_names[action.kind],
			  action.record.txn.serial,
			  load ? load->rows : rows_from_ids(action.ids));
		if (plants_let_action_pass(process, &action))
			perform(process, &action);
	}
}

static void
handle(Process *process, const Event *event)
{
	Machine *machine = &process->machine;

	trace("relay %d hears: %s (txn %" PRIu64 ", kind of record %d)",
		  process->relay->number, event_names[event->kind],
		  event->record.txn.serial, event->record.kind);
	process->n_refusals += event->kind == EVENT_REFUSED;

	machine->now_ms = world.now;
	machine->writes_receipts = world.is_updated;
	machine->wants_direct = process->relay->database.settled->is_direct;
	machine_handle(machine, event);
	perform_actions(process);
}

static int
first_row_of_failed_topics(const Load *load)
{
	for_each_bit(row, load->rows)
		if (row_topics(row) & load->publisher.failed_topics)
			return row;
	return NO_ROW;
}

/* Returns true if the topics of some load have answered. */
static bool
handle_topics_answer(Process *process)
{
	Event event;
	const Load *load = actions_poll_topics(process, &event);

	if (load == NULL)
		return false;
	if (plants_let_event_pass(process, &event))
		handle(process, &event);
	if (relay_find_load(process, event.delivery) == NULL)
		return true;

	if (event.kind == EVENT_REFUSED && load->draft != 0)
		end_stage(process, load, false);
	else if (event.kind == EVENT_REFUSED)
		give_up_load(process, load);
	else if (event.kind == EVENT_FAILED && !load->publisher.message_is_refused)
		relay_note_refusal(process, load, first_row_of_failed_topics(load));
	return true;
}

void
driver_create(Process *process, Fencing *fencing, Bookmark bookmark)
{
	process->fencing = fencing;
	machine_init(&process->machine, fencing, bookmark, draw());
	process->machine.timeout_ms = PATIENCE_MS;
	pins_init(process);
}

void
driver_destroy(Process *process)
{
	disconnect(process);
	machine_free(&process->machine);
}

DriverStatus
driver_step(Process *process, bool may_run)
{
	Event event;

	if (next_event(process, may_run, &event))
	{
		if (plants_let_event_pass(process, &event))
			handle(process, &event);
		return DRIVER_PROGRESSED;
	}
	if (process->machine.phase == PHASE_STOPPED)
		return DRIVER_STOPPED;
	if ((may_run || !machine_may_stop(&process->machine)) &&
		handle_topics_answer(process))
		return DRIVER_PROGRESSED;
	if (process->machine.phase != PHASE_IDLE || !may_run ||
		(is_planted(PLANT_ONE_AT_A_TIME) && process->loads != NULL))
		return DRIVER_WAITING;
	if (host_is_up_to_date())
		pins_advance(process);
	return DRIVER_READY;
}

void
driver_deliver(Process *process, uint64_t delivery, Bytes ids, uint64_t ticket)
{
	const Load *load =
		relay_add_load(process, (Load){.delivery = delivery,
									   .rows = rows_from_ids(ids),
									   .keyless_topic = draw_between(1, 2)});

	verdict_check_delivery(&process->relay->database, load->rows);
	totals[TOTAL_STAGED] += driver_is_staged(process, ticket);
	handle(process, &(Event){.kind = EVENT_DELIVER,
							 .delivery = delivery,
							 .items = ids,
							 .ttl_ms = LOAD_TTL_MS,
							 .ticket = ticket});
}

bool
driver_takes_rows(const Process *process, uint64_t delivery)
{
	return machine_takes_rows(&process->machine, delivery) &&
		   (!process->machine.is_direct || host_awaits_rows(delivery));
}

bool
driver_add_row(Process *process, uint64_t delivery, int row)
{
	Load *load = relay_find_load(process, delivery);
	Machine *machine = &process->machine;

	if (!publisher_add_row(process, load, row))
		return false;
	trace("relay %d lets row %d join", process->relay->number, row);
	verdict_check_delivery(&process->relay->database, BIT(row));
	totals[machine->is_direct ? TOTAL_JOINED_DIRECT : TOTAL_JOINED_TXN]++;
	if (!is_planted(PLANT_JOINING_UNRECORDED))
		machine_add_row(machine, delivery, (uint8_t[ID_SIZE]){row},
						topics_to_names(load->publisher.topics));
	return true;
}

bool
driver_stage(Process *process)
{
	Event event;

	if (process->machine.is_direct || !sessions_next_stage(process, &event))
		return false;
	handle(process, &event);
	return true;
}

bool
driver_is_staged(const Process *process, uint64_t ticket)
{
	return machine_find_stage(&process->machine, ticket) != NULL;
}

/* The journal loop knows nothing of stages and repairs. */
void
relay_note_refusal(Process *process, const Load *load, int row)
{
	if (load->draft == 0 && !process->machine.recovery.is_running)
		host_refused(load->delivery, row);
}

static void
advance(void *arg)
{
	Process *process = arg;
	uint64_t next = process->frozen_until;

	if (!process->is_alive || world.now < process->wake_at)
		return;
	if (world.now >= process->frozen_until)
		next = host_advance(process->host);
	process->wake_at = NEVER;
	if (next != NEVER)
		relay_wake(process, next - world.now);
}

/* Each iteration says when the next is needed, so only the earliest counts. */
void
relay_wake(Process *process, uint64_t delay_ms)
{
	if (process->wake_at <= world.now + delay_ms)
		return;
	process->wake_at = world.now + delay_ms;
	world_after(delay_ms, advance, process);
}

void
relay_commit_row(Relay *relay)
{
	if (relay->process == NULL)
		return;
	if (world.has_subscription)
		relay->received |= host_receive(relay->process->host);
	database_commit_row(&relay->database, relay->received);
	host_note_commit(relay->process->host);
	relay_wake(relay->process, 0);
}

void
relay_post(Process *process, Queue *queue, Event event)
{
	QueuedEvent *queued = arena_alloc(&world.arena, sizeof(QueuedEvent));

	queued->next = NULL;
	queued->event = event;
	*(queue->first ? &queue->last->next : &queue->first) = queued;
	queue->last = queued;
	relay_wake(process, 0);
}

void
relay_post_done(Process *process, ActionKind action)
{
	relay_post(process, &process->actions.events,
			   (Event){.kind = EVENT_DONE, .action = action});
}

bool
relay_will_fence(const Database *database)
{
	return database->writer.epoch > 1 &&
		   database->settled->epoch < database->writer.epoch;
}

void
relay_start(void *arg)
{
	Relay *relay = arg;
	Process *process;

	if (relay->is_retired)
		return;
	process = relay->process = world_alloc0(sizeof(Process));
	process->relay = relay;
	process->is_alive = true;
	process->timer_at = process->wake_at = NEVER;
	process->host = host_create(process, &relay->database);
	relay_wake(process, 0);
}

void
relay_kill(Relay *relay)
{
	if (relay->process == NULL)
		return;
	host_destroy(relay->process->host);
	relay->process->is_alive = false;
	relay->process = NULL;
}
