/*-------------------------------------------------------------------------
 *
 * unfinished.c
 *	  Txns that a coordinator has decided, and may have stopped finishing.
 *
 * A coordinator logs its decision, and then has the markers written.  It
 * retries only some failures of that.  After others, as when a topic that has
 * moved cannot load its transaction buffer, it waits for another END_TXN with
 * the same action.  Until then the partition's readers are blocked, and the txn
 * does not expire.  So, beside whatever the state machine is doing:
 *
 * 1. Register the witness topic again.  Only a txn that is decided and not
 *    finished refuses that for its status.  Any other needs nothing from us.
 *
 * 2. Commit it.  If that is refused for its status too, abort it.
 *
 * Neither can change the decision.  To the machine this is a coordinator that
 * is slow to write its markers, which it has to expect anyway.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/loop/broker_errors.h"
#include "relay/loop/loop.h"
#include "relay/txn/unfinished.h"

/*
 * The delay doubles, and the attempts end.  On a terminated topic none can
 * succeed, and the coordinator goes on retrying each.
 */
#define FIRST_DELAY_MS 1000
#define MAX_ATTEMPTS 10

/* If there is no room, the next recovery that it blocks adds it again. */
void
unfinished_add(Unfinished *unfinished, TxnId id)
{
	UnfinishedTxn *chosen = NULL;

	for (int i = 0; i < MAX_UNFINISHED_TXNS; i++)
	{
		UnfinishedTxn *txn = &unfinished->txns[i];

		if (txn->n_attempts_left > 0 ? txn_id_equal(txn->id, id)
									 : chosen == NULL)
			chosen = txn;
	}
	if (chosen != NULL)
		*chosen = (UnfinishedTxn){id, MAX_ATTEMPTS, 0, chosen->client};
}

static void
end_attempt(void *arg, const Reply *reply)
{
	UnfinishedTxn *txn = arg;

	txn->client = NULL;
	txn->attempt_at =
		loop_time + MS_TO_USECS((int64) FIRST_DELAY_MS
								<< (MAX_ATTEMPTS - txn->n_attempts_left));
	txn->n_attempts_left--;
	if (reply->kind == REPLY_OK ||
		reply_is_refusal(reply, SERVER_TRANSACTION_NOT_FOUND))
		txn->n_attempts_left = 0;
}

static void
on_commit_answered(void *arg, const Reply *reply)
{
	UnfinishedTxn *txn = arg;

	if (reply_is_refusal(reply, SERVER_INVALID_TXN_STATUS))
		coordinator_end_txn(txn->client, txn->id, false, end_attempt, txn);
	else
		end_attempt(txn, reply);
}

static void
on_registration_answered(void *arg, const Reply *reply)
{
	UnfinishedTxn *txn = arg;

	if (reply_is_refusal(reply, SERVER_INVALID_TXN_STATUS))
		coordinator_end_txn(txn->client, txn->id, true, on_commit_answered,
							txn);
	else
		end_attempt(txn, reply);
}

void
unfinished_advance(Unfinished *unfinished, Client *client,
				   const char *witness_partition)
{
	for (int i = 0; i < MAX_UNFINISHED_TXNS; i++)
	{
		UnfinishedTxn *txn = &unfinished->txns[i];

		if (txn->n_attempts_left == 0 || txn->client != NULL ||
			!loop_is_due(txn->attempt_at))
			continue;
		txn->client = client;
		coordinator_add_partitions(client, txn->id, &witness_partition, 1,
								   on_registration_answered, txn);
	}
}

void
unfinished_disconnect(Unfinished *unfinished)
{
	for (int i = 0; i < MAX_UNFINISHED_TXNS; i++)
		unfinished->txns[i].client = NULL;
}
