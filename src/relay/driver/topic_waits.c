/*-------------------------------------------------------------------------
 *
 * topic_waits.c
 *	  The actions that wait for a delivery's topics.
 *
 * Each delivery in the machine's background has one of these under way; see
 * machine/background.c.  Sending goes on whatever the machine is doing, but an
 * answer is given only when the machine can take it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "relay/direct/barriers.h"
#include "relay/driver/topic_waits.h"
#include "relay/loop/loop.h"
#include "relay/txn/reopening.h"
#include "relay/txn/txn_acks.h"

#define REOPEN_RETRY_MS 100

typedef struct TopicWait
{
	ActionKind kind;
	Delivery *delivery;
	TxnId txn;
	List *barriers; /* the CachedProducers that have sent one */
	Reopening reopening;
	TimestampTz busy_until; /* once that has found the producers busy */
} TopicWait;

static bool
has_producers(const void *arg, uint64 delivery)
{
	ListCell *cell;

	foreach(cell, ((const TopicWaits *) arg)->waits)
	{
		const TopicWait *wait = lfirst(cell);

		if (wait->delivery->id == delivery)
			return wait->delivery->publisher != NULL;
	}
	return false;
}

void
topic_waits_clean_up(TopicWaits *waits)
{
	producer_cache_clean_up(waits->producers, has_producers, waits);
}

void
topic_waits_keep_pins(const TopicWaits *waits)
{
	ListCell *wait_cell;
	ListCell *cell;

	if (!waits->machine->is_direct && !waits->server->options.pin)
		return;
	foreach(wait_cell, waits->waits)
	{
		const Publisher *publisher =
			((TopicWait *) lfirst(wait_cell))->delivery->publisher;

		foreach(cell, publisher ? publisher_producers(publisher) : NIL)
			(void) pins_use(waits->pins,
							((CachedProducer *) lfirst(cell))->partition);
	}
}

/* Their messages may be there already, on any partition of the topic. */
static void
refuse_unsettled_topics(const AnchorSet *anchors, const TagReader *tag_reader,
						Delivery *delivery)
{
	ListCell *row_cell;
	ListCell *cell;

	foreach(row_cell, delivery->group->rows)
	{
		const JournalRow *row = lfirst(row_cell);
		const Anchor *anchor = NULL;

		foreach(cell, row->topics)
			if (anchor == NULL)
				anchor = anchor_set_find_in_topic(anchors, lfirst(cell),
												  ANCHOR_UNSETTLED);
		if (anchor != NULL)
			(void) publisher_refuse(
				delivery->publisher, row,
				tag_reader_failure(tag_reader, anchor->partition));
	}
}

static bool
has_transactional_acks(const TopicWaits *waits)
{
	return !waits->machine->is_direct &&
		   waits->server->options.acks == ACKS_TRANSACTIONAL;
}

static bool
would_acknowledge_in_txn(const TopicWaits *waits, const CommitGroup *group)
{
	ListCell *cell;

	if (!group->is_uncommitted &&
		(group->repair != NULL || !has_transactional_acks(waits)))
		return false;
	foreach(cell, group->rows)
		if (((JournalRow *) lfirst(cell))->acks.len > 0)
			return true;
	return false;
}

/* It is too late to register the row's subscriptions with the txn. */
bool
topic_waits_admit_row(const TopicWaits *waits, const Delivery *delivery,
					  const JournalRow *row)
{
	return row->acks.len == 0 || (!has_transactional_acks(waits) &&
								  delivery->id != waits->acknowledging);
}

static void
open_producers(TopicWaits *waits, Delivery *delivery,
			   const TagReader *tag_reader)
{
	const ServerOptions *options = &waits->server->options;
	const Progress *progress = &waits->machine->progress;

	topic_waits_clean_up(waits);
	delivery->publisher = publisher_create(
		delivery->id, delivery->group,
		&(PublisherContext){
			.server = &waits->server->id,
			.options = options,
			.producers = waits->producers,
			.pins =
				options->pin || waits->machine->is_direct ? waits->pins : NULL,
			.sent = &progress->sent,
			.anchors = waits->machine->is_direct ? &progress->anchors : NULL,
			.paces = &waits->scanner->paces,
			.has_stages = waits->machine->stages != NULL});

	/* What a repair sends again was settled before its first delivery. */
	if (progress->n_unsettled > 0 && delivery->group->repair == NULL)
		refuse_unsettled_topics(&progress->anchors, tag_reader, delivery);

	/* While another has the subscriptions' state, ours go plainly. */
	if (waits->acknowledging == NO_DELIVERY &&
		would_acknowledge_in_txn(waits, delivery->group))
		waits->acknowledging = delivery->id;
}

static void
close_producers(TopicWaits *waits, Delivery *delivery)
{
	ListCell *cell;

	foreach(cell, publisher_producers(delivery->publisher))
		producer_cache_discard(lfirst(cell));
	delivery->publisher = NULL;
	topic_waits_clean_up(waits);
}

void
topic_waits_begin(TopicWaits *waits, const Action *action, Delivery *delivery,
				  const TagReader *tag_reader)
{
	TopicWait *wait = MemoryContextAlloc(TopMemoryContext, sizeof(TopicWait));
	MemoryContext caller;

	*wait = (TopicWait){action->kind, delivery, action->record.txn};
	if (action->kind == ACTION_OPEN_PRODUCERS)
		open_producers(waits, delivery, tag_reader);
	else if (action->kind == ACTION_SEND_BARRIERS)
		wait->barriers = barriers_send(delivery->group, delivery->publisher,
									   &waits->machine->progress.anchors);
	else if (action->kind == ACTION_REOPEN_PRODUCERS)
	{
		if (delivery->publisher != NULL)
			close_producers(waits, delivery);
		reopening_begin(&wait->reopening, waits->client, &action->record);
	}

	caller = MemoryContextSwitchTo(TopMemoryContext);
	waits->waits = lappend(waits->waits, wait);
	MemoryContextSwitchTo(caller);
}

static bool
is_sending(const TopicWait *wait)
{
	return wait->kind == ACTION_SEND_MESSAGES ||
		   wait->kind == ACTION_SEND_TAGGED;
}

static void
end_wait(TopicWaits *waits, TopicWait *wait)
{
	if (is_sending(wait))
		publisher_note_pace(wait->delivery->publisher);
	reopening_end(&wait->reopening);
	waits->waits = list_delete_ptr(waits->waits, wait);
	pfree(wait);
}

void
topic_waits_end_all(TopicWaits *waits)
{
	while (waits->waits != NIL)
		end_wait(waits, linitial(waits->waits));
}

static PublishProgress
send_more(const TopicWaits *waits, TopicWait *wait)
{
	PublishProgress progress =
		publisher_send(wait->delivery->publisher,
					   wait->kind == ACTION_SEND_MESSAGES ? &wait->txn : NULL);

	if (progress == PUBLISH_DONE &&
		wait->delivery->id == waits->acknowledging &&
		txn_acks_are_in_flight(*waits->subscriptions))
		return PUBLISH_WORKING;
	return progress;
}

static bool
poll_reopening(TopicWait *wait, Event *answer)
{
	answer->kind = EVENT_BUSY;
	if (wait->busy_until == 0)
	{
		if (!reopening_advance(&wait->reopening, &answer->kind))
			return false;
		if (answer->kind == EVENT_DONE)
			return true;
		wait->busy_until = loop_wake_in_ms(REOPEN_RETRY_MS);
	}
	return loop_is_due(wait->busy_until);
}

static Bytes
items_of_answer(const TopicWait *wait)
{
	const Delivery *delivery = wait->delivery;

	switch (wait->kind)
	{
		case ACTION_OPEN_PRODUCERS:
			return publisher_partitions(delivery->publisher);
		case ACTION_SEND_BARRIERS:
			return anchors_of_producers(delivery->group, wait->barriers);
		case ACTION_SEND_TAGGED:
			return anchors_of_producers(
				delivery->group, publisher_producers(delivery->publisher));
		default:
			return publisher_receipts(delivery->publisher, wait->txn);
	}
}

static bool
poll_publisher(const TopicWaits *waits, TopicWait *wait, Event *answer,
			   bool *is_refused)
{
	Publisher *publisher = wait->delivery->publisher;
	bool may_answer = machine_takes_answer(waits->machine, wait->delivery->id);
	PublishProgress progress = PUBLISH_WORKING;
	Failure reason;

	if (is_sending(wait))
		progress = send_more(waits, wait);
	else if (may_answer && wait->kind == ACTION_OPEN_PRODUCERS)
		progress = publisher_open(publisher);
	else if (may_answer)
		progress = barriers_await(publisher, wait->barriers);

	if (progress == PUBLISH_WORKING && (may_answer || is_sending(wait)))
	{
		publisher_get_delay(publisher, &reason);
		scanner_delayed(waits->scanner, wait->delivery->group, &reason);
	}
	if (progress == PUBLISH_WORKING || !may_answer ||
		(progress == PUBLISH_DONE && wait->kind == ACTION_SEND_TAGGED &&
		 wait->delivery->awaits_rows))
		return false;

	*is_refused = progress == PUBLISH_REFUSED;
	if (progress == PUBLISH_DONE)
		answer->items = items_of_answer(wait);
	else
		answer->kind = is_sending(wait) ? EVENT_FAILED : EVENT_REFUSED;
	return true;
}

Delivery *
topic_waits_poll(TopicWaits *waits, Event *answer, bool *is_refused)
{
	ListCell *cell;

	foreach(cell, waits->waits)
	{
		TopicWait *wait = lfirst(cell);
		Delivery *delivery = wait->delivery;

		*answer = (Event){
			.kind = EVENT_DONE, .action = wait->kind, .delivery = delivery->id};
		*is_refused = false;
		if (wait->kind == ACTION_REOPEN_PRODUCERS
				? machine_takes_answer(waits->machine, delivery->id) &&
					  poll_reopening(wait, answer)
				: poll_publisher(waits, wait, answer, is_refused))
		{
			end_wait(waits, wait);
			return delivery;
		}
	}
	return NULL;
}
