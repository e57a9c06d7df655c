/*-------------------------------------------------------------------------
 *
 * actions.c
 *	  Carrying out the state machine's actions on the broker.
 *
 * Delivery has a client to itself, apart from the one that subscriptions use.
 * So after a failure it can drop every connection, and with them every late
 * answer, without making the broker redeliver anything.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "client/coordinator.h"
#include "convert.h"

#include "relay/driver/actions.h"
#include "relay/loop/broker_errors.h"
#include "relay/loop/loop.h"
#include "relay/txn/txn_acks.h"
#include "settings.h"

/* A broker pings even a throttled connection, by default every 30 seconds. */
#define ENOUGH_PATIENCE_MS 60000
#define PATIENCE_MEMORY_MS (3600 * 1000)

void
actions_init(Actions *actions, JournalLoop *journal, const Machine *machine)
{
	const Server *server = journal->server;

	*actions =
		(Actions){.server = server,
				  .subscriptions = journal->subscriptions,
				  .self = &journal->fencing.self,
				  .machine = machine,
				  .pins = pins_create(server, &machine->progress.anchors)};
	actions->topic_waits = (TopicWaits){server, journal->subscriptions, machine,
										&journal->scanner, actions->pins};

	/* Spread the servers over the coordinators. */
	actions->new_txn.coordinator = server->id.data[UUID_LEN - 1];
}

static void
connect_to_witness_topic(Actions *actions)
{
	witness_topic_connect(&actions->witness_topic, actions->client,
						  &actions->events,
						  actions->server->options.witness_topic,
						  actions->will_fence, &actions->max_record_entry_size);
}

static void
on_coordinators_connected(void *arg, const Reply *reply)
{
	Actions *actions = arg;

	if (!event_queue_check_reply(&actions->events, reply))
		return;
	new_txn_connect(&actions->new_txn, actions->client, &actions->events);
	connect_to_witness_topic(actions);
}

static void
connect_to_brokers(Actions *actions, const Action *action)
{
	const ServerOptions *options = &actions->server->options;
	EndTxn *end_txn = &actions->end_txn;

	actions->will_fence = action->fence;
	actions->is_direct = action->is_direct;
	if (actions->is_direct)
		writer_direct_producer_name(actions->self, actions->producer_name);
	else
		writer_producer_name(actions->self, actions->producer_name);
	end_txn->client = actions->client = loop_create_client(options);
	end_txn->producers = actions->producers = producer_cache_create(
		actions->client, actions->producer_name, options->compression);
	actions->topic_waits.client = actions->client;
	actions->topic_waits.producers = actions->producers;
	if (loop_time >
		actions->patience_raised_at + MS_TO_USECS(PATIENCE_MEMORY_MS))
		actions->patience = 0;
	client_set_patience(actions->client, actions->patience);
	pins_connect(actions->pins, actions->client);
	end_txn->events = &actions->events;
	end_txn->witness_topic = &actions->witness_topic;
	producer_cache_use_for_sending(actions->producers);
	if (actions->is_direct)
		connect_to_witness_topic(actions);
	else
		coordinator_connect_all(actions->client, on_coordinators_connected,
								actions);
}

static void
count_registration(Actions *actions)
{
	if (--actions->n_registrations == 0)
		event_queue_post_done(&actions->events, ACTION_REGISTER);
}

static void
on_partitions_added(void *arg, const Reply *reply)
{
	if (event_queue_check_reply(&((Actions *) arg)->events, reply))
		count_registration(arg);
}

/* After a refusal the acknowledgements go plainly, and the sends go ahead. */
static void
on_subscriptions_added(void *arg, const Reply *reply)
{
	Actions *actions = arg;

	actions->subscriptions_are_registered = reply->kind == REPLY_OK;
	if (reply->kind == REPLY_REFUSED)
		failure_from_reply(&actions->ack_refusal, reply);
	if (reply->kind == REPLY_REFUSED ||
		event_queue_check_reply(&actions->events, reply))
		count_registration(actions);
}

static void
register_partitions(Actions *actions, TxnId txn, const Delivery *delivery)
{
	List *partitions =
		delivery ? split_partitions(publisher_partitions(delivery->publisher))
				 : NIL;
	const char **names;

	partitions = lappend(partitions, actions->witness_topic.partition);
	names = palloc(sizeof(char *) * list_length(partitions));
	for (int i = 0; i < list_length(partitions); i++)
		names[i] = list_nth(partitions, i);
	coordinator_add_partitions(actions->client, txn, names,
							   list_length(partitions), on_partitions_added,
							   actions);
	actions->n_registrations++;
}

static void
register_subscriptions(Actions *actions, TxnId txn, const Delivery *delivery)
{
	List *partitions = txn_acks_begin(*actions->subscriptions, delivery->group);
	SubscriptionName *names;

	if (partitions == NIL)
		return;
	names = palloc(sizeof(SubscriptionName) * list_length(partitions));
	for (int i = 0; i < list_length(partitions); i++)
	{
		PartitionConsumer *partition = list_nth(partitions, i);

		names[i] = (SubscriptionName){partition->name, partition->broker_name};
	}
	coordinator_add_subscriptions(actions->client, txn, names,
								  list_length(partitions),
								  on_subscriptions_added, actions);
	actions->n_registrations++;
}

static bool
acknowledges_in_txn(const Actions *actions, const Delivery *delivery)
{
	return delivery != NULL &&
		   delivery->id == actions->topic_waits.acknowledging;
}

static void
register_participants(Actions *actions, TxnId txn, const Delivery *delivery)
{
	actions->n_registrations = 0;
	register_partitions(actions, txn, delivery);
	if (!acknowledges_in_txn(actions, delivery))
		return;
	actions->subscriptions_are_registered = false;
	actions->ack_refusal.sqlstate = 0;
	actions->n_ack_commands = 0;
	register_subscriptions(actions, txn, delivery);
}

void
actions_end_acks(Actions *actions, uint64 delivery, bool committed)
{
	if (delivery == NO_DELIVERY ||
		delivery != actions->topic_waits.acknowledging)
		return;
	txn_acks_end(*actions->subscriptions, committed);
	actions->topic_waits.acknowledging = NO_DELIVERY;
}

static void
end_read_back(Actions *actions)
{
	if (actions->read_back != NULL)
		read_back_destroy(actions->read_back);
	actions->read_back = NULL;
}

static void
end_tag_reader(TagReader **reader)
{
	if (*reader != NULL)
		tag_reader_destroy(*reader);
	*reader = NULL;
}

static bool
poll_tag_reader(Actions *actions, Event *answer)
{
	if (!machine_takes_tags(actions->machine) ||
		!tag_reader_advance(actions->tag_reader, answer))
		return false;
	end_tag_reader(&actions->last_tag_reader);
	actions->last_tag_reader = actions->tag_reader;
	actions->tag_reader = NULL;
	return true;
}

static void
begin_polling(Actions *actions, const Action *action)
{
	Assert(!actions->is_polling);
	actions->is_polling = true;
	actions->polled = action->kind;
}

static void
wait_for_topics(Actions *actions, const Action *action, Delivery *delivery)
{
	topic_waits_begin(&actions->topic_waits, action, delivery,
					  actions->last_tag_reader);
}

void
actions_perform(Actions *actions, const Action *action, Delivery *delivery)
{
	switch (action->kind)
	{
		case ACTION_CONNECT:
			connect_to_brokers(actions, action);
			break;
		case ACTION_ACQUIRE_WITNESS_TOPIC:
			witness_topic_acquire(&actions->witness_topic,
								  actions->producer_name, action->fence);
			break;
		case ACTION_OPEN_PRODUCERS:
		case ACTION_SEND_BARRIERS:
		case ACTION_SEND_TAGGED:
			wait_for_topics(actions, action, delivery);
			break;
		case ACTION_NEW_TXN:
			if (action->names_coordinator)
				actions->new_txn.coordinator = action->record.txn.coordinator;
			new_txn_perform(&actions->new_txn, action->record.ttl_ms);
			break;
		case ACTION_REGISTER:
			register_participants(actions, action->record.txn, delivery);
			break;
		case ACTION_WRITE_INTENT:
		case ACTION_WRITE_RECEIPTS:
		case ACTION_WRITE_CHECKPOINT:
			witness_topic_write(&actions->witness_topic, action);
			break;
		case ACTION_WRITE_WITNESS:
			Assert(actions->n_registrations == 0); /* I3 */
			new_txn_note_use(&actions->new_txn);
			witness_topic_write(&actions->witness_topic, action);
			break;
		case ACTION_SEND_MESSAGES:
			Assert(actions->n_registrations == 0); /* I3 */
			new_txn_note_use(&actions->new_txn);
			if (acknowledges_in_txn(actions, delivery) &&
				actions->subscriptions_are_registered)
				actions->n_ack_commands =
					txn_acks_send(*actions->subscriptions, delivery->group,
								  action->record.txn);
			wait_for_topics(actions, action, delivery);
			break;
		case ACTION_ABORT:
			/*
			 * Keep to its coordinator, in case a partition misses this; see
			 * new_txn.c.
			 */
			actions->new_txn.coordinator = action->record.txn.coordinator;
			end_txn_perform(&actions->end_txn, action);
			break;
		case ACTION_COMMIT:
			Assert(producer_unconfirmed_bytes(
					   actions->witness_topic.producer) == 0); /* I4 */
			end_txn_perform(&actions->end_txn, action);
			break;
		case ACTION_WRITE_MARKERS:
		case ACTION_CHECK_OPEN:
			end_txn_perform(&actions->end_txn, action);
			break;
		case ACTION_READ_BACK:
			end_read_back(actions);
			actions->read_back = read_back_create(
				actions->client, action->record.txn, action->record.receipts,
				&actions->read_back_history);
			begin_polling(actions, action);
			break;
		case ACTION_REOPEN_PRODUCERS:
			if (delivery != NULL)
			{
				wait_for_topics(actions, action, delivery);
				break;
			}
			reopening_begin(&actions->reopening, actions->client,
							&action->record);
			begin_polling(actions, action);
			break;
		case ACTION_READ_TAGS:
			/*
			 * A relay that we have fenced may be idle, and hold the producers.
			 */
			if (actions->witness_topic.has_rival)
				witness_topic_alert_rival(&actions->witness_topic);
			actions->tag_reader =
				tag_reader_create(actions->client, actions->pins, actions->self,
								  &actions->machine->progress.anchors);
			begin_polling(actions, action);
			break;
		case ACTION_READ:
			witness_topic_start_reading(&actions->witness_topic,
										action->bookmark);
			break;
		case ACTION_STOP_READING:
			witness_topic_stop_reading(&actions->witness_topic);
			break;
		default:
			elog(ERROR, "action %d is not for the broker", action->kind);
	}
}

void
actions_poll(Actions *actions)
{
	Event answer = {.kind = EVENT_DONE, .action = actions->polled};
	bool is_over;

	new_txn_poll(&actions->new_txn);
	end_txn_poll(&actions->end_txn);
	if (actions->machine->phase >= PHASE_IDLE)
		unfinished_advance(&actions->end_txn.unfinished, actions->client,
						   actions->witness_topic.partition);
	if (!actions->is_polling || actions->events.failure.sqlstate != 0)
		return;

	if (actions->polled == ACTION_READ_TAGS)
		is_over = poll_tag_reader(actions, &answer);
	else if (actions->polled == ACTION_READ_BACK)
		is_over = read_back_advance(actions->read_back, &answer.findings,
									&answer.items);
	else
		is_over = reopening_advance(&actions->reopening, &answer.kind);
	actions->is_polling = !is_over;
	if (is_over)
		event_queue_post(&actions->events, answer);
}

static void
adapt_patience(Actions *actions)
{
	if (!client_has_lost_patience(actions->client))
		return;
	actions->patience += ((int64) pulsar_broker_timeout_ms
						  << actions->patience) < ENOUGH_PATIENCE_MS;
	actions->patience_raised_at = loop_time;
}

void
actions_disconnect(Actions *actions)
{
	if (actions->client == NULL)
		return;

	adapt_patience(actions);
	actions_end_acks(actions, actions->topic_waits.acknowledging, false);
	topic_waits_end_all(&actions->topic_waits);
	reopening_end(&actions->reopening);
	end_read_back(actions);
	end_tag_reader(&actions->tag_reader);
	end_tag_reader(&actions->last_tag_reader);
	new_txn_disconnect(&actions->new_txn);
	end_txn_disconnect(&actions->end_txn);
	pins_disconnect(actions->pins);
	producer_cache_destroy(actions->producers);
	witness_topic_disconnect(&actions->witness_topic);
	client_destroy(actions->client);
	event_queue_clear(&actions->events);
	actions->client = NULL;
	actions->is_polling = false;
}

void
actions_free(Actions *actions)
{
	buffer_free(&actions->new_txn.unused);
	buffer_free(&actions->read_back_history.waits);
	pins_destroy(actions->pins);
}
