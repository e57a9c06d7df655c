/*-------------------------------------------------------------------------
 *
 * stages.c
 *	  Serving txn_prepare_commit.
 *
 * The protocol with the broker is in staging.c.  This is the one with sessions:
 *
 * 1. A session draws a random "ticket", shows it in its slot, and sends it with
 *    a draft of its operations.  That is an "order".
 * 2. The order waits for the journal rows that committed before it, which would
 *    only overtake its stage.  Then stages and deliveries take turns.
 * 3. The session takes the ticket down when its operations change, and when its
 *    transaction ends.  If it commits them unchanged, the journal row has the
 *    ticket too.
 * 4. So a ticket that is neither in the slot nor in the journal will never be
 *    committed, and its stage is aborted.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "ipc/order.h"
#include "relay/staged_acks.h"
#include "relay/stages.h"
#include "relay/turn.h"

typedef struct StageOrder
{
	uint64 ticket;
	int session;
	pg_uuid_t id;
	int64 hold_ms;
	int64 horizon; /* rows below this number had committed before it */

	Load *load; /* until the attempt is over */
	Failure failure;
	bool is_answered;
	bool is_committed;
	bool is_unwanted;
} StageOrder;

static StageOrder *
find_order(const Stages *stages, uint64 ticket)
{
	ListCell *cell;

	foreach(cell, stages->orders)
		if (((StageOrder *) lfirst(cell))->ticket == ticket)
			return lfirst(cell);
	return NULL;
}

static void
drop_load(StageOrder *order)
{
	if (order->load != NULL)
		load_free(order->load);
	order->load = NULL;
}

static bool
is_open(const Stages *stages, const StageOrder *order)
{
	return machine_find_stage(stages->machine, order->ticket) != NULL;
}

static StageOrder *
add_order(Stages *stages)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	stages->orders = lappend(stages->orders, palloc(sizeof(StageOrder)));
	MemoryContextSwitchTo(caller);
	return llast(stages->orders);
}

bool
stages_serve(Stages *stages, int session, const Request *request, Bytes draft,
			 Failure *failure)
{
	StageOrder *order = find_order(stages, request->ticket);

	/* A session asks again after a failure, and a user may at any time. */
	if (order == NULL || (order->is_answered && !is_open(stages, order)))
	{
		order = order ? order : add_order(stages);
		*order = (StageOrder){.ticket = request->ticket,
							  .session = session,
							  .id = request->id,
							  .hold_ms = request->hold_ms,
							  .horizon = order_number_next(),
							  .load = load_from_draft(&request->id, draft)};
		turn_again();
	}
	if (order->load != NULL)
		return false;

	order->is_answered = true;
	*failure = order->failure;
	return true;
}

static bool
is_given_up(const StageOrder *order)
{
	return pg_atomic_read_u64(
			   &pulsar_shared->sessions[order->session].ticket) !=
		   order->ticket;
}

static void
look_for_commit(const Stages *stages, StageOrder *order)
{
	TableScan scan;
	JournalRow row = {0};

	if (!turn_begin_xact())
		return;
	if (tables_exist())
	{
		journal_scan_by_id(&scan, AccessShareLock, &order->id,
						   &stages->dispatch->server->id);
		if (scan_next(&scan))
			journal_get_header(&scan, &row);
		scan_end(&scan);
	}
	order->is_committed = row.ticket == order->ticket;
	order->is_unwanted |= !order->is_committed;
	if (order->is_committed)
		picker_wake(stages->picker); /* its news may not have come yet */
}

/*
 * A topic that is deleted, terminated or moved says so by closing its
 * producers. One that is still closing confirms an abort without recording it,
 * and then holds up its readers.  So this is a mishap: recovery reopens, and
 * then aborts.
 */
static bool
has_its_producers(const Stages *stages, const StageOrder *order)
{
	const ByteBuffer *partitions =
		&machine_find_stage(stages->machine, order->ticket)->partitions;
	const char *names = (const char *) partitions->data;
	Failure failure;

	for (size_t i = 0; i < partitions->len; i += strlen(names + i) + 1)
	{
		Outlet *outlet = outlets_by_name(stages->dispatch->outlets, names + i);

		outlet->was_used = true;
		if (outlet->is_open && outlet->failure == NULL)
			continue;
		failure_set(&failure, ERRCODE_OPERATION_TIMEOUT,
					"lost the producer of \"%s\"", names + i);
		failure.transient = true;
		mailbox_post_failure(&stages->dispatch->mailbox, &failure);
		return false;
	}
	return true;
}

bool
stages_next_unwanted(Stages *stages, bool all, Event *event)
{
	ListCell *cell;

	foreach(cell, stages->orders)
	{
		StageOrder *order = lfirst(cell);

		if (is_open(stages, order))
		{
			if (!has_its_producers(stages, order))
				return mailbox_take(&stages->dispatch->mailbox, event);
			if (!order->is_committed && is_given_up(order))
				look_for_commit(stages, order);
			if (!all && !order->is_unwanted)
				continue;
			*event = (Event){.kind = EVENT_UNSTAGE, .ticket = order->ticket};
			return true;
		}

		if (!is_given_up(order))
			continue;
		if (order == stages->under_way)
			load_close_spill(order->load); /* which cuts a long one short */
		else
		{
			drop_load(order);
			stages->orders = foreach_delete_current(stages->orders, cell);
			pfree(order);
		}
	}
	return false;
}

/* Its row is blocked or discarded, and should not hold back readers too. */
void
stages_note_nothing_to_deliver(Stages *stages)
{
	ListCell *cell;

	foreach(cell, stages->orders)
		((StageOrder *) lfirst(cell))->is_unwanted |=
			((StageOrder *) lfirst(cell))->is_committed;
}

bool
stages_next(Stages *stages, const Load *next, Event *event)
{
	int64 first_row = next ? ((JournalRow *) linitial(next->rows))->order_number
						   : PG_INT64_MAX;
	ListCell *cell;

	if (next != NULL && stages->went_last)
		return false;

	foreach(cell, stages->orders)
	{
		StageOrder *order = lfirst(cell);

		if (order->load == NULL || first_row < order->horizon)
			continue;
		if (!staged_acks_can_go(*stages->dispatch->subscriptions, order->load,
								&order->failure))
		{
			if (order->failure.sqlstate != 0)
				drop_load(order);
			continue;
		}
		stages->under_way = order;
		stages->went_last = true;
		*event = (Event){.kind = EVENT_STAGE,
						 .ticket = order->ticket,
						 .ttl_ms = load_ttl_ms(order->load),
						 .hold_ms = order->hold_ms};
		return true;
	}
	return false;
}

Load *
stages_load(const Stages *stages)
{
	return stages->under_way ? stages->under_way->load : NULL;
}

void
stages_note_done(Stages *stages)
{
	StageOrder *order = stages->under_way;
	const Failure *failure =
		staged_acks_failure(*stages->dispatch->subscriptions);

	order->failure = failure ? *failure : stages->dispatch->ack_refusal;
	order->is_unwanted = order->failure.sqlstate != 0;
	drop_load(order);
	stages->under_way = NULL;
}

void
stages_note_refusal(Stages *stages, const Refusal *refusal)
{
	Load *load = stages->under_way->load;

	/* A topic's size limit applies to a whole batch, so first try without. */
	if (refusal->row == NULL && !load->unbatched)
		load->unbatched = true;
	else
		stages->under_way->failure = refusal->failure;
}

/* After a mishap that is no fault of its own, it is simply tried again. */
void
stages_note_dropped(Stages *stages)
{
	if (stages->under_way != NULL && stages->under_way->failure.sqlstate != 0)
		drop_load(stages->under_way);
	stages->under_way = NULL;
}

void
stages_free(Stages *stages)
{
	ListCell *cell;

	foreach(cell, stages->orders)
		drop_load(lfirst(cell));
	list_free_deep(stages->orders);
}
