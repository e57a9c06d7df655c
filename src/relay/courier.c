/*-------------------------------------------------------------------------
 *
 * courier.c
 *	  Delivering one server's journal.
 *
 * The courier drives the state machine.  It gets loads from the picker, holds
 * each at the durability gate, and has the machine's actions carried out: on
 * the broker by dispatch.c, in the database by settlement.c.
 *
 * A load that only acknowledges needs no Pulsar transaction, and bypasses the
 * machine.  The inbox already makes its acknowledgements exact.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "compat.h"
#include "convert.h"
#include "ipc/order.h"
#include "ipc/relays.h"
#include "ipc/reports.h"
#include "relay/acks.h"
#include "relay/courier.h"
#include "relay/dispatch.h"
#include "relay/durability.h"
#include "relay/linger.h"
#include "relay/picker.h"
#include "relay/settlement.h"
#include "relay/stages.h"
#include "relay/stranded.h"
#include "relay/trimming.h"
#include "relay/turn.h"
#include "settings.h"
#include "store/bookmark.h"

/* Our own last connection may hold the witness topic for a moment. */
#define BUSY_CLAIMS_BEFORE_WAITING 3
#define UNFINISHED_CHECK_MS 30000

/* However busy one server is, the others and any signal get their turn. */
#define MAX_EVENTS_PER_TURN 100

typedef enum LoadStep
{
	LOAD_AT_GATE,
	LOAD_IN_MACHINE,
	LOAD_ACKNOWLEDGING /* its last acknowledgements are on their way */
} LoadStep;

struct Courier
{
	const Server *server;
	List **subscriptions;
	ServerSlot *slot;

	Machine machine;
	TimestampTz timer;
	Dispatch dispatch;
	bool must_reconnect;
	bool is_superseded;
	bool is_in_charge;
	bool was_recovering;
	bool is_taking_over;
	int busy_claims;
	Failure last_error;

	Picker *picker;
	Load *load;
	LoadStep step;
	Linger linger;
	Stages stages;
	int64 inherited_below; /* an earlier relay may have carried these */
	bool recovery_found_rows;

	Trimming trimming;
	TimestampTz check_unfinished_at;
	int64 deliveries;
	int64 redos;
	int64 n_failures;
};

Courier *
courier_create(const Server *server, List **subscriptions, ServerSlot *slot)
{
	Courier *courier =
		MemoryContextAllocZero(TopMemoryContext, sizeof(Courier));
	Writer self = {.epoch = server->epoch,
				   .system = GetSystemIdentifier(),
				   .timeline = current_timeline()};
	StoredBookmark stored;
	bool epoch_is_new = bookmark_read(&server->id, &stored)
							? stored.epoch < server->epoch
							: server->epoch > 1;
	uint64 seed;

	random_bytes(&seed, sizeof(seed));
	memcpy(self.installation, server->id.data, ID_SIZE);
	machine_init(&courier->machine, &self,
				 (Bookmark){stored.position, stored.stamp}, epoch_is_new, seed);

	courier->server = courier->dispatch.server = server;
	courier->subscriptions = courier->dispatch.subscriptions = subscriptions;
	writer_producer_name(&self, courier->dispatch.producer_name);
	courier->dispatch.beginning.coordinator = server->id.data[UUID_LEN - 1];
	courier->slot = slot;
	courier->is_taking_over = epoch_is_new;
	courier->timer = DT_NOEND;
	courier->picker = picker_create(&server->id, &courier->machine);
	courier->stages =
		(Stages){&courier->machine, &courier->dispatch, courier->picker};
	courier->deliveries = slot->report.deliveries;
	courier->redos = slot->report.redos;

	order_number_skip_past(journal_last_order_number(&server->id));
	courier->inherited_below = order_number_next();
	server_slot_set_backlog(slot, journal_bytes(&server->id));
	if (stored.stamp != 0)
		server_slot_set_carried(slot,
								(Carried){0, courier->inherited_below, true});
	return courier;
}

static void
drop_load(Courier *courier)
{
	if (courier->load == NULL)
		return;
	load_free(courier->load);
	courier->load = NULL;
	picker_wake(courier->picker);
}

static void
disconnect(Courier *courier)
{
	Carried carried = courier->slot->carried;

	dispatch_disconnect(&courier->dispatch);
	acks_land(*courier->subscriptions, false);
	stages_note_dropped(&courier->stages);
	drop_load(courier);
	courier->timer = DT_NOEND;

	/* Only recovery can tell what became of a commit that was sent. */
	carried.outcome_unknown |= courier->machine.unanswered.stamp != 0;
	server_slot_set_carried(courier->slot,
							carried.outcome_unknown ? carried : (Carried){0});
}

void
courier_destroy(Courier *courier)
{
	disconnect(courier);
	stages_free(&courier->stages);
	picker_destroy(courier->picker);
	machine_free(&courier->machine);
	dispatch_free(&courier->dispatch);
	pfree(courier);
}

void
courier_hear(Courier *courier, uint32 news)
{
	if (news & NEWS_VERDICT)
		picker_start_over(courier->picker, true);
	if (news & NEWS_WAITER)
		courier->linger.is_awaited = true;
	if (news & NEWS_JOURNAL)
		picker_wake(courier->picker);
}

bool
courier_holds_are_current(const Courier *courier)
{
	return picker_holds_are_current(courier->picker);
}

void
courier_reconnect(Courier *courier)
{
	courier->must_reconnect = true;
}

bool
courier_stage(Courier *courier, int session, const Request *request,
			  Bytes draft, Failure *failure)
{
	return stages_serve(&courier->stages, session, request, draft, failure);
}

/* Returns false until the broker has all the load's acknowledgements. */
static bool
finish_load(Courier *courier, Bookmark bookmark)
{
	bool found_any = false;
	ListCell *cell;

	if (courier->step != LOAD_ACKNOWLEDGING)
	{
		acks_land(*courier->subscriptions, true);
		foreach(cell, courier->load->rows)
			acks_release(*courier->subscriptions,
						 ((JournalRow *) lfirst(cell))->acks);
		courier->step = LOAD_ACKNOWLEDGING;
	}
	if (acks_are_outstanding(*courier->subscriptions) ||
		!settle_delivered(courier->server, load_ids(courier->load), bookmark,
						  NIL, &found_any))
		return false;

	picker_delivered(courier->picker, courier->load);
	linger_after(&courier->linger, courier->load);
	courier->deliveries += courier->load->n_messages > 0;
	drop_load(courier);
	server_slot_set_carried(courier->slot, (Carried){0});
	return true;
}

static bool
settle(Courier *courier, const Action *action)
{
	if (action->has_load)
		return finish_load(courier, action->bookmark);
	return settle_delivered(courier->server, action->ids, action->bookmark,
							*courier->subscriptions,
							&courier->recovery_found_rows);
}

/* Returns false if it has to be tried again in a later turn. */
static bool
perform(Courier *courier, const Action *action)
{
	Load *draft = stages_load(&courier->stages);

	switch (action->kind)
	{
		case ACTION_SET_TIMER:
			courier->timer = turn_time_plus_ms(action->delay_ms);
			return true;
		case ACTION_DISCONNECT:
			disconnect(courier);
			return true;
		case ACTION_SETTLE:
			return settle(courier, action);
		case ACTION_DOUBT:
			return settle_in_doubt(courier->server, action->ids,
								   courier->inherited_below, action->is_gap);
		case ACTION_SUPERSEDED:
			courier->is_superseded = true;
			return settle_superseded(courier->server,
									 courier->machine.bookmark);
		case ACTION_STAGED:
			stages_note_done(&courier->stages);
			return true;
		default:
			dispatch_perform(&courier->dispatch, action,
							 draft ? draft : courier->load);
			return true;
	}
}

static void
pick_load(Courier *courier)
{
	bool journal_is_empty;
	Carried carried = {0, PG_INT64_MAX};

	if (server_slot_has_new_rows(courier->slot))
		picker_wake(courier->picker);
	if (!picker_has_work(courier->picker) ||
		(courier->stages.orders == NIL && !linger_is_over(&courier->linger)) ||
		!turn_begin_server_xact(courier->server->oid))
		return;
	server_slot_take_new_rows(courier->slot);
	courier->linger.is_awaited = false;

	/* Whoever discards a row after this sees that we may have read it. */
	server_slot_set_carried(courier->slot, carried);
	courier->load = picker_next_load(courier->picker, &journal_is_empty);
	courier->step = LOAD_AT_GATE;
	carried.below = 0;
	if (courier->load != NULL)
	{
		carried.from =
			((JournalRow *) linitial(courier->load->rows))->order_number;
		carried.below =
			((JournalRow *) llast(courier->load->rows))->order_number + 1;
	}
	server_slot_set_carried(courier->slot, carried);

	if (courier->load == NULL && !picker_has_work(courier->picker))
		stages_note_nothing_to_deliver(&courier->stages);

	/* Whatever error the estimate has gathered ends here. */
	if (journal_is_empty)
		pg_atomic_write_u64(&courier->slot->backlog_bytes, 0);
}

/* While the machine is idle: get it a load, or finish one without it. */
static bool
next_load_event(Courier *courier, Event *event)
{
	Load *load;
	uint64 ticket;

	if (courier->load == NULL)
		pick_load(courier);
	load = courier->load;

	/* A stage's acknowledgements would conflict with those of its own row. */
	if (stages_next_unwanted(&courier->stages, false, event) ||
		((load == NULL || courier->step == LOAD_AT_GATE) &&
		 stages_next(&courier->stages, load, event)))
		return true;
	if (load == NULL || !durability_reached(load->durable_at))
		return false;

	courier->stages.went_last = false;
	ticket = list_length(load->rows) == 1
				 ? ((JournalRow *) linitial(load->rows))->ticket
				 : 0;
	if (load->n_messages == 0 &&
		machine_find_stage(&courier->machine, ticket) == NULL)
	{
		if (finish_load(courier, (Bookmark){{0, 0}, 0}))
			turn_again();
		return false;
	}
	courier->step = LOAD_IN_MACHINE;
	*event = (Event){.kind = EVENT_LOAD,
					 .items = load_ids(load),
					 .ttl_ms = load_ttl_ms(load),
					 .ticket = ticket};
	return true;
}

static void
note_refusals(Courier *courier, List *refusals)
{
	ListCell *cell;

	if (stages_load(&courier->stages) != NULL)
		stages_note_refusal(&courier->stages, linitial(refusals));
	else
		foreach(cell, refusals)
			picker_refused(courier->picker, courier->load, lfirst(cell));
}

static bool
next_event(Courier *courier, bool may_run, Event *event)
{
	Machine *machine = &courier->machine;
	bool must_stop = !may_run || courier->must_reconnect;

	if (stages_next_unwanted(&courier->stages, must_stop, event))
		return true;

	*event = (Event){.kind = EVENT_START};
	if (machine->phase == PHASE_STOPPED)
	{
		courier->must_reconnect = false;
		return may_run && !courier->is_superseded;
	}
	event->kind = EVENT_STOP;
	if (must_stop && machine_is_at_rest(machine))
		return true;

	if (machine->phase == PHASE_COMMITTING && !machine->recovering &&
		server_slot_has_new_rows(courier->slot))
		beginning_look_ahead(&courier->dispatch.beginning, load_least_ttl_ms());
	if (dispatch_poll(&courier->dispatch))
		note_refusals(courier, sender_refusals(courier->dispatch.sender));
	if (mailbox_take(&courier->dispatch.mailbox, event) ||
		witness_next_marker(&courier->dispatch.witness, event))
		return true;
	if (machine->phase == PHASE_IDLE && next_load_event(courier, event))
		return true;

	*event = (Event){.kind = EVENT_TIMER};
	if (!turn_is_due(courier->timer))
		return false;
	courier->timer = DT_NOEND;
	return true;
}

static bool
is_waiting(const Courier *courier)
{
	return courier->busy_claims >= BUSY_CLAIMS_BEFORE_WAITING;
}

static void
note_recovered(Courier *courier)
{
	courier->last_error.sqlstate = 0;
	courier->is_in_charge = true;
	courier->check_unfinished_at = 0;
	server_slot_set_carried(courier->slot, (Carried){0});
	picker_start_over(courier->picker, courier->recovery_found_rows);
	courier->recovery_found_rows = false;

	if (courier->is_taking_over)
		witness_alert_rival(&courier->dispatch.witness);
	courier->is_taking_over = false;
}

/* Pass on an event, and note what it means for the report. */
static void
handle(Courier *courier, const Event *event)
{
	Machine *machine = &courier->machine;
	bool was_recovering = machine->recovering;
	bool was_delivering = machine->has_load && machine->phase > PHASE_OPENING &&
						  !machine->recovering && !machine->is_staging;

	if (event->action == ACTION_CLAIM_WITNESS)
		courier->busy_claims =
			event->kind == EVENT_BUSY ? courier->busy_claims + 1 : 0;
	if (is_waiting(courier) || event->kind == EVENT_STOP)
		courier->is_in_charge = false;
	if (event->kind == EVENT_REFUSED && machine->is_staging)
		stages_note_dropped(&courier->stages);
	else if (event->kind == EVENT_REFUSED ||
			 (event->kind == EVENT_UNCONFIRMED && !was_recovering))
	{
		acks_land(*courier->subscriptions, false);
		drop_load(courier);
		server_slot_set_carried(courier->slot, (Carried){0});
	}

	machine->patience_ms = pulsar_broker_timeout_ms;
	machine->now_ms = unix_ms_from_timestamp(GetCurrentTimestamp());
	machine_handle(machine, event);

	if (machine->phase != PHASE_BACKING_OFF)
		return;

	courier->n_failures++;
	courier->redos += was_delivering;
	courier->busy_claims = 0;
	if (event->kind == EVENT_FAILED || event->kind == EVENT_ALREADY_ENDED)
		courier->last_error = courier->dispatch.mailbox.failure;
	else
	{
		failure_set(&courier->last_error, ERRCODE_OPERATION_TIMEOUT,
					event->kind == EVENT_NO_ANSWER
						? "the coordinator has not answered an abort"
					: was_recovering ? "timed out reading the witness topic"
									 : "a delivery took too long");
		courier->last_error.transient = true;
	}

	/* What one load has run into says nothing about the server. */
	courier->last_error.transient |= !was_recovering;
}

static void
do_chores(Courier *courier)
{
	Ending *ending = &courier->dispatch.ending;

	if (courier->was_recovering)
		note_recovered(courier);
	courier->was_recovering = false;

	trimming_advance(&courier->trimming, &courier->dispatch.witness,
					 courier->machine.bookmark.position);
	stranded_attend(*courier->subscriptions, &courier->machine, ending);
	if (courier->load == NULL)
		outlets_tidy(courier->dispatch.outlets);
	if (ending->has_unfinished && turn_is_due(courier->check_unfinished_at))
	{
		ending_check_unfinished(ending);
		courier->check_unfinished_at = turn_time_plus_ms(UNFINISHED_CHECK_MS);
	}
}

void
courier_advance(Courier *courier, bool may_run)
{
	Machine *machine = &courier->machine;
	const Action *action;
	Event event;

	for (int n_events = 0; n_events < MAX_EVENTS_PER_TURN; n_events++)
	{
		while ((action = machine_next_action(machine)) != NULL)
		{
			if (!perform(courier, action))
				return;
			machine_action_done(machine);
		}

		courier->was_recovering |= machine->recovering;
		if (machine->phase == PHASE_IDLE)
			do_chores(courier);
		if (!next_event(courier, may_run, &event))
			return;
		handle(courier, &event);
	}
	turn_again();
}

int64
courier_count_failures(const Courier *courier)
{
	return courier->n_failures;
}

bool
courier_is_stopped(const Courier *courier)
{
	return courier->machine.phase == PHASE_STOPPED;
}

bool
courier_is_in_charge(const Courier *courier)
{
	return courier->is_in_charge && !courier->is_superseded;
}

void
courier_report(const Courier *courier, ServerReport *report)
{
	const Failure *obstacle = picker_first_obstacle(courier->picker);
	const Ending *ending = &courier->dispatch.ending;

	report->deliveries = courier->deliveries;
	report->redos = courier->redos;
	report->last_error = courier->last_error;
	report->state =
		courier->machine.phase >= PHASE_IDLE && !courier->machine.recovering
			? SERVER_IS_RUNNING
			: SERVER_IS_CONNECTING;

	/* A mishap that an ending is keeping from the machine; see ending.c. */
	if (courier->dispatch.mailbox.failure.sqlstate != 0 &&
		courier->dispatch.mailbox.is_deferring)
	{
		report->state = SERVER_IS_CONNECTING;
		report->last_error = courier->dispatch.mailbox.failure;
		report->last_error.transient = true;
	}
	else if (is_waiting(courier))
	{
		report->state = SERVER_IS_WAITING;
		failure_set(
			&report->last_error, ERRCODE_FROM_BROKER(SERVER_PRODUCER_BUSY),
			"another database is delivering through witness topic \"%s\"",
			courier->server->options.witness_topic);
		report->last_error.transient = true;
	}
	else if (report->state == SERVER_IS_RUNNING &&
			 ending->unfinished_is_confirmed)
		failure_set(
			&report->last_error, ERRCODE_END_TRANSACTION_TIMEOUT,
			"the coordinator cannot finish Pulsar transaction (" UINT64_FORMAT
			"," UINT64_FORMAT
			"); a topic may have been terminated, or need unloading",
			ending->unfinished.coordinator, ending->unfinished.serial);
	else if (report->state == SERVER_IS_RUNNING && obstacle != NULL)
		report->last_error = *obstacle;
}
