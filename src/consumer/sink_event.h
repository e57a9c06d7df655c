/*-------------------------------------------------------------------------
 *
 * sink_event.h
 *	  Finding the row, and what is to be done with it, in a sink's message.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_SINK_EVENT_H
#define CONSUMER_SINK_EVENT_H

#include "consumer/column_text.h"
#include "consumer/transaction.h"
#include "store/sinks.h"
#include "xact/writer_schemas.h"

typedef enum EventKind
{
	EVENT_NONE,
	EVENT_WRITE,
	EVENT_DELETE,
	EVENT_TRUNCATE
} EventKind;

typedef struct SinkEvent
{
	EventKind kind;

	/* Objects, or NULL. */
	const JsonbValue *row;
	const JsonbValue *old_row;
	const JsonbValue *key_fields; /* of a KeyValue message */

	const char *tombstone_key; /* if that is all there is of a delete */
	TextMaker make_text;
	bool may_be_unavailable; /* see debezium_text.h */

	/* Of a published table; otherwise NULL and 0.  In Unix microseconds. */
	const Layout *layout;
	int64 truncated_at;
	int64 sent_at;
} SinkEvent;

typedef struct EventReader
{
	const ConsumerXact *xact;
	SinkMode mode;
	TupleDesc message_row;
	MemoryContext decoding_memory;
	bool knows_source;
	SchemaSource source;
	const JsonbValue *layout_text; /* the last that was parsed */
	Layout *layout;
} EventReader;

extern EventReader event_reader_create(const ConsumerXact *xact, SinkMode mode);

/* "message" is a pulsar.message. */
extern SinkEvent event_read(EventReader *reader, Datum message);

#endif /* CONSUMER_SINK_EVENT_H */
