/*-------------------------------------------------------------------------
 *
 * skip.c
 *	  Making a message a dead letter by hand.
 *
 * The session copies the message, from the relay's queue or from the table that
 * stores it, and acknowledges it as txn_ack() does.  So the letter commits with
 * the claim or not at all, and a transaction that is working on the message
 * just now fails when it comes to acknowledge.
 *
 * The subscription's lock keeps the relay from parking the message meanwhile,
 * or storing the letter itself.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"

#include "api/arguments.h"
#include "convert.h"
#include "ipc/channel.h"
#include "ipc/relays.h"
#include "settings.h"
#include "store/dead_letters.h"
#include "store/inbox.h"
#include "store/parked.h"
#include "store/record.h"
#include "xact/flags.h"
#include "xact/relay_call.h"
#include "xact/transaction.h"

/* A relay that has just started or reconnected has yet to fetch it again. */
#define FETCH_PATIENCE_MS 2000

#define POLL_MS 20

static void
mark_damaged(DeadLetter *letter)
{
	letter->is_unreadable = true;
	letter->error = "its stored copy is damaged";
	letter->message = (Message){0};

	/* This clears the relay's report of it. */
	xact_post_at_commit(NEWS_CATALOG);
}

static bool
copy_from_relay(const Server *server, const SubscriptionDef *def,
				DeadLetter *letter)
{
	static ByteBuffer scratch;
	Request *request = palloc0(sizeof(Request));
	MessageResponse header;
	ByteReader reader = {0};
	Bytes response;
	uint32 no_topic;

	request->kind = REQUEST_MESSAGE;
	request->server = *server;
	request->subscription = *def;
	request->message = letter->id;
	response = relay_call(request, time_after_ms(pulsar_operation_timeout_ms),
						  ERRCODE_OPERATION_TIMEOUT, "the relay");
	pfree(request);
	if (response.len == 0)
		return false;
	reader.rest =
		(Bytes){memcpy(palloc(response.len), response.data, response.len),
				response.len};
	channel_release_response(response);

	reader_copy(&reader, &header, sizeof(header));
	letter->attempts = header.attempts;
	letter->is_unreadable = header.is_unreadable;
	letter->error = header.reason[0] != '\0' ? pstrdup(header.reason) : NULL;
	letter->schema_version = reader_sized(&reader);
	if (!record_take(&reader, &no_topic, &letter->message, &scratch))
		elog(ERROR, "malformed response from the pg_pulsar relay");
	return true;
}

/* The letter's contents last as long as the scan does. */
static bool
copy_parked(TableScan *scan, DeadLetter *letter)
{
	ParkedMessage parked;

	parked_scan_for(scan, &letter->id);
	if (!scan_next(scan))
		return false;
	if (parked_get_contents(scan, &parked))
		letter->message = parked.message;
	else
		mark_damaged(letter);
	letter->schema_version = parked.schema_version;
	return true;
}

/* Likewise. */
static bool
copy_redriven(TableScan *scan, const char *id, DeadLetter *letter)
{
	dead_letter_scan_for(scan, AccessShareLock,
						 (const pg_uuid_t *) letter->id.subscription, id);
	if (!scan_next(scan))
		return false;
	if (dead_letter_get_contents(scan, letter))
		letter->error = NULL;
	else
		mark_damaged(letter);
	return true;
}

static void
note_claim(void *arg, const Claim *claim)
{
	*(Claim *) arg = *claim;
}

/* Raises an error if the claim has committed. */
static bool
is_claimed(const MessageId *id, const char *text)
{
	Claim claim = {0};

	inbox_visit_message(id, note_claim, &claim);
	if (claim.committed)
		ereport(ERROR, (errcode(ERRCODE_TRANSACTION_CONFLICT),
						errmsg("message \"%s\" has been acknowledged", text)));
	return TransactionIdIsValid(claim.xid);
}

/* One that is claimed and then fails at commit is among those to be skipped. */
static void
wait_until_unclaimed(const MessageId *id, const char *text)
{
	TimestampTz deadline = time_after_ms(pulsar_operation_timeout_ms);

	while (is_claimed(id, text) && GetCurrentTimestamp() < deadline)
		session_sleep_until(time_after_ms(POLL_MS));
}

/* A consumer that keeps failing may claim it again at any moment. */
static void
acknowledge(const Server *server, const MessageId *id, const char *text)
{
	TimestampTz deadline = time_after_ms(pulsar_operation_timeout_ms);

	while (is_claimed(id, text) || !txn_try_add_ack(server, id))
	{
		if (GetCurrentTimestamp() >= deadline)
		{
			/* This time a conflict raises its error. */
			(void) txn_add_acks(server, id, 1);
			return;
		}
		session_sleep_until(time_after_ms(POLL_MS));
	}
}

static void
store_letter(const Server *server, DeadLetter *letter, const char *text)
{
	const char *role = GetUserNameFromId(GetUserId(), false);

	letter->failed_at = GetCurrentTimestamp();
	letter->error = letter->error != NULL
						? psprintf("skipped by %s: %s", role, letter->error)
						: psprintf("skipped by %s", role);
	acknowledge(server, &letter->id, text);
	dead_letter_add(letter);

	/* txn_abort would give up the claim, and keep the letter. */
	txn_state_for_update()->needs_rollback = "skipped a message";
}

/* Returns false if neither the relay nor a table has the message. */
static bool
try_to_skip(const Server *server, const SubscriptionDef *def,
			const MessageId *id, const char *text)
{
	DeadLetter letter = {.id = *id};
	TableScan scan;
	bool found;

	wait_until_unclaimed(id, text);
	if (copy_from_relay(server, def, &letter))
	{
		store_letter(server, &letter, text);
		return true;
	}

	found = message_id_is_redriven(id) && !parked_exists(id)
				? copy_redriven(&scan, text, &letter)
				: copy_parked(&scan, &letter);
	if (found)
		store_letter(server, &letter, text);
	scan_end(&scan);
	return found;
}

/* After a seek, a dead letter has the id of its message's replay. */
static bool
has_come_again(const Server *server, const SubscriptionDef *def,
			   const MessageId *id)
{
	Claim claim = {0};

	inbox_visit_message(id, note_claim, &claim);
	return !claim.committed &&
		   !TransactionIdIsCurrentTransactionId(claim.xid) &&
		   (parked_exists(id) ||
			copy_from_relay(server, def, &(DeadLetter){.id = *id}));
}

PG_FUNCTION_INFO_V1(pg_pulsar_skip);
Datum
pg_pulsar_skip(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	Server server;
	MessageId id;
	char text[MESSAGE_ID_TEXT_SIZE];
	TimestampTz deadline;

	require_writable("skip()");
	lock_subscription_argument(fcinfo, 0, &def);
	server = *subscription_server(&def);
	parse_message_id(PG_GETARG_DATUM(1), PG_ARGISNULL(1), &id);

	/* The ids of read_topic() have the server in the subscription's place. */
	if (memcmp(id.subscription, server.id.data, UUID_LEN) == 0)
		memcpy(id.subscription, def.id.data, UUID_LEN);
	message_id_format(&id, text);
	if (memcmp(id.subscription, def.id.data, UUID_LEN) != 0)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("message \"%s\" does not belong to subscription \"%s\"",
					text, def.name),
			 errhint(
				 "Pass its failing_id in pulsar.subscriptions, or an id from pulsar.txn_receive(). A seek changes the ids.")));

	if (dead_letter_exists(&id) && !has_come_again(&server, &def, &id))
	{
		ereport(NOTICE,
				(errmsg("message \"%s\" is a dead letter already", text)));
		PG_RETURN_VOID();
	}

	deadline = time_after_ms(FETCH_PATIENCE_MS);
	while (!try_to_skip(&server, &def, &id, text))
	{
		if (GetCurrentTimestamp() >= deadline)
			ereport(
				ERROR,
				(errcode(ERRCODE_UNDEFINED_OBJECT),
				 errmsg("message \"%s\" is not waiting in subscription \"%s\"",
						text, def.name),
				 errdetail(
					 "It was acknowledged long ago, or the relay has yet to fetch it.")));
		session_sleep_until(time_after_ms(POLL_MS));
	}
	PG_RETURN_VOID();
}
