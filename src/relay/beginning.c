/*-------------------------------------------------------------------------
 *
 * beginning.c
 *	  Getting Pulsar transactions, for dispatch.c.
 *
 * If rows arrive during a delivery, the next one's transaction is asked for
 * while this one commits.  Such a "spare" saves it one wait for the broker's
 * disk.
 *
 * A partition that has missed an abort holds up its readers until a later
 * transaction of the same coordinator ends there, with no older one open.  So
 * we keep to one coordinator, and abort those that we got and never used.  They
 * may lack an intent, so recovery would not.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "client/coordinator.h"
#include "convert.h"
#include "relay/beginning.h"
#include "relay/replies.h"
#include "relay/turn.h"

#define SPARE_LIFETIME_MS 1000

static void
abort_unused(Beginning *beginning)
{
	const TxnId *unused = (const TxnId *) beginning->unused.data;

	for (size_t i = 0; i < beginning->unused.len / sizeof(TxnId); i++)
		coordinator_end_txn(beginning->client, unused[i], false, NULL, NULL);
	buffer_free(&beginning->unused);
	beginning->is_spare = false;
}

void
beginning_connect(Beginning *beginning, Client *client, Mailbox *mailbox)
{
	beginning->client = client;
	beginning->mailbox = mailbox;

	/* By then they have expired, and a rebuilt broker may reuse their ids. */
	if (GetCurrentTimestamp() >
		beginning->asked_at + MS_TO_USECS(beginning->ttl_ms))
		beginning->unused.len = 0;
	abort_unused(beginning);
}

void
beginning_disconnect(Beginning *beginning)
{
	beginning->client = NULL;
	beginning->is_awaited = beginning->is_spare = false;
}

static void
answer(Beginning *beginning)
{
	mailbox_post(beginning->mailbox, (Event){.kind = EVENT_DONE,
											 .action = ACTION_NEW_TXN,
											 .txn = beginning->txn});
}

static void
on_new_txn(void *arg, const Reply *reply, TxnId txn)
{
	Beginning *beginning = arg;

	/* One that has too many transactions does not answer. */
	beginning->coordinator += reply->kind == REPLY_TIMED_OUT;
	if (!coordinator_agreed(beginning->mailbox, reply))
		return;

	buffer_put(&beginning->unused, &txn, sizeof(TxnId));
	beginning->txn = txn;
	beginning->is_awaited = false;
	if (!beginning->is_spare)
		answer(beginning);
}

static void
ask(Beginning *beginning, uint64 ttl_ms)
{
	beginning->ttl_ms = ttl_ms;
	beginning->asked_at = GetCurrentTimestamp();
	beginning->is_awaited = true;
	coordinator_new_txn(beginning->client, beginning->coordinator, ttl_ms,
						on_new_txn, beginning);
}

/*
 * The machine stops sending after three quarters of the TTL that it asked for,
 * and recovery takes the transaction to have expired after the whole.
 */
static bool
spare_will_do(const Beginning *beginning, uint64 ttl_ms)
{
	return beginning->is_spare && beginning->ttl_ms <= ttl_ms &&
		   ttl_ms <= beginning->ttl_ms + beginning->ttl_ms / 8 &&
		   GetCurrentTimestamp() <
			   beginning->asked_at + MS_TO_USECS(SPARE_LIFETIME_MS);
}

void
beginning_perform(Beginning *beginning, uint64 ttl_ms)
{
	if (spare_will_do(beginning, ttl_ms))
	{
		beginning->is_spare = false;
		if (!beginning->is_awaited)
			answer(beginning);
		return;
	}

	/* A spare that is still on its way is left to expire. */
	if (beginning->is_awaited)
		client_cancel(beginning->client, beginning);
	abort_unused(beginning);
	ask(beginning, ttl_ms);
}

void
beginning_note_use(Beginning *beginning)
{
	/* A stage that is resumed leaves the spare for the next delivery. */
	if (!beginning->is_spare)
		beginning->unused.len = 0;
}

void
beginning_look_ahead(Beginning *beginning, uint64 ttl_ms)
{
	if (beginning->is_spare)
		return;
	beginning->is_spare = true;
	ask(beginning, ttl_ms);
}

void
beginning_poll(Beginning *beginning)
{
	if (beginning->is_spare && !beginning->is_awaited &&
		turn_is_due(beginning->asked_at + MS_TO_USECS(SPARE_LIFETIME_MS)))
		abort_unused(beginning);
}
