/*-------------------------------------------------------------------------
 *
 * dispatch.c
 *	  Carrying out the state machine's actions on the broker.
 *
 * Delivery has a client to itself, apart from the one that consumers use.  So
 * after a mishap it can drop every connection, and with them every late answer,
 * without making the broker redeliver anything.
 *
 * A partition that is leaving its broker can miss an abort, and holds up its
 * readers until a later transaction of the same coordinator ends there.  So we
 * keep to one coordinator, and after an abort to that transaction's.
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

/* Returns true if the reply is good; otherwise it posts the failure. */
static bool
coordinator_agreed(Dispatch *dispatch, const Reply *reply)
{
	Failure failure;

	if (reply->kind == REPLY_OK)
		return true;
	failure_from_coordinator_reply(&failure, reply);
	mailbox_post_failure(&dispatch->mailbox, &failure);
	return false;
}

static void
on_coordinators_connected(void *arg, const Reply *reply)
{
	Dispatch *dispatch = arg;

	if (coordinator_agreed(dispatch, reply))
		witness_connect(
			&dispatch->witness, dispatch->client, &dispatch->mailbox,
			dispatch->server->options.witness_topic, dispatch->will_fence);
}

static void
on_new_txn(void *arg, const Reply *reply, TxnId txn)
{
	Dispatch *dispatch = arg;

	/* One that has too many transactions does not answer. */
	dispatch->coordinator += reply->kind == REPLY_TIMED_OUT;
	if (coordinator_agreed(dispatch, reply))
		mailbox_post(
			&dispatch->mailbox,
			(Event){.kind = EVENT_DONE, .action = ACTION_NEW_TXN, .txn = txn});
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
	if (coordinator_agreed(arg, reply))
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
	if (reply->kind == REPLY_REFUSED || coordinator_agreed(dispatch, reply))
		count_registration(dispatch);
}

static List *
split_partitions(Bytes names)
{
	List *partitions = NIL;

	for (size_t offset = 0; offset < names.len;
		 offset += strlen(llast(partitions)) + 1)
		partitions =
			lappend(partitions, unconstify(uint8_t *, names.data + offset));
	return partitions;
}

static void
register_participants(Dispatch *dispatch, TxnId txn, const Load *load)
{
	List *partitions = lappend(
		load ? split_partitions(sender_partitions(dispatch->sender)) : NIL,
		dispatch->witness.partition);
	const char **names = palloc(sizeof(char *) * list_length(partitions));
	SubscriptionName *subscriptions = NULL;
	int n_subscriptions = 0;

	if (load != NULL)
		n_subscriptions =
			(load->is_uncommitted ? staged_acks_name : acks_board)(
				*dispatch->subscriptions, load, &subscriptions);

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
note_if_unanswered(Dispatch *dispatch, const Reply *reply)
{
	if (reply->kind != REPLY_TIMED_OUT || dispatch->unfinished_is_confirmed)
		return;
	dispatch->has_unfinished = true;
	dispatch->unfinished = dispatch->txn;
}

static void
on_commit(void *arg, const Reply *reply)
{
	Dispatch *dispatch = arg;

	note_if_unanswered(dispatch, reply);
	dispatch->commit_is_answered = coordinator_agreed(dispatch, reply);
	if (!dispatch->commit_is_answered)
		mailbox_admit_failure(&dispatch->mailbox);
}

static bool
has_ended(const Reply *reply)
{
	return reply_is_refusal(reply, SERVER_TRANSACTION_NOT_FOUND) ||
		   reply_is_refusal(reply, SERVER_INVALID_TXN_STATUS);
}

static void
on_checked(void *arg, const Reply *reply)
{
	Dispatch *dispatch = arg;

	if (has_ended(reply))
		mailbox_post(&dispatch->mailbox, (Event){.kind = EVENT_ALREADY_ENDED});
	else if (coordinator_agreed(dispatch, reply))
		mailbox_post_done(&dispatch->mailbox, ACTION_CHECK_OPEN);
}

static void
on_abort(void *arg, const Reply *reply)
{
	Dispatch *dispatch = arg;

	note_if_unanswered(dispatch, reply);
	if (has_ended(reply))
		mailbox_post(&dispatch->mailbox, (Event){.kind = EVENT_ALREADY_ENDED});
	else if (reply->kind == REPLY_TIMED_OUT ||
			 reply_is_refusal(reply, SERVER_UNKNOWN_ERROR))
		mailbox_post(&dispatch->mailbox, (Event){.kind = EVENT_NO_ANSWER});
	else if (coordinator_agreed(dispatch, reply))
		mailbox_post_done(&dispatch->mailbox, ACTION_ABORT);
}

static void
on_unfinished_checked(void *arg, const Reply *reply)
{
	Dispatch *dispatch = arg;

	if (reply->kind == REPLY_OK ||
		reply_is_refusal(reply, SERVER_TRANSACTION_NOT_FOUND))
		dispatch->has_unfinished = false;
	dispatch->unfinished_is_confirmed = dispatch->has_unfinished;
}

/* Recovery has dealt with it, so an abort can change nothing that matters. */
void
dispatch_check_unfinished(Dispatch *dispatch)
{
	coordinator_end_txn(dispatch->client, dispatch->unfinished, false,
						on_unfinished_checked, dispatch);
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

/*
 * If the witness topic leaves its broker meanwhile, it may miss the commit.
 * Then only the coordinator's answer tells the outcome, so nothing may cut that
 * off.
 */
static void
commit(Dispatch *dispatch, const Marker *marker)
{
	dispatch->txn = marker->txn;
	dispatch->committing = marker->items;
	dispatch->commit_is_answered = false;
	mailbox_defer_failure(&dispatch->mailbox);
	coordinator_end_txn(dispatch->client, dispatch->txn, true, on_commit,
						dispatch);
}

static void
confirm_own_commit(Dispatch *dispatch)
{
	Confirmation *confirmation =
		confirmation_create(dispatch->client, dispatch->txn, PG_INT32_MAX);
	ListCell *cell;

	dispatch->confirmation = confirmation;
	confirmation_add(confirmation, dispatch->witness.partition,
					 dispatch->witness.producer, NULL);
	foreach(cell, split_partitions(dispatch->committing))
	{
		Outlet *outlet = outlets_by_name(dispatch->outlets, lfirst(cell));
		bool knows_first =
			outlet->has_first && txn_id_equal(outlet->txn, dispatch->txn);

		confirmation_add(confirmation, outlet->partition, outlet->producer,
						 knows_first ? &outlet->first : NULL);
	}
}

static void
confirm_past_commit(Dispatch *dispatch, const Marker *intent)
{
	ListCell *cell;

	dispatch->confirmation =
		confirmation_create(dispatch->client, intent->txn, intent->ttl_ms);
	foreach(cell, split_partitions(intent->items))
		confirmation_add(dispatch->confirmation, lfirst(cell), NULL, NULL);
}

static void
end_confirmation(Dispatch *dispatch)
{
	if (dispatch->confirmation != NULL)
		confirmation_destroy(dispatch->confirmation);
	dispatch->confirmation = NULL;
}

void
dispatch_perform(Dispatch *dispatch, const Action *action, Load *load)
{
	switch (action->kind)
	{
		case ACTION_CONNECT:
			dispatch->will_fence = action->fence;
			dispatch->client = turn_create_client(&dispatch->server->options);
			dispatch->outlets =
				outlets_create(dispatch->client, dispatch->producer_name,
							   dispatch->server->options.compression);
			outlets_set_server(dispatch->outlets, &dispatch->server->id);
			coordinator_connect_all(dispatch->client, on_coordinators_connected,
									dispatch);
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
			coordinator_new_txn(dispatch->client, dispatch->coordinator,
								action->marker.ttl_ms, on_new_txn, dispatch);
			break;
		case ACTION_REGISTER:
			dispatch->txn = action->marker.txn;
			register_participants(dispatch, dispatch->txn,
								  action->has_load ? load : NULL);
			break;
		case ACTION_WRITE_INTENT:
		case ACTION_WRITE_WITNESS:
			witness_write(&dispatch->witness, action);
			break;
		case ACTION_SEND_LOAD:
			if (dispatch->acks_may_ride && load->is_uncommitted)
				staged_acks_send(*dispatch->subscriptions, load, dispatch->txn);
			else if (dispatch->acks_may_ride)
				acks_ride(*dispatch->subscriptions, dispatch->txn);
			watch(dispatch, action->kind);
			break;
		case ACTION_COMMIT:
			commit(dispatch, &action->marker);
			watch(dispatch, action->kind);
			break;
		case ACTION_CONFIRM:
			confirm_past_commit(dispatch, &action->marker);
			watch(dispatch, action->kind);
			break;
		case ACTION_ABORT:
			dispatch->txn = action->marker.txn;
			dispatch->coordinator = dispatch->txn.coordinator;
			coordinator_end_txn(dispatch->client, dispatch->txn, false,
								on_abort, dispatch);
			break;
		case ACTION_CHECK_OPEN:
			/* No command asks that, but only an open one takes a partition. */
			coordinator_add_partitions(
				dispatch->client, action->marker.txn,
				&(const char *){dispatch->witness.partition}, 1, on_checked,
				dispatch);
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

static void
poll_confirming(Dispatch *dispatch)
{
	if (dispatch->commit_is_answered)
		confirm_own_commit(dispatch);
	dispatch->commit_is_answered = false;
	if (dispatch->confirmation == NULL ||
		!confirmation_advance(dispatch->confirmation))
		return;

	answer(dispatch,
		   (Event){.kind = confirmation_has_failed(dispatch->confirmation)
							   ? EVENT_UNCONFIRMED
							   : EVENT_DONE});
	end_confirmation(dispatch);
	mailbox_admit_failure(&dispatch->mailbox);
}

bool
dispatch_poll(Dispatch *dispatch)
{
	if (dispatch->is_polling && (dispatch->polled == ACTION_COMMIT ||
								 dispatch->polled == ACTION_CONFIRM))
	{
		poll_confirming(dispatch);
		return false;
	}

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
	end_confirmation(dispatch);
	outlets_destroy(dispatch->outlets);
	witness_disconnect(&dispatch->witness);
	client_destroy(dispatch->client);
	mailbox_clear(&dispatch->mailbox);
	dispatch->client = NULL;
	dispatch->is_polling = dispatch->commit_is_answered = false;
}
