/*-------------------------------------------------------------------------
 *
 * message.h
 *	  What Pulsar's protocol talks about, free of its encoding.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_MESSAGE_H
#define WIRE_MESSAGE_H

#include "wire/spans.h"

typedef struct Property
{
	Bytes name;
	Bytes value;
} Property;

/* One message.  It borrows all that it points to. */
typedef struct Message
{
	Bytes payload; /* absent: a null value */
	Bytes key;
	bool key_is_base64; /* a binary key, as other clients write one */
	Bytes ordering_key;
	const Property *properties;
	size_t n_properties;
	uint64_t event_time;  /* Unix milliseconds, or 0 */
	uint64_t deliver_at;  /* likewise */
	Bytes schema_version; /* for sending; empty for none */
	const Span *span;	  /* what its entry's tag is to say of it; or NULL */
} Message;

/* Where an entry (one message, one batch or one chunk) is in a partition. */
typedef struct Position
{
	uint64_t ledger;
	uint64_t entry;
} Position;

static inline int
position_compare(Position a, Position b)
{
	if (a.ledger != b.ledger)
		return a.ledger < b.ledger ? -1 : 1;
	if (a.entry != b.entry)
		return a.entry < b.entry ? -1 : 1;
	return 0;
}

static inline Position
position_min(Position a, Position b)
{
	return position_compare(a, b) <= 0 ? a : b;
}

static inline Position
position_max(Position a, Position b)
{
	return position_compare(a, b) >= 0 ? a : b;
}

/* No entry lies between the two.  There need be none at the result. */
static inline Position
position_next(Position position)
{
	return (Position){position.ledger, position.entry + 1};
}

/* A Pulsar transaction. */
typedef struct TxnId
{
	uint64_t coordinator; /* the "most bits" */
	uint64_t serial;	  /* the "least bits" */
} TxnId;

static inline bool
txn_id_equal(TxnId a, TxnId b)
{
	return a.coordinator == b.coordinator && a.serial == b.serial;
}

/* The values are the protocol's. */
typedef enum Compression
{
	COMPRESSION_NONE = 0,
	COMPRESSION_LZ4 = 1,
	COMPRESSION_ZLIB = 2,
	COMPRESSION_ZSTD = 3,
	COMPRESSION_SNAPPY = 4
} Compression;

#endif /* WIRE_MESSAGE_H */
