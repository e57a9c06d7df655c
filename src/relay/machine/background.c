/*-------------------------------------------------------------------------
 *
 * background.c
 *	  Deliveries that wait for their topics, while others go ahead.
 *
 * Some steps of a delivery take as long as its topics make them: opening the
 * producers, sending barriers, and sending the messages.  The machine does not
 * wait for those.  It puts the delivery in the background, and becomes idle.
 * The driver keeps the answer back until the machine is idle again, and the
 * delivery then takes its next steps alone.  So any number may be sending, but
 * the witness topic sees one at a time, and only one commit is ever undecided.
 * The driver makes sure that no two of them use the same topic.
 *
 * A txn in the background has an intent and no witness, like a stage.  So it
 * cannot commit, the bookmark stays before it, and a recovery aborts it.  A
 * direct delivery in the background has entries after its partitions' anchors,
 * which nothing moves or drops until its own checkpoint.
 *
 * If a txn's sending fails, a recovery would abort all the others as well.
 * One topic could then keep a long delivery to another from ever finishing.
 * So while others are sending, the txn is aborted alone, by the steps of a
 * recovery:
 *
 * 1. Close its producers, and reopen them under the same name.  After that no
 *    send of the txn can arrive.
 *
 * 2. Abort it, and have the driver give the delivery up.
 *
 *-------------------------------------------------------------------------
 */
#include <stdlib.h>
#include <string.h>

#include "relay/machine/machine_internal.h"

static DeliveryTxn **
find(DeliveryTxn **link, uint64_t delivery)
{
	while (*link != NULL && (*link)->delivery != delivery)
		link = &(*link)->next;
	return link;
}

/* A repair is part of a recovery, and nothing may go ahead of it. */
void
background_await(Machine *machine, Phase phase)
{
	DeliveryTxn *txn;

	machine->phase = phase;
	if (machine->recovery.is_running)
		return;

	txn = wire_alloc0(sizeof(DeliveryTxn));
	*txn = machine->txn;
	machine->txn = (DeliveryTxn){0};
	txn->phase = phase;
	Assert(txn->delivery != NO_DELIVERY && txn->next == NULL);
	*find(&machine->background, NO_DELIVERY) = txn;
	machine_idle(machine);
}

void
background_resume(Machine *machine, uint64_t delivery)
{
	DeliveryTxn **link = find(&machine->background, delivery);
	DeliveryTxn *txn = *link;

	Assert(machine->phase == PHASE_IDLE && txn != NULL);
	*link = txn->next;
	delivery_txn_free(&machine->txn);
	machine->txn = *txn;
	machine->txn.next = NULL;
	machine->phase = txn->phase;
	free(txn);
}

void
background_forget(Machine *machine)
{
	while (machine->background != NULL)
	{
		DeliveryTxn *txn = machine->background;

		if (txn->phase == PHASE_SENDING_TAGGED)
			buffer_put(&machine->progress.suspects, txn->ids.data,
					   txn->ids.len);
		machine->background = txn->next;
		delivery_txn_free(txn);
		free(txn);
	}
}

const DeliveryTxn *
background_first_to_expire(const Machine *machine)
{
	const DeliveryTxn *first = NULL;

	for (const DeliveryTxn *txn = machine->background; txn; txn = txn->next)
		if (delivery_txn_is_open(txn) &&
			(first == NULL || txn->deadline < first->deadline))
			first = txn;
	return first;
}

bool
background_has_row(const Machine *machine, const uint8_t *id)
{
	for (const DeliveryTxn *txn = machine->background; txn; txn = txn->next)
		for (size_t offset = 0; offset < txn->ids.len; offset += ID_SIZE)
			if (memcmp(txn->ids.data + offset, id, ID_SIZE) == 0)
				return true;
	return false;
}

bool
machine_is_sending(const Machine *machine)
{
	for (const DeliveryTxn *txn = machine->background; txn; txn = txn->next)
		if (txn->phase != PHASE_OPENING)
			return true;
	return false;
}

bool
machine_is_delivering(const Machine *machine)
{
	for (const DeliveryTxn *txn = machine->background; txn; txn = txn->next)
		if (txn->phase != PHASE_OPENING && !txn->is_staging)
			return true;
	return machine_is_running(machine) && machine->phase > PHASE_OPENING &&
		   machine->txn.delivery != NO_DELIVERY && !machine->txn.is_staging;
}

/*
 * A txn takes rows until it begins to send, and a direct delivery from then on.
 * While the machine is busy with anything else, it may be settling those rows.
 */
bool
machine_takes_rows(const Machine *machine, uint64_t delivery)
{
	DeliveryTxn *first = machine->background;
	const DeliveryTxn *txn = *find(&first, delivery);

	if (machine_next_action(machine) != NULL)
		return false;
	if (txn != NULL)
		return machine->phase == PHASE_IDLE &&
			   txn->phase == PHASE_SENDING_TAGGED;
	return machine->txn.delivery == delivery && !machine->txn.has_sent &&
		   (machine->phase == PHASE_BEGINNING ||
			machine->phase == PHASE_REGISTERING);
}

void
machine_add_row(Machine *machine, uint64_t delivery, const uint8_t *id,
				Bytes partitions)
{
	DeliveryTxn *txn = machine->is_direct
						   ? *find(&machine->background, delivery)
						   : &machine->txn;

	Assert(machine_takes_rows(machine, delivery));
	Assert(machine->is_direct ||
		   partitions.len == txn->partitions.len); /* I3 */
	buffer_put(&txn->ids, id, ID_SIZE);
	buffer_assign(&txn->partitions, partitions);
}

/* Step 1.  The driver waits a little before it answers EVENT_BUSY. */
void
background_abort_alone(Machine *machine)
{
	Action *action = machine_act(machine, ACTION_REOPEN_PRODUCERS);

	action->delivery = machine->txn.delivery;
	action->record.writer = machine->fencing->self;
	action->record.items = buffer_bytes(&machine->txn.partitions);
	background_await(machine, PHASE_WITHDRAWING);
}

/* Step 2.  If the producers stay busy, the txn's deadline ends the wait. */
void
background_handle_withdrawing(Machine *machine, const Event *event)
{
	if (event->kind == EVENT_BUSY)
	{
		background_abort_alone(machine);
		return;
	}
	machine_act(machine, ACTION_GIVE_UP)->delivery = machine->txn.delivery;
	machine->txn.delivery = NO_DELIVERY;
	delivery_discard_txn(machine, &machine->txn);
}
