/*-------------------------------------------------------------------------
 *
 * dispatch.h
 *	  Carrying out the state machine's actions on the broker.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_DISPATCH_H
#define RELAY_DISPATCH_H

#include "relay/beginning.h"
#include "relay/ending.h"
#include "relay/sender.h"
#include "store/server.h"

/* One attempt at working with the broker: it lasts until the first mishap. */
typedef struct Dispatch
{
	const Server *server;
	List **subscriptions;
	char producer_name[PRODUCER_NAME_SIZE];
	Mailbox mailbox;

	Client *client; /* NULL while disconnected */
	Witness witness;
	Outlets *outlets;
	Beginning beginning;
	Ending ending;
	bool will_fence;

	/* The action that dispatch_poll() is watching over, if any. */
	bool is_polling;
	ActionKind polled;
	TxnId txn;
	Sender *sender;
	Outlets *reopened;
	List *reopening; /* Outlets */
	int n_registrations;
	bool acks_may_ride;
	Failure ack_refusal; /* if the coordinator has said why not */
} Dispatch;

/* "load" is the one being delivered, if there is one. */
extern void dispatch_perform(Dispatch *dispatch, const Action *action,
							 Load *load);

/* Returns true if the load was refused; see sender_refusals(). */
extern bool dispatch_poll(Dispatch *dispatch);

extern void dispatch_disconnect(Dispatch *dispatch);

/* Once disconnected: let go of what outlasts a connection. */
extern void dispatch_free(Dispatch *dispatch);

#endif /* RELAY_DISPATCH_H */
