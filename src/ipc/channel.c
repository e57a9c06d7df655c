/*-------------------------------------------------------------------------
 *
 * channel.c
 *	  Requests from a session to its database's relay, and their responses.
 *
 * A session opens a channel on first need: a dynamic shared memory segment
 * with a queue each way, whose handle it leaves in its slot for the relay.
 * One request is under way at a time.  A session that stops waiting, for
 * whatever reason, closes the channel: that is how the relay learns to drop
 * the request, and it keeps a late response from passing for the next one.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "utils/memutils.h"

#include "compat.h"
#include "ipc/channel.h"
#include "ipc/relays.h"

#define REQUEST_QUEUE_SIZE (32 * 1024)
#define RESPONSE_QUEUE_SIZE (128 * 1024)
#define LARGE_RESPONSE_SIZE (4 * 1024 * 1024)

static Channel my_channel;

static QueueMemory
queues_in(dsm_segment *segment)
{
	return (QueueMemory){dsm_segment_address(segment), REQUEST_QUEUE_SIZE,
						 RESPONSE_QUEUE_SIZE};
}

void
channel_close(Channel *channel)
{
	queue_pair_detach(channel);
}

/*
 * Handles can be reused, so the slot must not keep one after its segment is
 * gone.
 */
static void
withdraw_handle(dsm_segment *segment, Datum unused)
{
	SessionSlot *session = my_session();

	SpinLockAcquire(&session->mutex);
	session->channel = DSM_HANDLE_INVALID;
	SpinLockRelease(&session->mutex);
}

static void
open_my_channel(void)
{
	SessionSlot *session = my_session();
	dsm_segment *segment =
		dsm_create(REQUEST_QUEUE_SIZE + RESPONSE_QUEUE_SIZE, 0);
	MemoryContext caller;

	dsm_pin_mapping(segment);
	my_channel.segment = segment;
	on_dsm_detach(segment, withdraw_handle, 0);
	caller = MemoryContextSwitchTo(TopMemoryContext);
	queue_pair_create(&my_channel, queues_in(segment));
	MemoryContextSwitchTo(caller);

	SpinLockAcquire(&session->mutex);
	session->channel = dsm_segment_handle(segment);
	SpinLockRelease(&session->mutex);
	relay_notify(NEWS_CHANNEL);
}

bool
channel_accept(int session_number, Channel *channel)
{
	SessionSlot *session = &pulsar_shared->sessions[session_number];
	dsm_handle handle = DSM_HANDLE_INVALID;
	MemoryContext caller;

	SpinLockAcquire(&session->mutex);
	if (session->database == MyDatabaseId)
	{
		handle = session->channel;
		session->channel = DSM_HANDLE_INVALID;
	}
	SpinLockRelease(&session->mutex);

	if (handle == DSM_HANDLE_INVALID ||
		(channel->segment = dsm_attach(handle)) == NULL)
		return false;

	dsm_pin_mapping(channel->segment);
	queue_pair_set_responder(queues_in(channel->segment), MyProc);
	caller = MemoryContextSwitchTo(TopMemoryContext);
	queue_pair_attach(channel, queues_in(channel->segment));
	MemoryContextSwitchTo(caller);
	return true;
}

uint32
session_wait_event(void)
{
	static uint32 event;

	if (event == 0)
		event = named_wait_event("PulsarRelay");
	return event;
}

void
session_nap_until(TimestampTz deadline)
{
	long ms =
		deadline == DT_NOEND
			? PG_INT32_MAX
			: TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);

	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 Min(ms, PG_INT32_MAX), session_wait_event());
	ResetLatch(MyLatch);
}

void
session_sleep_until(TimestampTz deadline)
{
	CHECK_FOR_INTERRUPTS();
	session_nap_until(deadline);
	CHECK_FOR_INTERRUPTS();
}

static bool
exchange(Bytes request, TimestampTz deadline, Bytes *response)
{
	bool sent = false;

	if (my_channel.segment == NULL)
		open_my_channel();

	for (;;)
	{
		shm_mq_result result;

		if (sent)
			result = queue_pair_receive_response(&my_channel, response);
		else
			result = queue_pair_send_request(&my_channel, request);

		if (result == SHM_MQ_SUCCESS && sent)
			return true;
		else if (result == SHM_MQ_SUCCESS)
			sent = true;
		else if (result == SHM_MQ_DETACHED || GetCurrentTimestamp() >= deadline)
			return false;
		else
			session_sleep_until(deadline);
	}
}

bool
channel_call(Bytes request, TimestampTz deadline, Bytes *response)
{
	volatile bool answered = false;

	PG_TRY();
	{
		answered = exchange(request, deadline, response);
	}
	PG_FINALLY();
	{
		if (!answered)
			channel_close(&my_channel);
	}
	PG_END_TRY();
	return answered;
}

void
channel_close_mine(void)
{
	channel_close(&my_channel);
}

/* A queue keeps the buffer of its largest message for as long as it lasts. */
void
channel_release_response(Bytes response)
{
	if (response.len > LARGE_RESPONSE_SIZE)
		channel_close(&my_channel);
}
