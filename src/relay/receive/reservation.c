/*-------------------------------------------------------------------------
 *
 * reservation.c
 *	  Deciding which transaction gets which message.
 *
 * A message is reserved for the xact that receives it until that xact ends,
 * and then becomes available again.  The relay is not told whether it was
 * acknowledged, and need not be: the inbox is the only authority, and is
 * checked just before each message is reserved.  Reservations keep xacts from
 * wasting work on the same message, and keep keys in order, but losing them in
 * a restart applies nothing twice.
 *
 * An xact gets a message only if all earlier open messages with the same key
 * are reserved for it.  A committed claim frees its key as soon as it is
 * visible, durable or not: whatever is done with the next message commits
 * later in the same WAL, and cannot survive a crash or a failover that the
 * claim does not.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "backoff.h"
#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/receive/reservation.h"
#include "store/inbox.h"
#include "store/matches.h"
#include "store/record.h"
#include "store/tables.h"

/* A response is complete once it has passed this size. */
#define FULL_RESPONSE_BYTES (16 * 1024 * 1024)

#define LONGEST_DEFAULT_DELAY_MS 60000

/* When this much waits for its keys, failing ones are parked. */
#define HELD_UP_MESSAGES 1000
#define HELD_UP_BYTES (4 * 1024 * 1024)

/* One pass over the available messages, for one request. */
typedef struct QueueScan
{
	uint64 number;
	ReservingXact *reserver;
	const Request *request;
	ByteBuffer *response;
	ByteBuffer *schema_versions;
	int n_reserved;
	int n_skipped; /* because of their keys */
} QueueScan;

static uint64 n_scans;

/*
 * A committed claim closes its message.  An uncommitted one reserves it for
 * the claimant, unless a reservation that has not been undone exists.
 */
static void
apply_claim(void *arg, const Claim *claim)
{
	QueuedMessage *queued = queued_entry_member(arg, claim->batch_index);

	if (queued == NULL || !queued_message_is_open(queued))
		return;

	if (claim->committed)
		queued_message_close(queued, MESSAGE_CLAIMED);
	else if (queued->state != MESSAGE_RESERVED || queued->is_undone)
		queued_message_reserve(queued, reserving_xact_for_claim(claim->xid));
}

void
reservation_check_inbox(QueuedEntry *entry)
{
	if (!tables_exist())
		return;
	if (entry->source == ENTRY_FROM_BROKER)
		inbox_visit_entry(&entry->id, apply_claim, entry);
	else
		inbox_visit_message(&entry->id, apply_claim, entry);
}

/* Look up an entry's claims, at most once in a scan. */
static void
check_inbox(const QueueScan *scan, QueuedEntry *entry)
{
	if (entry->checked_in_scan != scan->number)
		reservation_check_inbox(entry);
	entry->checked_in_scan = scan->number;
}

static bool
wants_more(const QueueScan *scan)
{
	return scan->n_reserved < scan->request->max_messages &&
		   scan->response->len < FULL_RESPONSE_BYTES;
}

/* The open message before this one with the same key, or NULL. */
static QueuedMessage *
previous_of_key(const QueuedMessage *queued)
{
	if (queued->key == NULL ||
		queued->in_key.prev == &queued->key->messages.head)
		return NULL;
	return dlist_container(QueuedMessage, in_key, queued->in_key.prev);
}

static bool
is_reserved_for(const QueuedMessage *queued, const ReservingXact *reserver)
{
	return queued->state == MESSAGE_RESERVED &&
		   reserving_xacts_are_same(queued->reserver, reserver);
}

static void
add_schema_version(ByteBuffer *versions, const char *partition, Bytes version)
{
	SchemaUse use = {partition, reader_u64(&(ByteReader){version})};

	if (version.len == sizeof(uint64) &&
		(versions->len == 0 ||
		 memcmp(versions->data + versions->len - sizeof(use), &use,
				sizeof(use)) != 0))
		buffer_put(versions, &use, sizeof(use));
}

/* Returns the partition's name, or NULL if its row has been tampered with. */
static const char *
put_origin(ByteBuffer *response, HTAB *matches, int32 number)
{
	const Match *match = hash_search(matches, &number, HASH_FIND, NULL);
	Origin origin = origin_of_partition(match != NULL ? match->name : "");

	buffer_put_sized(response, origin.topic);
	buffer_put_u32(response, origin.partition);
	return match != NULL ? match->name : NULL;
}

/* Reserve a message for the scan's xact, and append it to the response. */
static void
reserve(QueueScan *scan, QueuedMessage *queued)
{
	const ReceivedEntry *received = queued->entry->received;
	HTAB *matches = queued->entry->queue->matches;
	MessageId id = queued_message_id(queued);
	const char *partition = NULL;

	Assert(queued->state == MESSAGE_AVAILABLE ||
		   is_reserved_for(queued, scan->reserver));		/* I8 */
	Assert(queued->entry->checked_in_scan == scan->number); /* I8 */
	Assert(previous_of_key(queued) == NULL ||
		   is_reserved_for(previous_of_key(queued), scan->reserver)); /* I8 */

	queued_message_reserve(queued, scan->reserver);
	queued->call_number = scan->request->call_number;
	queued->lease_us = scan->request->lease_us;
	queued->delayed_until = loop_time + queued->lease_us;
	queued->reserved_in_scan = scan->number;
	queued->attempts++;
	queued->entry->queue->counts.n_received++;
	queued_message_set_reason(queued, NULL);

	message_id_put(scan->response, &id);
	if (matches != NULL)
		partition = put_origin(scan->response, matches, message_id_match(&id));
	buffer_put_u32(scan->response, queued->attempts);
	buffer_put_sized(scan->response, received->schema_version);
	record_put(scan->response, 0, queued_message_contents(queued));
	add_schema_version(scan->schema_versions, partition,
					   received->schema_version);
	scan->n_reserved++;
}

/*
 * Are all earlier open messages of this key reserved for the scan's xact?  The
 * search stops at one that this scan has reserved, which passed the same test.
 */
static bool
key_is_free(const QueueScan *scan, QueuedMessage *queued)
{
	QueuedMessage *earlier;

	if (queued->key == NULL)
		return true;
	if (queued->key->blocked_in_scan == scan->number ||
		(queued->entry->source != ENTRY_PARKED &&
		 key_has_unloaded(queued->key)))
		return false;

	earlier = previous_of_key(queued);
	while (earlier != NULL && earlier->reserved_in_scan != scan->number)
	{
		if (is_reserved_for(earlier, scan->reserver))
			earlier = previous_of_key(earlier);
		else if ((earlier->state == MESSAGE_DELAYED ||
				  (earlier->state == MESSAGE_AVAILABLE &&
				   queued_message_is_exhausted(earlier))) &&
				 earlier->entry->checked_in_scan != scan->number)
		{
			/* The scan passes these by, but a claim may have closed one. */
			check_inbox(scan, earlier->entry);
			if (!queued_message_is_open(queued))
				return false;
			earlier = previous_of_key(queued);
		}
		else
		{
			queued->key->blocked_in_scan = scan->number;
			return false;
		}
	}
	return true;
}

static int
compare_serials(const ListCell *a, const ListCell *b)
{
	return ((QueuedMessage *) lfirst(a))->serial <
				   ((QueuedMessage *) lfirst(b))->serial
			   ? -1
			   : 1;
}

/*
 * Return first the messages that the xact received in subtransactions that it
 * has rolled back.  ROLLBACK TO also rewinds the session's call numbers, so a
 * repeated number shows that the calls from that one on were undone.
 */
static void
reserve_undone_again(QueueScan *scan, const ReceiverQueue *queue)
{
	ReservingXact *reserver = scan->reserver;
	uint32 call_number = scan->request->call_number;
	List *undone = NIL;
	dlist_iter iterator;
	ListCell *cell;

	if (call_number > reserver->last_call_number &&
		!reserver->has_undone_messages)
		return;

	reserver->has_undone_messages = false;
	dlist_foreach(iterator, &reserver->messages)
	{
		QueuedMessage *queued =
			dlist_container(QueuedMessage, node, iterator.cur);

		queued->is_undone |= queued->call_number >= call_number;
		reserver->has_undone_messages |= queued->is_undone;
		if (queued->is_undone && queued->entry->queue == queue)
			undone = lappend(undone, queued);
	}

	list_sort(undone, compare_serials);
	foreach(cell, undone)
	{
		QueuedMessage *queued = lfirst(cell);

		if (!wants_more(scan) || !queued->is_undone ||
			!key_is_free(scan, queued))
			continue;
		check_inbox(scan, queued->entry);
		if (queued->is_undone && queued_message_is_exhausted(queued))
			queued_message_make_available(queued);
		else if (queued->is_undone)
			reserve(scan, queued);
	}
}

/*
 * The next iteration may be able to fetch further ahead, to park a key, or to
 * make dead letters.  A broker counts all of a batch as unacknowledged while
 * one member is, so a few messages that wait can be enough to stop it.
 */
static void
note_what_waits(const QueueScan *scan, ReceiverQueue *queue)
{
	bool found_none = scan->n_reserved == 0 && queue->n_available > 0;
	bool is_held_up = scan->n_skipped >= HELD_UP_MESSAGES ||
					  (scan->n_skipped > 0 && wants_more(scan) &&
					   (queue->n_in_open_entries >= HELD_UP_MESSAGES ||
						queue->bytes >= HELD_UP_BYTES));

	if ((found_none && (!queue->all_keys_are_reserved ||
						!dlist_is_empty(&queue->exhausted))) ||
		(is_held_up && !queue->is_held_up))
	{
		activity_wake(&queue->activity);
		loop_run_again();
	}
	queue->all_keys_are_reserved = found_none;
	queue->is_held_up |= is_held_up;
	queue->was_drained |= wants_more(scan) || queue->n_available == 0;
}

/*
 * Checking the inbox can take any message off the list, so a scan keeps its
 * place with a node of its own.  NULL at the end.
 */
static QueuedMessage *
next_receivable(QueueScan *scan, ReceiverQueue *queue)
{
	dlist_node *cursor = &queue->cursor;

	while (dlist_has_next(&queue->available, cursor))
	{
		QueuedMessage *queued =
			dlist_container(QueuedMessage, node, cursor->next);

		dlist_delete(cursor);
		dlist_insert_after(&queued->node, cursor);
		if (!key_is_free(scan, queued))
		{
			scan->n_skipped++;
			continue;
		}
		check_inbox(scan, queued->entry);
		if (queued->state == MESSAGE_AVAILABLE)
			return queued;
	}
	return NULL;
}

int
reservation_receive(ReceiverQueue *queue, ReservingXact *reserver,
					const Request *request, ByteBuffer *response,
					ByteBuffer *schema_versions)
{
	QueueScan scan = {++n_scans, reserver, request, response, schema_versions};
	QueuedMessage *queued;

	reserve_undone_again(&scan, queue);
	reserver->last_call_number = request->call_number;
	reserver->is_lenient = request->is_lenient;

	dlist_push_head(&queue->available, &queue->cursor);
	while (wants_more(&scan) &&
		   (queued = next_receivable(&scan, queue)) != NULL)
		reserve(&scan, queued);
	dlist_delete(&queue->cursor);
	queue->last_scan = scan.number;
	if (wants_more(&scan))
		queue->drained_version = queue->version;

	note_what_waits(&scan, queue);
	return scan.n_reserved;
}

bool
reservation_would_receive(ReceiverQueue *queue)
{
	static const Request for_one = {.max_messages = 1};
	QueueScan scan = {++n_scans, &(ReservingXact){0}, &for_one,
					  &(ByteBuffer){0}};

	dlist_push_head(&queue->available, &queue->cursor);
	scan.n_reserved = next_receivable(&scan, queue) != NULL;
	dlist_delete(&queue->cursor);

	note_what_waits(&scan, queue);
	return scan.n_reserved > 0;
}

/* The delay grows with each attempt, up to a limit. */
static int64
default_delay_us(const QueuedMessage *queued, int64 retry_delay_ms)
{
	int64 delay_ms = retry_delay_ms;

	for (int i = 1;
		 i < Min(queued->attempts, 32) && delay_ms < LONGEST_DEFAULT_DELAY_MS;
		 i++)
		delay_ms =
			backoff_next(delay_ms, retry_delay_ms, LONGEST_DEFAULT_DELAY_MS);
	return MS_TO_USECS(delay_ms);
}

/* Delay a message for txn_nack, unless it is reserved for another xact. */
void
reservation_nack(ReceiverQueue *queue, const ReservingXact *reserver,
				 const Request *request)
{
	QueuedMessage *queued = receiver_queue_find(queue, &request->message);
	int64 delay_us = request->delay_us;

	if (queued == NULL || !queued_message_is_open(queued) ||
		(queued->state == MESSAGE_RESERVED &&
		 !reserving_xacts_are_same(queued->reserver, reserver)))
		return;

	if (delay_us == DEFAULT_DELAY)
		delay_us =
			default_delay_us(queued, request->subscription.retry_delay_ms);
	queued->lease_us = 0;
	queued_message_set_reason(queued,
							  request->reason[0] ? request->reason : NULL);
	queued_message_delay(
		queued,
		loop_time + (queued_message_is_exhausted(queued) ? 0 : delay_us));
	loop_run_again();
}

void
reservation_release(ReservingXact *reserver, uint32 committed_receives)
{
	while (!dlist_is_empty(&reserver->messages))
	{
		QueuedMessage *queued =
			dlist_head_element(QueuedMessage, node, &reserver->messages);

		queued->attempts -= reserver->is_lenient;

		/*
		 * A lease starts when the call that took it commits.  An xact known
		 * only by its claim took none, so the earlier lease keeps its end.
		 */
		if (queued->lease_us > 0 && reserver->xact.number == 0)
			queued_message_delay(queued, queued->delayed_until);
		else if (queued->lease_us > 0 && !queued->is_undone &&
				 queued->call_number <= committed_receives)
			queued_message_delay(queued, loop_time + queued->lease_us);
		else
			queued_message_make_available(queued);
	}
}

void
reservation_end_delays(ReceiverQueue *queue)
{
	QueuedMessage *queued;

	while ((queued = receiver_queue_first_delayed(queue)) != NULL &&
		   loop_is_due(queued->delayed_until))
		queued_message_make_available(queued);
}
