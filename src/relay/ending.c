/*-------------------------------------------------------------------------
 *
 * ending.c
 *	  Committing and aborting Pulsar transactions, for dispatch.c.
 *
 * An ending is done once the coordinator has agreed, and confirmation.c has
 * made sure of each partition.  Other mishaps wait until then.  If the witness
 * topic is what is leaving its broker, the coordinator's answer is the only
 * word of the outcome that there will ever be.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "client/coordinator.h"
#include "relay/ending.h"
#include "relay/replies.h"
#include "settings.h"

typedef struct FirstMessage
{
	bool is_known;
	Position position;
} FirstMessage;

/* Time enough for a dead broker's topics to be reassigned. */
static uint64
commit_patience_ms(void)
{
	return (uint64) pulsar_broker_timeout_ms * 12;
}

static bool
has_ended(const Reply *reply)
{
	return reply_is_refusal(reply, SERVER_TRANSACTION_NOT_FOUND) ||
		   reply_is_refusal(reply, SERVER_INVALID_TXN_STATUS);
}

static void
on_answered(void *arg, const Reply *reply)
{
	Ending *ending = arg;
	Mailbox *mailbox = ending->mailbox;
	bool is_abort = ending->kind == ACTION_ABORT;

	ending->must_confirm = reply->kind == REPLY_OK;
	if (ending->must_confirm)
		return;

	if (reply->kind == REPLY_TIMED_OUT)
		ending->last_unanswered = ending->txn;
	if (reply->kind == REPLY_TIMED_OUT && !ending->unfinished_is_confirmed)
	{
		ending->has_unfinished = true;
		ending->unfinished = ending->txn;
	}

	/* Ahead of any failure, after which the machine hears nothing. */
	if (!is_abort && has_ended(reply))
		mailbox_post(mailbox, (Event){.kind = EVENT_ALREADY_ENDED});
	mailbox_admit_failure(mailbox);

	if (is_abort && has_ended(reply))
		mailbox_post(mailbox, (Event){.kind = EVENT_ALREADY_ENDED});
	else if (is_abort && (reply->kind == REPLY_TIMED_OUT ||
						  reply_is_refusal(reply, SERVER_UNKNOWN_ERROR)))
		mailbox_post(mailbox, (Event){.kind = EVENT_NO_ANSWER});
	else
		(void) coordinator_agreed(mailbox, reply);
}

static void
on_checked(void *arg, const Reply *reply)
{
	Mailbox *mailbox = ((Ending *) arg)->mailbox;

	if (has_ended(reply))
		mailbox_post(mailbox, (Event){.kind = EVENT_ALREADY_ENDED});
	else if (coordinator_agreed(mailbox, reply))
		mailbox_post_done(mailbox, ACTION_CHECK_OPEN);
}

/* The outlets know, but a mishap would take them away. */
static void
note_first_messages(Ending *ending)
{
	ListCell *cell;

	ending->firsts.len = 0;
	foreach(cell, split_partitions(buffer_bytes(&ending->partitions)))
	{
		Outlet *outlet = outlets_find(ending->outlets, lfirst(cell));
		FirstMessage first = {0};

		if (outlet != NULL && outlet->has_first &&
			txn_id_equal(outlet->txn, ending->txn))
			first = (FirstMessage){true, outlet->first};
		buffer_put(&ending->firsts, &first, sizeof(first));
	}
}

static const Position *
first_message(const Ending *ending, size_t partition)
{
	const FirstMessage *firsts = (const FirstMessage *) ending->firsts.data;

	if (!ending->has_load ||
		partition >= ending->firsts.len / sizeof(FirstMessage) ||
		!firsts[partition].is_known)
		return NULL;
	return &firsts[partition].position;
}

static void
begin_confirmation(Ending *ending, uint64 patience_ms)
{
	ListCell *cell;

	ending->confirmation = confirmation_create(
		ending->client, ending->txn, ending->kind != ACTION_ABORT, patience_ms);
	confirmation_add(ending->confirmation, ending->witness->partition,
					 ending->witness->producer, NULL, false);
	foreach(cell, split_partitions(buffer_bytes(&ending->partitions)))
	{
		Outlet *outlet = outlets_find(ending->outlets, lfirst(cell));

		confirmation_add(ending->confirmation, lfirst(cell),
						 outlet ? outlet->producer : NULL,
						 first_message(ending, foreach_current_index(cell)),
						 ending->kind == ACTION_COMMIT);
	}
}

void
ending_perform(Ending *ending, const Action *action)
{
	const Marker *marker = &action->marker;

	/* An orphan's intent is gone once its witness is read. */
	ending->partitions.len = 0;
	buffer_put(&ending->partitions, marker->items.data, marker->items.len);
	ending->kind = action->kind;
	ending->txn = marker->txn;
	ending->has_load = action->has_load;
	if (action->kind == ACTION_COMMIT && action->has_load)
		note_first_messages(ending);

	if (action->kind == ACTION_CHECK_OPEN)
	{
		/* No command asks that, but only an open one takes a partition. */
		coordinator_add_partitions(ending->client, ending->txn,
								   &(const char *){ending->witness->partition},
								   1, on_checked, ending);
	}
	else if (action->kind == ACTION_CONFIRM)
		begin_confirmation(ending, action->has_load ? commit_patience_ms()
													: marker->ttl_ms);
	else
	{
		mailbox_defer_failure(ending->mailbox);
		coordinator_end_txn(ending->client, ending->txn,
							action->kind == ACTION_COMMIT, on_answered, ending);
	}
}

static void
end_confirmation(Ending *ending)
{
	if (ending->confirmation != NULL)
		confirmation_destroy(ending->confirmation);
	ending->confirmation = NULL;
}

void
ending_poll(Ending *ending)
{
	if (ending->must_confirm)
		begin_confirmation(ending, ending->kind == ACTION_COMMIT
									   ? commit_patience_ms()
									   : (uint64) pulsar_broker_timeout_ms);
	ending->must_confirm = false;
	if (ending->confirmation == NULL ||
		!confirmation_advance(ending->confirmation))
		return;

	if (confirmation_has_failed(ending->confirmation))
		mailbox_post(ending->mailbox, (Event){.kind = EVENT_UNCONFIRMED});
	else
		mailbox_post_done(ending->mailbox, ending->kind);
	mailbox_admit_failure(ending->mailbox);
	end_confirmation(ending);
}

static void
on_unfinished_checked(void *arg, const Reply *reply)
{
	Ending *ending = arg;

	if (reply->kind == REPLY_OK ||
		reply_is_refusal(reply, SERVER_TRANSACTION_NOT_FOUND))
		ending->has_unfinished = false;
	ending->unfinished_is_confirmed = ending->has_unfinished;
}

/* Recovery has dealt with it, so an abort can change nothing that matters. */
void
ending_check_unfinished(Ending *ending)
{
	coordinator_end_txn(ending->client, ending->unfinished, false,
						on_unfinished_checked, ending);
}

void
ending_disconnect(Ending *ending)
{
	end_confirmation(ending);
	buffer_free(&ending->partitions);
	ending->must_confirm = false;
}
