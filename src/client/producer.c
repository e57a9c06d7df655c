/*-------------------------------------------------------------------------
 *
 * producer.c
 *	  Sending to one partition.
 *
 * Messages gather in a batch until one does not belong there or the owner
 * flushes.  The batch, or a message on its own, is then compressed and sent as
 * one entry; a message too large for that is sliced into chunks, as described
 * in wire/chunks.c.  The broker answers each entry with a receipt, in order.
 *
 * Each receipt renews the deadline for the next, so a long queue does not time
 * out as long as it moves.
 *
 *-------------------------------------------------------------------------
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "client/endpoint.h"
#include "client/held_entries.h"
#include "client/producer.h"
#include "wire/assertions.h"
#include "wire/batch.h"
#include "wire/compression.h"

#define MAX_BATCH_BYTES (128 * 1024)
#define MAX_BATCH_MESSAGES 1000

/* What a chunk's own fields add to the metadata, besides its uuid. */
#define CHUNK_FIELDS_SIZE 32

/* Each chunk repeats the metadata; all those copies may come to this much. */
#define MAX_REPEATED_METADATA (64 * 1024 * 1024)

/* Messages that will become one entry, or the chunks of one message. */
typedef struct SendOp
{
	uint64_t first_sequence_id;
	uint32_t n_messages;
	size_t size; /* their share of "unconfirmed_bytes" */
	bool in_txn;
	TxnId txn;
} SendOp;

typedef struct Batch
{
	SendOp op;
	Batching batching;
	Message shared; /* its schema version; and its keys, if it is keyed */
	Arena shared_arena;
	ByteBuffer members;
} Batch;

/* An entry that awaits its receipt. */
typedef struct InFlight
{
	uint64_t sequence_id;
	size_t size;
	bool is_trial; /* see held_entries.c */
} InFlight;

struct Producer
{
	ProducerOptions options; /* but for what it points to */
	Endpoint *endpoint;
	char *name;				   /* as the broker confirmed it */
	ByteBuffer schema_version; /* what the broker calls our schema */
	uint64_t next_sequence_id;
	Batch batch;
	Arena scratch;
	ByteBuffer compressed;
	SpanSet spans; /* of the next entry */
	ByteBuffer tag;
	HeldEntries held;

	size_t unconfirmed_bytes;
	ByteBuffer in_flight; /* an array of InFlight */
	size_t n_confirmed;	  /* how many at its front are done with */
	uint64_t sent_until;  /* the connection's n_sent, after our last entry */
	Task receipt_deadline;
};

static uint64_t
wall_clock_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t) now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static size_t
max_message_size(const Producer *producer)
{
	size_t size = producer->endpoint->connection->max_message_size;
	size_t own = producer->options.max_entry_size;

	return own != 0 && own < size ? own : size;
}

static void
fail(Producer *producer, ReplyKind kind, ServerError error, const char *what)
{
	char text[REPLY_TEXT_SIZE];

	snprintf(text, sizeof(text), "the broker at %s %s",
			 producer->endpoint->connection->address, what);
	endpoint_fail(producer->endpoint, &(Reply){kind, error, text});
}

static void await_next_receipt(Producer *producer);

/* The deadline also covers the PONG that follows the last entry. */
static void
on_receipt_overdue(void *arg)
{
	Producer *producer = arg;
	char text[REPLY_TEXT_SIZE];
	Reply reply;

	if (!endpoint_is_usable(producer->endpoint) ||
		producer_is_drained(producer))
		return;
	if (connection_excuses_delay(producer->endpoint->connection))
	{
		await_next_receipt(producer);
		return;
	}
	reply = reply_timed_out(producer->endpoint->connection, text);
	endpoint_fail(producer->endpoint, &reply);
}

static void
await_next_receipt(Producer *producer)
{
	task_schedule(producer->endpoint->client->scheduler,
				  &producer->receipt_deadline, DELAY_TIMEOUT,
				  on_receipt_overdue, producer);
}

static void
note_send(Producer *producer, uint32_t n_messages, size_t size)
{
	Connection *connection = producer->endpoint->connection;

	throttling_note_send(&connection->throttling, n_messages, size);
	producer->sent_until = connection->throttling.n_sent;
}

static const InFlight *
oldest_in_flight(const Producer *producer)
{
	if (producer->n_confirmed == producer->in_flight.len / sizeof(InFlight))
		return NULL;
	return (const InFlight *) producer->in_flight.data + producer->n_confirmed;
}

static void
confirm(Producer *producer, const InFlight *oldest)
{
	size_t done = ++producer->n_confirmed * sizeof(InFlight);

	Assert(producer->unconfirmed_bytes >= oldest->size);

	producer->unconfirmed_bytes -= oldest->size;
	if (oldest->is_trial)
	{
		Connection *connection = producer->endpoint->connection;

		/* The entries that were held back need a PING after them. */
		if (producer->unconfirmed_bytes > 0)
			note_send(producer, 1, producer->unconfirmed_bytes);
		held_entries_release(&producer->held, connection_output(connection));
	}
	if (done * 2 >= producer->in_flight.len)
	{
		buffer_discard(&producer->in_flight, done);
		producer->n_confirmed = 0;
	}
	if (!producer_is_drained(producer))
		await_next_receipt(producer);
	else
		task_cancel(&producer->receipt_deadline);
}

static void
on_receipt(Producer *producer, const Pb__CommandSendReceipt *receipt)
{
	const InFlight *oldest = oldest_in_flight(producer);

	if (oldest == NULL || oldest->sequence_id != receipt->sequence_id)
		fail(producer, REPLY_DISCONNECTED, SERVER_UNKNOWN_ERROR,
			 "sent a receipt out of order");
	else if (receipt->message_id == NULL ||
			 receipt->message_id->entryid == UINT64_MAX)
		fail(producer, REPLY_REFUSED, SERVER_UNKNOWN_ERROR,
			 "discarded a message as a duplicate");
	else
	{
		confirm(producer, oldest);
		producer->options.on_receipt(producer->options.arg,
									 proto_position(receipt->message_id));
	}
}

static size_t
metadata_size(const Pb__MessageMetadata *metadata)
{
	return protobuf_c_message_get_packed_size(&metadata->base);
}

static EntryExtent
extent_of(const OpenedEntry *entry)
{
	const Pb__MessageMetadata *metadata = entry->metadata;
	EntryExtent extent = {0};

	/* A topic's size limit does not apply to chunks. */
	if (!metadata->has_num_chunks_from_msg)
		extent.size = metadata_size(metadata) + entry->payload.len;
	if (metadata->deliver_at_time > (int64_t) metadata->publish_time)
		extent.delay_ms = metadata->deliver_at_time - metadata->publish_time;
	return extent;
}

static void
send_entry(Producer *producer, const SendOp *op, const OpenedEntry *entry,
		   size_t confirmed_size)
{
	const Pb__MessageMetadata *metadata = entry->metadata;
	Pb__CommandSend send = PB__COMMAND_SEND__INIT;
	InFlight in_flight = {metadata->sequence_id, confirmed_size};
	ByteBuffer *output;

	Assert(endpoint_is_usable(producer->endpoint));

	send.producer_id = producer->endpoint->listener.id;
	send.sequence_id = metadata->sequence_id;
	if (metadata->has_num_messages_in_batch)
	{
		PROTO_SET(&send, num_messages, metadata->num_messages_in_batch);
		PROTO_SET(&send, highest_sequence_id, metadata->highest_sequence_id);
	}
	if (metadata->has_num_chunks_from_msg)
		PROTO_SET(&send, is_chunk, true);
	if (op->in_txn)
		PROTO_SET_TXN(&send, &op->txn);
	if (metadata->has_marker_type)
		PROTO_SET(&send, marker, true);

	note_send(producer, send.has_num_messages ? send.num_messages : 1,
			  entry->payload.len);
	output = held_entries_buffer(
		&producer->held, connection_output(producer->endpoint->connection));
	frame_put_entry(output, PB__TYPE__SEND, &send.base, entry);
	in_flight.is_trial = metadata->has_pg_pulsar_tag &&
						 held_entries_note(&producer->held, extent_of(entry));

	if (producer->in_flight.len == 0)
		await_next_receipt(producer);
	buffer_put(&producer->in_flight, &in_flight, sizeof(in_flight));
}

/* Name and sequence id are not enough: a producer that reopens reuses both. */
static Bytes
make_chunk_uuid(Producer *producer, const Pb__MessageMetadata *metadata)
{
	size_t size =
		metadata->producer_name.len + 3 * sizeof("-18446744073709551615");
	char *uuid = arena_alloc(&producer->scratch, size);

	snprintf(uuid, size, "%s-%" PRIu64 "-%" PRIu64 "-%" PRIu64, producer->name,
			 metadata->publish_time, producer->endpoint->listener.id,
			 metadata->sequence_id);
	return bytes_from_string(uuid);
}

static void
send_chunks(Producer *producer, const SendOp *op, Pb__MessageMetadata *metadata,
			Bytes payload)
{
	Bytes uuid = make_chunk_uuid(producer, metadata);
	size_t overhead = metadata_size(metadata) + uuid.len + CHUNK_FIELDS_SIZE;
	size_t limit = max_message_size(producer);
	size_t room = overhead < limit ? limit - overhead : 0;
	ByteReader slices = {.rest = payload};

	if (room == 0 || payload.len > INT32_MAX ||
		payload.len / room > MAX_REPEATED_METADATA / overhead)
	{
		fail(
			producer, REPLY_REFUSED, SERVER_NOT_ALLOWED,
			"has a size limit that leaves no room beside the message's keys and properties");
		return;
	}
	PROTO_SET_BYTES(metadata, uuid, uuid);
	PROTO_SET(metadata, num_chunks_from_msg, (payload.len + room - 1) / room);
	PROTO_SET(metadata, total_chunk_msg_size, payload.len);

	for (int32_t i = 0; i < metadata->num_chunks_from_msg; i++)
	{
		bool is_last = i == metadata->num_chunks_from_msg - 1;
		OpenedEntry chunk = {
			metadata, reader_take(&slices, is_last ? slices.rest.len : room)};

		PROTO_SET(metadata, chunk_id, i);
		send_entry(producer, op, &chunk, is_last ? op->size : 0);
	}
}

/* An entry that names clusters is replicated only to those. */
static void
keep_local(Pb__MessageMetadata *metadata)
{
	static char *no_cluster = "__local__";

	metadata->n_replicate_to = 1;
	metadata->replicate_to = &no_cluster;
}

static Pb__MessageMetadata
begin_metadata(const Producer *producer, const SendOp *op)
{
	Pb__MessageMetadata metadata = PB__MESSAGE_METADATA__INIT;

	metadata.producer_name = proto_binary(bytes_from_string(producer->name));
	metadata.sequence_id = op->first_sequence_id;
	metadata.publish_time = wall_clock_ms();
	if (producer->options.is_local)
		keep_local(&metadata);
	return metadata;
}

/* "message" is the operation's only one, or else the batch as a whole. */
static void
send_op(Producer *producer, const SendOp *op, const Message *message)
{
	Pb__MessageMetadata metadata = begin_metadata(producer, op);
	OpenedEntry entry = {&metadata, message->payload};

	PROTO_DESCRIBE(&metadata, message, &producer->scratch);
	if (message->schema_version.len > 0)
		PROTO_SET_BYTES(&metadata, schema_version, message->schema_version);
	if (message->deliver_at != 0)
		PROTO_SET(&metadata, deliver_at_time, message->deliver_at);
	if (span_set_length(&producer->spans) > 0)
	{
		producer->tag.len = 0;
		span_set_encode(&producer->spans, &producer->tag);
		span_set_clear(&producer->spans);
		PROTO_SET_BYTES(&metadata, pg_pulsar_tag, buffer_bytes(&producer->tag));
	}
	if (op->n_messages > 1)
	{
		PROTO_SET(&metadata, num_messages_in_batch, op->n_messages);
		PROTO_SET(&metadata, highest_sequence_id,
				  op->first_sequence_id + op->n_messages - 1);
	}

	/*
	 * The id in SEND only routes the entry.  It is the one in the metadata that
	 * hides it after an abort.
	 */
	if (op->in_txn)
		PROTO_SET_TXN(&metadata, &op->txn);

	PROTO_SET(&metadata, uncompressed_size, entry.payload.len);
	if (compression_deflate(producer->options.compression, entry.payload,
							&producer->compressed))
	{
		PROTO_SET(&metadata, compression, producer->options.compression);
		entry.payload = buffer_bytes(&producer->compressed);
	}

	if (op->n_messages > 1 || metadata_size(&metadata) + entry.payload.len <=
								  max_message_size(producer))
		send_entry(producer, op, &entry, op->size);
	else
		send_chunks(producer, op, &metadata, entry.payload);

	arena_reset(&producer->scratch);
	if (producer->compressed.capacity > 2 * MAX_BATCH_BYTES)
		buffer_free(&producer->compressed);
}

void
producer_flush(Producer *producer)
{
	Batch *batch = &producer->batch;
	Message message = batch->shared;

	if (batch->op.n_messages == 0 || !endpoint_is_usable(producer->endpoint))
		return;

	message.payload = buffer_bytes(&batch->members);
	if (batch->op.n_messages == 1)
	{
		/*
		 * Send a lone message unbatched.  Decoding it is cheaper than keeping a
		 * copy of each.
		 */
		ByteReader reader = {.rest = message.payload};
		bool compacted_out;

		batch_take(&reader, &producer->scratch, SIZE_MAX, &message,
				   &compacted_out);
		message.schema_version = batch->shared.schema_version;
	}
	send_op(producer, &batch->op, &message);
	batch->op.n_messages = 0;
}

/* A quarter leaves room for the keys, which a keyed batch repeats. */
static size_t
max_batch_size(const Producer *producer)
{
	size_t share = max_message_size(producer) / 4;

	return share < MAX_BATCH_BYTES ? share : MAX_BATCH_BYTES;
}

static bool
same_txn(const SendOp *a, const SendOp *b)
{
	return a->in_txn == b->in_txn && txn_id_equal(a->txn, b->txn);
}

static bool
same_keys(const Message *a, const Message *b)
{
	return bytes_equal(a->key, b->key) &&
		   a->key_is_base64 == b->key_is_base64 &&
		   bytes_equal(a->ordering_key, b->ordering_key);
}

static bool
same_schema(const Message *a, const Message *b)
{
	return a->schema_version.len == b->schema_version.len &&
		   (a->schema_version.len == 0 ||
			bytes_equal(a->schema_version, b->schema_version));
}

static bool
fits_batch(const Producer *producer, const SendOp *op, const Message *message,
		   Batching batching)
{
	const Batch *batch = &producer->batch;
	size_t tag_size = span_set_length(&producer->spans) * MAX_ENCODED_SPAN_SIZE;

	return batching == batch->batching && same_txn(op, &batch->op) &&
		   batch->op.n_messages < MAX_BATCH_MESSAGES &&
		   batch->members.len + tag_size + op->size <=
			   max_batch_size(producer) &&
		   same_schema(message, &batch->shared) &&
		   (batching == BATCHING_MIXED || same_keys(message, &batch->shared));
}

static void
begin_batch(Batch *batch, const SendOp *op, const Message *message,
			Batching batching)
{
	batch->op = *op;
	batch->batching = batching;
	batch->members.len = 0;
	arena_reset(&batch->shared_arena);
	batch->shared =
		(Message){.schema_version = arena_copy(&batch->shared_arena,
											   message->schema_version)};

	/* Key_Shared dispatch sees only the keys on the outside. */
	if (batching == BATCHING_KEYED)
	{
		batch->shared.key = arena_copy(&batch->shared_arena, message->key);
		batch->shared.key_is_base64 = message->key_is_base64;
		batch->shared.ordering_key =
			arena_copy(&batch->shared_arena, message->ordering_key);
	}
}

static void
add_to_batch(Producer *producer, const SendOp *op, const Message *message,
			 Batching batching)
{
	Batch *batch = &producer->batch;

	if (batch->op.n_messages == 0)
		begin_batch(batch, op, message, batching);
	else
	{
		batch->op.n_messages++;
		batch->op.size += op->size;
	}
	batch_put(&batch->members, message, op->first_sequence_id,
			  &producer->scratch);
	arena_reset(&producer->scratch);
}

void
producer_send(Producer *producer, const Message *message, const TxnId *txn,
			  Batching batching)
{
	SendOp op = {.first_sequence_id = producer->next_sequence_id++,
				 .n_messages = 1,
				 .size = batch_member_size(message),
				 .in_txn = txn != NULL,
				 .txn = txn ? *txn : (TxnId){0}};

	/*
	 * A message that is ignored counts too.  The owner may not have heard of
	 * the failure yet, and must not conclude that all has been stored.
	 */
	producer->unconfirmed_bytes += op.size;
	if (!endpoint_is_usable(producer->endpoint))
		return;

	if (message->deliver_at != 0 || op.size > max_batch_size(producer))
		batching = BATCHING_NONE;
	if (!fits_batch(producer, &op, message, batching))
		producer_flush(producer);
	if (!endpoint_is_usable(producer->endpoint))
		return;

	if (message->span != NULL)
		span_set_add(&producer->spans, message->span);
	if (batching == BATCHING_NONE)
		send_op(producer, &op, message);
	else
		add_to_batch(producer, &op, message, batching);
}

void
producer_send_barrier(Producer *producer)
{
	SendOp op = {.first_sequence_id = producer->next_sequence_id++, .size = 1};
	Pb__MessageMetadata metadata = begin_metadata(producer, &op);

	producer_flush(producer);
	producer->unconfirmed_bytes += op.size;

	/* Type 0 is the one that has no meaning to the broker. */
	PROTO_SET(&metadata, marker_type, 0);
	keep_local(&metadata);
	if (endpoint_is_usable(producer->endpoint))
		send_entry(producer, &op, &(OpenedEntry){&metadata}, op.size);
}

uint64_t
producer_next_sequence_id(const Producer *producer)
{
	return producer->next_sequence_id;
}

size_t
producer_unconfirmed_bytes(const Producer *producer)
{
	return producer->unconfirmed_bytes;
}

bool
producer_is_drained(const Producer *producer)
{
	return endpoint_is_usable(producer->endpoint) &&
		   producer->unconfirmed_bytes == 0 &&
		   producer->endpoint->connection->throttling.n_read >=
			   producer->sent_until;
}

bool
producer_is_throttled(const Producer *producer)
{
	return endpoint_is_usable(producer->endpoint) &&
		   producer->endpoint->connection->throttling.is_throttled &&
		   !producer_is_drained(producer);
}

bool
producer_shares_connection(const Producer *producer)
{
	return endpoint_is_usable(producer->endpoint) &&
		   producer->endpoint->connection->is_shared;
}

static void ask_for_owner(void *arg);

static void
on_owner_named(Call *call, const Reply *reply, const Pb__BaseCommand *response)
{
	if (reply->kind == REPLY_REFUSED &&
		reply->error == SERVER_TOO_MANY_REQUESTS)
		task_schedule(call->client->scheduler, &call->task,
					  DELAY_TOO_MANY_REQUESTS, ask_for_owner, call);
	else
		call_finish(call, reply, response);
}

static void
ask_for_owner(void *arg)
{
	Call *call = arg;
	Endpoint *endpoint = call->owner;
	Pb__CommandLookupTopic question = PB__COMMAND_LOOKUP_TOPIC__INIT;

	question.topic = endpoint->partition;
	question.request_id = call->listener.id;
	question.advertised_listener_name =
		(char *) endpoint->client->options.listener_name;
	call_detach(call);
	endpoint_request(call, PB__TYPE__LOOKUP, &question.base, on_owner_named);
}

/*
 * A broker refuses lookups from before it closes a leaving partition's
 * producers until after.  So on this connection we get that refusal, or else
 * first the close, which fails the call.
 */
void
producer_check_owner(Producer *producer, ReplyCallback callback, void *arg)
{
	ask_for_owner(
		endpoint_new_call(producer->endpoint, (AnyCallback) callback, arg));
}

Bytes
producer_schema_version(const Producer *producer)
{
	return buffer_bytes(&producer->schema_version);
}

static void
report_schema_version(Call *call, const Reply *reply,
					  const Pb__BaseCommand *response)
{
	((SchemaCallback) call->callback)(
		call->arg, reply,
		response ? PROTO_GET_BYTES(response->getorcreateschemaresponse,
								   schema_version)
				 : (Bytes){0});
}

void
producer_add_schema(Producer *producer, Bytes schema, SchemaCallback callback,
					void *arg)
{
	Call *call =
		endpoint_new_call(producer->endpoint, (AnyCallback) callback, arg);
	Pb__CommandGetOrCreateSchema request =
		PB__COMMAND_GET_OR_CREATE_SCHEMA__INIT;

	request.request_id = call->listener.id;
	request.topic = producer->endpoint->partition;
	request.schema = proto_binary(schema);
	call->report = report_schema_version;
	endpoint_request(call, PB__TYPE__GET_OR_CREATE_SCHEMA, &request.base,
					 call_finish);
}

static void
on_open(void *owner, const Pb__BaseCommand *response)
{
	Producer *producer = owner;
	const Pb__CommandProducerSuccess *success = response->producer_success;

	producer->name = wire_strdup(success->producer_name);
	if (producer->options.schema.len > 0)
		buffer_put(&producer->schema_version, success->schema_version.data,
				   success->schema_version.len);
	producer->next_sequence_id = (uint64_t) success->last_sequence_id + 1;
	producer->options.on_open(producer->options.arg);
}

static void
on_frame(void *owner, const Frame *frame, const Reply *reply)
{
	Producer *producer = owner;

	if (frame->command->type == PB__TYPE__SEND_RECEIPT)
		on_receipt(producer, frame->command->send_receipt);
	else if (frame->command->type == PB__TYPE__SEND_ERROR)
		endpoint_fail(producer->endpoint, reply);
}

static void
on_failure(void *owner, const Reply *reply)
{
	Producer *producer = owner;

	producer->options.on_failure(producer->options.arg, reply);
}

Producer *
producer_open(Client *client, const ProducerOptions *options)
{
	static const EndpointKind kind = {on_open, on_frame, on_failure,
									  PB__TYPE__CLOSE_PRODUCER};
	Producer *producer = wire_alloc0(sizeof(Producer));
	Endpoint *endpoint =
		endpoint_create(client, &kind, options->partition, producer);
	Pb__CommandProducer request = PB__COMMAND_PRODUCER__INIT;

	producer->options = *options;
	producer->options.partition = producer->options.name = NULL;
	producer->endpoint = endpoint;

	request.topic = endpoint->partition;
	request.producer_id = endpoint->listener.id;
	request.request_id = endpoint->call->listener.id;
	request.producer_name = (char *) options->name;
	PROTO_SET(&request, producer_access_mode, options->access);
	PROTO_SET(&request, txn_enabled, true);
	if (options->schema.len > 0)
		PROTO_SET_BYTES(&request, schema, options->schema);
	endpoint->call->opens_producer = true;
	endpoint->call->is_exclusive = options->needs_own_connection;
	endpoint_open(endpoint, PB__TYPE__PRODUCER, &request.base);
	return producer;
}

void
producer_close(Producer *producer)
{
	endpoint_close(producer->endpoint);
	task_cancel(&producer->receipt_deadline);
	arena_free(&producer->batch.shared_arena);
	buffer_free(&producer->batch.members);
	arena_free(&producer->scratch);
	buffer_free(&producer->compressed);
	buffer_free(&producer->spans.spans);
	buffer_free(&producer->tag);
	held_entries_free(&producer->held);
	buffer_free(&producer->in_flight);
	buffer_free(&producer->schema_version);
	free(producer->name);
	free(producer);
}
