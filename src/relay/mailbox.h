/*-------------------------------------------------------------------------
 *
 * mailbox.h
 *	  Events on their way from libuv's callbacks to the state machine.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_MAILBOX_H
#define RELAY_MAILBOX_H

#include "client/client.h"
#include "errors.h"
#include "relay/machine.h"

typedef struct Mailbox
{
	ByteBuffer events;
	size_t n_taken;
	Failure failure; /* the first one, if SQLSTATE is set */
	bool is_deferring;
} Mailbox;

/* All of these are safe inside callbacks. */
extern void mailbox_post(Mailbox *mailbox, Event event);
extern void mailbox_post_done(Mailbox *mailbox, ActionKind action);
extern void mailbox_post_failure(Mailbox *mailbox, const Failure *failure);

/* Between these two, a failure is noted but not yet posted. */
extern void mailbox_defer_failure(Mailbox *mailbox);
extern void mailbox_admit_failure(Mailbox *mailbox);

extern bool mailbox_take(Mailbox *mailbox, Event *event);
extern void mailbox_clear(Mailbox *mailbox);

#endif /* RELAY_MAILBOX_H */
