/*-------------------------------------------------------------------------
 *
 * end_txn.c
 *	  Committing and aborting Pulsar transactions.
 *
 * Either is done once the coordinator has agreed, and verify_commit.c has
 * checked each partition.  Until then, any other failure is kept from the state
 * machine, which would disconnect.  The coordinator's answer is better evidence
 * than any that a recovery could find, and the sooner a skipped partition gets
 * its marker the better.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "client/coordinator.h"
#include "relay/loop/broker_errors.h"
#include "relay/txn/end_txn.h"
#include "settings.h"

static bool
has_ended(const Reply *reply)
{
	return reply_is_refusal(reply, SERVER_TRANSACTION_NOT_FOUND) ||
		   reply_is_refusal(reply, SERVER_INVALID_TXN_STATUS);
}

/* A coordinator forgets a txn that it has finished. */
static void
note_if_unfinished(EndTxn *end_txn, const Reply *reply)
{
	if (reply_is_refusal(reply, SERVER_INVALID_TXN_STATUS))
		unfinished_add(&end_txn->unfinished, end_txn->txn);
}

static void
on_answered(void *arg, const Reply *reply)
{
	EndTxn *end_txn = arg;
	EventQueue *events = end_txn->events;
	bool is_abort = end_txn->kind == ACTION_ABORT;

	end_txn->must_verify = reply->kind == REPLY_OK;
	if (end_txn->must_verify)
		return;

	note_if_unfinished(end_txn, reply);
	if (reply->kind == REPLY_TIMED_OUT)
		end_txn->last_timed_out = end_txn->txn;
	if (reply->kind == REPLY_TIMED_OUT && !end_txn->stuck_is_confirmed)
	{
		end_txn->has_stuck = true;
		end_txn->stuck = end_txn->txn;
	}

	/* This goes before any failure, after which the machine takes no events. */
	if (!is_abort && has_ended(reply))
		event_queue_post(events, (Event){.kind = EVENT_ALREADY_ENDED});
	event_queue_admit_failure(events);

	if (is_abort && has_ended(reply))
		event_queue_post(events, (Event){.kind = EVENT_ALREADY_ENDED});
	else if (is_abort && (reply->kind == REPLY_TIMED_OUT ||
						  reply_is_refusal(reply, SERVER_UNKNOWN_ERROR)))
		event_queue_post(events, (Event){.kind = EVENT_NO_ANSWER});
	else
		(void) event_queue_check_reply(events, reply);
}

static void
on_checked(void *arg, const Reply *reply)
{
	EventQueue *events = ((EndTxn *) arg)->events;

	note_if_unfinished(arg, reply);
	if (has_ended(reply))
		event_queue_post(events, (Event){.kind = EVENT_ALREADY_ENDED});
	else if (event_queue_check_reply(events, reply))
		event_queue_post_done(events, ACTION_CHECK_OPEN);
}

static void
begin_verification(EndTxn *end_txn, uint64 timeout_ms)
{
	ListCell *cell;

	end_txn->verification =
		verification_create(end_txn->client, end_txn->txn,
							end_txn->kind != ACTION_ABORT, timeout_ms);
	verification_add(end_txn->verification, end_txn->witness_topic->partition,
					 end_txn->witness_topic->producer, false);
	foreach(cell, split_partitions(buffer_bytes(&end_txn->partitions)))
	{
		CachedProducer *cached =
			producer_cache_find(end_txn->producers, lfirst(cell));

		verification_add(end_txn->verification, lfirst(cell),
						 cached ? cached->producer : NULL, true);
	}
}

void
end_txn_perform(EndTxn *end_txn, const Action *action)
{
	const WitnessRecord *record = &action->record;

	/* Copy them, since an orphan's intent can be freed while we work. */
	buffer_assign(&end_txn->partitions, record->items);
	end_txn->kind = action->kind;
	end_txn->txn = record->txn;

	if (action->kind == ACTION_CHECK_OPEN)
	{
		/* No command asks that, but only an open txn accepts a partition. */
		coordinator_add_partitions(
			end_txn->client, end_txn->txn,
			&(const char *){end_txn->witness_topic->partition}, 1, on_checked,
			end_txn);
	}
	else if (action->kind == ACTION_WRITE_MARKERS)
	{
		/* The witness topic may be the only one that has got its marker. */
		unfinished_add(&end_txn->unfinished, end_txn->txn);

		/* Without receipts to read back by, this is the only remedy. */
		begin_verification(end_txn, record->receipts.len > 0
										? (uint64) pulsar_broker_timeout_ms
										: record->ttl_ms);
	}
	else
	{
		event_queue_defer_failure(end_txn->events);
		coordinator_end_txn(end_txn->client, end_txn->txn,
							action->kind == ACTION_COMMIT, on_answered,
							end_txn);
	}
}

static void
end_verification(EndTxn *end_txn)
{
	if (end_txn->verification != NULL)
		verification_destroy(end_txn->verification);
	end_txn->verification = NULL;
}

void
end_txn_poll(EndTxn *end_txn)
{
	VerifyResult result;

	if (end_txn->must_verify)
		begin_verification(end_txn, pulsar_broker_timeout_ms);
	end_txn->must_verify = false;
	if (end_txn->verification == NULL ||
		(result = verification_advance(end_txn->verification)) ==
			VERIFY_PENDING)
		return;

	if (end_txn->kind == ACTION_COMMIT && result != VERIFY_STAYED)
		event_queue_post(end_txn->events,
						 (Event){.kind = EVENT_UNVERIFIED,
								 .may_lack_marker = result == VERIFY_UNMARKED});
	else
		event_queue_post_done(end_txn->events, end_txn->kind);
	event_queue_admit_failure(end_txn->events);
	end_verification(end_txn);
}

static void
on_stuck_checked(void *arg, const Reply *reply)
{
	EndTxn *end_txn = arg;

	if (reply->kind == REPLY_OK ||
		reply_is_refusal(reply, SERVER_TRANSACTION_NOT_FOUND))
		end_txn->has_stuck = false;
	end_txn->stuck_is_confirmed = end_txn->has_stuck;
}

/* Recovery has dealt with it, so an abort can change nothing that matters. */
void
end_txn_check_stuck(EndTxn *end_txn)
{
	coordinator_end_txn(end_txn->client, end_txn->stuck, false,
						on_stuck_checked, end_txn);
}

void
end_txn_disconnect(EndTxn *end_txn)
{
	end_verification(end_txn);
	unfinished_disconnect(&end_txn->unfinished);
	buffer_free(&end_txn->partitions);
	end_txn->must_verify = false;
}
