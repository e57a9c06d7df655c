/*-------------------------------------------------------------------------
 *
 * delivery.c
 *	  Delivering a commit group in one Pulsar transaction.
 *
 * A coordinator forgets a txn once it has ended, so a lost reply leaves
 * "committed" and "aborted" looking alike.  Each delivery therefore leaves its
 * own record on the witness topic.  Every step is awaited before the next:
 *
 * 1. Open the producers.  This is where a topic can refuse.  A coordinator
 *    would register a missing or terminated topic without complaint, and then
 *    never finish the commit.
 *
 * 2. NEW_TXN.
 *
 * 3. Register the partitions, and write the intent, which names them and the
 *    txn.  Nothing is sent before the registration is confirmed, since a send
 *    that the coordinator does not know of never gets a marker, and blocks its
 *    topic's readers.  And nothing is sent before the intent is stored, so that
 *    recovery can find and abort whatever might block them.
 *
 * 4. Send the messages and any acknowledgements.  A send is never repeated:
 *    with deduplication off, both copies would commit.
 *
 * 5. Once every send has its receipt, write two records.  The witness lists the
 *    journal rows.  It is part of the txn, and so becomes visible only if that
 *    commits.  The other is plain, and says where the first message is on each
 *    partition.  If the coordinator skips a partition, or the witness topic,
 *    this is how a recovery finds out; see outcome.c.
 *
 * 6. END_TXN.  Then verify that no partition has moved meanwhile; see
 *    txn/verify_commit.c.  If one may have, recover.
 *
 * 7. Delete the journal rows, and store the witness's position as the bookmark.
 *    If a crash undoes that, recovery reads the witness and deletes them again.
 *
 * Steps 1 to 4 can be taken before the database commits; see staging.c.  A
 * heartbeat or a sentinel takes steps 2, 3, 5 and 6, and has no receipts.  A
 * repair takes steps 1 to 6, inside a recovery.
 *
 * During steps 2 and 3 more rows may join, if they need no other partitions.
 * Other deliveries go ahead during steps 1 and 4; see background.c.  But from
 * step 5 on there is one at a time.  Commits that arrive meanwhile share the
 * next, which is why the rate of commits can far exceed that of deliveries.
 *
 *-------------------------------------------------------------------------
 */
#include "relay/machine/machine_internal.h"

#define EMPTY_TTL_MS 20000

/*
 * A TTL that proves too short is doubled, up to this many times.  We cannot
 * tell which later delivery has those rows, so it is for all that begin soon.
 */
#define MAX_OVERRUNS 10
#define OVERRUN_MEMORY_MS 60000

/* For this long after registering, a txn is taken to be still open. */
#define ASSUMED_OPEN_MS 1000

void
delivery_txn_free(DeliveryTxn *txn)
{
	buffer_free(&txn->ids);
	buffer_free(&txn->partitions);
	buffer_free(&txn->receipts);
}

/* The buffers keep their memory, to which a pending action may still point. */
void
delivery_txn_reset(DeliveryTxn *txn)
{
	*txn = (DeliveryTxn){.ids = txn->ids,
						 .partitions = txn->partitions,
						 .receipts = txn->receipts};
	txn->ids.len = txn->partitions.len = txn->receipts.len = 0;
}

static void
request_txn(Machine *machine)
{
	DeliveryTxn *txn = &machine->txn;
	Action *action;

	/*
	 * Expiry is an abort that does not wait for our sends, and a send that
	 * arrives after its txn's abort can become visible.  So stop well before.
	 */
	uint64_t sending_ms = txn->ttl_ms / 4 * 3;

	machine->phase = PHASE_BEGINNING;
	machine->needs_intent = false;
	txn->stamp = machine_random(machine) | 1;
	txn->deadline = machine->now_ms + sending_ms + txn->lifetime_ms;
	txn->ttl_ms += txn->lifetime_ms;
	action = machine_act(machine, ACTION_NEW_TXN);
	action->record.ttl_ms = txn->ttl_ms;
	recovery_choose_coordinator(machine, action);
	machine_set_timer(machine, sending_ms);
}

/* A heartbeat, or a recovery's sentinel. */
void
delivery_begin_empty(Machine *machine)
{
	delivery_txn_reset(&machine->txn);
	machine->txn.ttl_ms = EMPTY_TTL_MS + 4 * machine->timeout_ms;
	request_txn(machine);
}

static Action *
act_on_txn(Machine *machine, ActionKind kind)
{
	Action *action = machine_act(machine, kind);

	action->record.txn = machine->txn.id;
	action->delivery = machine->txn.delivery;
	machine->txn.n_awaited++;
	return action;
}

/*
 * An administrator may have aborted the txn, and a witness sent after that
 * could become visible.  Registering succeeds only while the txn is open, so
 * register the witness topic once more.
 */
static void
register_again(Machine *machine)
{
	machine->phase = PHASE_REGISTERING;
	act_on_txn(machine, ACTION_REGISTER)->delivery = NO_DELIVERY;
}

static void
await_deadline(Machine *machine)
{
	machine_set_timer(machine, machine->txn.deadline > machine->now_ms
								   ? machine->txn.deadline - machine->now_ms
								   : 0);
}

void
delivery_note_overrun(Machine *machine, const DeliveryTxn *txn)
{
	machine->n_overruns = txn->n_overruns + (txn->n_overruns < MAX_OVERRUNS);
	machine->overrun_at = machine->now_ms;
}

static void
open_producers(Machine *machine, uint64_t ttl_ms)
{
	machine->txn.n_overruns = machine->n_overruns;
	machine->txn.ttl_ms = ttl_ms << machine->n_overruns;
	machine_act(machine, ACTION_OPEN_PRODUCERS)->delivery =
		machine->txn.delivery;
	background_await(machine, PHASE_OPENING);
}

/*
 * It lists the same rows as the txn that it repairs, whatever is left of them.
 */
void
delivery_begin_repair(Machine *machine, const Event *event, Bytes ids)
{
	delivery_txn_reset(&machine->txn);
	machine->txn.delivery = event->delivery;
	buffer_assign(&machine->txn.ids, ids);
	open_producers(machine, event->ttl_ms);
}

static bool
is_repair(const Machine *machine)
{
	return machine->recovery.is_running && machine->txn.delivery != NO_DELIVERY;
}

void
delivery_begin(Machine *machine, const Event *event)
{
	DeliveryTxn *txn = &machine->txn;
	bool is_staged =
		event->kind == EVENT_DELIVER && staging_take(machine, event->ticket);

	Assert(event->delivery != NO_DELIVERY);
	Assert(!machine_has_unanswered_commit(machine)); /* I5 */
	Assert(machine->fencing->is_active);			 /* I7 */

	if (!is_staged)
		delivery_txn_reset(txn);
	txn->delivery = event->delivery;
	txn->is_staging = event->kind == EVENT_STAGE;
	buffer_assign(&txn->ids, event->items);
	if (is_staged)
	{
		register_again(machine);
		await_deadline(machine);
		return;
	}

	if (txn->is_staging)
	{
		txn->ticket = event->ticket;
		txn->lifetime_ms = event->lifetime_ms;
	}
	open_producers(machine, event->ttl_ms);
}

/* Of the txns that are open besides the one in progress; or NULL. */
static const DeliveryTxn *
oldest_open_txn(const Machine *machine)
{
	const DeliveryTxn *lists[] = {machine->stages, machine->background};
	const DeliveryTxn *oldest = NULL;

	for (int i = 0; i < 2; i++)
		for (const DeliveryTxn *txn = lists[i]; txn != NULL; txn = txn->next)
			if (delivery_txn_is_open(txn) &&
				(oldest == NULL ||
				 position_compare(txn->intent_position,
								  oldest->intent_position) < 0))
				oldest = txn;
	return oldest;
}

/* The position before which every intent names a txn that has ended. */
static Position
closed_before(const Machine *machine)
{
	const DeliveryTxn *oldest = oldest_open_txn(machine);
	Position last_intent = machine->last_intent;

	if (oldest != NULL)
		return oldest->intent_position;
	if (position_compare(last_intent, machine->last_witness.position) < 0)
		return machine->last_witness.position;
	return (Position){last_intent.ledger, last_intent.entry + 1};
}

static WitnessRecord *
write_record(Machine *machine, ActionKind action, WitnessRecordKind kind,
			 const ByteBuffer *items)
{
	WitnessRecord *record = &act_on_txn(machine, action)->record;

	record->kind = kind;
	record->writer = machine->fencing->self;
	record->stamp = machine->txn.stamp;
	record->ttl_ms = machine->txn.ttl_ms;
	record->items = buffer_bytes(items);
	return record;
}

static void
write_intent(Machine *machine)
{
	WitnessRecord *intent = write_record(
		machine, ACTION_WRITE_INTENT, RECORD_INTENT, &machine->txn.partitions);

	machine->txn.bookmark = machine->last_witness;

	/* Until we have recovered, our positions may be of a topic that is gone. */
	if (machine->recovery.is_running)
		return;
	intent->closed_before = closed_before(machine);
	machine->has_discarded &= oldest_open_txn(machine) != NULL;
}

static void
write_witness_and_receipts(Machine *machine)
{
	const DeliveryTxn *txn = &machine->txn;
	WitnessRecord *witness =
		write_record(machine, ACTION_WRITE_WITNESS, RECORD_WITNESS, &txn->ids);

	Assert(!txn->is_staging); /* I1 */
	Assert(machine->recovery.is_running ||
		   position_compare(machine->bookmark.position, txn->intent_position) <
			   0); /* I6 */
	machine->phase = PHASE_RECORDING;

	/* A reader looks only at whether this is zero; see begins_history(). */
	witness->closed_before = machine->bookmark.position;
	if (txn->delivery != NO_DELIVERY &&
		(machine->writes_receipts || is_repair(machine)))
		write_record(machine, ACTION_WRITE_RECEIPTS, RECORD_RECEIPTS, &txn->ids)
			->receipts = buffer_bytes(&txn->receipts);
}

/* The txn has committed, and none of its partitions has moved. */
static void
finish(Machine *machine)
{
	const DeliveryTxn *txn = &machine->txn;
	const DeliveryTxn *oldest = oldest_open_txn(machine);
	Action *delivered;

	if (is_repair(machine))
	{
		/*
		 * The next recovery finds its records, and is left with nothing to do.
		 */
		machine_reconnect(machine);
		return;
	}
	if (machine->recovery.is_running)
	{
		recovery_sentinel_committed(machine);
		return;
	}

	machine->last_witness = (Bookmark){txn->witness_position, txn->stamp};
	if (!progress_is_unfinished(&machine->progress))
		machine->bookmark = oldest ? oldest->bookmark : machine->last_witness;
	unanswered_forget(machine);
	machine->backoff_ms = 0;
	if (machine->now_ms > machine->overrun_at + OVERRUN_MEMORY_MS)
		machine->n_overruns = 0;

	delivered = machine_act(machine, ACTION_DELIVERED);
	delivered->bookmark = machine->bookmark;
	delivered->delivery = txn->delivery;
	delivered->ids = buffer_bytes(&txn->ids);
	machine_idle_after_witness(machine);
}

static void
commit(Machine *machine)
{
	machine->phase = PHASE_COMMITTING;
	act_on_txn(machine, ACTION_COMMIT)->record.items =
		buffer_bytes(&machine->txn.partitions);
	if (machine->txn.delivery != NO_DELIVERY && !is_repair(machine))
		unanswered_begin(machine);

	/* Nothing more is sent, and the driver has deadlines of its own. */
	machine_cancel_timer(machine);
}

/* "done" is the last answer that the present phase awaited. */
static void
take_next_step(Machine *machine, const Event *done)
{
	DeliveryTxn *txn = &machine->txn;

	txn->n_awaited = 0;
	switch (machine->phase)
	{
		case PHASE_OPENING:
			buffer_assign(&txn->partitions, done->items);
			if (!txn->is_staging)
				staging_expire_overtaken(machine, NULL);
			request_txn(machine);
			break;
		case PHASE_BEGINNING:
			machine->phase = PHASE_REGISTERING;
			txn->id = done->txn;
			act_on_txn(machine, ACTION_REGISTER);
			write_intent(machine);
			break;
		case PHASE_REGISTERING:
			txn->registered_at = machine->now_ms;
			if (txn->delivery == NO_DELIVERY || txn->has_sent)
				write_witness_and_receipts(machine);
			else
			{
				act_on_txn(machine, ACTION_SEND_MESSAGES);
				background_await(machine, PHASE_SENDING);
			}
			break;
		case PHASE_SENDING:
			txn->has_sent = true;
			buffer_assign(&txn->receipts, done->items);
			if (txn->is_staging)
			{
				staging_add(machine);
				break;
			}
			if (machine->now_ms > txn->registered_at + ASSUMED_OPEN_MS)
				register_again(machine);
			else
				write_witness_and_receipts(machine);
			await_deadline(machine);
			break;
		case PHASE_RECORDING:
			commit(machine);
			break;
		default:
			finish(machine);
			break;
	}
}

static void
handle_done(Machine *machine, const Event *event)
{
	DeliveryTxn *txn = &machine->txn;
	bool awaits_several = machine->phase == PHASE_REGISTERING ||
						  machine->phase == PHASE_RECORDING;

	if (event->action == ACTION_WRITE_INTENT)
		machine->last_intent = txn->intent_position = event->position;
	else if (event->action == ACTION_WRITE_WITNESS)
		txn->witness_position = event->position;

	Assert(!awaits_several || txn->n_awaited > 0);
	if (!awaits_several || --txn->n_awaited == 0)
		take_next_step(machine, event);
}

void
delivery_handle(Machine *machine, const Event *event)
{
	if (event->kind == EVENT_DONE)
		handle_done(machine, event);
	else if (event->kind == EVENT_REFUSED && is_repair(machine))
		machine_fail(machine);
	else if (event->kind == EVENT_REFUSED && machine->needs_intent)
		delivery_begin_empty(machine);
	else if (event->kind == EVENT_REFUSED)
		machine_idle(machine); /* retries must not put the heartbeat off */
	else if (event->kind != EVENT_TIMER || machine->phase != PHASE_OPENING)
	{
		if (event->kind == EVENT_TIMER)
			delivery_note_overrun(machine, &machine->txn);
		if (event->kind == EVENT_ALREADY_ENDED)
			unanswered_note_abort(machine, machine->txn.stamp);
		if (event->kind == EVENT_UNVERIFIED)
			unanswered_note_commit(machine, event);
		machine_fail(machine);
	}
}

/* Abort a txn that has no witness, and none of whose sends can still arrive. */
void
delivery_discard_txn(Machine *machine, const DeliveryTxn *txn)
{
	machine->phase = PHASE_DISCARDING;
	machine_cancel_timer(machine);
	if (txn != &machine->txn)
		buffer_assign(&machine->txn.partitions, buffer_bytes(&txn->partitions));
	machine_act(machine, ACTION_ABORT)->record = (WitnessRecord){
		.txn = txn->id, .items = buffer_bytes(&machine->txn.partitions)};
}

/* It cannot have committed, so however it ended will do. */
void
delivery_handle_discarding(Machine *machine, const Event *event)
{
	if (event->kind != EVENT_DONE && event->kind != EVENT_ALREADY_ENDED)
	{
		machine_fail(machine);
		return;
	}
	machine->has_discarded = true;
	machine_idle(machine);
}
