/*-------------------------------------------------------------------------
 *
 * failing.h
 *	  Telling a session which message is failing, and what it holds.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_FAILING_H
#define RELAY_RECEIVE_FAILING_H

#include "relay/receive/subscription.h"

/* Complete what subscription_report() has filled in. */
extern void failing_report(Subscription *subscription,
						   SubscriptionReport *report);

/* Append the answer to a REQUEST_MESSAGE. */
extern void failing_put_message(Subscription *subscription, const MessageId *id,
								ByteBuffer *response);

#endif /* RELAY_RECEIVE_FAILING_H */
