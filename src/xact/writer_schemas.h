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

typedef struct WriterSchema
{
	const Codec *codec;
	const Codec *earlier; /* which it may be instead; or NULL */
} WriterSchema;

/*
 * "published_at" is DT_NOEND for the newest.  "server" is the name that the
 * key's server has.  The codecs last until the next call.
 */
extern WriterSchema writer_schema_find(const char *server,
									   const VersionKey *key,
									   TimestampTz published_at);

/* To be called when this session has been given messages. */
extern void writer_schemas_note_receipt(void);

/* As the broker has it now, packed; absent if the topic has none. */
extern Bytes latest_schema(const Server *server, const char *topic);

#endif /* XACT_WRITER_SCHEMAS_H */
