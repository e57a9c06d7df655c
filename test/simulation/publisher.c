/*-------------------------------------------------------------------------
 *
 * publisher.c
 *	  Opening producers for a load, and sending its messages.
 *
 * This follows the extension's routing.c, publisher.c and barriers.c.
 *
 *-------------------------------------------------------------------------
 */
#include "simulation/plants.h"
#include "simulation/totals.h"

#define NO_TOPIC N_TOPICS

typedef struct Crawl
{
	Process *process;
	uint64_t delivery;
} Crawl;

/* A stage's one row is its draft. */
static int
label_of(const Load *load, int row)
{
	return load->draft != 0 ? load->draft : row;
}

static RowSet
rows_of(const Load *load)
{
	return load->draft != 0 ? BIT(0) : load->rows;
}

static bool
was_sent(const Process *process, int label, int index)
{
	const Machine *machine = &process->machine;

	if (is_planted(PLANT_SPANS_NOT_CARRIED) && !machine->is_direct)
		return false;
	return span_set_contains(&machine->progress.sent, (uint8_t[ID_SIZE]){label},
							 index);
}

/* NO_TOPIC if the message is to be left out. */
static int
route(const Process *process, const Load *load, int label, int index)
{
	int topic = row_contents(label)->topics[index];

	if (topic == KEYLESS)
		topic = load->keyless_topic;
	return (load->spared_topics & BIT(topic)) || was_sent(process, label, index)
			   ? NO_TOPIC
			   : topic;
}

static uint64_t
routed_topics(const Process *process, const Load *load, int label)
{
	uint64_t topics = 0;

	for (int i = 0; i < row_contents(label)->n_messages; i++)
	{
		int topic = route(process, load, label, i);

		topics |= topic != NO_TOPIC ? BIT(topic) : 0;
	}
	return topics;
}

/* Refuse the first row that uses each of these. */
static void
refuse_topics(Process *process, Load *load, uint64_t topics)
{
	for_each_bit(row, rows_of(load))
	{
		uint64_t used = routed_topics(process, load, label_of(load, row));

		if (used & topics)
			load->publisher.refused_rows |= BIT(row);
		topics &= ~used;
	}
}

static void
refuse_unsettled_topics(Process *process, Load *load)
{
	const AnchorSet *anchors = &process->machine.progress.anchors;
	uint64_t unsettled = 0;

	for (int topic = 0; topic < N_DATA_TOPICS; topic++)
	{
		if (is_planted(PLANT_SIBLINGS_NOT_REFUSED)
				? anchor_set_find(anchors, topic_name(topic)) != NULL &&
					  anchor_set_find(anchors, topic_name(topic))->state ==
						  ANCHOR_UNSETTLED
				: anchor_set_find_in_topic(anchors, parent_name(topic),
										   ANCHOR_UNSETTLED) != NULL)
			unsettled |= BIT(topic);
	}
	for_each_bit(row, rows_of(load))
	{
		int label = label_of(load, row);

		if (unsettled & (is_planted(PLANT_SIBLINGS_NOT_REFUSED)
							 ? routed_topics(process, load, label)
							 : row_topics(label)))
			load->publisher.refused_rows |= BIT(row);
	}
}

void
publisher_forget_producer(Process *process, int topic)
{
	Actions *actions = &process->actions;

	actions->open_topics &= ~BIT(topic);
	actions->anchored_topics &= ~BIT(topic);
	actions->pin_checked_topics &= ~BIT(topic);
}

static void
fail_producer(Process *process, Load *load, const Frame *request)
{
	load->publisher.failed_topics |= BIT(request->topic);
	publisher_forget_producer(process, request->topic);
	actions_close_producer(process, request->topic, request->producer);
}

static void
note_answer(Process *process, Load *load)
{
	if (--load->publisher.n_unanswered == 0)
		relay_wake(process, 0);
}

/* NULL once its producers have been closed, to abort it alone. */
static Load *
load_of(const Process *process, uint64_t delivery)
{
	Load *load = relay_find_load(process, delivery);

	return load && load->polled != ACTION_REOPEN_PRODUCERS ? load : NULL;
}

static void
on_opened(void *owner, const Frame *request, const Frame *reply)
{
	Process *process = owner;
	Load *load = load_of(process, request->delivery);

	if (reply->result == RESULT_OK)
		process->actions.open_topics |= BIT(request->topic);
	else
		fail_producer(process, load, request);
	process->repair_is_refused |= reply->result == RESULT_TERMINATED &&
								  process->machine.recovery.is_running;
	note_answer(process, load);
}

void
publisher_open(Process *process, Load *load)
{
	Actions *actions = &process->actions;
	Publisher *publisher = &load->publisher;

	*publisher = (Publisher){0};
	for_each_bit(row, rows_of(load))
		publisher->topics |= routed_topics(process, load, label_of(load, row));

	if (process->machine.progress.n_unsettled > 0 &&
		!process->machine.recovery.is_running)
		refuse_unsettled_topics(process, load);
	if (publisher->refused_rows != 0)
	{
		totals[TOTAL_UNSETTLED_REFUSALS]++;
		return;
	}
	for_each_bit(topic, publisher->topics & ~actions->open_topics)
	{
		publisher->n_unanswered++;
		client_send(actions->client,
					(Frame){.kind = FRAME_OPEN_PRODUCER,
							.delivery = load->delivery,
							.topic = topic,
							.producer = actions->producer_name},
					on_opened);
	}
}

/* Once all is answered.  Returns true if the load is refused. */
static bool
report_refusals(Process *process, Load *load, Event *answer)
{
	Publisher *publisher = &load->publisher;

	refuse_topics(process, load, publisher->failed_topics);
	if (publisher->refused_rows == 0)
		return false;
	for_each_bit(row, publisher->refused_rows)
		relay_note_refusal(process, load, row);
	answer->kind = EVENT_REFUSED;
	answer->items = topics_to_names(publisher->topics);
	return true;
}

bool
publisher_poll_opening(Process *process, Load *load, Event *answer)
{
	Actions *actions = &process->actions;
	Publisher *publisher = &load->publisher;

	if (publisher->n_unanswered > 0)
		return false;
	if (report_refusals(process, load, answer))
		return true;
	if (process->machine.is_direct && !is_planted(PLANT_NO_PIN))
	{
		pins_distrust(process,
					  publisher->topics & ~actions->pin_checked_topics);
		actions->pin_checked_topics |= publisher->topics;
		if (!pins_acquire(process, publisher->topics,
						  &publisher->failed_topics))
			return false;
	}
	if (!report_refusals(process, load, answer))
		answer->items = topics_to_names(publisher->topics);
	return true;
}

static void
on_barrier_stored(void *owner, const Frame *request, const Frame *reply)
{
	Process *process = owner;
	Load *load = load_of(process, request->delivery);

	if (reply->result == RESULT_OK)
		process->actions.lasts[request->topic] = reply->position;
	else
		fail_producer(process, load, request);
	note_answer(process, load);
}

void
publisher_send_barriers(Process *process, Load *load)
{
	Actions *actions = &process->actions;
	Publisher *publisher = &load->publisher;

	for_each_bit(topic, publisher->topics)
	{
		const Anchor *anchor = anchor_set_find(
			&process->machine.progress.anchors, topic_name(topic));

		Assert(anchor == NULL || anchor->state == ANCHOR_OPEN); /* I11 */
		if (anchor != NULL && ((actions->anchored_topics & BIT(topic)) ||
							   is_planted(PLANT_NEW_PRODUCER_UNANCHORED)))
			continue;
		actions->anchored_topics &= ~BIT(topic);
		if (!(actions->open_topics & BIT(topic)))
		{
			publisher->failed_topics |= BIT(topic);
			continue;
		}
		publisher->barrier_topics |= BIT(topic);
		publisher->n_unanswered++;
		client_send(actions->client,
					(Frame){.kind = FRAME_SEND,
							.topic = topic,
							.producer = actions->producer_name,
							.delivery = load->delivery,
							.is_barrier = true},
					on_barrier_stored);
	}
}

bool
publisher_poll_barriers(Process *process, Load *load, Event *answer)
{
	Actions *actions = &process->actions;
	Publisher *publisher = &load->publisher;

	if (publisher->n_unanswered > 0)
		return false;
	if (report_refusals(process, load, answer))
		return true;
	actions->anchored_topics |=
		publisher->barrier_topics & actions->open_topics;
	answer->items =
		anchors_from_positions(publisher->barrier_topics, actions->lasts);
	return true;
}

static void send_queued(Process *process, Load *load, int topic);

static void
on_receipt(void *owner, const Frame *request, const Frame *reply)
{
	Process *process = owner;
	Actions *actions = &process->actions;
	Load *load = load_of(process, request->delivery);
	Publisher *publisher;

	if (load == NULL)
		return;
	publisher = &load->publisher;
	if (reply->result == RESULT_TIMED_OUT && is_planted(PLANT_RESEND))
	{
		client_send(actions->client, *request, on_receipt);
		return;
	}
	if (reply->result != RESULT_OK)
	{
		publisher->message_is_refused |= reply->result == RESULT_TOO_LARGE;
		publisher->failed_topics |= BIT(request->topic);
		relay_wake(process, 0);
		return;
	}

	if (!(publisher->stored_topics & BIT(request->topic)))
		publisher->firsts[request->topic] = reply->position;
	publisher->stored_topics |= BIT(request->topic);
	actions->lasts[request->topic] = reply->position;
	if (request->is_large)
	{
		publisher->held_topics &= ~BIT(request->topic);
		send_queued(process, load, request->topic);
	}
	note_answer(process, load);
}

/* Nothing follows a tagged entry that may be refused, until its receipt. */
static void
send_queued(Process *process, Load *load, int topic)
{
	Actions *actions = &process->actions;
	Publisher *publisher = &load->publisher;
	const QueuedSend *next;

	if (publisher->queued[topic] != NULL &&
		!(actions->open_topics & BIT(topic)))
	{
		publisher->failed_topics |= BIT(topic);
		relay_wake(process, 0);
	}
	while (
		!((publisher->held_topics | publisher->failed_topics) & BIT(topic)) &&
		(next = publisher->queued[topic]) != NULL)
	{
		Frame send = {.kind = FRAME_SEND,
					  .topic = topic,
					  .txn = publisher->txn,
					  .delivery = load->delivery,
					  .producer = actions->producer_name,
					  .row = next->label,
					  .index = next->index,
					  .is_tagged = publisher->txn.serial == 0,
					  .is_large =
						  row_contents(next->label)->large & BIT(next->index)};

		publisher->queued[topic] = next->next;
		if (send.is_tagged && send.is_large &&
			!is_planted(PLANT_RISK_UNAWAITED))
			publisher->held_topics |= BIT(topic);

		client_send(actions->client, send,
					is_planted(PLANT_RECEIPTS_UNAWAITED) ? NULL : on_receipt);
	}
}

static void
send_row(Process *process, Load *load, int label)
{
	Publisher *publisher = &load->publisher;

	for (int i = 0; i < row_contents(label)->n_messages; i++)
	{
		int topic = route(process, load, label, i);
		QueuedSend **link;

		if (topic == NO_TOPIC)
		{
			totals[publisher->txn.serial != 0 ? TOTAL_LEFT_OUT_OF_TXNS
											  : TOTAL_LEFT_OUT] +=
				was_sent(process, label, i);
			continue;
		}
		for (link = &publisher->queued[topic]; *link != NULL;)
			link = &(*link)->next;
		*link = world_alloc0(sizeof(QueuedSend));
		**link = (QueuedSend){NULL, label, i};
		publisher->n_unanswered += !is_planted(PLANT_RECEIPTS_UNAWAITED);
		send_queued(process, load, topic);
	}
}

static void
send_next_row(void *arg)
{
	const Crawl *crawl = arg;
	Process *process = crawl->process;
	Load *load = load_of(process, crawl->delivery);
	const Relay *relay = process->relay;
	Publisher *publisher;
	bool is_slow;

	if (load == NULL)
		return;
	publisher = &load->publisher;
	is_slow = (publisher->topics & relay->slow_topics) &&
			  world.now + relay->row_ms < relay->crawls_until;
	if (publisher->unsent == 0)
	{
		publisher->is_crawling = false;
		note_answer(process, load);
		return;
	}
	send_row(process, load, label_of(load, __builtin_ctzll(publisher->unsent)));
	publisher->unsent &= publisher->unsent - 1;
	if (is_slow &&
		(publisher->unsent != 0 || relay->slow_topics != ALL_DATA_TOPICS))
		world_after(relay->row_ms, send_next_row, arg);
	else
		world_after(0, send_next_row, arg);
}

static void
send_rows(Process *process, Load *load, RowSet rows)
{
	Publisher *publisher = &load->publisher;
	Crawl *crawl;

	publisher->unsent |= rows;
	if (publisher->is_crawling)
		return;
	crawl = world_alloc0(sizeof(Crawl));
	*crawl = (Crawl){process, load->delivery};
	publisher->is_crawling = true;
	publisher->n_unanswered++; /* until the last row has been sent */
	send_next_row(crawl);
}

void
publisher_send(Process *process, Load *load, TxnId txn)
{
	if (txn.serial != 0)
		process->unused.serial = 0;
	load->publisher = (Publisher){.topics = load->publisher.topics, .txn = txn};
	send_rows(process, load, rows_of(load));
}

static bool
is_anchored(const Process *process, int topic)
{
	return process->machine.is_direct &&
		   (is_planted(PLANT_JOINING_UNANCHORED) ||
			((process->actions.anchored_topics & BIT(topic)) &&
			 anchor_set_find(&process->machine.progress.anchors,
							 topic_name(topic)) != NULL));
}

bool
publisher_add_row(Process *process, Load *load, int row)
{
	Publisher *publisher = &load->publisher;
	uint64_t topics = routed_topics(process, load, row);

	if (publisher->failed_topics != 0 ||
		(topics & ~process->actions.open_topics))
		return false;
	for_each_bit(topic, topics & ~publisher->topics)
		if (!is_anchored(process, topic))
			return false;

	load->rows |= BIT(row);
	publisher->topics |= topics;
	if (process->machine.is_direct)
		send_rows(process, load, BIT(row));
	return true;
}

bool
publisher_poll_sending(Process *process, Load *load, Event *answer)
{
	const Actions *actions = &process->actions;
	const Publisher *publisher = &load->publisher;

	if (publisher->message_is_refused)
	{
		totals[TOTAL_REFUSED_MESSAGES]++;
		process->repair_is_refused |= process->machine.recovery.is_running;
		relay_note_refusal(process, load, NO_ROW);
	}
	if (publisher->failed_topics != 0)
		answer->kind = EVENT_FAILED;
	else if (publisher->n_unanswered > 0 ||
			 (publisher->txn.serial == 0 && host_awaits_rows(load->delivery)))
		return false;
	else if (publisher->txn.serial == 0)
		answer->items =
			anchors_from_positions(publisher->topics, actions->lasts);
	else
		answer->items = receipts_from_positions(
			publisher->stored_topics, publisher->firsts, load->keyless_topic);
	return true;
}
