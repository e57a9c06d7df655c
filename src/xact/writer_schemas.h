/*-------------------------------------------------------------------------
 *
 * writer_schemas.h
 *	  Finding the schema with which a received message was written.
 *
 *-------------------------------------------------------------------------
 */
#ifndef XACT_WRITER_SCHEMAS_H
#define XACT_WRITER_SCHEMAS_H

#include "codec/codec.h"
#include "store/registry.h"
#include "store/server.h"

typedef Jsonb *(*PartDecoder)(const Codec *codec, const Message *message);

/* A version of a topic's schema, and what is needed of its server. */
typedef struct SchemaSource
{
	VersionKey key;
	NameData server;
	uint64 address; /* see address_hash() */
} SchemaSource;

/* Set all but the version. */
extern void schema_source_set(SchemaSource *source, const Server *server,
							  const char *topic);

/* "published_at" is DT_NOEND for the newest schema. */
extern Jsonb *writer_schema_decode(const SchemaSource *source,
								   TimestampTz published_at,
								   const Message *message, PartDecoder decode);

/* To be called when this session has been given messages. */
extern void writer_schemas_note_receipt(void);

/* As the broker has it now, packed; absent if the topic has none. */
extern Bytes latest_schema(const Server *server, const char *topic);

#endif /* XACT_WRITER_SCHEMAS_H */
