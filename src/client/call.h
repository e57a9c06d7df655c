/*-------------------------------------------------------------------------
 *
 * call.h
 *	  One operation, from the user's request to the user's callback.
 *
 * A call is a series of steps, each of which waits for one thing: a connection
 * or an answer.  A step that is told of a failure gets no response.  Every step
 * either names the next one or finishes the call, and the call owns all of its
 * state, so it can be cancelled between any two steps by freeing it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CLIENT_CALL_H
#define CLIENT_CALL_H

#include "client/pool.h"

typedef struct Call Call;

typedef void (*CallStep)(Call *call, const Reply *reply,
						 const Pb__BaseCommand *response);

/* Any of the public callback types; "report" knows which. */
typedef void (*AnyCallback)(void);

/* Where a call stands in asking the service about a topic; see lookup.c. */
typedef struct Inquiry
{
	char *topic;
	void (*ask)(Call *call);
	CallStep done;
	int service_host;
	int n_hosts_tried;
	int n_redirects;
	bool authoritative;
} Inquiry;

struct Call
{
	ListNode link; /* in the client */
	Client *client;
	Listener listener;		/* its id is the request id, in every step */
	Connection *connection; /* or NULL */
	Task task;				/* the deadline, or a step that has been put off */

	CallStep step;
	bool awaiting_response;
	Pb__Type request_type; /* of the last that was sent */
	Reply failure;		   /* for the next step, if its text is not NULL */

	Inquiry inquiry;
	int64_t schema_version;	   /* that it asks for */
	bool needs_existing_topic; /* so asking for partitions creates none */
	bool opens_producer; /* so a lookup ends on a connection for producers */
	bool is_exclusive;	 /* see pool_connect_producer() */
	Pb__Type prepared_type;
	ByteBuffer prepared; /* a request that waits for its connection */

	CallStep report; /* calls the callback; by default as a ReplyCallback */
	AnyCallback callback; /* may be NULL */
	void *arg;
	void *owner; /* a consumer or another call, with which it ends; or NULL */
	bool must_finish; /* cancelling it only silences the callback */
};

/* "size" is that of a Call, or of a struct that begins with one. */
extern void *call_create(Client *client, size_t size, AnyCallback callback,
						 void *arg);
extern void call_free(Call *call);

/* The last step of every call: report, and free it. */
extern void call_finish(Call *call, const Reply *reply,
						const Pb__BaseCommand *response);

/* Take the step when the connection is ready, which may be at once. */
extern void call_connect(Call *call, Connection *connection, CallStep step);
extern void call_attach(Call *call, Connection *connection);
extern void call_detach(Call *call);

/* Send on the call's ready connection, and take the step on the answer. */
extern void call_request(Call *call, Pb__Type type,
						 const ProtobufCMessage *body, CallStep step);

/* The same in two parts, for arguments that will not last until then. */
extern void call_prepare(Call *call, Pb__Type type,
						 const ProtobufCMessage *body);
extern void call_send_prepared(Call *call, CallStep step);

/* Stop waiting, and tell the step of this failure from the event loop. */
extern void call_fail(Call *call, const Reply *reply);

/* For all calls with this owner. */
extern void calls_fail(Client *client, const void *owner, const Reply *reply);
extern void calls_free(Client *client, const void *owner);

/* The reply for a broker that did not answer in time. */
extern Reply reply_timed_out(const Connection *connection,
							 char text[REPLY_TEXT_SIZE]);

#endif /* CLIENT_CALL_H */
