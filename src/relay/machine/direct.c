/*-------------------------------------------------------------------------
 *
 * direct.c
 *	  Delivering a commit group without a Pulsar transaction.
 *
 * Nothing that is sent can be taken back, and the broker's deduplication is off
 * by default, and loses messages when it is on and refuses one.  So each entry
 * has a tag that names its messages, and after any failure the relay reads the
 * tags back instead of sending again; see settling.c.  Every step is awaited
 * before the next:
 *
 * 1. Open the producers, and pin their partitions.  All epochs use one producer
 *    name, which a broker gives to one connection at a time.
 *
 * 2. With each producer that is new, send a barrier.  Its position is the
 *    partition's anchor: all our later entries come after it.
 *
 * 3. If there are such anchors, write a checkpoint of them.  Its receipt also
 *    proves that we had not been fenced when we got the producers.  A successor
 *    therefore finds the anchors, and has to wait for our producers to close.
 *
 * 4. Send the messages that have not been sent before, with tags.
 *
 * 5. Once each has its receipt, write a checkpoint that lists the rows, and
 *    moves the anchors to the last entries.
 *
 * 6. Delete the rows.  If a crash undoes that, recovery reads the checkpoint
 *    and deletes them again.
 *
 * Other deliveries go ahead during steps 1, 2 and 4; see background.c.  During
 * step 4, more rows may join, if all their partitions have anchors.
 *
 * On partitions that are in use only steps 4 to 6 are left, and readers wait
 * only for step 4.  A partition that falls out of use is closed, by a full
 * checkpoint that lacks its anchor.  Then its pin can go too.
 *
 *-------------------------------------------------------------------------
 */
#include <string.h>

#include "relay/machine/machine_internal.h"

#define LONGEST_UNUSED_MS 30000

static void
reset(Machine *machine, uint64_t delivery, Bytes ids)
{
	delivery_txn_reset(&machine->txn);
	machine->txn.delivery = delivery;
	buffer_assign(&machine->txn.ids, ids);
}

static void
act(Machine *machine, ActionKind kind, Phase phase)
{
	machine_act(machine, kind)->delivery = machine->txn.delivery;
	background_await(machine, phase);
}

void
direct_begin(Machine *machine, const Event *event)
{
	Assert(event->kind == EVENT_DELIVER);
	Assert(machine->fencing->is_active); /* I7 */
	reset(machine, event->delivery, event->items);
	act(machine, ACTION_OPEN_PRODUCERS, PHASE_OPENING);
}

/* A heartbeat, or a recovery's sentinel, which has yet to learn the anchors. */
void
direct_begin_empty(Machine *machine)
{
	reset(machine, NO_DELIVERY, (Bytes){0});
	machine->phase = PHASE_CHECKPOINTING;
	checkpoint_write(machine, (Bytes){0}, (Bytes){0},
					 !machine->recovery.is_running);
}

static bool
is_open(const Anchor *anchor)
{
	return anchor->state == ANCHOR_OPEN;
}

static bool
is_unused(const Anchor *anchor)
{
	return is_open(anchor) && !anchor->was_used;
}

void
direct_close_all(Machine *machine)
{
	anchor_set_remove(&machine->progress.anchors, is_open);
	direct_begin_empty(machine);
}

static void
mark_used_in_background(Machine *machine)
{
	for (const DeliveryTxn *txn = machine->background; txn; txn = txn->next)
	{
		const char *names = (const char *) txn->partitions.data;

		for (size_t i = 0; i < txn->partitions.len; i += strlen(names + i) + 1)
		{
			Anchor *anchor =
				anchor_set_find(&machine->progress.anchors, names + i);

			if (anchor != NULL)
				anchor->was_used = true;
		}
	}
}

/* Returns true if that is due, and has begun. */
bool
direct_close_unused(Machine *machine, uint64_t *wake_at)
{
	Progress *progress = &machine->progress;
	uint64_t interval_ms = 3 * machine->timeout_ms;

	if (!machine_has_open_partitions(machine) ||
		!machine_is_due(machine, progress->close_unused_at, wake_at))
		return false;

	mark_used_in_background(machine);
	anchor_set_remove(&progress->anchors, is_unused);
	for (size_t n = 0; n < anchor_set_length(&progress->anchors); n++)
		anchor_set_nth(&progress->anchors, n)->was_used = false;
	progress->close_unused_at =
		machine->now_ms +
		(interval_ms < LONGEST_UNUSED_MS ? interval_ms : LONGEST_UNUSED_MS);
	direct_begin_empty(machine);
	return true;
}

/* Of the delivery in progress, until its checkpoint is stored. */
void
direct_suspect_rows(Machine *machine)
{
	buffer_put(&machine->progress.suspects, machine->txn.ids.data,
			   machine->txn.ids.len);
}

static void
send_messages(Machine *machine)
{
	act(machine, ACTION_SEND_TAGGED, PHASE_SENDING_TAGGED);
}

static void
finish(Machine *machine)
{
	Action *delivered;

	if (machine->recovery.is_running)
	{
		recovery_sentinel_committed(machine);
		return;
	}

	machine->progress.suspects.len -= machine->txn.ids.len;
	machine->backoff_ms = 0;
	delivered = machine_act(machine, ACTION_DELIVERED);
	delivered->delivery = machine->txn.delivery;
	delivered->ids = buffer_bytes(&machine->txn.ids);
	if (machine->progress.checkpoint.is_full)
	{
		delivered->bookmark = machine->bookmark;
		machine_idle_after_witness(machine);
	}
	else
		machine_idle(machine);
}

static void
take_next_step(Machine *machine, const Event *done)
{
	Bytes ids = buffer_bytes(&machine->txn.ids);

	switch (machine->phase)
	{
		case PHASE_OPENING:
			buffer_assign(&machine->txn.partitions, done->items);
			act(machine, ACTION_SEND_BARRIERS, PHASE_SENDING_BARRIERS);
			break;
		case PHASE_SENDING_BARRIERS:
			machine->phase = PHASE_ANCHORING;
			if (done->items.len > 0)
				checkpoint_write(machine, (Bytes){0}, done->items, false);
			else
				send_messages(machine);
			break;
		case PHASE_ANCHORING:
			checkpoint_note_receipt(machine, done->position);
			send_messages(machine);
			break;
		case PHASE_SENDING_TAGGED:
			direct_suspect_rows(machine);
			machine->phase = PHASE_CHECKPOINTING;
			checkpoint_write(
				machine, ids, done->items,
				checkpoint_should_be_full(machine, ids, done->items));
			break;
		default:
			checkpoint_note_receipt(machine, done->position);
			finish(machine);
			break;
	}
}

/* The timer is ignored, since each action has deadlines of its own. */
void
direct_handle(Machine *machine, const Event *event)
{
	if (event->kind == EVENT_DONE)
		take_next_step(machine, event);
	else if (event->kind == EVENT_REFUSED)
		machine_idle(machine);
}
