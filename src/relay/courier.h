/*-------------------------------------------------------------------------
 *
 * courier.h
 *	  Delivering one server's journal.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_COURIER_H
#define RELAY_COURIER_H

#include "relay/request.h"

typedef struct Courier Courier;

/* Needs a transaction.  The server and the list must outlast the courier. */
extern Courier *courier_create(const Server *server, List **subscriptions,
							   ServerSlot *slot);
extern void courier_destroy(Courier *courier);

extern void courier_hear(Courier *courier, uint32 news);

/* Use new options, as soon as the delivery under way allows. */
extern void courier_reconnect(Courier *courier);

/* Once "may_run" is false, it stops as soon as that leaves nothing open. */
extern void courier_advance(Courier *courier, bool may_run);

/* See stages_serve(). */
extern bool courier_stage(Courier *courier, int session, const Request *request,
						  Bytes draft, Failure *failure);

extern int64 courier_count_failures(const Courier *courier);
extern bool courier_holds_are_current(const Courier *courier);
extern bool courier_is_stopped(const Courier *courier);

/* Whether this database is known to be the one that speaks for the server. */
extern bool courier_is_in_charge(const Courier *courier);

/* Fills in all but suppressed_redeliveries. */
extern void courier_report(const Courier *courier, ServerReport *report);

#endif /* RELAY_COURIER_H */
