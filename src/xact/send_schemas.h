/*-------------------------------------------------------------------------
 *
 * send_schemas.h
 *	  A session's cache of the schemas with which it sends.
 *
 *-------------------------------------------------------------------------
 */
#ifndef XACT_SEND_SCHEMAS_H
#define XACT_SEND_SCHEMAS_H

#include "utils/uuid.h"

#include "codec/codec.h"

typedef struct SendSchema
{
	SchemaType type;
	uint64 fingerprint;
	bool is_validated;
	bool may_encode;	/* false until ALTER EXTENSION UPDATE */
	const Codec *codec; /* if it is binary or validated */
} SendSchema;

/* The result lasts until the next call. */
extern const SendSchema *send_schema_of(const pg_uuid_t *server,
										const char *topic);

#endif /* XACT_SEND_SCHEMAS_H */
