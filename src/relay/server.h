/*-------------------------------------------------------------------------
 *
 * server.h
 *	  All that a relay keeps for one server.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SERVER_H
#define RELAY_SERVER_H

#include "relay/loop/request.h"
#include "relay/receive/backlog_survey.h"
#include "relay/registry.h"
#include "relay/send/journal_loop.h"

typedef struct RelayServer
{
	Server server;
	Failure problem;		 /* that keeps it from working at all */
	SessionXact declared_by; /* if the server is not committed */

	ServerSlot *slot;
	ServerReport report;
	JournalLoop
		*journal_loop; /* NULL for a copy, or while there is a problem */

	/* For subscriptions, probes and schemas.  A new client gets a new number.
	 */
	Client *client;
	uint64 client_number;
	SubscriptionSet subscriptions;
	BacklogSurveys surveys;
	Registry registry;
} RelayServer;

extern RelayServer *relay_server_create(const Server *server);
extern void relay_server_destroy(RelayServer *relay_server);

/* Needs a transaction.  Adopt what the catalogs say now. */
extern void relay_server_refresh(RelayServer *relay_server,
								 const Server *server, const Failure *problem);

/* Add a subscription that only the requesting transaction can see. */
extern Subscription *relay_server_declare(RelayServer *relay_server,
										  const SubscriptionDef *def,
										  SessionXact xact);

/* Whether some transaction that declared part of it has ended. */
extern bool relay_server_needs_refresh(const RelayServer *relay_server);

extern void relay_server_take_news(RelayServer *relay_server, uint32 news);
extern void relay_server_take_new_settings(RelayServer *relay_server);
extern void relay_server_advance(RelayServer *relay_server, bool shutting_down);

extern Client *relay_server_client(RelayServer *relay_server);

/* Why no request can succeed just now, or NULL. */
extern const Failure *relay_server_failure(const RelayServer *relay_server);

/* The same for a subscription. */
extern const Failure *relay_server_subscription_failure(
	const RelayServer *relay_server, const Subscription *subscription);

/* Whether pause() is all that stops it, so that the broker may be asked. */
extern bool relay_server_is_only_paused(const RelayServer *relay_server);

/* False while the relay is not active. */
extern bool relay_server_may_receive(const RelayServer *relay_server);

#endif /* RELAY_SERVER_H */
