/*-------------------------------------------------------------------------
 *
 * receiving.c
 *	  A transaction's side of receiving.
 *
 * The relay keeps the reservations (see relay/receive/reservation.c), but two
 * things depend on the session:
 *
 * 1. Its calls are numbered, and ROLLBACK TO takes the count back.  A number
 *    that comes again tells the relay which calls were undone.  Their messages
 *    stay reserved, and are the first that this transaction gets again.
 *
 * 2. A relay that restarts forgets its reservations, and may give a message to
 *    the very transaction that has already applied it.  The second
 *    acknowledgement would pass for a harmless repeat, so we remember what this
 *    transaction was given, and drop what comes twice.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "convert.h"
#include "ipc/channel.h"
#include "settings.h"
#include "store/record.h"
#include "xact/receiving.h"
#include "xact/relay_call.h"
#include "xact/transaction.h"

typedef struct Given
{
	MessageId id;
	uint32 call_number;
} Given;

static HTAB *given;
static uint32 last_call_number;

static MessageId watched;
static bool watched_is_given_back;

static void
forget_undone_calls(uint32 call_number)
{
	HASH_SEQ_STATUS scan;
	Given *entry;

	if (given != NULL && call_number <= last_call_number)
	{
		hash_seq_init(&scan, given);
		while ((entry = hash_seq_search(&scan)) != NULL)
			if (entry->call_number >= call_number)
				(void) hash_search(given, &entry->id, HASH_REMOVE, NULL);
	}
	last_call_number = call_number;
}

/* Returns false if this transaction has the message already. */
static bool
remember(const MessageId *id)
{
	Given *entry;
	bool found;

	if (given == NULL)
	{
		HASHCTL control = {.keysize = sizeof(MessageId),
						   .entrysize = sizeof(Given),
						   .hcxt = TopTransactionContext};

		given = hash_create("pg_pulsar received messages", 16, &control,
							HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	entry = hash_search(given, id, HASH_ENTER, &found);
	if (!found)
		entry->call_number = last_call_number;
	return !found;
}

static Bytes
call_by(const Request *request, TimestampTz due)
{
	return relay_call(request, due + MS_TO_USECS(pulsar_operation_timeout_ms),
					  ERRCODE_OPERATION_TIMEOUT, "the relay");
}

/* Returns how many messages were new. */
static int
read_response(const SubscriptionDef *def, Bytes response, ReceivedVisitor visit,
			  void *arg)
{
	static ByteBuffer scratch;
	ByteReader reader = {response};
	Bytes own_topic = bytes_from_string(def->topic);
	Received received;
	int n_new = 0;

	while (message_id_take(&reader, &received.id))
	{
		uint32 no_topic;

		received.topic = def->is_pattern ? reader_sized(&reader) : own_topic;
		received.partition = def->is_pattern ? (int32) reader_u32(&reader)
											 : received.id.partition;
		received.attempt = (int32) reader_u32(&reader);
		received.schema_version = reader_sized(&reader);
		if (!record_take(&reader, &no_topic, &received.message, &scratch))
			elog(ERROR, "malformed response from the pg_pulsar relay");
		if (!remember(&received.id))
			continue;
		visit(arg, &received);
		n_new++;
	}
	channel_release_response(response);
	return n_new;
}

void
txn_receive_messages(Request *request, ReceivedVisitor visit, void *arg)
{
	Bytes response;

	do
	{
		request->call_number = ++txn_state_for_update()->n_receives;
		forget_undone_calls(request->call_number);
		response = call_by(request, request->wait_until);
	} while (response.len > 0 &&
			 read_response(&request->subscription, response, visit, arg) == 0);
}

static int
compare_partitions(const MessageId *a, const MessageId *b)
{
	int order =
		memcmp(a->subscription, b->subscription, sizeof(a->subscription));

	return order != 0
			   ? order
			   : (a->partition > b->partition) - (a->partition < b->partition);
}

static int
compare_ids(const void *left, const void *right)
{
	const MessageId *a = left;
	const MessageId *b = right;
	int order = compare_partitions(a, b);

	if (order == 0)
		order = position_compare(a->position, b->position);
	if (order == 0)
		order = (a->publish_time > b->publish_time) -
				(a->publish_time < b->publish_time);
	return order != 0 ? order : (int) a->batch_index - (int) b->batch_index;
}

const pg_uuid_t *
txn_acknowledge(MessageId *ids, int n_ids, ServerFinder server_of, void *arg)
{
	int first = 0;

	qsort(ids, n_ids, sizeof(MessageId), compare_ids);
	n_ids = qunique(ids, n_ids, sizeof(MessageId), compare_ids);
	for (int next = 1; next <= n_ids; next++)
	{
		if (next < n_ids && compare_partitions(&ids[first], &ids[next]) == 0)
			continue;
		(void) txn_add_acks(server_of(arg, &ids[first]), &ids[first],
							next - first);
		first = next;
	}
	return txn_admit_operation();
}

void
txn_give_back(const Request *request)
{
	(void) call_by(request, GetCurrentTimestamp());
	watched_is_given_back |=
		memcmp(&request->message, &watched, sizeof(MessageId)) == 0;
	if (given != NULL)
		(void) hash_search(given, &request->message, HASH_REMOVE, NULL);
}

void
txn_watch_message(const MessageId *id)
{
	watched = *id;
	watched_is_given_back = false;
}

bool
txn_watched_is_given_back(void)
{
	return watched_is_given_back;
}

void
AtEOXact_Receiving(void)
{
	given = NULL;
	last_call_number = 0;
}
