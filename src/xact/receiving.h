/*-------------------------------------------------------------------------
 *
 * receiving.h
 *	  A transaction's side of receiving.
 *
 *-------------------------------------------------------------------------
 */
#ifndef XACT_RECEIVING_H
#define XACT_RECEIVING_H

#include "relay/loop/request.h"

typedef struct Received
{
	MessageId id;
	Bytes topic;	 /* UTF-8 */
	int32 partition; /* or NOT_PARTITIONED; that of the id may be a match */
	int32 attempt;
	Bytes schema_version;
	Message message;
} Received;

typedef void (*ReceivedVisitor)(void *arg, const Received *received);

/* Carry out a REQUEST_RECEIVE, and pass on each message. */
extern void txn_receive_messages(Request *request, ReceivedVisitor visit,
								 void *arg);

typedef const Server *(*ServerFinder)(void *arg, const MessageId *id);

/* Acknowledge messages of any subscriptions.  This sorts the ids. */
extern const pg_uuid_t *txn_acknowledge(MessageId *ids, int n_ids,
										ServerFinder server_of, void *arg);

/* Carry out a REQUEST_NACK. */
extern void txn_give_back(const Request *request);

/* Find out whether some code gives this message back, even if it then fails. */
extern void txn_watch_message(const MessageId *id);
extern bool txn_watched_is_given_back(void);

extern void AtEOXact_Receiving(void);

#endif /* XACT_RECEIVING_H */
