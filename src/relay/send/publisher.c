/*-------------------------------------------------------------------------
 *
 * publisher.c
 *	  Sending one commit group's messages to their partitions.
 *
 * A broker that throttles a topic takes a batch whole, and then stops reading
 * for as long as that batch should have taken.  So once a topic is throttled,
 * we keep only a second's worth of messages unconfirmed, which also bounds the
 * batches.  And sending is over only when the broker is reading again, since
 * the requests that follow use the same connections.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/send/publisher.h"

/* Bounds the relay's memory, and how long a receipt can take. */
#define MAX_UNCONFIRMED_BYTES (4 * 1024 * 1024)

/* After this long, the lack of an answer is worth reporting. */
#define UNANSWERED_MS 2000

/* This replaces the property of a message that was received and is sent on. */
static void
add_txn_id(const char *name, const char *id, Message *message)
{
	Property txn_id = {bytes_from_string(name), bytes_from_string(id)};
	Property *properties = (Property *) property_scratch.data;

	for (size_t i = 0; i < message->n_properties; i++)
	{
		if (bytes_equal(properties[i].name, txn_id.name))
		{
			properties[i] = txn_id;
			return;
		}
	}
	buffer_put(&property_scratch, &txn_id, sizeof(txn_id));
	message->properties = (Property *) property_scratch.data;
	message->n_properties++;
}

/* The id of the last row that needed it as text. */
typedef struct RowId
{
	const JournalRow *row;
	char text[UUID_TEXT_SIZE];
} RowId;

static void
send_message(Publisher *publisher, GroupMessage *next, const TxnId *txn,
			 RowId *id)
{
	const ServerOptions *options = publisher->options;
	const JournalRow *row = list_nth(publisher->group->rows, next->row_number);
	CachedTopic **topics = list_nth(publisher->topics, next->row_number);
	Message *message = &next->message;
	CachedProducer *cached = routing_find_producer(
		publisher, row, topics[next->topic_number], message);
	Span span = {.first = next->index, .count = 1};

	memcpy(span.id, row->id.data, ID_SIZE);
	if (span_set_contains(publisher->sent, span.id, span.first))
		return;
	Assert(cached != NULL || publisher->group->repair != NULL);
	if (cached == NULL)
		return;
	Assert(cached->delivery == publisher->delivery); /* I3 */
	if (!routing_apply_schema(publisher, row, next->topic_number, cached,
							  message))
		return;
	if (options->txn_id_property[0] != '\0')
	{
		if (id->row != row)
			(void) uuid_format(&row->id, id->text);
		id->row = row;
		add_txn_id(options->txn_id_property, id->text, message);
	}
	if (txn != NULL)
	{
		cached->has_first &= txn_id_equal(cached->txn, *txn);
		cached->txn = *txn;
	}
	message->span = txn == NULL ? &span : NULL;
	producer_send(cached->producer, message, txn,
				  publisher->group->unbatched ? BATCHING_NONE
											  : options->batching);
	message->span = NULL;
	batch_tally_add(&publisher->tally, message, &cached->last_key);
	publisher->queued_weight += pace_weight(1, message->payload.len);
}

/* Returns the room that is left.  It may add a refusal. */
static int64
send_while_room(Publisher *publisher, const TxnId *txn, int64 room)
{
	GroupRead result = GROUP_MESSAGE;
	GroupMessage next = {0};
	RowId id = {0};

	while (room > 0 && publisher->queued_weight < publisher->weight_limit &&
		   publisher->refusals == NIL &&
		   (result = group_reader_next(publisher->reader, &next,
									   &property_scratch)) == GROUP_MESSAGE)
	{
		room -= (int64) next.size;
		send_message(publisher, &next, txn, &id);
	}
	if (result == GROUP_UNREADABLE)
		(void) publisher_refuse_unreadable(
			publisher, list_nth(publisher->group->rows, next.row_number));
	publisher->has_queued_all = result == GROUP_END;
	return room;
}

/* It is done if every producer is drained, whatever is still to be sent. */
static PublishProgress
check_producers(Publisher *publisher, int64 *unconfirmed)
{
	PublishProgress progress = PUBLISH_DONE;
	ListCell *cell;

	*unconfirmed = 0;
	foreach(cell, publisher->used)
	{
		CachedProducer *cached = lfirst(cell);

		if (cached->failure != NULL)
		{
			bool is_transient = cached->failure->transient;

			(void) publisher_refuse(publisher,
									is_transient ? cached->first_user : NULL,
									cached->failure);
			return is_transient ? PUBLISH_FAILED : PUBLISH_REFUSED;
		}
		producer_flush(cached->producer);
		*unconfirmed += producer_unconfirmed_bytes(cached->producer);
		if (!producer_is_drained(cached->producer))
			progress = PUBLISH_WORKING;
		if (producer_is_throttled(cached->producer) &&
			cached->throttled_in != publisher->delivery)
		{
			MemoryContext caller =
				MemoryContextSwitchTo(publisher->group->memory);

			cached->throttled_in = publisher->delivery;
			publisher->throttled = lappend(publisher->throttled, cached);
			MemoryContextSwitchTo(caller);
		}
	}
	return progress;
}

/* The first second's worth is taken at once, whatever the rate. */
static int64
rate_of(const Publisher *publisher, int64 weight)
{
	return (int64) ((double) weight * USECS_PER_SEC /
					Max(loop_time - publisher->began_at, USECS_PER_SEC));
}

/*
 * A rate from an earlier delivery is exceeded step by step, to test it.  The
 * latest receipts do not count, since their pause is yet to come.
 */
static int64
most_unconfirmed_weight(const Publisher *publisher)
{
	int64 rate = rate_of(publisher, publisher->passed_weight);

	if (publisher->throttled != NIL)
		return Max(rate, 1);
	if (publisher->group->rate != 0)
		return Max(rate, publisher->group->rate);
	return PG_INT64_MAX / 2;
}

/* This takes the messages to be of one size. */
static void
note_unconfirmed(Publisher *publisher, int64 n_bytes)
{
	int64 weight = publisher->queued_weight;

	if (n_bytes > 0)
		weight -= (int64) ((double) weight * n_bytes / publisher->queued_bytes);
	if (weight > publisher->confirmed_weight)
	{
		publisher->confirmed_at = loop_time;
		publisher->passed_weight = publisher->confirmed_weight;
	}
	publisher->confirmed_weight = weight;
}

/* Topping up a few bytes at a time would make for small batches. */
static bool
has_room(int64 room, int64 most)
{
	return room > 0 && room >= most / 4;
}

static PublishProgress
send_more(Publisher *publisher, const TxnId *txn)
{
	int64 unconfirmed;
	PublishProgress progress = check_producers(publisher, &unconfirmed);
	int64 room = MAX_UNCONFIRMED_BYTES - unconfirmed;
	int64 most_weight;

	if (progress > PUBLISH_DONE)
		return progress;
	note_unconfirmed(publisher, unconfirmed);
	if (publisher->has_queued_all)
		return progress;

	most_weight = most_unconfirmed_weight(publisher);
	publisher->weight_limit = publisher->confirmed_weight + most_weight;
	if (!routing_may_apply_schemas(publisher) ||
		!has_room(room, MAX_UNCONFIRMED_BYTES) ||
		!has_room(publisher->weight_limit - publisher->queued_weight,
				  most_weight))
		return PUBLISH_WORKING;

	room = send_while_room(publisher, txn, room);
	if (publisher->refusals != NIL)
		return PUBLISH_REFUSED;
	if (publisher->has_queued_all && publisher->throttled == NIL &&
		publisher->used != NIL)
		batch_tally_advise(
			&publisher->tally,
			((CachedProducer *) linitial(publisher->used))->topic->topic);

	/* Compression may have left room, and no receipt may come to wake us. */
	if (room <= 0 || publisher->has_queued_all)
		loop_run_again();
	publisher->queued_bytes -= unconfirmed;
	progress = check_producers(publisher, &unconfirmed);
	publisher->queued_bytes += unconfirmed;
	return progress == PUBLISH_DONE ? PUBLISH_WORKING : progress;
}

PublishProgress
publisher_send(Publisher *publisher, const TxnId *txn)
{
	if (publisher->began_at == 0)
		publisher->began_at = publisher->confirmed_at = loop_time;
	if (publisher->progress == PUBLISH_WORKING)
		publisher->progress = send_more(publisher, txn);
	return publisher->progress;
}

void
publisher_note_pace(const Publisher *publisher)
{
	ListCell *cell;

	/* Without a receipt there is no rate, and it may be no throttling. */
	foreach(cell, publisher->throttled)
		if (publisher->confirmed_weight > 0)
			pace_note_throttled(
				publisher->paces, ((CachedProducer *) lfirst(cell))->partition,
				rate_of(publisher, publisher->confirmed_weight));
}

/* NULL if it waits for none in particular. */
static const char *
awaited_topic(const Publisher *publisher)
{
	ListCell *cell;

	foreach(cell, publisher->distinct_topics)
		if (!((CachedTopic *) lfirst(cell))->count.is_known)
			return ((CachedTopic *) lfirst(cell))->topic;
	foreach(cell, publisher->used)
		if (!producer_is_drained(((CachedProducer *) lfirst(cell))->producer))
			return ((CachedProducer *) lfirst(cell))->partition;
	return NULL;
}

void
publisher_get_delay(const Publisher *publisher, Failure *reason)
{
	const char *topic = NULL;

	if (publisher->throttled != NIL &&
		(publisher->just_throttled != NULL ||
		 loop_is_due(publisher->began_at + MS_TO_USECS(THROTTLED_MS))))
		topic = ((CachedProducer *) linitial(publisher->throttled))->partition;
	else if (publisher->just_throttled != NULL)
		topic = publisher->just_throttled->topic;

	if (topic != NULL)
		failure_set(
			reason, ERRCODE_FROM_BROKER(SERVER_TOO_MANY_REQUESTS),
			"the broker is throttling topic \"%s\", as it does above a publish rate",
			topic);
	else if (!loop_is_due(publisher->confirmed_at + MS_TO_USECS(UNANSWERED_MS)))
		reason->sqlstate = 0;
	else if ((topic = awaited_topic(publisher)) != NULL)
		failure_set(reason, ERRCODE_OPERATION_TIMEOUT,
					"waiting for the broker of topic \"%s\" to answer", topic);
	else
		failure_set(reason, ERRCODE_OPERATION_TIMEOUT,
					publisher->began_at == 0
						? "waiting for the pins of its topics"
					: !publisher->has_queued_all
						? "waiting for a lock on a table of pg_pulsar"
						: "waiting for the broker to confirm acknowledgements");
	reason->transient = true;
}

List *
publisher_producers(const Publisher *publisher)
{
	return publisher->used;
}

Bytes
publisher_receipts(const Publisher *publisher, TxnId txn)
{
	static ByteBuffer receipts;
	ListCell *cell;

	receipts.len = 0;
	receipts_put_hashing(&receipts, publisher->hashing);
	foreach(cell, publisher->distinct_topics)
	{
		const CachedTopic *topic = lfirst(cell);

		receipts_put(&receipts, &(Receipt){RECEIPT_TOPIC, topic->topic,
										   routing_count(topic)});
	}

	/* A row with many parts has opened producers that it may not have needed.
	 */
	foreach(cell, publisher->used)
	{
		const CachedProducer *cached = lfirst(cell);
		Receipt receipt = {RECEIPT_PARTITION, cached->partition,
						   .first = cached->first};

		if (!cached->has_first || !txn_id_equal(cached->txn, txn))
			continue;
		receipt.is_pinned =
			publisher->pins && pins_use(publisher->pins, cached->partition);
		if (receipt.is_pinned)
			pins_note_first(publisher->pins, cached->partition, cached->first);
		receipts_put(&receipts, &receipt);
	}
	return commit_group_keep(publisher->group, buffer_bytes(&receipts));
}

List *
publisher_refusals(const Publisher *publisher)
{
	return publisher->refusals;
}
