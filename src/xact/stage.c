/*-------------------------------------------------------------------------
 *
 * stage.c
 *	  A transaction's side of staging.
 *
 * One ticket covers the stages on all the transaction's servers, for as long as
 * its operations stay as they are.  See relay/driver/stage_requests.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "foreign/foreign.h"

#include "convert.h"
#include "ipc/relays.h"
#include "settings.h"
#include "store/blocked.h"
#include "store/rights.h"
#include "xact/relay_call.h"
#include "xact/stage.h"
#include "xact/state.h"

static uint64 ticket;

/* The outboxes' total size when they were staged; negative until all are. */
static int64 staged_size;
static int staged_first_outbox;

static int64
operations_size(void)
{
	int64 size = 0;

	foreach_outbox_number(i)
		size += outbox_size(txn_outbox(i));
	return size;
}

static void
publish_ticket(uint64 value)
{
	/*
	 * Whoever sees the ticket cleared must also see the commit that came
	 * before.
	 */
	ticket = value;
	pg_memory_barrier();
	pg_atomic_write_u64(&my_session()->ticket, value);
}

void
stage_release(void)
{
	if (ticket == 0)
		return;
	publish_ticket(0);
	relay_notify_if_running(NEWS_XACT_END);
}

/*
 * A change only adds or only removes, and so shows in the size; unless it is a
 * rollback that brings back the outboxes from before a txn_abort.
 */
void
stage_release_if_changed(void)
{
	if (ticket != 0 && (operations_size() != staged_size ||
						txn_state()->first_outbox != staged_first_outbox))
		stage_release();
}

uint64
stage_ticket(void)
{
	stage_release_if_changed();
	return ticket;
}

/* Its messages could only wait, so staging them would prove nothing. */
static void
refuse_if_blocked(const Server *server, List *topics)
{
	JournalRow row = {.server = server->id,
					  .order_number = PG_INT64_MAX - 1,
					  .id = txn_state()->id,
					  .topics = topics};
	Failure failure;

	if (blocked_topics_explain(&row, &failure))
		failure_report(ERROR, &failure);
}

static int64
lifetime_ms(void)
{
	TimestampTz expires_at = txn_state()->expires_at;

	if (expires_at == 0)
		return pulsar_prepare_lifetime_ms;
	return Min(
		pulsar_prepare_lifetime_ms,
		1 + TimestampDifferenceMilliseconds(GetCurrentTimestamp(), expires_at));
}

static void
stage_outbox(Outbox *outbox, TimestampTz deadline)
{
	static ByteBuffer body;
	bool registered = false;
	const Server *server =
		server_use_with(GetForeignServer(outbox_server_oid(outbox))->servername,
						TXN_RIGHTS, NULL, &registered);
	Request *request = request_create(REQUEST_STAGE, server, NULL);
	StagedOutbox staged;
	Failure failure;

	Assert(ticket != 0);

	if (!server_can_stage(server, &failure))
		failure_report(ERROR, &failure);
	outbox_spill_all_parts(outbox);
	staged = outbox_describe(outbox);
	refuse_if_blocked(&request->server, staged.topics);

	body.len = 0;
	staged_outbox_put(&body, &staged);
	request = repalloc(request, sizeof(Request) + body.len);
	memcpy(request + 1, body.data, body.len);
	request->body_len = body.len;
	buffer_free(&body);

	request->ticket = ticket;
	request->id = txn_state()->id;
	request->lifetime_ms = lifetime_ms();
	(void) relay_call(request, deadline, ERRCODE_OPERATION_TIMEOUT,
					  "the operations to be staged");
	pfree(request);
}

void
stage_operations(TimestampTz deadline)
{
	Assert(txn_state()->phase == TXN_OPEN);

	while (ticket == 0)
	{
		uint64 drawn;

		random_bytes(&drawn, sizeof(drawn));
		publish_ticket(drawn);
	}

	staged_size = -1;
	foreach_outbox_number(i)
		if (outbox_size(txn_outbox(i)) > 0)
			stage_outbox(txn_outbox(i), deadline);
	staged_size = operations_size();
	staged_first_outbox = txn_state()->first_outbox;
}
