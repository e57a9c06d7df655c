/*-------------------------------------------------------------------------
 *
 * request.h
 *	  What a session can ask of its relay.
 *
 * Both ends run the same binary, so a Request travels as it is.  A response is
 * a Failure, whose SQLSTATE is 0 on success.  For REQUEST_RECEIVE each message
 * then follows: its id, a u32 attempt, the sized schema version, and a record.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_REQUEST_H
#define RELAY_REQUEST_H

#include "store/message_id.h"
#include "store/server.h"
#include "store/subscription.h"

typedef enum RequestKind
{
	REQUEST_PROBE,	   /* get an answer from a coordinator */
	REQUEST_SUBSCRIBE, /* answer once the subscription is open */
	REQUEST_RECEIVE,
	REQUEST_NACK,
	REQUEST_STAGE
} RequestKind;

#define DEFAULT_DELAY (-1)

typedef struct Request
{
	RequestKind kind;

	/*
	 * The relay cannot see what the caller has created and not yet committed.
	 * With this flag set, it takes these two descriptions on trust.
	 */
	bool may_be_uncommitted;
	Server server;
	SubscriptionDef subscription;

	/* The caller's transaction; see relay/holder.c. */
	uint64 xact_number;
	TransactionId xid;

	/* REQUEST_RECEIVE */
	uint32 call_number;
	int32 max_messages;
	TimestampTz wait_until;
	int64 lease_us;

	/* REQUEST_NACK */
	MessageId message;
	int64 delay_us;
	char reason[1024];

	/* REQUEST_STAGE, whose operations are the body; see relay/load.c. */
	uint64 ticket;
	pg_uuid_t id;
	int64 hold_ms;

	size_t body_len; /* bytes that follow */
} Request;

#endif /* RELAY_REQUEST_H */
