/*-------------------------------------------------------------------------
 *
 * intake.h
 *	  Taking what the broker delivers into a subscription's stock.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_INTAKE_H
#define RELAY_INTAKE_H

#include "relay/subscription.h"

extern void intake_advance(Subscription *subscription);

#endif /* RELAY_INTAKE_H */
