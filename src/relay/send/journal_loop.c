/*-------------------------------------------------------------------------
 *
 * journal_loop.c
 *	  Delivering one server's journal, by whatever method.
 *
 * Whenever the delivery method is ready:
 *
 * 1. Scan the journal for the next commit group.
 *
 * 2. Wait until its rows are flushed and replicated.
 *
 * 3. Pass it to the method.  A group that only acknowledges skips this step, as
 *    the inbox has already made its acknowledgements exact.
 *
 * 4. Once the method reports it delivered, acknowledge plainly whatever the
 *    method has not, and delete the rows; see acknowledging.c.
 *
 * A delivery costs much the same whatever its size, so usually the next waits
 * for it, and has all that commits meanwhile.  But it does not wait for one
 * that is heavy, or has been at step 3 or 4 for DELIVERY_STEP_MS.  The scanner
 * gives the next only topics that no other is using.
 *
 * A row that commits during step 3 need not wait for the next delivery, if this
 * one has its topics open and can still send.  It then joins the group.  The
 * first row that cannot join ends that, so as to keep the order.
 *
 * From step 1 on, the server's slot shows the order numbers that are in flight,
 * so that nobody discards a row which the broker may be about to get.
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
#include "relay/loop/loop.h"
#include "relay/loop/wal_wait.h"

#include "relay/send/journal_loop.h"
#include "relay/send/journal_update.h"
#include "store/bookmark.h"

/* However busy one server is, the others and any signal must not wait long. */
#define MAX_STEPS_PER_ITERATION 100

/* Each can take 12 MB. */
#define MAX_DELIVERIES 12

/* A wait that lasts this long is reported. */
#define STALL_MS 1000

JournalLoop *
journal_loop_create(const Server *server, List **subscriptions,
					ServerSlot *slot, const DeliveryMethod *method)
{
	MemoryContext memory = AllocSetContextCreate(
		TopMemoryContext, "pg_pulsar journal loop", ALLOCSET_SMALL_SIZES);
	JournalLoop *journal = MemoryContextAllocZero(memory, sizeof(JournalLoop));
	Writer self = {.epoch = server->epoch,
				   .system = GetSystemIdentifier(),
				   .timeline = current_timeline()};
	StoredBookmark stored;

	journal->memory = memory;
	journal->server = server;
	journal->subscriptions = subscriptions;
	journal->slot = slot;
	journal->n_delivered = slot->report.deliveries;
	journal->n_redos = slot->report.redos;
	journal_scanner_init(&journal->scanner, memory, server);
	journal->acknowledging = (Acknowledging){memory, server, subscriptions};
	journal->n_repairs = slot->report.repairs;
	journal->n_unverified = slot->report.unverified_deliveries;

	(void) bookmark_read(&server->id, &stored);
	memcpy(self.installation, server->id.data, ID_SIZE);
	fencing_init(&journal->fencing, &self, stored.epoch);
	journal->method = method;
	journal->method_state =
		method->create(journal, (Bookmark){stored.position, stored.stamp});

	order_number_skip_past(journal_last_order_number(&server->id));
	journal->inherited_below = order_number_next();
	server_slot_set_backlog(slot, journal_size(&server->id));
	journal->outcome_is_unknown = true;
	if (stored.stamp != 0)
		server_slot_set_in_flight(
			slot, &(InFlight){.ranges = {{0, journal->inherited_below}},
							  .n_ranges = 1,
							  .outcome_unknown = true});
	return journal;
}

void
journal_loop_destroy(JournalLoop *journal)
{
	ListCell *cell;

	journal->method->destroy(journal->method_state);
	Assert(journal->next == NULL && journal->deliveries == NIL);
	foreach(cell, journal->acknowledging.deliveries)
		commit_group_free(((Delivery *) lfirst(cell))->group);
	journal_scanner_free(&journal->scanner);
	MemoryContextDelete(journal->memory);
}

void
journal_loop_clean_up(JournalLoop *journal)
{
	/* Or else what is on the broker may be another database's. */
	if (journal->fencing.is_active)
		journal->method->clean_up(journal->method_state);
}

void
journal_loop_take_news(JournalLoop *journal, uint32 news)
{
	if (news & NEWS_RETRY_OR_DISCARD)
		scanner_start_over(&journal->scanner, true);
	if (news & NEWS_WAITER)
		journal->linger.is_cut_short = true;
	if (news & NEWS_JOURNAL)
		scanner_wake(&journal->scanner);
}

void
journal_loop_reconnect(JournalLoop *journal)
{
	/* An error under the old options says nothing about the new ones. */
	journal->last_error.sqlstate = 0;
	journal->must_reconnect = true;
}

/* If there are too many groups, the last range covers the rest. */
static void
show_in_flight(const JournalLoop *journal)
{
	InFlight in_flight = {0};
	ListCell *cell;

	if (journal->outcome_is_unknown)
		return;
	foreach(cell, journal->scanner.groups)
	{
		const CommitGroup *group = lfirst(cell);
		DeliveryRange range = {commit_group_first_row(group)->order_number,
							   commit_group_last_row(group)->order_number + 1};

		if (in_flight.n_ranges == MAX_DELIVERY_RANGES)
		{
			DeliveryRange last = in_flight.ranges[--in_flight.n_ranges];

			range.from = Min(range.from, last.from);
			range.below = Max(range.below, last.below);
		}
		in_flight.ranges[in_flight.n_ranges++] = range;
	}
	foreach(cell, journal->scanner.blocked.xacts)
	{
		int64 number = ((BlockedXact *) lfirst(cell))->order_number;

		if (in_flight.n_spared < MAX_DELIVERY_RANGES &&
			in_flight_range(&in_flight, number) != NULL &&
			!scanner_has_taken(&journal->scanner, number))
			in_flight.spared[in_flight.n_spared++] = number;
	}
	server_slot_set_in_flight(journal->slot, &in_flight);
}

/* Say why no delivery can start; NULL if that is no longer so. */
static void
note_stall(JournalLoop *journal, const char *reason)
{
	if (reason != journal->stall)
		journal->stalled_since = loop_time;
	journal->stall = reason;
}

static void
end_joining(JournalLoop *journal)
{
	if (journal->joinable != NULL)
		journal->joinable->awaits_rows = false;
	journal->joinable = NULL;
}

static void
begin_scan(JournalLoop *journal)
{
	server_slot_take_new_rows(journal->slot);

	/* Whoever discards a row during the scan must see that we may have it. */
	server_slot_set_in_flight(journal->slot,
							  &(InFlight){{{0, PG_INT64_MAX}}, 1});
}

static bool
is_staged(const void *arg, uint64 ticket)
{
	const JournalLoop *journal = arg;

	return journal->method->is_staged(journal->method_state, ticket);
}

/* Step 1. */
static void
scan_for_delivery(JournalLoop *journal)
{
	CommitGroup *group;
	bool journal_is_empty;

	if (server_slot_has_new_rows(journal->slot))
		scanner_wake(&journal->scanner);
	if (!scanner_has_work(&journal->scanner) ||
		!linger_is_over(&journal->linger))
		return;
	if (!loop_begin_server_xact(journal->server->oid))
	{
		note_stall(
			journal,
			"waiting for a lock on the server or on a table of pg_pulsar");
		return;
	}
	note_stall(journal, NULL);
	begin_scan(journal);
	group = scanner_next_group(&journal->scanner, is_staged, journal,
							   &journal_is_empty);
	if (group != NULL)
	{
		end_joining(journal);
		linger_note_group(&journal->linger, group);
		journal->next = delivery_create(group);
	}
	else if (scanner_has_work(&journal->scanner))
		loop_run_again();
	show_in_flight(journal);

	/* The backlog's size is an estimate, and this corrects any drift. */
	if (journal_is_empty)
		server_slot_set_backlog(journal->slot, (BacklogSize){0});
}

static bool
offer_row(void *arg, const JournalRow *row)
{
	JournalLoop *journal = arg;

	return wal_is_replicated(wal_flushed_lsn()) && /* I1 */
		   journal->method->add_row(journal->method_state, journal->joinable,
									row);
}

static bool
has_room(const CommitGroup *group)
{
	return !group->is_full && !group->is_heavy && !group->unbatched &&
		   group->rate == 0 && !linger_is_busy(group);
}

static bool
may_have_joining_rows(const JournalLoop *journal)
{
	return journal->joinable != NULL &&
		   (server_slot_has_new_rows(journal->slot) ||
			scanner_is_awake(&journal->scanner)) &&
		   journal->method->takes_rows(journal->method_state,
									   journal->joinable);
}

/* Returns false if no more can join. */
static bool
scan_for_joining(JournalLoop *journal)
{
	Delivery *delivery = journal->joinable;
	bool has_taken_all;

	if (!may_have_joining_rows(journal))
		return true;
	if (!loop_begin_server_xact(journal->server->oid))
		return false;

	begin_scan(journal);
	has_taken_all = scanner_extend_group(&journal->scanner, delivery->group,
										 is_staged, offer_row, journal);
	show_in_flight(journal);
	return has_taken_all && has_room(delivery->group);
}

/* The row of a session that has just begun to wait still joins. */
static void
let_rows_join(JournalLoop *journal, bool may_run)
{
	if (journal->joinable == NULL)
		return;
	if (may_run && scan_for_joining(journal))
		journal->joinable->awaits_rows = linger_awaits_rows(&journal->linger);
	else
		end_joining(journal);
}

static bool
are_worth_waiting_for(List *deliveries)
{
	ListCell *cell;

	foreach(cell, deliveries)
	{
		const Delivery *delivery = lfirst(cell);

		if ((!delivery->group->is_heavy ||
			 delivery->step == DELIVERY_ACKNOWLEDGING) &&
			!loop_is_due(delivery->step_began_at +
						 MS_TO_USECS(DELIVERY_STEP_MS)))
			return true;
	}
	return false;
}

/* While the method is ready.  Returns true if it now has something to do. */
static bool
start_delivery(JournalLoop *journal)
{
	const DeliveryMethod *method = journal->method;
	Delivery *delivery;
	MemoryContext caller;

	Assert(journal->fencing.is_active); /* I7 */
	if (list_length(journal->deliveries) >= MAX_DELIVERIES ||
		are_worth_waiting_for(journal->deliveries) ||
		are_worth_waiting_for(journal->acknowledging.deliveries))
		return false;
	if (journal->next == NULL)
		scan_for_delivery(journal);
	if (method->stage_before(journal->method_state, journal->next))
		return true;
	if ((delivery = journal->next) == NULL)
		return false;
	if (!wal_is_replicated(delivery->group->durable_at))
	{
		note_stall(journal,
				   "waiting for a synchronous standby to confirm the commits");
		return false;
	}

	note_stall(journal, NULL);
	journal->next = NULL;
	journal->n_started++;
	delivery->step = DELIVERY_IN_PROGRESS;
	delivery->step_began_at = loop_time;
	caller = MemoryContextSwitchTo(journal->memory);
	journal->deliveries = lappend(journal->deliveries, delivery);
	MemoryContextSwitchTo(caller);
	if (has_room(delivery->group))
		journal->joinable = delivery;

	if (delivery->group->n_messages == 0 &&
		!is_staged(journal, commit_group_ticket(delivery->group)))
		journal_loop_delivered(journal, delivery, NO_BOOKMARK);
	else
		method->deliver(journal->method_state, delivery);
	return true;
}

/* Step 4. */
static void
finish_deliveries(JournalLoop *journal)
{
	Delivery *delivery;

	while ((delivery = acknowledging_advance(&journal->acknowledging)) != NULL)
	{
		scanner_deleted(&journal->scanner, delivery->group);
		linger_after(&journal->linger, delivery->group);
		journal->n_delivered += delivery->group->n_messages > 0;
		commit_group_free(delivery->group);
		show_in_flight(journal);
	}
}

/* Returns false if there is nothing more to do in this iteration. */
static bool
take_step(JournalLoop *journal, bool may_run)
{
	may_run &= !journal->must_reconnect && !journal->fencing.is_superseded;
	finish_deliveries(journal);
	let_rows_join(journal, may_run);
	journal->method_status =
		journal->method->step(journal->method_state, may_run);

	if (journal->method_status == METHOD_STOPPED && journal->must_reconnect)
	{
		journal->must_reconnect = false;
		return true;
	}
	if (journal->method_status == METHOD_READY && start_delivery(journal))
		return true;

	/* No commit wakes us until we have looked at the last. */
	return journal->method_status == METHOD_PROGRESSED ||
		   may_have_joining_rows(journal);
}

void
journal_loop_advance(JournalLoop *journal, bool may_run)
{
	for (int i = 0; i < MAX_STEPS_PER_ITERATION; i++)
		if (!take_step(journal, may_run))
			return;
	loop_run_again();
}

Delivery *
journal_loop_find(const JournalLoop *journal, uint64 id)
{
	ListCell *cell;

	foreach(cell, journal->deliveries)
		if (((Delivery *) lfirst(cell))->id == id)
			return lfirst(cell);
	return NULL;
}

void
journal_loop_give_up(JournalLoop *journal, Delivery *delivery)
{
	CommitGroup *group = delivery->group;

	if (delivery == journal->next)
		journal->next = NULL;
	if (delivery == journal->joinable)
		end_joining(journal);
	journal->deliveries = list_delete_ptr(journal->deliveries, delivery);
	scanner_give_up(&journal->scanner, group);
	commit_group_free(group);
	show_in_flight(journal);
}

void
journal_loop_give_up_all(JournalLoop *journal, bool outcome_is_unknown)
{
	if (outcome_is_unknown && !journal->outcome_is_unknown)
	{
		InFlight in_flight = journal->slot->in_flight;

		in_flight.outcome_unknown = journal->outcome_is_unknown = true;
		server_slot_set_in_flight(journal->slot, &in_flight);
	}
	if (journal->next != NULL)
		journal_loop_give_up(journal, journal->next);
	while (journal->deliveries != NIL)
		journal_loop_give_up(journal, linitial(journal->deliveries));
	acknowledging_cut_short(&journal->acknowledging);
	note_stall(journal, NULL);
}

void
journal_loop_delivered(JournalLoop *journal, Delivery *delivery,
					   Bookmark bookmark)
{
	if (delivery == journal->joinable)
		end_joining(journal);
	journal->deliveries = list_delete_ptr(journal->deliveries, delivery);
	scanner_delivered(&journal->scanner, delivery->group);
	acknowledging_add(&journal->acknowledging, delivery, bookmark);
	finish_deliveries(journal);
}

bool
journal_loop_is_up_to_date(const JournalLoop *journal)
{
	return !acknowledging_holds_bookmark(&journal->acknowledging);
}

void
journal_loop_refused(JournalLoop *journal, const Delivery *delivery,
					 List *refusals)
{
	ListCell *cell;

	foreach(cell, refusals)
		scanner_refused(&journal->scanner, delivery->group, lfirst(cell));
}

void
journal_loop_failed(JournalLoop *journal, const Failure *failure,
					bool was_delivering)
{
	journal->n_redos += was_delivering;
	if (journal->must_reconnect)
		return;
	journal->last_error = *failure;
	journal->n_failures++;
}

bool
journal_loop_found_delivered(JournalLoop *journal, Bytes ids, Bookmark bookmark)
{
	bookmark = acknowledging_pass_bookmark(&journal->acknowledging, bookmark);
	return journal_update_delivered(journal->server, ids, bookmark,
									*journal->subscriptions,
									&journal->recovery_found_rows);
}

bool
journal_loop_in_doubt(JournalLoop *journal, Bytes ids, bool is_gap)
{
	return journal_update_in_doubt(journal->server, ids,
								   journal->inherited_below, is_gap);
}

void
journal_loop_recovered(JournalLoop *journal)
{
	fencing_activate(&journal->fencing);
	journal->last_error.sqlstate = 0;
	journal->outcome_is_unknown = false;
	show_in_flight(journal);

	/*
	 * Rows that recovery has deleted may be blocked ones, or have delayed some.
	 */
	scanner_start_over(&journal->scanner, journal->recovery_found_rows);
	journal->recovery_found_rows = false;
}

void
journal_loop_settled(JournalLoop *journal)
{
	scanner_start_over(&journal->scanner, true);
}

/* While running, and for want of a reason that concerns the whole server. */
static const Failure *
first_reason_of_a_topic(const JournalLoop *journal)
{
	const Failure *reason = blocked_first_failure(&journal->scanner.blocked);
	ListCell *cell;

	foreach(cell, journal->scanner.groups)
		if (reason == NULL &&
			((CommitGroup *) lfirst(cell))->delay.sqlstate != 0)
			reason = &((CommitGroup *) lfirst(cell))->delay;
	return reason;
}

static void
report_stall(const JournalLoop *journal, ServerReport *report)
{
	const char *stall = journal->stall;
	TimestampTz since = journal->stalled_since;

	/* Deliveries go on beside these, so they explain only an idle server. */
	if (stall == NULL && journal->acknowledging.deliveries != NIL &&
		journal->deliveries == NIL && first_reason_of_a_topic(journal) == NULL)
	{
		const Delivery *oldest = linitial(journal->acknowledging.deliveries);

		since = oldest->step_began_at;
		stall = oldest->awaits_answers
					? "waiting for the broker to confirm acknowledgements"
					: "waiting for a lock, to delete delivered transactions";
	}
	if (stall == NULL || !loop_is_due(since + MS_TO_USECS(STALL_MS)))
		return;
	failure_set(&report->last_error, ERRCODE_OPERATION_TIMEOUT, "%s", stall);
	report->last_error.transient = report->is_stalled = true;
}

void
journal_loop_report(const JournalLoop *journal, ServerReport *report)
{
	const Failure *of_topic = first_reason_of_a_topic(journal);

	report->deliveries = journal->n_delivered;
	report->redos = journal->n_redos;
	report->repairs = journal->n_repairs;
	report->unverified_deliveries = journal->n_unverified;
	report->last_error = journal->last_error;
	report->is_stalled = false;
	journal->method->report(journal->method_state, report);
	if (report->state == SERVER_IS_RUNNING && report->last_error.sqlstate == 0)
		report_stall(journal, report);

	if (fencing_is_waiting(&journal->fencing))
	{
		report->state = SERVER_IS_WAITING;
		failure_set(
			&report->last_error, ERRCODE_FROM_BROKER(SERVER_PRODUCER_BUSY),
			"another database is delivering through witness topic \"%s\"",
			journal->server->options.witness_topic);
		report->last_error.transient = true;
	}
	else if (report->state == SERVER_IS_RUNNING &&
			 report->last_error.sqlstate == 0 && of_topic != NULL)
		report->last_error = *of_topic;
}
