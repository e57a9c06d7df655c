/*-------------------------------------------------------------------------
 *
 * dispatch.c
 *	  Carrying out the state machine's actions on the broker.
 *
 * Delivery has a client to itself, apart from the one that consumers use.  So
 * after a mishap it can drop every connection, and with them every late answer,
 * without making the broker redeliver anything.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "client/coordinator.h"
#include "relay/acks.h"
#include "relay/dispatch.h"
#include "relay/replies.h"
#include "relay/staged_acks.h"
#include "relay/turn.h"

static void
on_coordinators_connected(void *arg, const Reply *reply)
{
	Dispatch *dispatch = arg;

	if (!coordinator_agreed(&dispatch->mailbox, reply))
		return;
	beginning_connect(&dispatch->beginning, dispatch->client,
					  &dispatch->mailbox);
	witness_connect(&dispatch->witness, dispatch->client, &dispatch->mailbox,
					dispatch->server->options.witness_topic,
					dispatch->will_fence);
}

static void
connect_to_brokers(Dispatch *dispatch, bool fence)
{
	const ServerOptions *options = &dispatch->server->options;
	Ending *ending = &dispatch->ending;

	dispatch->will_fence = fence;
	ending->client = dispatch->client = turn_create_client(options);
	ending->outlets = dispatch->outlets = outlets_create(
		dispatch->client, dispatch->producer_name, options->compression);
	ending->mailbox = &dispatch->mailbox;
	ending->witness = &dispatch->witness;
	outlets_set_server(dispatch->outlets, &dispatch->server->id);
	coordinator_connect_all(dispatch->client, on_coordinators_connected,
							dispatch);
}

static void
count_registration(Dispatch *dispatch)
{
	if (--dispatch->n_registrations == 0)
		mailbox_post_done(&dispatch->mailbox, ACTION_REGISTER);
}

static void
on_partitions_added(void *arg, const Reply *reply)
{
	if (coordinator_agreed(&((Dispatch *) arg)->mailbox, reply))
		count_registration(arg);
}

/* Acknowledgements that cannot ride go plainly; they hold up no send. */
static void
on_subscriptions_added(void *arg, const Reply *reply)
{
	Dispatch *dispatch = arg;

	dispatch->acks_may_ride = reply->kind == REPLY_OK;
	if (reply->kind == REPLY_REFUSED)
		failure_from_reply(&dispatch->ack_refusal, reply);
	if (reply->kind == REPLY_REFUSED ||
		coordinator_agreed(&dispatch->mailbox, reply))
		count_registration(dispatch);
}

static void
register_participants(Dispatch *dispatch, TxnId txn, const Load *load)
{
	List *partitions = lappend(
		load ? split_partitions(sender_partitions(dispatch->sender)) : NIL,
		dispatch->witness.partition);
	const char **names = palloc(sizeof(char *) * list_length(partitions));
	List *feeds = NIL;
	SubscriptionName *subscriptions;
	int n_subscriptions;

	if (load != NULL)
		feeds = (load->is_uncommitted ? staged_acks_feeds : acks_board)(
			*dispatch->subscriptions, load);
	n_subscriptions = list_length(feeds);
	subscriptions = palloc(sizeof(SubscriptionName) * n_subscriptions);
	for (int i = 0; i < n_subscriptions; i++)
	{
		Feed *feed = list_nth(feeds, i);

		subscriptions[i] = (SubscriptionName){feed->name, feed->broker_name};
	}

	for (int i = 0; i < list_length(partitions); i++)
		names[i] = list_nth(partitions, i);
	coordinator_add_partitions(dispatch->client, txn, names,
							   list_length(partitions), on_partitions_added,
							   dispatch);
	if (n_subscriptions > 0)
		coordinator_add_subscriptions(dispatch->client, txn, subscriptions,
									  n_subscriptions, on_subscriptions_added,
									  dispatch);
	dispatch->n_registrations = n_subscriptions > 0 ? 2 : 1;
	dispatch->acks_may_ride = false;
	dispatch->ack_refusal.sqlstate = 0;
}

static void
reopen_producers(Dispatch *dispatch, const Marker *intent)
{
	List *partitions = split_partitions(intent->items);
	char name[PRODUCER_NAME_SIZE];
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	ListCell *cell;

	writer_producer_name(&intent->writer, name);
	dispatch->reopened =
		outlets_create(dispatch->client, name, COMPRESSION_NONE);
	foreach(cell, partitions)
		dispatch->reopening =
			lappend(dispatch->reopening,
					outlets_by_name(dispatch->reopened, lfirst(cell)));
	MemoryContextSwitchTo(caller);
}

static void
close_reopened(Dispatch *dispatch)
{
	if (dispatch->reopened != NULL)
		outlets_destroy(dispatch->reopened);
	list_free(dispatch->reopening);
	dispatch->reopened = NULL;
	dispatch->reopening = NIL;
}

static void
watch(Dispatch *dispatch, ActionKind kind)
{
	dispatch->is_polling = true;
	dispatch->polled = kind;
}

void
dispatch_perform(Dispatch *dispatch, const Action *action, Load *load)
{
	switch (action->kind)
	{
		case ACTION_CONNECT:
			connect_to_brokers(dispatch, action->fence);
			break;
		case ACTION_CLAIM_WITNESS:
			witness_claim(&dispatch->witness, dispatch->producer_name,
						  action->fence);
			break;
		case ACTION_OPEN_PRODUCERS:
			outlets_tidy(dispatch->outlets);
			dispatch->sender = sender_create(load, dispatch->outlets,
											 &dispatch->server->options);
			watch(dispatch, action->kind);
			break;
		case ACTION_NEW_TXN:
			beginning_perform(&dispatch->beginning, action->marker.ttl_ms);
			break;
		case ACTION_REGISTER:
			dispatch->txn = action->marker.txn;
			register_participants(dispatch, dispatch->txn,
								  action->has_load ? load : NULL);
			break;
		case ACTION_WRITE_INTENT:
			witness_write(&dispatch->witness, action);
			break;
		case ACTION_WRITE_WITNESS:
			beginning_note_use(&dispatch->beginning);
			witness_write(&dispatch->witness, action);
			break;
		case ACTION_SEND_LOAD:
			beginning_note_use(&dispatch->beginning);
			if (dispatch->acks_may_ride && load->is_uncommitted)
				staged_acks_send(*dispatch->subscriptions, load, dispatch->txn);
			else if (dispatch->acks_may_ride)
				acks_ride(*dispatch->subscriptions, dispatch->txn);
			watch(dispatch, action->kind);
			break;
		case ACTION_ABORT:
			/* Its partitions may miss this; see beginning.c. */
			dispatch->beginning.coordinator = action->marker.txn.coordinator;
			ending_perform(&dispatch->ending, action);
			break;
		case ACTION_COMMIT:
		case ACTION_CONFIRM:
		case ACTION_CHECK_OPEN:
			ending_perform(&dispatch->ending, action);
			break;
		case ACTION_REOPEN_PRODUCERS:
			reopen_producers(dispatch, &action->marker);
			watch(dispatch, action->kind);
			break;
		case ACTION_READ:
			witness_start_reading(&dispatch->witness, action->bookmark);
			break;
		case ACTION_STOP_READING:
			witness_stop_reading(&dispatch->witness);
			break;
		default:
			elog(ERROR, "action %d is not for the broker", action->kind);
	}
}

static void
answer(Dispatch *dispatch, Event event)
{
	event.action = dispatch->polled;
	dispatch->is_polling = false;
	mailbox_post(&dispatch->mailbox, event);
}

/* A topic that refuses all producers cannot take a late send either. */
static void
poll_reopening(Dispatch *dispatch)
{
	EventKind result = EVENT_DONE;
	ListCell *cell;

	foreach(cell, dispatch->reopening)
	{
		Outlet *outlet = lfirst(cell);

		if (outlet->failure == NULL && !outlet->is_open)
			return;
		if (!outlet->is_open && outlet->failure->transient)
			result = EVENT_BUSY;
	}
	close_reopened(dispatch);
	answer(dispatch, (Event){.kind = result});
}

static bool
poll_opening(Dispatch *dispatch)
{
	SenderProgress progress = sender_open(dispatch->sender);

	if (progress == SENDER_DONE)
		answer(dispatch, (Event){.kind = EVENT_DONE,
								 .items = sender_partitions(dispatch->sender)});
	else if (progress != SENDER_WORKING)
		answer(dispatch, (Event){.kind = EVENT_REFUSED});
	return progress == SENDER_REFUSED;
}

static bool
poll_sending(Dispatch *dispatch)
{
	SenderProgress progress = sender_send(dispatch->sender, dispatch->txn);

	if (progress == SENDER_DONE && !acks_are_riding(*dispatch->subscriptions))
		answer(dispatch, (Event){.kind = EVENT_DONE});
	else if (progress == SENDER_REFUSED || progress == SENDER_FAILED)
	{
		dispatch->is_polling = false;
		mailbox_post_failure(
			&dispatch->mailbox,
			&((Refusal *) linitial(sender_refusals(dispatch->sender)))
				 ->failure);
	}
	return progress == SENDER_REFUSED;
}

bool
dispatch_poll(Dispatch *dispatch)
{
	beginning_poll(&dispatch->beginning);
	ending_poll(&dispatch->ending);

	/* If the connection is gone, that is no fault of the load's. */
	if (!dispatch->is_polling || dispatch->mailbox.failure.sqlstate != 0)
		return false;

	if (dispatch->polled == ACTION_OPEN_PRODUCERS)
		return poll_opening(dispatch);
	if (dispatch->polled == ACTION_SEND_LOAD)
		return poll_sending(dispatch);
	poll_reopening(dispatch);
	return false;
}

void
dispatch_disconnect(Dispatch *dispatch)
{
	if (dispatch->client == NULL)
		return;

	close_reopened(dispatch);
	beginning_disconnect(&dispatch->beginning);
	ending_disconnect(&dispatch->ending);
	outlets_destroy(dispatch->outlets);
	witness_disconnect(&dispatch->witness);
	client_destroy(dispatch->client);
	mailbox_clear(&dispatch->mailbox);
	dispatch->client = NULL;
	dispatch->is_polling = false;
}

void
dispatch_free(Dispatch *dispatch)
{
	buffer_free(&dispatch->beginning.unused);
	buffer_free(&dispatch->ending.firsts);
}
