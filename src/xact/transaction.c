/*-------------------------------------------------------------------------
 *
 * transaction.c
 *	  Beginning, adding to and ending the messaging transaction.
 *
 *                send, ack    txn_begin   txn_commit   txn_abort
 *   none         open         open        PS004        PS004
 *   open         open         open        sealed       aborted
 *   sealed       PS002        open        sealed       PS002
 *   aborted      PS002        open        PS002        aborted
 *
 * txn_prepare_commit needs it open, and leaves it so.  The id stays the same
 * throughout one database transaction.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "foreign/foreign.h"
#include "tcop/pquery.h"
#include "utils/fmgrprotos.h"

#include "compat.h"
#include "convert.h"
#include "ipc/channel.h"
#include "ipc/reports.h"
#include "settings.h"
#include "store/dead_letters.h"
#include "store/inbox.h"
#include "store/record.h"
#include "xact/flags.h"
#include "xact/properties.h"
#include "xact/stage.h"
#include "xact/transaction.h"

#define LARGE_BACKLOG_BYTES (256 * 1024)

static void
refuse_in_phase(const char *phase, const char *hint)
{
	char id[UUID_TEXT_SIZE];

	ereport(ERROR, (errcode(ERRCODE_INVALID_TXN_STATUS),
					errmsg("messaging transaction %s is %s",
						   uuid_format(&txn_state()->id, id), phase),
					errhint("%s", hint)));
}

static void
refuse_if_ended_as(TxnPhase phase)
{
	if (txn_state()->phase == phase)
		refuse_in_phase(phase == TXN_SEALED ? "sealed" : "aborted",
						"Call pulsar.txn_begin() to open it for more work.");
}

void
txn_check_lifetime(void)
{
	if (txn_state()->expires_at != 0 &&
		GetCurrentTimestamp() > txn_state()->expires_at)
		refuse_in_phase(
			"past its lifetime",
			"Roll back and try again, perhaps with a longer lifetime.");
}

/*
 * No hook announces that deferred triggers are firing.  But a trigger that
 * belongs to a statement runs under that statement's portal and snapshot.  At
 * a top-level commit the portal is gone, and a procedure's COMMIT has taken
 * the snapshot from it.  A trigger's own cursor hides that, and then only a
 * COMMIT statement tells.
 */
static bool
in_deferred_trigger_at_commit(void)
{
	if (DatumGetInt32(OidFunctionCall0(F_PG_TRIGGER_DEPTH)) == 0)
		return false;
	if (xact_has_run_commit_statement())
		return true;
	return ActivePortal == NULL || (ActivePortal->portalSnapshot == NULL &&
									(ActivePortal->commandTag == CMDTAG_CALL ||
									 ActivePortal->commandTag == CMDTAG_DO));
}

const pg_uuid_t *
txn_open(int64 lifetime_us)
{
	TxnState *state = txn_state_for_update();

	xact_join();
	txn_check_lifetime();
	if (state->phase == TXN_NONE)
		uuid_generate_ordered(&state->id);
	if (lifetime_us > 0 && (state->phase != TXN_OPEN || state->expires_at == 0))
		state->expires_at = GetCurrentTimestamp() + lifetime_us;
	state->phase = TXN_OPEN;
	state->await_delivery = false;
	return &state->id;
}

const pg_uuid_t *
txn_admit_operation(void)
{
	TxnState *state = txn_state_for_update();

	if (state->phase == TXN_NONE)
		return txn_open(0);

	xact_join();
	refuse_if_ended_as(TXN_ABORTED);
	if (state->phase == TXN_SEALED && !in_deferred_trigger_at_commit())
		refuse_if_ended_as(TXN_SEALED);
	txn_check_lifetime();
	return &state->id;
}

static Outbox *
outbox_with_room(const Server *server, int64 n_bytes)
{
	Outbox *outbox = txn_find_outbox(&server->id);
	Failure warning;

	foreach_outbox_number(i)
		n_bytes += outbox_size(txn_outbox(i));
	if (n_bytes > KB_TO_BYTES(pulsar_max_transaction_size_kb))
		ereport(
			ERROR,
			(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			 errmsg(
				 "transaction of %lld bytes exceeds pulsar.max_transaction_size (%dkB)",
				 (long long) n_bytes, pulsar_max_transaction_size_kb),
			 errhint("Commit in smaller batches, or raise the limit.")));
	if (outbox != NULL)
		return outbox;

	/*
	 * Unlike a pause, nobody here asked for these states, so warn the sender.
	 */
	if ((server->is_copy || server->superseded) &&
		server_is_closed(server, &warning))
		failure_report(WARNING, &warning);
	return txn_add_outbox(server);
}

/*
 * Without a relay there is no estimate, so scan the journal.  A large result is
 * reused for a while, so that scanning takes a tenth of our time at most.
 */
static int64
count_backlog_without_relay(const pg_uuid_t *server)
{
	static pg_uuid_t counted_server;
	static int64 n_bytes;
	static TimestampTz good_until;
	TimestampTz start = GetCurrentTimestamp();

	if (n_bytes < LARGE_BACKLOG_BYTES || start >= good_until ||
		!uuid_equal(server, &counted_server))
	{
		n_bytes = journal_size(server).n_bytes;
		counted_server = *server;
		good_until = start + 10 * (GetCurrentTimestamp() - start);
	}
	return n_bytes;
}

static void
check_backlog(const Server *server)
{
	BacklogSize size;

	if (!backlog_read(&server->id, &size))
		size.n_bytes = count_backlog_without_relay(&server->id);
	else if (size.n_bytes >= KB_TO_BYTES(pulsar_max_backlog_kb))
	{
		backlog_verify(&server->id, journal_size);
		(void) backlog_read(&server->id, &size);
	}
	if (size.n_bytes >= KB_TO_BYTES(pulsar_max_backlog_kb))
		ereport(
			ERROR,
			(errcode(ERRCODE_BACKLOG_FULL),
			 errmsg("backlog of server \"%s\" is full", NameStr(server->name)),
			 errdetail("It holds %lld bytes, and pulsar.max_backlog is %dkB.",
					   (long long) size.n_bytes, pulsar_max_backlog_kb),
			 errhint(
				 "See pulsar.status and pulsar.backlog for what holds it up.")));
}

const pg_uuid_t *
txn_add_send(const Server *server, const char *topic, uint64 written_as,
			 const Message *given)
{
	Message copy;
	const Message *message = properties_add_setting(given, &copy);
	const pg_uuid_t *id = txn_admit_operation();
	Outbox *outbox = outbox_with_room(server, record_size(message));

	/* Check only at the first send, so that a transaction can always finish. */
	if (outbox_mark(outbox).n_messages == 0)
		check_backlog(server);
	outbox_add_send(outbox, topic, written_as, message);
	stage_release_if_changed();
	return id;
}

static void
raise_conflict(const MessageId *id, const char *detail)
{
	char text[MESSAGE_ID_TEXT_SIZE];

	message_id_format(id, text);
	if (dead_letter_exists(id))
		ereport(
			ERROR,
			(errcode(ERRCODE_TRANSACTION_CONFLICT),
			 errmsg("message \"%s\" has become a dead letter", text),
			 errhint(
				 "Roll back the work done for this message. pulsar.redrive() offers it again.")));
	ereport(
		ERROR,
		(errcode(ERRCODE_TRANSACTION_CONFLICT),
		 errmsg("message \"%s\" is acknowledged by another transaction", text),
		 detail ? errdetail("%s", detail) : 0,
		 errhint("Roll back the work done for this message.")));
}

/* If "must_succeed" is false, another transaction's claim makes it NULL. */
static const pg_uuid_t *
add_acks(const Server *server, const MessageId *ids, int n_ids,
		 bool must_succeed)
{
	const pg_uuid_t *id = txn_admit_operation();
	Outbox *outbox =
		outbox_with_room(server, (int64) n_ids * MESSAGE_ID_STORED_SIZE);
	ClaimResult *results = palloc(sizeof(ClaimResult) * n_ids);
	const MessageId *lowest_new = NULL;

	inbox_claim(ids, n_ids, results);
	for (int i = 0; i < n_ids; i++)
	{
		Assert(ids[i].partition == ids[0].partition);
		Assert(i == 0 ||
			   position_compare(ids[i - 1].position, ids[i].position) <= 0);

		if (results[i] == CLAIM_CONFLICT && !must_succeed)
			return NULL;
		if (results[i] == CLAIM_CONFLICT)
			raise_conflict(&ids[i], NULL);
		if (results[i] == CLAIM_REPEATED)
			continue;
		if (message_id_is_redriven(&ids[i]) && !dead_letter_is_offered(&ids[i]))
			raise_conflict(&ids[i], NULL);
		outbox_add_ack(outbox, &ids[i]);
		xact_note_reservation();
		if (lowest_new == NULL)
			lowest_new = &ids[i];
	}
	pfree(results);

	if (lowest_new != NULL &&
		position_compare(lowest_new->position,
						 inbox_floor((const pg_uuid_t *) ids->subscription,
									 ids->partition)) < 0)
		raise_conflict(lowest_new, "The subscription moved past it long ago.");
	stage_release_if_changed();
	return id;
}

/* The ids are of one subscription and partition, lowest position first. */
const pg_uuid_t *
txn_add_acks(const Server *server, const MessageId *ids, int n_ids)
{
	return add_acks(server, ids, n_ids, true);
}

bool
txn_try_add_ack(const Server *server, const MessageId *id)
{
	return add_acks(server, id, 1, false) != NULL;
}

/*
 * Whoever may not send through a server may not decide the fate of what a
 * SECURITY DEFINER trigger has sent through it, either.  With a grant, a role
 * may seal such operations, but neither drop them nor hold their topics up.
 */
static TxnState *
state_for_ending(TxnPhase opposite, bool must_be_own)
{
	if (txn_state()->phase == TXN_NONE)
		ereport(
			ERROR,
			(errcode(ERRCODE_TRANSACTION_NOT_FOUND),
			 errmsg("there is no messaging transaction in progress"),
			 errhint(
				 "Call pulsar.txn_begin(), txn_send() or txn_ack() first, in the same transaction block.")));

	foreach_outbox_number(i)
		outbox_check_rights(txn_outbox(i), must_be_own);
	refuse_if_ended_as(opposite);
	xact_join();
	return txn_state_for_update();
}

const pg_uuid_t *
txn_prepare(TimestampTz deadline)
{
	TxnState *state = state_for_ending(TXN_ABORTED, true);

	refuse_if_ended_as(TXN_SEALED);
	txn_check_lifetime();
	stage_operations(deadline);
	return &state->id;
}

const pg_uuid_t *
txn_seal(bool await_delivery, int64 timeout_us)
{
	TxnState *state = state_for_ending(TXN_ABORTED, false);

	txn_check_lifetime();
	(void) session_wait_event(); /* while an error can still be raised */
	state->phase = TXN_SEALED;
	state->await_delivery = await_delivery;
	state->await_timeout_us = timeout_us;
	return &state->id;
}

const pg_uuid_t *
txn_drop_operations(void)
{
	TxnState *state;

	/* It would drop the sends and acknowledgements of the whole batch. */
	if (xact_is_in_round())
		ereport(ERROR, (errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
						errmsg("a consumer's handler cannot call txn_abort()"),
						errhint("Raise an exception instead.")));

	if (txn_state()->needs_rollback != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
			 errmsg("cannot abort the messages of a transaction that has %s",
					txn_state()->needs_rollback),
			 errhint("Roll the transaction back instead.")));

	state = state_for_ending(TXN_SEALED, true);
	foreach_outbox_number(i)
	{
		ByteReader acks = {outbox_acks(txn_outbox(i))};
		MessageId id;

		while (message_id_take(&acks, &id))
			inbox_unclaim(&id);
		outbox_delete_parts(txn_outbox(i));
	}
	state->first_outbox = txn_outbox_count();
	state->phase = TXN_ABORTED;
	state->expires_at = 0;
	stage_release();
	return &state->id;
}
