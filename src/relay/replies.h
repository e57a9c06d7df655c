/*-------------------------------------------------------------------------
 *
 * replies.h
 *	  Turning the client's replies into errors for users.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_REPLIES_H
#define RELAY_REPLIES_H

#include "client/client.h"
#include "errors.h"

/* These are safe inside libuv's callbacks. */

/* Whether the broker will say the same until someone changes something. */
extern bool reply_is_lasting_refusal(const Reply *reply);

extern void failure_from_reply(Failure *failure, const Reply *reply);
extern void failure_from_topic_reply(Failure *failure, const Reply *reply,
									 const char *topic);

/* Only transactions' being off is a lasting failure of a coordinator. */
extern void failure_from_coordinator_reply(Failure *failure,
										   const Reply *reply);

#endif /* RELAY_REPLIES_H */
