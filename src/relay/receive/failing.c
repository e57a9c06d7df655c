/*-------------------------------------------------------------------------
 *
 * failing.c
 *	  Telling a session which message is failing, and what it holds.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/loop/loop.h"
#include "relay/receive/failing.h"
#include "relay/receive/reservation.h"
#include "relay/receive/unreadable.h"
#include "store/record.h"

/* Whether it was given back, or an attempt has ended and left it open. */
static bool
has_failed(const QueuedMessage *queued)
{
	if (queued->state == MESSAGE_DELAYED && queued->lease_us == 0)
		return true;
	return queued_message_is_open(queued) &&
		   queued->attempts > (queued->state == MESSAGE_AVAILABLE ? 0 : 1);
}

static const QueuedMessage *
first_failed_member(const QueuedEntry *entry)
{
	for (uint32 i = 0; i < entry->n_messages; i++)
		if (has_failed(&entry->messages[i]))
			return &entry->messages[i];
	return NULL;
}

static const QueuedMessage *
oldest_failed(ReceiverQueue *queue)
{
	const QueuedMessage *oldest = NULL;
	dlist_iter iterator;

	dlist_foreach(iterator, &queue->in_order)
	{
		QueuedEntry *entry =
			dlist_container(QueuedEntry, in_queue, iterator.cur);
		const QueuedMessage *failed;

		if ((oldest != NULL &&
			 oldest->entry->id.publish_time <= entry->id.publish_time) ||
			first_failed_member(entry) == NULL)
			continue;

		/* Only the inbox knows whether the last attempt has succeeded. */
		if (!loop_begin_xact())
			return NULL;
		reservation_check_inbox(entry);
		if ((failed = first_failed_member(entry)) != NULL)
			oldest = failed;
	}
	return oldest;
}

static void
set_failing(SubscriptionReport *report, MessageId id, Bytes key)
{
	report->has_failing = true;
	report->failing_id = id;
	report->failing_key_len =
		key.data != NULL ? (int) Min(key.len, FAILING_KEY_SIZE) : -1;
	if (key.data != NULL)
		memcpy(report->failing_key, key.data, report->failing_key_len);
}

void
failing_report(Subscription *subscription, SubscriptionReport *report)
{
	const QueuedMessage *failed = oldest_failed(&subscription->queue);
	const UnreadableEntry *unreadable = unreadable_oldest(subscription);

	if (unreadable != NULL && unreadable->id.publish_time != 0 &&
		(report->oldest_publish_time == 0 ||
		 unreadable->id.publish_time < report->oldest_publish_time))
		report->oldest_publish_time = unreadable->id.publish_time;

	/* This comes first, as in last_error: an unreadable one holds up no key. */
	if (failed != NULL)
	{
		const Message *message = queued_message_contents(failed);

		set_failing(report, queued_message_id(failed),
					message->key.data ? message->key : message->ordering_key);
		if (failed->reason != NULL)
			strlcpy(report->reason, failed->reason, sizeof(report->reason));
	}
	else if (unreadable != NULL)
		set_failing(report, unreadable->id, unreadable->key);
}

void
failing_put_message(Subscription *subscription, const MessageId *id,
					ByteBuffer *response)
{
	const QueuedMessage *queued = receiver_queue_find(&subscription->queue, id);
	const UnreadableEntry *unreadable = unreadable_find(subscription, id);
	MessageResponse header = {0};
	Message message = {0};
	Bytes schema_version = {0};

	if (queued != NULL && queued_message_is_open(queued))
	{
		header.attempts = queued->attempts;
		if (queued->reason != NULL)
			strlcpy(header.reason, queued->reason, sizeof(header.reason));
		schema_version = queued->entry->received->schema_version;
		message = *queued_message_contents(queued);
	}
	else if (unreadable != NULL)
	{
		header.is_unreadable = true;
		strlcpy(header.reason, unreadable->fault, sizeof(header.reason));
		make_ascii(header.reason);
		message.key = unreadable->key;
	}
	else
		return;

	buffer_put(response, &header, sizeof(header));
	buffer_put_sized(response, schema_version);
	record_put(response, 0, &message);
}
