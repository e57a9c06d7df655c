/*-------------------------------------------------------------------------
 *
 * command.c
 *	  What commands have in common: their target, and any error.
 *
 *-------------------------------------------------------------------------
 */
#include "wire/assertions.h"
#include "wire/command.h"

#define PARTITIONS_SUCCESS                                                     \
	PB__COMMAND_PARTITIONED_TOPIC_METADATA_RESPONSE__LOOKUP_TYPE__Success

#define FOR_TARGET(id) ((CommandSummary){.target_id = (id)})
#define OUTCOME(body, id, failed)                                              \
	((CommandSummary){(body)->id, (failed), (body)->error, (body)->message})

/* Most responses report failure just by having an error code. */
#define RESPONSE(body) OUTCOME(body, request_id, (body)->has_error)

/* Those about schemas have their own names for the error's fields. */
#define SCHEMA_RESPONSE(body)                                                  \
	((CommandSummary){(body)->request_id, (body)->has_error_code,              \
					  (body)->error_code, (body)->error_message})

static CommandSummary
partitions_summary(const Pb__CommandPartitionedTopicMetadataResponse *body)
{
	return OUTCOME(body, request_id, body->response != PARTITIONS_SUCCESS);
}

static CommandSummary
lookup_summary(const Pb__CommandLookupTopicResponse *body)
{
	return OUTCOME(body, request_id,
				   body->response != LOOKUP_REDIRECT &&
					   body->response != LOOKUP_CONNECT);
}

CommandSummary
command_summarize(const Pb__BaseCommand *command)
{
	switch (command->type)
	{
		case PB__TYPE__MESSAGE:
			return FOR_TARGET(command->message->consumer_id);
		case PB__TYPE__SEND_RECEIPT:
			return FOR_TARGET(command->send_receipt->producer_id);
		case PB__TYPE__SEND_ERROR:
			return OUTCOME(command->send_error, producer_id, true);
		case PB__TYPE__CLOSE_PRODUCER:
			return FOR_TARGET(command->close_producer->producer_id);
		case PB__TYPE__CLOSE_CONSUMER:
			return FOR_TARGET(command->close_consumer->consumer_id);
		case PB__TYPE__TOPIC_MIGRATED:
			return FOR_TARGET(command->topicmigrated->resource_id);
		case PB__TYPE__SUCCESS:
			return FOR_TARGET(command->success->request_id);
		case PB__TYPE__ERROR:
			return OUTCOME(command->error, request_id, true);
		case PB__TYPE__PRODUCER_SUCCESS:
			/* If the producer is not ready, the real answer is yet to come. */
			return FOR_TARGET(command->producer_success->producer_ready
								  ? command->producer_success->request_id
								  : NO_TARGET);
		case PB__TYPE__PARTITIONED_METADATA_RESPONSE:
			return partitions_summary(command->partitionmetadataresponse);
		case PB__TYPE__LOOKUP_RESPONSE:
			return lookup_summary(command->lookuptopicresponse);
		case PB__TYPE__GET_LAST_MESSAGE_ID_RESPONSE:
			return FOR_TARGET(command->getlastmessageidresponse->request_id);
		case PB__TYPE__GET_TOPICS_OF_NAMESPACE_RESPONSE:
			return FOR_TARGET(
				command->gettopicsofnamespaceresponse->request_id);
		case PB__TYPE__GET_SCHEMA_RESPONSE:
			return SCHEMA_RESPONSE(command->getschemaresponse);
		case PB__TYPE__GET_OR_CREATE_SCHEMA_RESPONSE:
			return SCHEMA_RESPONSE(command->getorcreateschemaresponse);
		case PB__TYPE__ACK_RESPONSE:
			return RESPONSE(command->ackresponse);
		case PB__TYPE__TC_CLIENT_CONNECT_RESPONSE:
			return RESPONSE(command->tcclientconnectresponse);
		case PB__TYPE__NEW_TXN_RESPONSE:
			return RESPONSE(command->newtxnresponse);
		case PB__TYPE__ADD_PARTITION_TO_TXN_RESPONSE:
			return RESPONSE(command->addpartitiontotxnresponse);
		case PB__TYPE__ADD_SUBSCRIPTION_TO_TXN_RESPONSE:
			return RESPONSE(command->addsubscriptiontotxnresponse);
		case PB__TYPE__END_TXN_RESPONSE:
			return RESPONSE(command->endtxnresponse);
		case PB__TYPE__END_TXN_ON_PARTITION_RESPONSE:
			return RESPONSE(command->endtxnonpartitionresponse);
		case PB__TYPE__END_TXN_ON_SUBSCRIPTION_RESPONSE:
			return RESPONSE(command->endtxnonsubscriptionresponse);
		default:
			return FOR_TARGET(NO_TARGET);
	}
}

Pb__Type
command_response_type(Pb__Type request)
{
	switch (request)
	{
		case PB__TYPE__PRODUCER:
			return PB__TYPE__PRODUCER_SUCCESS;
		case PB__TYPE__ACK:
			return PB__TYPE__ACK_RESPONSE;
		case PB__TYPE__PARTITIONED_METADATA:
		case PB__TYPE__LOOKUP:
		case PB__TYPE__GET_LAST_MESSAGE_ID:
		case PB__TYPE__GET_TOPICS_OF_NAMESPACE:
		case PB__TYPE__GET_SCHEMA:
		case PB__TYPE__GET_OR_CREATE_SCHEMA:
		case PB__TYPE__TC_CLIENT_CONNECT_REQUEST:
		case PB__TYPE__NEW_TXN:
		case PB__TYPE__ADD_PARTITION_TO_TXN:
		case PB__TYPE__ADD_SUBSCRIPTION_TO_TXN:
		case PB__TYPE__END_TXN:
		case PB__TYPE__END_TXN_ON_PARTITION:
		case PB__TYPE__END_TXN_ON_SUBSCRIPTION:
			return request + 1;
		default:
			return PB__TYPE__SUCCESS;
	}
}

const ProtobufCMessage *
command_for_endpoint(EndpointCommand *space, Pb__Type type,
					 uint64_t endpoint_id, uint64_t request_id)
{
	switch (type)
	{
		case PB__TYPE__CLOSE_PRODUCER:
			pb__command_close_producer__init(&space->close_producer);
			space->close_producer.producer_id = endpoint_id;
			space->close_producer.request_id = request_id;
			return &space->close_producer.base;
		case PB__TYPE__CLOSE_CONSUMER:
			pb__command_close_consumer__init(&space->close_consumer);
			space->close_consumer.consumer_id = endpoint_id;
			space->close_consumer.request_id = request_id;
			return &space->close_consumer.base;
		case PB__TYPE__UNSUBSCRIBE:
			pb__command_unsubscribe__init(&space->unsubscribe);
			space->unsubscribe.consumer_id = endpoint_id;
			space->unsubscribe.request_id = request_id;
			return &space->unsubscribe.base;
		default:
			Assert(type == PB__TYPE__GET_LAST_MESSAGE_ID);
			pb__command_get_last_message_id__init(&space->get_last_message_id);
			space->get_last_message_id.consumer_id = endpoint_id;
			space->get_last_message_id.request_id = request_id;
			return &space->get_last_message_id.base;
	}
}
