/*-------------------------------------------------------------------------
 *
 * client.h
 *	  An asynchronous Pulsar client on libuv.
 *
 * These rules hold for all of client/:
 *
 * 1. Nothing blocks, and a callback runs only from the event loop, never
 *	  inside the call that asked for it.  Calls may be made outside uv_run().
 * 2. A request calls back exactly once, within a deadline, unless it is
 *	  cancelled or its client, producer or consumer is closed first.  Closing
 *	  is immediate: nothing calls back afterwards.
 * 3. A callback may make any call, and may close anything.
 * 4. Arguments are copied.  What a callback is passed lasts until it returns.
 * 5. Connections are made on demand; see pool.c.  A lost one is made again by
 *	  the next request.  No request is ever repeated: inside a transaction only
 *	  the caller can know whether that is safe.
 * 6. Deadlines wait while the broker throttles a connection; see throttling.c.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CLIENT_CLIENT_H
#define CLIENT_CLIENT_H

#include <uv.h>

#include "client/credentials.h"
#include "wire/address.h"
#include "wire/message.h"

/* The broker's error codes that callers act upon; others occur too. */
typedef enum ServerError
{
	SERVER_UNKNOWN_ERROR = 0,
	SERVER_METADATA_ERROR = 1,
	SERVER_PERSISTENCE_ERROR = 2,
	SERVER_AUTHENTICATION_ERROR = 3,
	SERVER_AUTHORIZATION_ERROR = 4,
	SERVER_CONSUMER_BUSY = 5,
	SERVER_SERVICE_NOT_READY = 6,
	SERVER_PRODUCER_BLOCKED_QUOTA_ERROR = 7,
	SERVER_PRODUCER_BLOCKED_QUOTA_EXCEPTION = 8,
	SERVER_TOPIC_NOT_FOUND = 11,
	SERVER_SUBSCRIPTION_NOT_FOUND = 12,
	SERVER_TOO_MANY_REQUESTS = 14,
	SERVER_TOPIC_TERMINATED = 15,
	SERVER_PRODUCER_BUSY = 16,
	SERVER_INVALID_TOPIC_NAME = 17,
	SERVER_INCOMPATIBLE_SCHEMA = 18,
	SERVER_CONSUMER_ASSIGN_ERROR = 19,
	SERVER_COORDINATOR_NOT_FOUND = 20,
	SERVER_INVALID_TXN_STATUS = 21,
	SERVER_NOT_ALLOWED = 22,
	SERVER_TRANSACTION_CONFLICT = 23,
	SERVER_TRANSACTION_NOT_FOUND = 24,
	SERVER_PRODUCER_FENCED = 25
} ServerError;

typedef enum ReplyKind
{
	REPLY_OK,
	REPLY_REFUSED,	   /* the broker answered with an error */
	REPLY_TIMED_OUT,   /* it may or may not have acted */
	REPLY_DISCONNECTED /* likewise; or there never was a connection */
} ReplyKind;

typedef struct Reply
{
	ReplyKind kind;
	ServerError error;		/* if refused */
	const char *text;		/* the broker's words, or ours; never NULL */
	ConnectErrorKind cause; /* why no connection could be set up, if so */
	bool is_dropped;		/* the broker has closed the producer or consumer */
} Reply;

typedef void (*ReplyCallback)(void *arg, const Reply *reply);

typedef struct ClientOptions
{
	const ServiceUrl *url;
	const Credentials *credentials;	 /* or NULL */
	const char *listener_name;		 /* or NULL */
	const char *subscription_prefix; /* see ConsumerOptions; or NULL */
	const char *version;			 /* how the client introduces itself */
	uint64_t timeout_ms;			 /* for connecting, and for each answer */
	uint64_t keep_alive_ms;			 /* silence before a ping, and after it */

	int max_producer_connections; /* see pool.c */

	/* Optional: asked before each socket is opened, told after it closes. */
	bool (*acquire_socket)(void);
	void (*release_socket)(void);
	/* Optional: whether to open one that the client could do without. */
	bool (*has_spare_socket)(void);
} ClientOptions;

typedef struct Client Client;

extern Client *client_create(uv_loop_t *loop, const ClientOptions *options);

/*
 * Drop every connection at once, with whatever was not yet written.  The
 * client's producers and consumers must have been closed.
 */
extern void client_destroy(Client *client);

/* Double, this many times, how long a throttled connection may be silent. */
extern void client_set_patience(Client *client, int n_doublings);

/* Whether some request has failed because one was silent for longer. */
extern bool client_has_lost_patience(const Client *client);

/* Forget every pending request of this client that was given this "arg". */
extern void client_cancel(Client *client, void *arg);

/* "n_partitions" is 0 for an unpartitioned topic. */
typedef void (*PartitionsCallback)(void *arg, const Reply *reply,
								   uint32_t n_partitions);

extern void client_count_partitions(Client *client, const char *topic,
									PartitionsCallback callback, void *arg);

/* That has the broker create a missing topic, if it may.  This is refused. */
extern void client_count_existing_partitions(Client *client, const char *topic,
											 PartitionsCallback callback,
											 void *arg);

/* The names are full, and of persistent partitions. */
typedef void (*TopicsCallback)(void *arg, const Reply *reply,
							   char *const *names, size_t n_names);

extern void client_list_topics(Client *client, const char *name_space,
							   TopicsCallback callback, void *arg);

typedef void (*SchemaCallback)(void *arg, const Reply *reply, Bytes answer);

#define LATEST_SCHEMA (-1)

/* The answer is the schema, in the form that a producer presents. */
extern void client_get_schema(Client *client, const char *topic,
							  int64_t version, SchemaCallback callback,
							  void *arg);

#endif /* CLIENT_CLIENT_H */
