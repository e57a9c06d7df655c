/*-------------------------------------------------------------------------
 *
 * message_row.h
 *	  A received message as a value of the type pulsar.message.
 *
 *-------------------------------------------------------------------------
 */
#ifndef XACT_MESSAGE_ROW_H
#define XACT_MESSAGE_ROW_H

#include "access/tupdesc.h"

#include "xact/receiving.h"

typedef enum MessageColumn
{
	MESSAGE_ID,
	MESSAGE_TOPIC,
	MESSAGE_KEY,
	MESSAGE_PAYLOAD,
	MESSAGE_PROPERTIES,
	MESSAGE_PUBLISH_TIME,
	MESSAGE_EVENT_TIME,
	MESSAGE_ATTEMPT,
	MESSAGE_SCHEMA_VERSION,
	MESSAGE_ORDERING_KEY,
	MESSAGE_PARTITION,
	MESSAGE_SUBSCRIPTION,
	N_MESSAGE_COLUMNS
} MessageColumn;

/* Returns false unless the bytes are a version, as the broker numbers them. */
extern bool schema_version_number(Bytes version, int64 *number);

extern Datum properties_to_jsonb(const Message *message);

/* NULL for those that depend on a subscription: topic, attempt and its name. */
extern NullableDatum message_column(const Received *received,
									MessageColumn column);

/* These have N_MESSAGE_COLUMNS elements. */
extern void message_row_fill(const Received *received,
							 const SubscriptionDef *subscription, Datum *values,
							 bool *nulls);

#endif /* XACT_MESSAGE_ROW_H */
