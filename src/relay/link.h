/*-------------------------------------------------------------------------
 *
 * link.h
 *	  All that a relay keeps for one server.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_LINK_H
#define RELAY_LINK_H

#include "relay/courier.h"
#include "relay/request.h"
#include "relay/subscription.h"

typedef struct Link
{
	Server server;
	Failure problem;		 /* that keeps it from working at all */
	SessionXact declared_by; /* if the server is not committed */

	ServerSlot *slot;
	ServerReport report;
	Courier *courier;

	/* For consumers and probes.  A new client gets a new number. */
	Client *client;
	uint64 client_number;
	List *subscriptions;
} Link;

extern Link *link_create(const Server *server);
extern void link_destroy(Link *link);

/* Needs a transaction.  Take on what the catalogs say now. */
extern void link_refresh(Link *link, const Server *server,
						 const Failure *problem);

/* Take on a subscription that only the requesting transaction can see. */
extern Subscription *link_declare(Link *link, const SubscriptionDef *def,
								  SessionXact xact);

/* Whether some transaction that declared part of it has ended. */
extern bool link_needs_refresh(const Link *link);

extern void link_hear(Link *link, uint32 news);
extern void link_advance(Link *link, bool shutting_down);

extern Client *link_client(Link *link);

/* Why no request can succeed just now, or NULL. */
extern const Failure *link_failure(const Link *link);

/* The same for a subscription. */
extern const Failure *link_subscription_failure(
	const Link *link, const Subscription *subscription);

/* False until this database is known to speak for the server. */
extern bool link_may_consume(const Link *link);

#endif /* RELAY_LINK_H */
