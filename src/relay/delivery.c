/*-------------------------------------------------------------------------
 *
 * delivery.c
 *	  One Pulsar transaction that carries many committed database transactions.
 *
 * A coordinator forgets a transaction once it has ended, so a lost reply leaves
 * "committed" and "aborted" looking alike.  Each delivery therefore leaves its
 * own record on a private topic.  Every step is awaited before the next:
 *
 * 1. Open the producers.  This is where a topic refuses; a coordinator would
 *    register a missing or terminated one without a word, and then never
 *    finish.
 *
 * 2. NEW_TXN.
 *
 * 3. Register the partitions, and write a plain "intent" that names them and
 *    the transaction.  Nothing is sent before the registration is confirmed,
 *    since a send that the coordinator does not know of blocks its topic for
 *    good.  And nothing is sent before the intent is stored, so that recovery
 *    can find and abort whatever might hold up a topic's readers.
 *
 * 4. Send the messages and acknowledgements, and a "witness" that lists the
 *    database transactions carried.  It is part of the Pulsar transaction, and
 *    so becomes visible exactly if that commits.
 *
 * 5. END_TXN, once every send has its receipt.  A send is never repeated: with
 *    deduplication off, both copies would commit.
 *
 * 6. Delete the journal rows, and store the witness's position as the bookmark.
 *    Should that be lost, recovery reads the witness and deletes them again.
 *
 * One delivery is undecided at a time.  Commits that arrive meanwhile share the
 * next one, which is why the rate of commits can far exceed that of deliveries.
 *
 *-------------------------------------------------------------------------
 */
#include "relay/machine_internal.h"

#define EMPTY_TTL_MS 20000
#define MAX_OVERRUNS 10

static void
begin_transaction(Machine *machine)
{
	machine->phase = PHASE_BEGINNING;
	machine->heartbeat_is_due = false;
	machine->stamp = machine_random(machine) | 1;
	machine_act(machine, ACTION_NEW_TXN)->marker.ttl_ms = machine->ttl_ms;

	/*
	 * Expiry is an abort that does not wait for our sends, and one that comes
	 * after its abort can become visible.  So give up well before.
	 */
	machine_set_timer(machine, machine->ttl_ms / 4 * 3);
}

void
delivery_begin(Machine *machine, const Event *load)
{
	machine->phase = PHASE_OPENING;
	machine->has_load = true;
	machine->ttl_ms = load->ttl_ms << machine->overruns;
	buffer_assign(&machine->ids, load->items);
	machine_act(machine, ACTION_OPEN_PRODUCERS);
}

/* A heartbeat, or a recovery's sentinel. */
void
delivery_begin_empty(Machine *machine)
{
	machine->has_load = false;
	machine->ttl_ms = EMPTY_TTL_MS + 4 * machine->patience_ms;
	begin_transaction(machine);
}

static Action *
act_on_transaction(Machine *machine, ActionKind kind)
{
	Action *action = machine_act(machine, kind);

	action->marker.txn = machine->txn;
	action->has_load = machine->has_load;
	machine->n_awaited++;
	return action;
}

static void
write_marker(Machine *machine, MarkerKind kind, const ByteBuffer *items)
{
	Marker *marker = &act_on_transaction(machine, kind == MARKER_INTENT
													  ? ACTION_WRITE_INTENT
													  : ACTION_WRITE_WITNESS)
						  ->marker;

	marker->kind = kind;
	marker->writer = machine->self;
	marker->stamp = machine->stamp;
	marker->ttl_ms = machine->ttl_ms;
	if (machine->has_load)
		marker->items = buffer_bytes(items);

	/*
	 * Until it has recovered, the bookmark may be from a topic that is gone, so
	 * an intent vouches for nothing.  A witness only tells that there was one.
	 */
	if (!machine->recovering || kind == MARKER_WITNESS)
		marker->closed_before = machine->bookmark.position;
}

static void
committed(Machine *machine)
{
	Action *settle;

	if (machine->recovering)
	{
		recovery_sentinel_committed(machine);
		return;
	}

	machine->bookmark = (Bookmark){machine->witness_position, machine->stamp};
	machine->commit_was_sent = false;
	machine->failures = machine->overruns = 0;

	settle = machine_act(machine, ACTION_SETTLE);
	settle->bookmark = machine->bookmark;
	settle->has_load = machine->has_load;
	if (machine->has_load)
		settle->ids = buffer_bytes(&machine->ids);
	machine_rest(machine);
}

static void
take_next_step(Machine *machine, const Event *done)
{
	machine->n_awaited = 0;
	switch (machine->phase)
	{
		case PHASE_OPENING:
			buffer_assign(&machine->partitions, done->items);
			begin_transaction(machine);
			break;
		case PHASE_BEGINNING:
			machine->phase = PHASE_REGISTERING;
			machine->txn = done->txn;
			act_on_transaction(machine, ACTION_REGISTER);
			write_marker(machine, MARKER_INTENT, &machine->partitions);
			break;
		case PHASE_REGISTERING:
			machine->phase = PHASE_SENDING;
			write_marker(machine, MARKER_WITNESS, &machine->ids);
			if (machine->has_load)
				act_on_transaction(machine, ACTION_SEND_LOAD);
			break;
		case PHASE_SENDING:
			machine->phase = PHASE_COMMITTING;
			machine->commit_was_sent |= machine->has_load;
			act_on_transaction(machine, ACTION_COMMIT);
			break;
		default:
			committed(machine);
			break;
	}
}

void
delivery_handle(Machine *machine, const Event *event)
{
	bool awaits_several =
		machine->phase == PHASE_REGISTERING || machine->phase == PHASE_SENDING;

	if (event->kind == EVENT_DONE)
	{
		if (event->action == ACTION_WRITE_WITNESS)
			machine->witness_position = event->position;
		if (!awaits_several || --machine->n_awaited == 0)
			take_next_step(machine, event);
	}
	else if (event->kind == EVENT_REFUSED && machine->heartbeat_is_due)
		delivery_begin_empty(machine);
	else if (event->kind == EVENT_REFUSED)
		machine->phase =
			PHASE_IDLE; /* retries must not put the heartbeat off */
	else if (event->kind == EVENT_TIMER && machine->phase == PHASE_OPENING)
		machine->heartbeat_is_due = true; /* this delivery may do for one */
	else
	{
		if (event->kind == EVENT_TIMER && machine->overruns < MAX_OVERRUNS)
			machine->overruns++;
		machine_fail(machine);
	}
}
