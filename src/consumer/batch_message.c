/*-------------------------------------------------------------------------
 *
 * batch_message.c
 *	  The messages that a managed consumer receives.
 *
 * A worker does here what txn_receive() and txn_ack() do, and with the same
 * rights, but without making rows or text of the messages.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "pgstat.h"
#include "tcop/utility.h"

#include "consumer/batch_message.h"
#include "convert.h"
#include "store/rights.h"
#include "xact/relay_call.h"
#include "xact/writer_schemas.h"

typedef struct Batch
{
	MemoryContext memory;
	StringInfoData messages; /* an array of BatchMessage */
} Batch;

/* consumer_xact_begin() has checked the right to this very subscription. */
const Server *
batch_server(const ConsumerXact *xact)
{
	bool registered;

	return server_use_with(
		GetForeignServer(server_oid_of(&xact->subscription.server))->servername,
		RIGHT_RECEIVE, NULL, &registered);
}

static void
keep_message(void *arg, const Received *received)
{
	Batch *batch = arg;
	MemoryContext caller = MemoryContextSwitchTo(batch->memory);
	BatchMessage kept = {*received};
	Message *message = &kept.received.message;
	Property *properties = palloc(sizeof(Property) * message->n_properties);

	for (size_t i = 0; i < message->n_properties; i++)
		properties[i] = (Property){bytes_copy(message->properties[i].name),
								   bytes_copy(message->properties[i].value)};
	message->properties = properties;
	message->payload = bytes_copy(message->payload);
	message->key = bytes_copy(message->key);
	message->ordering_key = bytes_copy(message->ordering_key);
	kept.received.topic = bytes_copy(received->topic);
	kept.received.schema_version = bytes_copy(received->schema_version);
	appendBinaryStringInfo(&batch->messages, (const char *) &kept,
						   sizeof(kept));
	MemoryContextSwitchTo(caller);
}

int
batch_receive(ConsumerXact *xact, bool only_one, BatchMessage **messages)
{
	Batch batch = {CurrentMemoryContext};
	Request *request;

	initStringInfo(&batch.messages);
	consumer_xact_begin(xact);
	pgstat_report_appname(xact->subscription.name);
	PreventCommandIfReadOnly("txn_receive()");

	request = request_create(REQUEST_RECEIVE, batch_server(xact),
							 &xact->subscription);
	request->max_messages = only_one ? 1 : xact->consumer.batch_size;
	request->wait_until = GetCurrentTimestamp();
	txn_receive_messages(request, keep_message, &batch);
	writer_schemas_note_receipt();

	consumer_xact_commit();
	MemoryContextSwitchTo(batch.memory);
	*messages = (BatchMessage *) batch.messages.data;
	return batch.messages.len / sizeof(BatchMessage);
}

static const Server *
server_of_batch(void *xact, const MessageId *id)
{
	return batch_server(xact);
}

void
batch_acknowledge(const ConsumerXact *xact, const BatchMessage *first,
				  const BatchMessage *end)
{
	MessageId *ids = palloc(sizeof(MessageId) * (end - first));
	int n_ids = 0;

	PreventCommandIfReadOnly("txn_ack()");
	for (const BatchMessage *message = first; message < end; message++)
		if (!message->is_done)
			ids[n_ids++] = message->received.id;
	(void) txn_acknowledge(ids, n_ids, server_of_batch,
						   unconstify(ConsumerXact *, xact));
}
