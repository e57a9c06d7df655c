/*-------------------------------------------------------------------------
 *
 * command.c
 *	  Whom a broker's command is for, and whether it reports an error.
 *
 *-------------------------------------------------------------------------
 */
#include "wire/command.h"

#define ADDRESSED_TO(id) ((Heading){.addressee = (id)})
#define OUTCOME(body, id, failed)                                              \
	((Heading){(body)->id, (failed), (body)->error, (body)->text})

/* Most responses report failure just by having an error code. */
#define RESPONSE(body) OUTCOME(body, request_id, (body)->has_error)

Heading
command_heading(const Pb__Command *command)
{
	switch (command->type)
	{
		case PB__TYPE__MESSAGE:
			return ADDRESSED_TO(command->message->consumer_id);
		case PB__TYPE__SEND_RECEIPT:
			return ADDRESSED_TO(command->send_receipt->producer_id);
		case PB__TYPE__SEND_ERROR:
			return OUTCOME(command->send_error, producer_id, true);
		case PB__TYPE__CLOSE_PRODUCER:
			return ADDRESSED_TO(command->close_producer->endpoint_id);
		case PB__TYPE__CLOSE_CONSUMER:
			return ADDRESSED_TO(command->close_consumer->endpoint_id);
		case PB__TYPE__SUCCESS:
			return ADDRESSED_TO(command->success->request_id);
		case PB__TYPE__ERROR:
			return OUTCOME(command->error, request_id, true);
		case PB__TYPE__PRODUCER_SUCCESS:
			/* If the producer is not ready, the real answer is yet to come. */
			return ADDRESSED_TO(command->producer_success->ready
									? command->producer_success->request_id
									: NO_ADDRESSEE);
		case PB__TYPE__PARTITIONS_RESPONSE:
			return OUTCOME(command->partitions_response, request_id,
						   command->partitions_response->failed);
		case PB__TYPE__LOOKUP_RESPONSE:
			return OUTCOME(
				command->lookup_response, request_id,
				command->lookup_response->route != PB__ROUTE__REDIRECT &&
					command->lookup_response->route != PB__ROUTE__FOUND);
		case PB__TYPE__LAST_ID_RESPONSE:
			return ADDRESSED_TO(command->last_id_response->request_id);
		case PB__TYPE__GET_SCHEMA_RESPONSE:
			return RESPONSE(command->get_schema_response);
		case PB__TYPE__ACK_RESPONSE:
			return RESPONSE(command->ack_response);
		case PB__TYPE__GREET_RESPONSE:
			return RESPONSE(command->greet_response);
		case PB__TYPE__NEW_TXN_RESPONSE:
			return RESPONSE(command->new_txn_response);
		case PB__TYPE__ADD_PARTITIONS_RESPONSE:
			return RESPONSE(command->add_partitions_response);
		case PB__TYPE__ADD_SUBSCRIPTIONS_RESPONSE:
			return RESPONSE(command->add_subscriptions_response);
		case PB__TYPE__END_TXN_RESPONSE:
			return RESPONSE(command->end_txn_response);
		case PB__TYPE__MARK_RESPONSE:
			return RESPONSE(command->mark_response);
		case PB__TYPE__MARK_ACKS_RESPONSE:
			return RESPONSE(command->mark_acks_response);
		default:
			return ADDRESSED_TO(NO_ADDRESSEE);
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
		case PB__TYPE__PARTITIONS:
		case PB__TYPE__LOOKUP:
		case PB__TYPE__LAST_ID:
		case PB__TYPE__GET_SCHEMA:
		case PB__TYPE__GREET:
		case PB__TYPE__NEW_TXN:
		case PB__TYPE__ADD_PARTITIONS:
		case PB__TYPE__ADD_SUBSCRIPTIONS:
		case PB__TYPE__END_TXN:
		case PB__TYPE__MARK:
		case PB__TYPE__MARK_ACKS:
			return request + 1;
		default:
			return PB__TYPE__SUCCESS;
	}
}
