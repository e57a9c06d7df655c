/*-------------------------------------------------------------------------
 *
 * driver.c
 *	  The delivery method that the state machine decides for, in both modes.
 *
 * This drives the state machine of machine/.  It turns the journal loop's
 * deliveries, the sessions' stages and the broker's answers into events.  The
 * machine's requests go to the broker through actions.c, and its outcomes go
 * back to the journal loop.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "ipc/reports.h"
#include "relay/direct/row_review.h"
#include "relay/driver/driver.h"
#include "relay/driver/stage_requests.h"
#include "relay/events/witness_retention.h"
#include "relay/loop/broker_errors.h"
#include "relay/loop/loop.h"
#include "relay/loop/wal_wait.h"
#include "relay/send/journal_update.h"
#include "relay/send/pin_removal.h"
#include "relay/txn/pending_acks.h"
#include "relay/txn/txn_acks.h"
#include "settings.h"

#define STUCK_CHECK_MS 30000

/* Every topic waits for a repair, so even a transient refusal must not last. */
#define MAX_REPAIR_REFUSALS 12

/*
 * Recovery aborts a txn that is left open, so its TTL matters only while the
 * database is down.  For that long, it blocks its topics' readers.
 */
#define BASE_TTL_MS 60000
#define SLOWEST_BYTES_PER_MS 1000
#define SLOWEST_MESSAGES_PER_MS 2

/* A throttled group gets this many times what it should need, up to an hour. */
#define THROTTLED_TTL_FACTOR 3
#define LONGEST_THROTTLED_TTL_MS (3600 * 1000)

/* A step that lasts this long is reported. */
#define STALL_MS 2000

typedef struct Driver
{
	JournalLoop *journal;
	Machine machine;
	TimestampTz timer;
	TimestampTz phase_began_at;
	bool is_locked_out; /* its next action has had to wait for the database */
	Actions actions;
	StageRequests stages;
	Delivery *repair;	   /* or NULL */
	int n_repair_refusals; /* in this recovery */
	WitnessRetention retention;
	bool witness_topic_is_full; /* its quota has just refused our producer */
	TimestampTz check_stuck_at;
} Driver;

static uint64
least_ttl_ms(void)
{
	return Max(BASE_TTL_MS, 6 * pulsar_broker_timeout_ms);
}

static uint64
ttl_ms(const CommitGroup *group)
{
	int64 weight = pace_weight(group->n_messages, group->n_bytes);
	int64 throttled_ms =
		group->rate ? weight * THROTTLED_TTL_FACTOR * 1000 / group->rate : 0;

	return least_ttl_ms() + Min(throttled_ms, LONGEST_THROTTLED_TTL_MS) +
		   group->n_bytes / SLOWEST_BYTES_PER_MS +
		   group->n_messages / SLOWEST_MESSAGES_PER_MS;
}

static void *
driver_create(JournalLoop *journal, Bookmark bookmark)
{
	Driver *driver = MemoryContextAllocZero(journal->memory, sizeof(Driver));
	uint64 seed;

	random_bytes(&seed, sizeof(seed));
	driver->journal = journal;
	driver->timer = DT_NOEND;
	machine_init(&driver->machine, &journal->fencing, bookmark, seed);
	actions_init(&driver->actions, journal, &driver->machine);
	driver->stages =
		(StageRequests){journal, &driver->machine, &driver->actions};
	return driver;
}

/* NULL if there is none with this id, or no longer. */
static Delivery *
find_delivery(const Driver *driver, uint64 id)
{
	Delivery *delivery = journal_loop_find(driver->journal, id);

	if (driver->repair != NULL && driver->repair->id == id)
		return driver->repair;
	return delivery ? delivery : stage_requests_find(&driver->stages, id);
}

static void
give_up_delivery(Driver *driver, Delivery *delivery)
{
	if (delivery->group->is_uncommitted)
	{
		stage_requests_give_up(&driver->stages, delivery->id);
		return;
	}
	actions_end_acks(&driver->actions, delivery->id, false);
	journal_loop_give_up(driver->journal, delivery);
}

static void
disconnect(Driver *driver)
{
	actions_disconnect(&driver->actions);
	stage_requests_give_up_all(&driver->stages);
	if (driver->repair != NULL)
		commit_group_free(driver->repair->group);
	driver->repair = NULL;
	journal_loop_give_up_all(driver->journal,
							 machine_has_unknown_outcome(&driver->machine));
	driver->timer = DT_NOEND;
}

static void
driver_destroy(void *state)
{
	Driver *driver = state;

	disconnect(driver);
	stage_requests_free(&driver->stages);
	machine_free(&driver->machine);
	actions_free(&driver->actions);
	pfree(driver);
}

static void
driver_clean_up(void *state)
{
	Driver *driver = state;

	pin_removal_begin(driver->journal->server, pins_list(driver->actions.pins));
}

/* A delivery that has not begun may have rows that turn out to be finished. */
static bool
review_rows(Driver *driver, const Action *action)
{
	if (driver->journal->next != NULL)
		give_up_delivery(driver, driver->journal->next);
	if (!row_review_perform(driver->journal, &driver->machine, action))
		return false;
	event_queue_post_done(&driver->actions.events, action->kind);
	return true;
}

static bool
note_delivered(Driver *driver, const Action *action)
{
	if (action->delivery == NO_DELIVERY)
		return journal_loop_found_delivered(driver->journal, action->ids,
											action->bookmark);

	actions_end_acks(&driver->actions, action->delivery, true);
	journal_loop_delivered(driver->journal,
						   find_delivery(driver, action->delivery),
						   action->bookmark);
	return true;
}

static bool
begin_repair(Driver *driver, const Action *action)
{
	const Server *server = driver->journal->server;
	const WitnessRecord *record = &action->record;
	Event answer = {.kind = EVENT_REFUSED, .action = action->kind};

	if (!loop_begin_server_xact(server->oid))
		return false;
	if (driver->n_repair_refusals < MAX_REPAIR_REFUSALS)
	{
		driver->repair = delivery_create(commit_group_for_repair(
			&server->id, action->ids, record->receipts, record->items));
		driver->repair->step = DELIVERY_IN_PROGRESS;
		driver->journal->n_repairs++;
		answer.kind = EVENT_DONE;
		answer.delivery = driver->repair->id;
		answer.ttl_ms = ttl_ms(driver->repair->group);
		ereport(
			LOG,
			(errmsg("repairing Pulsar transaction (" UINT64_FORMAT
					"," UINT64_FORMAT ") of pulsar server \"%s\"",
					record->txn.coordinator, record->txn.serial,
					NameStr(server->name)),
			 errdetail(
				 "Its commit skipped a topic that was leaving its broker.")));
	}
	event_queue_post(&driver->actions.events, answer);
	return true;
}

static void
note_repair_refused(Driver *driver, const Refusal *refusal)
{
	driver->n_repair_refusals +=
		refusal->failure.transient ? 1 : MAX_REPAIR_REFUSALS;
	if (driver->n_repair_refusals >= MAX_REPAIR_REFUSALS)
		failure_report(LOG, &refusal->failure);
}

static void
note_assumed(Driver *driver, TxnId txn)
{
	driver->journal->n_unverified++;
	ereport(
		WARNING,
		(errmsg("could not verify that Pulsar transaction (" UINT64_FORMAT
				"," UINT64_FORMAT
				") of pulsar server \"%s\" has reached all its topics",
				txn.coordinator, txn.serial,
				NameStr(driver->journal->server->name)),
		 errdetail(
			 "It has committed, and counts as delivered. That is wrong only if one of the topics named before left its broker during the commit."),
		 errhint(
			 "Let the login consume from the topics, and set the server's option pin.")));
}

static void
note_recovered(Driver *driver)
{
	driver->n_repair_refusals = 0;
	if (driver->actions.witness_topic.has_rival)
		witness_topic_alert_rival(&driver->actions.witness_topic);
	driver->check_stuck_at = 0;
	journal_loop_recovered(driver->journal);
}

/* Trimming needs no producer, so it can make room for one. */
static bool
acquire_witness_topic(Driver *driver, const Action *action)
{
	if (driver->witness_topic_is_full &&
		!witness_retention_give_up(&driver->retention,
								   &driver->actions.witness_topic,
								   driver->journal->server))
		return false;
	driver->witness_topic_is_full = false;
	actions_perform(&driver->actions, action, NULL);
	return true;
}

/* Returns false if it has to be tried again in a later iteration. */
static bool
perform(Driver *driver, const Action *action)
{
	switch (action->kind)
	{
		case ACTION_SET_TIMER:
			driver->timer = loop_wake_in_ms(action->delay_ms);
			return true;
		case ACTION_DISCONNECT:
			disconnect(driver);
			return true;
		case ACTION_ACQUIRE_WITNESS_TOPIC:
			return acquire_witness_topic(driver, action);
		case ACTION_STAGED:
			stage_requests_note_staged(&driver->stages, action->delivery);
			return true;
		case ACTION_GIVE_UP:
			give_up_delivery(driver, find_delivery(driver, action->delivery));
			return true;
		case ACTION_DELIVERED:
			return note_delivered(driver, action);
		case ACTION_IN_DOUBT:
			return journal_loop_in_doubt(driver->journal, action->ids,
										 action->is_gap);
		case ACTION_BEGIN_REPAIR:
			return begin_repair(driver, action);
		case ACTION_ASSUMED:
			note_assumed(driver, action->record.txn);
			return true;
		case ACTION_RECOVERED:
			note_recovered(driver);
			return true;
		case ACTION_REVIEW_ROWS:
			return review_rows(driver, action);
		case ACTION_SETTLED:
			journal_loop_settled(driver->journal);
			return true;
		case ACTION_SUPERSEDED:
			return journal_loop_is_up_to_date(driver->journal) &&
				   journal_update_superseded(driver->journal->server,
											 driver->machine.bookmark);
		default:
			actions_perform(&driver->actions, action,
							find_delivery(driver, action->delivery));
			return true;
	}
}

static const Refusal *
first_refusal(const Delivery *delivery)
{
	return linitial(publisher_refusals(delivery->publisher));
}

/* The machine has just failed because of this event. */
static Failure
describe_failure(const Driver *driver, const Event *event,
				 const Delivery *answered, bool was_recovering)
{
	Failure failure = driver->actions.events.failure;

	if (answered != NULL && answered->publisher != NULL &&
		publisher_refusals(answered->publisher) != NIL)
		failure = first_refusal(answered)->failure;

	if (event->kind == EVENT_UNVERIFIED)
	{
		failure_set(&failure, ERRCODE_FROM_BROKER(SERVER_SERVICE_NOT_READY),
					"a topic may have left its broker during a commit");
		failure.transient = failure.is_move = true;
	}
	else if (event->kind != EVENT_FAILED && event->kind != EVENT_REFUSED &&
			 event->kind != EVENT_ALREADY_ENDED)
	{
		failure_set(&failure, ERRCODE_OPERATION_TIMEOUT,
					event->kind == EVENT_NO_ANSWER
						? "the coordinator has not answered an abort"
					: was_recovering ? "timed out reading the witness topic"
									 : "a delivery took too long");
		failure.transient = true;
	}

	/* A failure of one delivery says nothing about the server as a whole. */
	failure.transient |= !was_recovering || driver->repair != NULL;
	return failure;
}

/* "answered" is the delivery whose topics have given this answer; or NULL. */
static void
handle(Driver *driver, const Event *event, Delivery *answered)
{
	Machine *machine = &driver->machine;
	bool was_recovering = machine->recovery.is_running;
	bool was_delivering = machine_is_delivering(machine);
	Phase phase = machine->phase;

	machine->timeout_ms = pulsar_broker_timeout_ms;
	machine->writes_receipts = driver->journal->server->is_updated;
	machine->wants_direct =
		driver->journal->server->options.delivery == DELIVERY_DIRECT;
	machine->now_ms = unix_ms_from_timestamp(GetCurrentTimestamp());
	machine_handle(machine, event);
	if (machine->phase != phase)
		driver->phase_began_at = loop_time;

	if (machine->phase == PHASE_BACKING_OFF)
	{
		Failure failure =
			describe_failure(driver, event, answered, was_recovering);

		driver->witness_topic_is_full =
			phase == PHASE_ACQUIRING && failure_is_over_quota(&failure);

		/* Sessions need not hear of it: the next attempt may succeed. */
		failure.transient |= driver->witness_topic_is_full;
		journal_loop_failed(driver->journal, &failure, was_delivering);
	}
}

static void
note_refusals(Driver *driver, const Delivery *delivery)
{
	if (delivery->group->is_uncommitted)
		stage_requests_note_refusal(&driver->stages, delivery->id,
									first_refusal(delivery));
	else if (delivery == driver->repair)
		note_repair_refused(driver, first_refusal(delivery));
	else
		journal_loop_refused(driver->journal, delivery,
							 publisher_refusals(delivery->publisher));
}

/* Returns true if the topics of some delivery have answered. */
static bool
handle_topics_answer(Driver *driver)
{
	Delivery *delivery;
	bool is_refused;
	Event event;

	/* If a connection is lost, that must not count as a refusal. */
	if (driver->actions.events.failure.sqlstate != 0)
		return false;
	delivery =
		topic_waits_poll(&driver->actions.topic_waits, &event, &is_refused);
	if (delivery == NULL)
		return false;

	if (is_refused)
		note_refusals(driver, delivery);
	handle(driver, &event, delivery);
	if (driver->machine.phase == PHASE_BACKING_OFF)
		return true;

	if (event.kind == EVENT_REFUSED)
		give_up_delivery(driver, delivery);
	else if (event.kind == EVENT_FAILED && !delivery->group->is_uncommitted)
	{
		/* No recovery follows, so it needs a delay and a reason of its own. */
		driver->journal->n_redos++;
		if (!is_refused)
			note_refusals(driver, delivery);
	}
	return true;
}

/* While "may_run" is false.  Returns true with the next step, if it is due. */
static bool
next_stopping_event(Driver *driver, Event *event)
{
	Machine *machine = &driver->machine;

	*event = (Event){.kind = EVENT_CLOSE};
	if (machine_may_close(machine))
		return true;
	event->kind = EVENT_STOP;
	return machine_may_stop(machine) &&
		   (!machine_is_running(machine) ||
			(driver->journal->acknowledging.deliveries == NIL &&
			 pins_release_all(driver->actions.pins)));
}

static bool
next_event(Driver *driver, bool may_run, Event *event)
{
	Machine *machine = &driver->machine;

	if (stage_requests_next_unwanted(&driver->stages, !may_run, event))
		return true;

	*event = (Event){.kind = EVENT_START};
	if (machine->phase == PHASE_STOPPED)
		return may_run;
	if (!may_run && next_stopping_event(driver, event))
		return true;

	if (machine->phase == PHASE_COMMITTING && machine_is_running(machine) &&
		server_slot_has_new_rows(driver->journal->slot))
		new_txn_look_ahead(&driver->actions.new_txn, least_ttl_ms());
	actions_poll(&driver->actions);
	if (event_queue_take(&driver->actions.events, event) ||
		witness_topic_next_record(&driver->actions.witness_topic, event))
		return true;

	*event = (Event){.kind = EVENT_TIMER};
	if (!loop_is_due(driver->timer))
		return false;
	driver->timer = DT_NOEND;
	return true;
}

/* What must not be done in the middle of a txn. */
static void
do_idle_work(Driver *driver)
{
	EndTxn *end_txn = &driver->actions.end_txn;

	if (journal_loop_is_up_to_date(driver->journal))
		witness_retention_advance(&driver->retention,
								  &driver->actions.witness_topic,
								  driver->machine.bookmark.position);
	pending_acks_advance(*driver->journal->subscriptions, &driver->machine,
						 end_txn);
	topic_waits_clean_up(&driver->actions.topic_waits);
	if (end_txn->has_stuck && loop_is_due(driver->check_stuck_at))
	{
		end_txn_check_stuck(end_txn);
		driver->check_stuck_at = loop_wake_in_ms(STUCK_CHECK_MS);
	}

	/* A stage's session is waiting, or its txn is blocking readers. */
	if (driver->stages.requests != NIL)
		driver->journal->linger.is_cut_short = true;
}

static bool
advance_pins(Driver *driver)
{
	if (!journal_loop_is_up_to_date(driver->journal))
		return true;
	topic_waits_keep_pins(&driver->actions.topic_waits);
	for (const DeliveryTxn *stage = driver->machine.stages; stage != NULL;
		 stage = stage->next)
		pins_keep(driver->actions.pins, buffer_bytes(&stage->receipts));
	return pins_advance(driver->actions.pins);
}

static MethodStatus
driver_step(void *state, bool may_run)
{
	Driver *driver = state;
	Machine *machine = &driver->machine;
	const Action *action;
	Event event;

	while ((action = machine_next_action(machine)) != NULL)
	{
		bool was_locked_out = driver->is_locked_out;

		driver->is_locked_out = !perform(driver, action);
		if (driver->is_locked_out && !was_locked_out)
			driver->phase_began_at = loop_time;
		if (driver->is_locked_out)
			return METHOD_WAITING;
		machine_action_done(machine);
	}

	if (next_event(driver, may_run, &event))
	{
		handle(driver, &event, NULL);
		return METHOD_PROGRESSED;
	}
	if (machine->phase == PHASE_STOPPED)
		return METHOD_STOPPED;
	if ((may_run || !machine_may_stop(machine)) && handle_topics_answer(driver))
		return METHOD_PROGRESSED;
	if (machine->phase != PHASE_IDLE)
		return METHOD_WAITING;
	do_idle_work(driver);
	return may_run && advance_pins(driver) ? METHOD_READY : METHOD_WAITING;
}

static void
driver_deliver(void *state, Delivery *delivery)
{
	Assert(wal_is_replicated(delivery->group->durable_at)); /* I1 */
	handle(state,
		   &(Event){.kind = EVENT_DELIVER,
					.delivery = delivery->id,
					.items = commit_group_ids(delivery->group),
					.ttl_ms = ttl_ms(delivery->group),
					.ticket = commit_group_ticket(delivery->group)},
		   NULL);
}

static bool
driver_takes_rows(const void *state, const Delivery *delivery)
{
	const Machine *machine = &((const Driver *) state)->machine;

	return machine_takes_rows(machine, delivery->id) &&
		   (delivery->awaits_rows || !machine->is_direct);
}

static bool
driver_add_row(void *state, Delivery *delivery, const JournalRow *row)
{
	Driver *driver = state;

	if (!topic_waits_admit_row(&driver->actions.topic_waits, delivery, row) ||
		!publisher_add_row(delivery->publisher, row))
		return false;
	machine_add_row(&driver->machine, delivery->id, row->id.data,
					publisher_partitions(delivery->publisher));
	return true;
}

/* NULL if it is not waiting for anything. */
static const char *
describe_wait(const Driver *driver)
{
	const Producer *witness = driver->actions.witness_topic.producer;

	if (driver->is_locked_out)
		return "waiting for a lock, or for a synchronous standby";
	if (witness != NULL && producer_is_throttled(witness))
		return "the broker is throttling the witness topic, as it does above a publish rate";
	switch (driver->machine.phase)
	{
		case PHASE_STOPPED:
		case PHASE_BACKING_OFF:
		case PHASE_IDLE:
			return NULL;
		case PHASE_READING:
			return "waiting for the witness topic's records, which an open Pulsar transaction may be holding back";
		case PHASE_REOPENING:
			return "waiting for the broker to close the producers of an interrupted delivery";
		case PHASE_READING_BACK:
		case PHASE_READING_TAGS:
			return "reading an interrupted delivery back from its topics";
		default:
			return "waiting for the broker to answer";
	}
}

static void
driver_report(const void *state, ServerReport *report)
{
	const Driver *driver = state;
	const EventQueue *events = &driver->actions.events;
	const EndTxn *end_txn = &driver->actions.end_txn;
	const char *wait = describe_wait(driver);

	report->state = machine_is_running(&driver->machine) ? SERVER_IS_RUNNING
														 : SERVER_IS_CONNECTING;

	/* A failure that is being kept from the machine; see end_txn.c. */
	if (events->failure.sqlstate != 0 && events->is_deferring)
	{
		report->state = SERVER_IS_CONNECTING;
		report->last_error = events->failure;
		report->last_error.transient = true;
	}
	else if (report->state == SERVER_IS_RUNNING && end_txn->stuck_is_confirmed)
		failure_set(
			&report->last_error, ERRCODE_END_TRANSACTION_TIMEOUT,
			"the coordinator cannot finish Pulsar transaction (" UINT64_FORMAT
			"," UINT64_FORMAT
			"); a topic may have been terminated, or need unloading",
			end_txn->stuck.coordinator, end_txn->stuck.serial);
	else if (report->last_error.sqlstate == 0 && wait != NULL &&
			 loop_is_due(driver->phase_began_at + MS_TO_USECS(STALL_MS)))
	{
		failure_set(&report->last_error, ERRCODE_OPERATION_TIMEOUT, "%s", wait);
		report->last_error.transient = report->is_stalled = true;
	}
}

static bool
driver_serve_stage(void *state, int session, const Request *request, Bytes body,
				   Failure *failure)
{
	Driver *driver = state;

	/* The option may have changed since the session looked. */
	if (!server_can_stage(driver->journal->server, failure))
		return true;
	return stage_requests_serve(&driver->stages, session, request, body,
								failure);
}

static bool
driver_stage_before(void *state, Delivery *next)
{
	Driver *driver = state;
	Event event;

	if (driver->machine.is_direct ||
		!stage_requests_next(&driver->stages, next, &event))
		return false;
	if (event.kind == EVENT_STAGE)
		event.ttl_ms = ttl_ms(find_delivery(driver, event.delivery)->group);
	handle(driver, &event, NULL);
	return true;
}

static bool
driver_is_staged(const void *state, uint64 ticket)
{
	return machine_find_stage(&((const Driver *) state)->machine, ticket) !=
		   NULL;
}

const DeliveryMethod machine_delivery_method = {
	.create = driver_create,
	.destroy = driver_destroy,
	.clean_up = driver_clean_up,
	.step = driver_step,
	.deliver = driver_deliver,
	.takes_rows = driver_takes_rows,
	.add_row = driver_add_row,
	.report = driver_report,
	.serve_stage = driver_serve_stage,
	.stage_before = driver_stage_before,
	.is_staged = driver_is_staged,
};
