/*-------------------------------------------------------------------------
 *
 * read_job.c
 *	  Reading one partition for a scan, page by page.
 *
 * Entries go into the page as they arrive, and a request takes all of it.  The
 * broker fills the next while the session reads, but by no more than the
 * session has taken so far.
 *
 * Permits count messages, and are granted by the sizes in the last page.  If a
 * page overflows nevertheless, the reader is closed.  The next request then
 * starts another job at the cursor, as it does after a failure.
 *
 * The broker leaves out markers and aborted messages, so the entry at the end
 * may never come.  It acknowledges those itself.  When nothing arrives, we
 * therefore acknowledge what has, and ask for the mark-delete position.  That
 * says nothing of the compacted view, where we ask for the end again instead:
 * a compaction can only have taken it back.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "backoff.h"
#include "relay/loop/broker_errors.h"
#include "relay/loop/loop.h"
#include "relay/scan/job.h"
#include "settings.h"
#include "store/record.h"

#define PAGE_TARGET_SIZE (2 * 1024 * 1024)
#define PAGE_OVERFLOW_SIZE (8 * 1024 * 1024)

/* Few at first, since a LIMIT may be all that is wanted. */
#define FIRST_PERMITS 8
#define PERMIT_GROWTH 8

/* A broker sends an entry for each permit, up to this many, before it counts.
 */
#define BROKER_READ_ENTRIES 100

#define FIRST_SILENCE_MS 50
#define LONGEST_SILENCE_MS 1000

/* The longest that a session waits, if all that comes is passed over. */
#define PROGRESS_INTERVAL_MS 200

/* Pulsar's MessageId.earliest.  Only this is before all that is compacted. */
static const Position earliest = {PG_UINT64_MAX, PG_UINT64_MAX};

typedef struct ReadJob
{
	ScanJob job;
	ScanSubscription subscription;
	Consumer *consumer; /* NULL once it is closed */
	bool is_open;

	ScanCursor cursor; /* after the page */
	ByteBuffer page;
	uint64 n_entries; /* in the page */
	uint64 n_messages;
	uint64 n_taken; /* bytes of earlier pages */
	Position page_start;
	TimestampTz page_started_at;

	Position heard; /* the consumer's read position, when last looked at */
	int silence_ms;
	TimestampTz ask_at;
	bool is_asking;
} ReadJob;

/* Account for the chunks that have come, and belong to no entry yet. */
static void
update_cursor(ReadJob *reader)
{
	ScanCursor *cursor = &reader->cursor;
	Position read = consumer_read_position(reader->consumer);

	/* Until then, chunks from before this job have yet to come again. */
	if (position_compare(read, reader->job.request.cursor.next) < 0 &&
		position_compare(cursor->next, reader->job.request.cursor.next) == 0)
		return;
	cursor->next = position_max(cursor->next, read);
	cursor->first_chunk =
		consumer_first_incomplete(reader->consumer, cursor->next);
}

static void
close_reader(ReadJob *reader)
{
	if (reader->consumer != NULL)
		consumer_close(reader->consumer);
	reader->consumer = NULL;
}

static void
renew_permits(ReadJob *reader)
{
	int64 n_missing =
		reader->cursor.n_permits - consumer_permits(reader->consumer);

	if (n_missing > reader->cursor.n_permits / 4)
		consumer_grant(reader->consumer, Min(n_missing, PG_INT32_MAX));
}

static void
add_entry(ReadJob *reader, const ReceivedEntry *entry)
{
	PageEntry header = {entry->position, entry->publish_time};

	for (uint32 i = 0; i < entry->n_messages; i++)
		header.n_messages += !entry->already_acked[i];
	buffer_put(&reader->page, &header, sizeof(header));
	buffer_put_sized(&reader->page, entry->schema_version);
	buffer_put_sized(&reader->page, entry->fault
										? bytes_from_string(entry->fault)
										: (Bytes){0});
	for (uint32 i = 0; i < entry->n_messages; i++)
		if (!entry->already_acked[i])
			record_put(&reader->page, i, &entry->messages[i]);

	reader->n_entries++;
	reader->n_messages += Max(entry->n_messages, 1);
}

static bool
is_wanted(const ReadJob *reader, const ReceivedEntry *entry)
{
	/* A message that the consumer has given up on comes out of order. */
	bool is_evicted = entry->metadata == NULL;
	const ScanCursor *cursor =
		is_evicted ? &reader->job.request.cursor : &reader->cursor;

	/* Pulsar's own clients pass over these too. */
	if (entry->fault != NULL && strcmp(entry->fault, MISSING_CHUNKS) == 0)
		return false;
	return position_compare(entry->position, cursor->next) >= 0 &&
		   position_compare(entry->position, cursor->end) < 0;
}

static void
on_entry(void *arg, ReceivedEntry *entry)
{
	ReadJob *reader = arg;

	if (is_wanted(reader, entry))
		add_entry(reader, entry);
	received_entry_free(entry);

	update_cursor(reader);
	if (scan_cursor_is_at_end(&reader->cursor) ||
		reader->page.len >= PAGE_OVERFLOW_SIZE)
		close_reader(reader);
	else if (reader->page.len < Min(reader->n_taken, PAGE_TARGET_SIZE))
		renew_permits(reader);
}

static void
on_open(void *arg)
{
	((ReadJob *) arg)->is_open = true;
}

static void
on_failure(void *arg, const Reply *reply)
{
	ReadJob *reader = arg;

	failure_from_topic_reply(&reader->job.failure, reply,
							 reader->subscription.partition);
	close_reader(reader);
}

static void
start_reader(ScanJob *job)
{
	ReadJob *reader = (ReadJob *) job;
	ScanCursor *cursor = &reader->cursor;
	ConsumerOptions options;

	*cursor = job->request.cursor;
	if (cursor->n_permits == 0)
		cursor->n_permits = FIRST_PERMITS;
	reader->page_start = cursor->next;
	reader->page_started_at = loop_time;

	scan_subscription_init(&reader->subscription, job, 0);
	options = scan_subscription_options(&reader->subscription, job);
	options.start = position_compare(cursor->first_chunk, (Position){0}) == 0
						? &earliest
						: &cursor->first_chunk;
	options.max_size = KB_TO_BYTES(pulsar_max_message_size_kb);
	options.on_open = on_open;
	options.on_entry = on_entry;
	options.on_failure = on_failure;
	options.arg = reader;
	reader->consumer = consumer_open(job->client, &options);
}

static void
on_position(void *arg, const Reply *reply, Position position)
{
	ReadJob *reader = arg;
	ScanCursor *cursor = &reader->cursor;

	reader->is_asking = false;
	if (reply->kind != REPLY_OK)
		on_failure(reader, reply);
	else if (reader->job.request.is_compacted)
		cursor->end = position_min(cursor->end, position);
	else
		cursor->next = position_max(cursor->next, position);
}

static void
watch_for_silence(ReadJob *reader)
{
	Position read = consumer_read_position(reader->consumer);

	if (reader->silence_ms == 0 || position_compare(read, reader->heard) != 0)
	{
		reader->heard = read;
		reader->silence_ms = FIRST_SILENCE_MS;
		reader->ask_at = loop_time + MS_TO_USECS(reader->silence_ms);
	}
	if (reader->is_asking || !loop_is_due(reader->ask_at))
		return;

	reader->is_asking = true;
	reader->silence_ms =
		backoff_next(reader->silence_ms, FIRST_SILENCE_MS, LONGEST_SILENCE_MS);
	reader->ask_at = loop_time + MS_TO_USECS(reader->silence_ms);
	if (reader->job.request.is_compacted)
	{
		consumer_backlog_end(reader->consumer, on_position, reader);
		return;
	}
	if (read.entry > 0)
		consumer_ack_up_to(reader->consumer,
						   (Position){read.ledger, read.entry - 1}, NULL, NULL);
	consumer_backlog_start(reader->consumer, on_position, reader);
}

static uint32
permits_after_page(const ReadJob *reader)
{
	uint64 n_entries = reader->n_entries * PAGE_TARGET_SIZE / reader->page.len;
	uint64 n_messages =
		reader->n_messages * PAGE_TARGET_SIZE / reader->page.len;
	uint64 n_fitting =
		n_entries < BROKER_READ_ENTRIES ? Max(n_entries, 1) : n_messages;

	return Min(n_fitting, (uint64) reader->cursor.n_permits * PERMIT_GROWTH);
}

static void
take_page(ReadJob *reader, ByteBuffer *response)
{
	if (reader->page.len > 0)
		reader->cursor.n_permits = permits_after_page(reader);
	buffer_put(response, &reader->cursor, sizeof(ScanCursor));
	buffer_put(response, reader->page.data, reader->page.len);

	reader->n_taken += reader->page.len;
	reader->page.len = reader->n_entries = reader->n_messages = 0;
	reader->page_start = reader->cursor.next;
	reader->page_started_at = loop_time;
	reader->silence_ms = 0;
}

/* A page without entries tells the session that it is not waiting in vain. */
static bool
is_page_ready(const ReadJob *reader)
{
	if (reader->page.len > 0 || scan_cursor_is_at_end(&reader->cursor))
		return true;
	return position_compare(reader->cursor.next, reader->page_start) > 0 &&
		   loop_is_due(reader->page_started_at +
					   MS_TO_USECS(PROGRESS_INTERVAL_MS));
}

static JobProgress
serve_page(ScanJob *job, ByteBuffer *response)
{
	ReadJob *reader = (ReadJob *) job;
	bool is_ready;

	if (reader->consumer != NULL)
		update_cursor(reader);
	if ((is_ready = is_page_ready(reader)))
		take_page(reader, response);
	if (reader->consumer == NULL || scan_cursor_is_at_end(&reader->cursor))
		return is_ready ? JOB_IS_DONE : JOB_HAS_FAILED;
	if (!reader->is_open)
		return JOB_IS_WAITING;

	renew_permits(reader);
	if (is_ready)
		return JOB_HAS_MORE;
	watch_for_silence(reader);
	return JOB_IS_WAITING;
}

static void
close_job(ScanJob *job)
{
	ReadJob *reader = (ReadJob *) job;

	close_reader(reader);
	buffer_free(&reader->page);
}

const JobKind read_job = {sizeof(ReadJob), start_reader, serve_page, close_job};
