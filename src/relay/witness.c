/*-------------------------------------------------------------------------
 *
 * witness.c
 *	  Writing, reading and keeping a server's witness topic.
 *
 * Recovery reads with a reader of its own.  A durable subscription, the
 * "keeper", receives nothing: it is there so that the broker keeps the history.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/replies.h"
#include "relay/witness.h"

#define KEEPER_NAME "pg_pulsar"
#define READER_PERMITS 200
#define MAX_MARKER_SIZE (64 * 1024 * 1024)

static void
on_failure(void *arg, const Reply *reply)
{
	Witness *witness = arg;
	Failure failure;

	failure_from_reply(&failure, reply);

	/* pulsar.status shows no detail, and the broker does not name the topic. */
	if (failure.sqlstate == ERRCODE_FROM_BROKER(SERVER_AUTHORIZATION_ERROR))
	{
		failure_set(&failure, failure.sqlstate,
					"the login is not authorized to use witness topic \"%s\"",
					witness->topic);
		failure_set_hint(&failure, GRANT_HINT);
	}
	failure_set_detail(&failure, "This concerns the witness topic, \"%s\".",
					   witness->topic);
	mailbox_post_failure(witness->mailbox, &failure);
}

static void
on_arrival(void *arg, Arrival *arrival)
{
	Witness *witness = arg;

	arrival->next = NULL;
	*(witness->unread ? &witness->last_unread->next : &witness->unread) =
		arrival;
	witness->last_unread = arrival;
}

static ConsumerOptions
consumer_options(Witness *witness, const char *subscription,
				 void (*on_open)(void *arg))
{
	return (ConsumerOptions){
		.partition = witness->partition,
		.subscription = subscription,
		.name = KEEPER_NAME,
		.from_earliest = true,
		.max_size = MAX_MARKER_SIZE,
		.on_open = on_open,
		.on_arrival = on_arrival,
		.on_failure = on_failure,
		.arg = witness,
	};
}

static void
on_keeper_open(void *arg)
{
	Witness *witness = arg;

	if (!witness->is_connected)
		mailbox_post_done(witness->mailbox, ACTION_CONNECT);
	witness->is_connected = witness->keeper_is_open = true;
}

/* Failover admits a rival's keeper, and still acknowledges cumulatively. */
static void
open_keeper(Witness *witness)
{
	ConsumerOptions options =
		consumer_options(witness, KEEPER_NAME, on_keeper_open);

	options.type = SUBSCRIPTION_FAILOVER;
	options.durable = true;
	options.priority = witness->has_rival ? 1 : 0;
	witness->keeper = consumer_open(witness->client, &options);
}

/* Some brokers create every topic partitioned; then the first will do. */
static void
on_partitions_counted(void *arg, const Reply *reply, uint32_t n_partitions)
{
	Witness *witness = arg;

	if (reply->kind != REPLY_OK)
	{
		on_failure(arg, reply);
		return;
	}

	partition_name(witness->topic, n_partitions, 0, witness->partition);
	open_keeper(witness);
}

void
witness_connect(Witness *witness, Client *client, Mailbox *mailbox,
				const char *topic, bool has_rival)
{
	*witness =
		(Witness){.client = client, .mailbox = mailbox, .has_rival = has_rival};
	strlcpy(witness->topic, topic, sizeof(witness->topic));
	client_count_partitions(client, topic, on_partitions_counted, witness);
}

static void
on_producer_open(void *arg)
{
	Witness *witness = arg;

	witness->is_claimed = true;
	mailbox_post_done(witness->mailbox, ACTION_CLAIM_WITNESS);
}

static void
on_receipt(void *arg, Position position)
{
	Witness *witness = arg;

	if (producer_unconfirmed_bytes(witness->producer) == 0)
		mailbox_post(witness->mailbox, (Event){.kind = EVENT_DONE,
											   .action = witness->writing,
											   .position = position});
}

static void
on_producer_failure(void *arg, const Reply *reply)
{
	Witness *witness = arg;

	if (!witness->is_claimed && reply->kind == REPLY_REFUSED &&
		(reply->error == SERVER_PRODUCER_BUSY ||
		 reply->error == SERVER_PRODUCER_FENCED))
		mailbox_post(witness->mailbox, (Event){.kind = EVENT_BUSY,
											   .action = ACTION_CLAIM_WITNESS});
	else
		on_failure(arg, reply);
}

void
witness_claim(Witness *witness, const char *producer_name, bool fence)
{
	ProducerOptions options = {
		.partition = witness->partition,
		.name = producer_name,
		.access = fence ? ACCESS_FENCING : ACCESS_EXCLUSIVE,
		.on_open = on_producer_open,
		.on_receipt = on_receipt,
		.on_failure = on_producer_failure,
		.arg = witness,
	};

	if (witness->producer != NULL)
		producer_close(witness->producer);
	witness->producer = producer_open(witness->client, &options);
}

void
witness_write(Witness *witness, const Action *action)
{
	ByteBuffer payload = {0};

	marker_put(&payload, &action->marker);
	witness->writing = action->kind;
	producer_send(
		witness->producer, &(Message){.payload = buffer_bytes(&payload)},
		action->kind == ACTION_WRITE_WITNESS ? &action->marker.txn : NULL,
		BATCHING_NONE);
	producer_flush(witness->producer);
	buffer_free(&payload);
}

static void
on_reader_open(void *arg)
{
	((Witness *) arg)->reader_is_open = true;
}

void
witness_start_reading(Witness *witness, Bookmark bookmark)
{
	pg_uuid_t unique;
	char name[UUID_TEXT_SIZE];
	ConsumerOptions options = consumer_options(witness, name, on_reader_open);

	witness_stop_reading(witness);
	uuid_generate_ordered(&unique);
	uuid_format(&unique, name);
	options.start = bookmark.stamp != 0 ? &bookmark.position : NULL;
	witness->reader = consumer_open(witness->client, &options);
}

/* Free the marker last returned, and step to the next. */
static Arrival *
next_arrival(Witness *witness)
{
	if (witness->being_read != NULL)
		arrival_free(witness->being_read);
	witness->being_read = witness->unread;
	if (witness->unread != NULL)
		witness->unread = witness->unread->next;
	return witness->being_read;
}

void
witness_stop_reading(Witness *witness)
{
	if (witness->reader != NULL)
		consumer_close(witness->reader);
	witness->reader = NULL;
	witness->reader_is_open = false;
	while (next_arrival(witness) != NULL)
		;
}

bool
witness_next_marker(Witness *witness, Event *event)
{
	Arrival *arrival = next_arrival(witness);
	MarkerParse parse = MARKER_UNREADABLE;
	Failure failure;

	if (arrival == NULL)
	{
		if (witness->reader_is_open &&
			consumer_permits(witness->reader) <= READER_PERMITS / 2)
			consumer_grant(witness->reader,
						   READER_PERMITS - consumer_permits(witness->reader));
		return false;
	}

	*event = (Event){.kind = EVENT_MARKER, .position = arrival->position};
	if (arrival->fault == NULL)
		parse = arrival->n_messages == 1
					? marker_parse(arrival->messages[0].payload, &event->marker)
					: MARKER_FOREIGN;
	if (parse != MARKER_UNREADABLE)
		return true;

	/* It may be a witness, so going on without it could deliver twice. */
	failure_set(&failure, ERRCODE_DATA_CORRUPTED,
				"message " UINT64_FORMAT ":" UINT64_FORMAT
				" of witness topic \"%s\" cannot be read",
				arrival->position.ledger, arrival->position.entry,
				witness->topic);
	failure_set_hint(&failure,
					 "A later version of pg_pulsar may have written it.");
	mailbox_post_failure(witness->mailbox, &failure);
	mailbox_admit_failure(witness->mailbox); /* before any more is read */
	return mailbox_take(witness->mailbox, event);
}

static void
on_keeper_moved(void *arg, const Reply *reply)
{
	Witness *witness = arg;

	consumer_close(witness->keeper);
	open_keeper(witness);
}

/*
 * Fencing is silent, but moving a subscription drops its active consumer, which
 * is the rival's keeper while ours has the worse priority.  Back to the start
 * is a move that loses nothing.
 */
void
witness_alert_rival(Witness *witness)
{
	witness->keeper_is_open = witness->has_rival = false;
	consumer_seek(witness->keeper, 0, on_keeper_moved, witness);
}

void
witness_trim(Witness *witness, Position position)
{
	if (witness->keeper_is_open && position.entry > 0)
		consumer_ack_up_to(witness->keeper,
						   (Position){position.ledger, position.entry - 1},
						   NULL, NULL);
}

void
witness_disconnect(Witness *witness)
{
	witness_stop_reading(witness);
	if (witness->producer != NULL)
		producer_close(witness->producer);
	if (witness->keeper != NULL)
		consumer_close(witness->keeper);
	memset(witness, 0, sizeof(Witness));
}
