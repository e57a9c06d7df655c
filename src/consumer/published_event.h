/*-------------------------------------------------------------------------
 *
 * published_event.h
 *	  Reading an event of the format "json" without making jsonb of it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_PUBLISHED_EVENT_H
#define CONSUMER_PUBLISHED_EVENT_H

#include "codec/values.h"

/* The members of an object.  "pairs" is NULL where there is no object. */
typedef struct Fields
{
	JsonbPair *pairs;
	int n_pairs;
} Fields;

/* What a sink needs of a change event. */
typedef struct Envelope
{
	const JsonbValue *operation; /* or NULL */
	Fields before;
	Fields after;
	int64 sent_at; /* in Unix microseconds; or 0 */
	bool is_debezium;
} Envelope;

/*
 * Returns false for whatever publish/events.c would not have written.  The
 * result points into the payload, and its values are for published_text().
 */
extern bool published_event_read(Bytes payload, Envelope *envelope);

#endif /* CONSUMER_PUBLISHED_EVENT_H */
