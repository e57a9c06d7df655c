/*-------------------------------------------------------------------------
 *
 * sink_event.h
 *	  Finding the row, and what is to be done with it, in a sink's message.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_SINK_EVENT_H
#define CONSUMER_SINK_EVENT_H

#include "consumer/batch_message.h"
#include "consumer/column_text.h"
#include "consumer/published_event.h"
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

	Fields row;
	Fields old_row;
	Fields key_fields; /* of a KeyValue message */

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
	SinkMode mode;
	MemoryContext memory; /* for the layouts */
	Bytes layout_text;	  /* the last that was parsed */
	Layout *layout;
	SchemaSource source;

	/* So none of them may empty the table, rename a column or outdate a row. */
	bool has_many_sources;
} EventReader;

extern EventReader event_reader_create(const ConsumerXact *xact, SinkMode mode);

extern Fields fields_of(const JsonbValue *object);

extern SinkEvent event_read(EventReader *reader, const Received *received);

/*
 * Only what the event says of its table, which is much less work: its layout,
 * when that was truncated, and whether it is itself of a truncation.
 */
extern SinkEvent event_preview(EventReader *reader, const Received *received);

#endif /* CONSUMER_SINK_EVENT_H */
