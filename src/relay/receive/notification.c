/*-------------------------------------------------------------------------
 *
 * notification.c
 *	  Notifying a channel when messages are waiting.
 *
 * A message is waiting if a new xact would get it.  So the relay looks as a
 * receive does, whenever the receiver queue has changed.  That covers arrivals,
 * the ends of delays and leases, and keys that have become free.
 *
 * A listener is expected to receive until it gets nothing.  Until one has, a
 * further notification would tell it nothing new, so there is none.  But the
 * last one is repeated now and then, in case that listener has died, or there
 * was none.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/async.h"
#include "miscadmin.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/receive/notification.h"
#include "relay/receive/reservation.h"

#define SHORTEST_INTERVAL_MS 20
#define REPEAT_INTERVAL_MS 5000

/* One lock serializes the commits of all that notify, in the whole cluster. */
#define LOCK_TIMEOUT "100ms"

/* What stops one notification stops all, so they back off together. */
static TimestampTz retry_at;
static int retry_delay_ms;

/*
 * That lock, or a full queue, is the doing of other sessions, and must not end
 * the relay.
 */
static bool
try_to_notify(const SubscriptionDef *def)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile bool is_sent = false;

	loop_commit_xact();
	if (!loop_begin_xact())
		return false;

	PG_TRY();
	{
		(void) override_settings(
			(const char *[]){"lock_timeout", LOCK_TIMEOUT, NULL});
		Async_Notify(NameStr(def->notify), def->name);
		loop_commit_xact();
		is_sent = true;

		/* The timeout may have struck just as the lock was granted. */
		CHECK_FOR_INTERRUPTS();
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(caller);
		if (geterrcode() != ERRCODE_LOCK_NOT_AVAILABLE &&
			geterrcode() != ERRCODE_PROGRAM_LIMIT_EXCEEDED)
			PG_RE_THROW();
		error = CopyErrorData();
		FlushErrorState();
		AbortCurrentTransaction();
		MemoryContextSwitchTo(caller);
		if (!is_sent && retry_delay_ms == 0)
			ereport(LOG,
					(errcode(error->sqlerrcode),
					 errmsg("notification of channel \"%s\" is put off: %s",
							NameStr(def->notify), error->message)));
	}
	PG_END_TRY();
	return is_sent;
}

TimestampTz
notification_due(const Subscription *subscription)
{
	const Notification *notification = &subscription->notification;

	if (NameStr(subscription->def.notify)[0] == '\0' ||
		subscription->declared_by.number != 0 ||
		subscription->queue.n_available == 0)
		return DT_NOEND;
	if (notification->is_outstanding && !subscription->queue.was_drained)
		return Max(notification->repeat_at, retry_at);
	return notification->seen_version != subscription->queue.version
			   ? Max(notification->not_before, retry_at)
			   : DT_NOEND;
}

void
notification_advance(Subscription *subscription)
{
	Notification *notification = &subscription->notification;
	ReceiverQueue *queue = &subscription->queue;

	if (!loop_is_due(notification_due(subscription)) || !loop_begin_xact())
		return;

	notification->is_outstanding = false;
	notification->not_before = time_after_ms(SHORTEST_INTERVAL_MS);
	if (!reservation_would_receive(queue))
		notification->seen_version = queue->version;
	else if (try_to_notify(&subscription->def))
	{
		notification->is_outstanding = true;
		notification->repeat_at = loop_wake_in_ms(REPEAT_INTERVAL_MS);
		retry_delay_ms = 0;
		queue->was_drained = false;
	}
	else
		retry_at = loop_back_off(&retry_delay_ms, REPEAT_INTERVAL_MS);
}
