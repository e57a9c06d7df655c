/*-------------------------------------------------------------------------
 *
 * consumer.c
 *	  Receiving from one partition.
 *
 * The broker sends entries while it has permits, which FLOW gives it.  An entry
 * costs one permit for each of its messages that is not yet acknowledged.  A
 * chunk costs one too; we give that back unless the chunk ends its message, so
 * the owner pays for a chunked message as for any other.
 *
 *-------------------------------------------------------------------------
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/consumer.h"
#include "client/endpoint.h"
#include "client/received_entry.h"

#define N_SUBSCRIPTION_TYPES 4

struct Consumer
{
	ConsumerOptions options; /* points to what follows; has no partition */
	char *subscription;
	char *name;
	Position start;
	int n_types_refused;
	Endpoint *endpoint;
	int64_t permits;
	Position read_position;
	bool is_stopped;
	Assembler assembler;
	Task sweep;	   /* ages the incomplete chunked messages */
	Task eviction; /* hands over those that are given up */
};

static void subscribe(Consumer *consumer, Client *client,
					  const char *partition);

bool
consumer_is_shared(const Consumer *consumer)
{
	return consumer->options.type == SUBSCRIPTION_SHARED ||
		   consumer->options.type == SUBSCRIPTION_KEY_SHARED;
}

static void
schedule(Consumer *consumer, Task *task, Delay delay, TaskFunction run)
{
	if (!task_is_scheduled(task) && consumer->assembler.pending != NULL)
		task_schedule(consumer->endpoint->client->scheduler, task, delay, run,
					  consumer);
}

static void
send_flow(Consumer *consumer, uint32_t permits)
{
	Pb__CommandFlow flow = PB__COMMAND_FLOW__INIT;

	flow.consumer_id = consumer->endpoint->listener.id;
	flow.messagepermits = permits;
	frame_put(connection_output(consumer->endpoint->connection), PB__TYPE__FLOW,
			  &flow.base);
}

void
consumer_grant(Consumer *consumer, uint32_t permits)
{
	/* The broker takes a FLOW of 0, or of a negative int, for an error. */
	if (permits > INT32_MAX)
		permits = INT32_MAX;
	consumer->permits += permits;
	if (permits > 0 && endpoint_is_usable(consumer->endpoint))
		send_flow(consumer, permits);
}

int64_t
consumer_permits(const Consumer *consumer)
{
	return consumer->permits;
}

void
consumer_stop(Consumer *consumer)
{
	consumer->is_stopped = true;
}

Position
consumer_read_position(const Consumer *consumer)
{
	return consumer->read_position;
}

Position
consumer_first_incomplete(const Consumer *consumer, Position position)
{
	for (const Assembly *each = consumer->assembler.pending; each;
		 each = each->next)
		position =
			position_min(position, *(const Position *) each->positions.data);
	return position;
}

static int64_t
permits_used(const Pb__CommandMessage *command,
			 const Pb__MessageMetadata *metadata)
{
	int64_t unacked = 0;

	if (command->n_ack_set == 0)
		return metadata && metadata->num_messages_in_batch > 0
				   ? metadata->num_messages_in_batch
				   : 1;
	for (size_t i = 0; i < command->n_ack_set; i++)
		unacked += __builtin_popcountll(command->ack_set[i]);
	return unacked;
}

/*
 * Hand over one abandoned chunked message.  Only one at a time is safe, since
 * the owner may close the consumer on seeing it.
 */
static void
evict_assembly(void *arg)
{
	Consumer *consumer = arg;
	Assembly *assembly;
	ReceivedEntry *received;

	if (!endpoint_is_usable(consumer->endpoint))
		return;
	assembly = assembler_evict(&consumer->assembler);
	if (assembly == NULL)
		return;

	received = received_entry_create((Position){0}, &(Arena){0});
	received_entry_set_chunks(received, assembly);
	assembly_free(assembly);
	schedule(consumer, &consumer->eviction, DELAY_NONE, evict_assembly);
	consumer->options.on_entry(consumer->options.arg, received);
}

static void
sweep_assemblies(void *arg)
{
	Consumer *consumer = arg;

	/* Without permits no chunk can come, so that time does not count. */
	if (consumer->permits > 0)
		assembler_sweep(&consumer->assembler);
	schedule(consumer, &consumer->sweep, DELAY_TIMEOUT, sweep_assemblies);
	evict_assembly(consumer);
}

/* Returns the message, if this chunk is its last. */
static Assembly *
add_chunk(Consumer *consumer, Position position, const OpenedEntry *chunk)
{
	Assembly *assembly = NULL;

	if (assembler_is_repeat(&consumer->assembler, position, chunk))
		consumer_ack(consumer, &(Ack){.position = position}, 1, NULL, NULL,
					 consumer);
	else
		assembly = assembler_add(&consumer->assembler, position, chunk);

	if (assembly == NULL)
		send_flow(consumer, 1);
	schedule(consumer, &consumer->sweep, DELAY_TIMEOUT, sweep_assemblies);
	schedule(consumer, &consumer->eviction, DELAY_NONE, evict_assembly);
	return assembly;
}

static void
receive(Consumer *consumer, const Pb__CommandMessage *command, Bytes bytes)
{
	Position position = proto_position(command->message_id);
	Arena arena = {0};
	OpenedEntry entry;
	const char *fault = frame_open_entry(bytes, &arena, &entry);
	Assembly *assembly = NULL;
	ReceivedEntry *received;

	consumer->read_position = position_next(position);
	if (!consumer->options.durable && consumer_is_shared(consumer))
		consumer_ack(consumer, &(Ack){.position = position}, 1, NULL, NULL,
					 consumer);
	if (fault == NULL && consumer->options.reads_only_metadata)
		fault = "only the metadata was read";
	if (fault == NULL && entry_is_chunk(&entry))
	{
		assembly = add_chunk(consumer, position, &entry);
		if (assembly == NULL)
		{
			arena_free(&arena);
			return;
		}
		entry.payload = buffer_bytes(&assembly->payload);
	}

	received = received_entry_create(position, &arena);
	received->fault = fault;
	if (assembly != NULL)
		received_entry_set_chunks(received, assembly);
	received_entry_read(received, command, &entry, consumer->options.max_size);
	if (assembly != NULL)
		assembly_free(assembly);

	consumer->permits -= permits_used(command, entry.metadata);
	consumer->options.on_entry(consumer->options.arg, received);
}

/*
 * Only the members that are acknowledged now have their bits cleared: in a
 * transaction, one that was acknowledged before would be a conflict.
 */
static void
set_ack_set(Pb__MessageIdData *id, const Ack *ack, Arena *arena)
{
	size_t n_words =
		((size_t) ack->batch_size + ACK_SET_WORD_BITS - 1) / ACK_SET_WORD_BITS;
	uint64_t *words = arena_alloc(arena, n_words * sizeof(uint64_t));

	memset(words, 0, n_words * sizeof(uint64_t));
	for (uint32_t i = 0; i < ack->batch_size; i++)
	{
		if (ack->members[i])
			continue;
		words[i / ACK_SET_WORD_BITS] |= UINT64_C(1) << i % ACK_SET_WORD_BITS;

		/* If this is never reached, the entry is acknowledged whole. */
		id->n_ack_set = n_words;
	}
	id->ack_set = (int64_t *) words;
}

static Pb__MessageIdData *
make_ack_id(const Ack *ack, Arena *arena)
{
	Pb__MessageIdData *id = arena_alloc(arena, sizeof(Pb__MessageIdData));

	*id = proto_message_id(ack->position);
	if (ack->batch_size > 0)
		PROTO_SET(id, batch_size, ack->batch_size);
	if (ack->members != NULL)
		set_ack_set(id, ack, arena);
	return id;
}

static void
send_ack(Consumer *consumer, Pb__CommandAck *request, ReplyCallback callback,
		 void *arg)
{
	Call *call =
		endpoint_new_call(consumer->endpoint, (AnyCallback) callback, arg);

	request->consumer_id = consumer->endpoint->listener.id;
	PROTO_SET(request, request_id, call->listener.id);
	endpoint_request(call, PB__TYPE__ACK, &request->base, call_finish);
}

void
consumer_ack(Consumer *consumer, const Ack *acks, size_t n_acks,
			 const TxnId *txn, ReplyCallback callback, void *arg)
{
	Pb__CommandAck request = PB__COMMAND_ACK__INIT;
	Arena arena = {0};

	request.n_message_id = n_acks;
	request.message_id =
		arena_alloc(&arena, n_acks * sizeof(*request.message_id));
	for (size_t i = 0; i < n_acks; i++)
		request.message_id[i] = make_ack_id(&acks[i], &arena);
	if (txn != NULL)
		PROTO_SET_TXN(&request, txn);
	send_ack(consumer, &request, callback, arg);
	arena_free(&arena);
}

void
consumer_ack_up_to(Consumer *consumer, Position position,
				   ReplyCallback callback, void *arg)
{
	Pb__CommandAck request = PB__COMMAND_ACK__INIT;
	Pb__MessageIdData id = proto_message_id(position);
	Pb__MessageIdData *ids[] = {&id};

	/* The broker would confirm it, and do nothing. */
	if (consumer_is_shared(consumer))
	{
		consumer_seek_to(consumer, position_next(position), callback, arg);
		return;
	}
	request.ack_type = PB__ACK_TYPE__Cumulative;
	request.n_message_id = 1;
	request.message_id = ids;
	send_ack(consumer, &request, callback, arg);
}

void
consumer_abort_pending_acks(Consumer *consumer, const char *subscription,
							TxnId txn)
{
	Call *call = endpoint_new_call(consumer->endpoint, NULL, NULL);
	Pb__CommandEndTxnOnSubscription request =
		PB__COMMAND_END_TXN_ON_SUBSCRIPTION__INIT;
	Pb__Subscription name = PB__SUBSCRIPTION__INIT;

	name.topic = consumer->endpoint->partition;
	name.subscription = (char *) subscription;
	request.request_id = call->listener.id;
	request.txnid_most_bits = txn.coordinator;
	request.txnid_least_bits = txn.serial;
	request.subscription = &name;
	request.txn_action = PB__TXN_ACTION__ABORT;
	request.txnid_least_bits_of_low_watermark =
		-1; /* so that it aborts no other */
	endpoint_request(call, PB__TYPE__END_TXN_ON_SUBSCRIPTION, &request.base,
					 call_finish);
}

/* Ids are signed: entry -1 precedes a ledger, and ledger -1 everything. */
static Position
position_after(const Pb__MessageIdData *id)
{
	if (id == NULL || id->ledgerid > INT64_MAX)
		return (Position){0, 0};
	return position_next(proto_position(id));
}

static void
report_backlog_start(Call *call, const Reply *reply,
					 const Pb__BaseCommand *response)
{
	Position first = {0, 0};

	if (response != NULL)
		first = position_after(
			response->getlastmessageidresponse->consumer_mark_delete_position);
	((PositionCallback) call->callback)(call->arg, reply, first);
}

static void
report_backlog_end(Call *call, const Reply *reply,
				   const Pb__BaseCommand *response)
{
	Position end = {0, 0};

	if (response != NULL)
		end =
			position_after(response->getlastmessageidresponse->last_message_id);
	((PositionCallback) call->callback)(call->arg, reply, end);
}

static void
ask_for_positions(Consumer *consumer, CallStep report,
				  PositionCallback callback, void *arg)
{
	Call *call =
		endpoint_new_call(consumer->endpoint, (AnyCallback) callback, arg);

	call->report = report;
	endpoint_bare_request(call, PB__TYPE__GET_LAST_MESSAGE_ID);
}

void
consumer_backlog_start(Consumer *consumer, PositionCallback callback, void *arg)
{
	ask_for_positions(consumer, report_backlog_start, callback, arg);
}

void
consumer_backlog_end(Consumer *consumer, PositionCallback callback, void *arg)
{
	ask_for_positions(consumer, report_backlog_end, callback, arg);
}

static void
on_seek_answered(Call *call, const Reply *reply,
				 const Pb__BaseCommand *response)
{
	endpoint_end_deferral(call->owner, reply->kind == REPLY_OK);
	call_finish(call, reply, response);
}

static void
send_seek(Consumer *consumer, Pb__CommandSeek *request, ReplyCallback callback,
		  void *arg)
{
	Call *call =
		endpoint_new_call(consumer->endpoint, (AnyCallback) callback, arg);

	/* The broker's CLOSE_CONSUMER comes before its answer. */
	endpoint_defer_drop(consumer->endpoint);
	call->must_finish = true;

	request->consumer_id = consumer->endpoint->listener.id;
	request->request_id = call->listener.id;
	endpoint_request(call, PB__TYPE__SEEK, &request->base, on_seek_answered);
}

void
consumer_seek(Consumer *consumer, uint64_t publish_time, ReplyCallback callback,
			  void *arg)
{
	Pb__CommandSeek request = PB__COMMAND_SEEK__INIT;

	PROTO_SET(&request, message_publish_time, publish_time);
	send_seek(consumer, &request, callback, arg);
}

void
consumer_seek_to(Consumer *consumer, Position position, ReplyCallback callback,
				 void *arg)
{
	Pb__CommandSeek request = PB__COMMAND_SEEK__INIT;
	Pb__MessageIdData id = proto_message_id(position);

	request.message_id = &id;
	send_seek(consumer, &request, callback, arg);
}

void
consumer_unsubscribe(Consumer *consumer, ReplyCallback callback, void *arg)
{
	endpoint_bare_request(
		endpoint_new_call(consumer->endpoint, (AnyCallback) callback, arg),
		PB__TYPE__UNSUBSCRIBE);
}

static void
on_open(void *owner, const Pb__BaseCommand *response)
{
	Consumer *consumer = owner;

	consumer->options.on_open(consumer->options.arg);
}

static void
on_frame(void *owner, const Frame *frame, const Reply *reply)
{
	Consumer *consumer = owner;

	if (frame->command->type == PB__TYPE__MESSAGE && !consumer->is_stopped)
		receive(consumer, frame->command->message, frame->entry);
}

/* Returns false if that cannot help. */
static bool
try_next_type(Consumer *consumer, const Reply *reply)
{
	static const SubscriptionType next[N_SUBSCRIPTION_TYPES] = {
		[SUBSCRIPTION_EXCLUSIVE] = SUBSCRIPTION_FAILOVER,
		[SUBSCRIPTION_FAILOVER] = SUBSCRIPTION_SHARED,
		[SUBSCRIPTION_SHARED] = SUBSCRIPTION_KEY_SHARED,
		[SUBSCRIPTION_KEY_SHARED] = SUBSCRIPTION_EXCLUSIVE,
	};
	Endpoint *refused = consumer->endpoint;

	if (!consumer->options.takes_any_type || reply->kind != REPLY_REFUSED ||
		reply->error != SERVER_NOT_ALLOWED ||
		(strstr(reply->text, "sub type") == NULL &&
		 strstr(reply->text, "subscription is disabled") == NULL) ||
		++consumer->n_types_refused == N_SUBSCRIPTION_TYPES)
		return false;

	consumer->options.type = next[consumer->options.type];
	subscribe(consumer, refused->client, refused->partition);
	endpoint_close(refused);
	return true;
}

static void
on_failure(void *owner, const Reply *reply)
{
	Consumer *consumer = owner;
	char text[2 * REPLY_TEXT_SIZE];
	Reply failure = *reply;

	if (try_next_type(consumer, reply))
		return;

	/* The broker's own words name neither. */
	if (reply->kind == REPLY_REFUSED &&
		reply->error == SERVER_SUBSCRIPTION_NOT_FOUND)
	{
		snprintf(
			text, sizeof(text),
			"subscription \"%s\" does not exist on topic \"%s\", and the broker does not create it; use pulsar-admin topics create-subscription",
			consumer->subscription, consumer->endpoint->partition);
		failure.text = text;
	}
	assembler_free(&consumer->assembler);
	consumer->options.on_failure(consumer->options.arg, &failure);
}

static void
subscribe(Consumer *consumer, Client *client, const char *partition)
{
	static const EndpointKind kind = {on_open, on_frame, on_failure,
									  PB__TYPE__CLOSE_CONSUMER};
	const ConsumerOptions *options = &consumer->options;
	Endpoint *endpoint = endpoint_create(client, &kind, partition, consumer);
	Pb__CommandSubscribe request = PB__COMMAND_SUBSCRIBE__INIT;
	Pb__KeySharedMeta key_sharing = PB__KEY_SHARED_META__INIT;
	Pb__MessageIdData start;

	consumer->endpoint = endpoint;
	request.topic = endpoint->partition;
	request.subscription = consumer->subscription;
	request.subtype = options->type;
	request.consumer_id = endpoint->listener.id;
	request.request_id = endpoint->call->listener.id;
	request.consumer_name = (char *) options->name;
	PROTO_SET(&request, priority_level, options->priority);
	PROTO_SET(&request, durable, options->durable);
	PROTO_SET(&request, initialposition,
			  options->from_earliest ? PB__INITIAL_POSITION__Earliest
									 : PB__INITIAL_POSITION__Latest);
	if (options->read_compacted)
		PROTO_SET(&request, read_compacted, true);
	if (options->needs_existing_topic)
		PROTO_SET(&request, force_topic_creation, false);
	if (options->type == SUBSCRIPTION_KEY_SHARED)
		request.keysharedmeta = &key_sharing;
	if (options->start != NULL)
	{
		start = proto_message_id(*options->start);
		request.start_message_id = &start;
	}
	endpoint_open(endpoint, PB__TYPE__SUBSCRIBE, &request.base);
}

Consumer *
consumer_open(Client *client, const ConsumerOptions *options)
{
	Consumer *consumer = wire_alloc0(sizeof(Consumer));
	const char *prefix =
		options->is_prefixed ? client->options.subscription_prefix : "";
	size_t size = strlen(prefix) + strlen(options->subscription) + 1;

	consumer->subscription = wire_alloc0(size);
	snprintf(consumer->subscription, size, "%s%s", prefix,
			 options->subscription);
	consumer->options = *options;
	consumer->options.partition = NULL;
	consumer->options.subscription = consumer->subscription;
	if (options->name != NULL)
		consumer->options.name = consumer->name = wire_strdup(options->name);
	if (options->start != NULL)
	{
		consumer->start = *options->start;
		consumer->options.start = &consumer->start;
	}
	consumer->is_stopped = options->on_entry == NULL;
	consumer->assembler.max_size = options->max_size;
	subscribe(consumer, client, options->partition);
	return consumer;
}

void
consumer_close(Consumer *consumer)
{
	endpoint_close(consumer->endpoint);
	task_cancel(&consumer->sweep);
	task_cancel(&consumer->eviction);
	assembler_free(&consumer->assembler);
	free(consumer->subscription);
	free(consumer->name);
	free(consumer);
}
