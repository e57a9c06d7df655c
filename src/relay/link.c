/*-------------------------------------------------------------------------
 *
 * link.c
 *	  All that a relay keeps for one server.
 *
 * Consumers run only once the courier has established that this database
 * speaks for the server.  A standby that was promoted too early, or an old
 * primary that came back, would otherwise take messages meant for the other.
 * What they held when the server was paused waits for that too.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "ipc/relays.h"
#include "ipc/reports.h"
#include "relay/acks.h"
#include "relay/link.h"
#include "relay/turn.h"

Link *
link_create(const Server *server)
{
	Link *link = MemoryContextAllocZero(TopMemoryContext, sizeof(Link));

	link->server = *server;
	return link;
}

static void
add_subscription(Link *link, const SubscriptionDef *def)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	link->subscriptions =
		lappend(link->subscriptions, subscription_create(def));
	MemoryContextSwitchTo(caller);
}

/* Reservations are lost, as in a restart. */
static void
start_subscriptions_over(Link *link, bool also_disconnected)
{
	ListCell *cell;

	foreach(cell, link->subscriptions)
	{
		Subscription *old = lfirst(cell);
		Subscription *fresh;

		if (old->client == NULL && !(also_disconnected && old->feeds != NIL))
			continue;
		fresh = subscription_create(&old->def);
		fresh->declared_by = old->declared_by;
		subscription_destroy(old);
		lfirst(cell) = fresh;
	}
}

static void
drop_client(Link *link)
{
	ListCell *cell;

	if (link->client == NULL)
		return;
	foreach(cell, link->subscriptions)
		subscription_disconnect(lfirst(cell));
	client_destroy(link->client);
	link->client = NULL;
	link->client_number = 0;
}

Client *
link_client(Link *link)
{
	static uint64 n_clients;

	if (link->client == NULL)
	{
		link->client = turn_create_client(&link->server.options);
		link->client_number = ++n_clients;
	}
	return link->client;
}

static void
drop_courier(Link *link)
{
	if (link->courier != NULL)
		courier_destroy(link->courier);
	link->courier = NULL;
}

void
link_destroy(Link *link)
{
	ListCell *cell;

	drop_courier(link);
	drop_client(link);
	foreach(cell, link->subscriptions)
		subscription_destroy(lfirst(cell));
	list_free(link->subscriptions);
	if (link->slot != NULL)
		server_slot_free(link->slot);
	pfree(link);
}

static void
refresh_subscriptions(Link *link)
{
	List *defs = subscription_list(&link->server.id);
	ListCell *cell;

	foreach(cell, link->subscriptions)
	{
		Subscription *subscription = lfirst(cell);
		SubscriptionDef def;

		if (session_xact_is_running(subscription->declared_by))
			continue;
		subscription->declared_by.number = 0;
		if (subscription_by_id(&subscription->def.id, &def))
			subscription_redefine(subscription, &def);
		else
		{
			subscription_destroy(subscription);
			link->subscriptions =
				foreach_delete_current(link->subscriptions, cell);
		}
	}

	foreach(cell, defs)
	{
		SubscriptionDef *def = lfirst(cell);

		if ((!subscription_is_dropped(def) || def->unsubscribe) &&
			subscription_find(link->subscriptions, &def->id) == NULL)
			add_subscription(link, def);
	}
}

void
link_refresh(Link *link, const Server *server, const Failure *problem)
{
	bool options_changed =
		!options_equal(&server->options, &link->server.options);

	if (server->epoch != link->server.epoch || problem->sqlstate != 0)
		drop_courier(link);
	if (server->epoch != link->server.epoch || options_changed)
		start_subscriptions_over(link, true);
	if (options_changed)
		drop_client(link);
	if (options_changed && link->courier != NULL)
		courier_reconnect(link->courier);

	link->server = *server;
	link->problem = *problem;
	link->declared_by.number = 0;
	refresh_subscriptions(link);

	if (link->slot == NULL &&
		(link->slot = server_slot_claim(&server->id)) != NULL)
		link->report = link->slot->report;
	if (link->slot == NULL)
	{
		failure_set(&link->problem, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
					"too many pulsar servers for \"%s\" to be served",
					NameStr(server->name));
		failure_set_hint(&link->problem, "Raise pulsar.max_servers.");
		failure_report(WARNING, &link->problem);
	}

	/* A copy's tables may not even be fully restored yet. */
	if (link->courier == NULL && link->problem.sqlstate == 0 &&
		!server->is_copy)
		link->courier =
			courier_create(&link->server, &link->subscriptions, link->slot);
}

Subscription *
link_declare(Link *link, const SubscriptionDef *def, SessionXact xact)
{
	Subscription *subscription;
	ListCell *cell;

	/* The same transaction may have declared it under a savepoint before. */
	foreach(cell, link->subscriptions)
	{
		subscription = lfirst(cell);
		if (subscription->declared_by.number == 0 ||
			!subscriptions_coincide(&subscription->def, def))
			continue;
		subscription_destroy(subscription);
		link->subscriptions = foreach_delete_current(link->subscriptions, cell);
	}

	if (subscription_find(link->subscriptions, &def->id) == NULL)
		add_subscription(link, def);
	subscription = subscription_find(link->subscriptions, &def->id);
	subscription_redefine(subscription, def);
	subscription->declared_by = xact;
	turn_again();
	return subscription;
}

bool
link_needs_refresh(const Link *link)
{
	bool needed = link->declared_by.number != 0 &&
				  !session_xact_is_running(link->declared_by);
	ListCell *cell;

	foreach(cell, link->subscriptions)
	{
		SessionXact xact = ((Subscription *) lfirst(cell))->declared_by;

		needed |= xact.number != 0 && !session_xact_is_running(xact);
	}
	return needed;
}

void
link_hear(Link *link, uint32 news)
{
	ListCell *cell;

	if (link->courier != NULL)
		courier_hear(link->courier, news);

	/* A discarded transaction's acknowledgements stand. */
	if (news & NEWS_VERDICT)
		foreach(cell, link->subscriptions)
			((Subscription *) lfirst(cell))->must_recheck_inbox = true;
}

/* A dropped subscription that the broker would take for this one. */
static const Subscription *
predecessor_of(const Link *link, const Subscription *subscription)
{
	ListCell *cell;

	foreach(cell, link->subscriptions)
	{
		const Subscription *other = lfirst(cell);

		/* Ids begin with their time of creation. */
		if (memcmp(&other->def.id, &subscription->def.id, UUID_LEN) < 0 &&
			subscriptions_coincide(&other->def, &subscription->def))
			return other;
	}
	return NULL;
}

static void
advance_subscriptions(Link *link)
{
	ListCell *cell;

	foreach(cell, link->subscriptions)
	{
		Subscription *subscription = lfirst(cell);
		bool goes_on;

		if (subscription->client == NULL &&
			predecessor_of(link, subscription) != NULL)
			continue;
		goes_on = subscription_advance(subscription, link_client(link));
		link->report.suppressed_redeliveries += subscription->n_suppressed;
		subscription->n_suppressed = 0;
		if (goes_on)
			continue;

		subscription_destroy(subscription);
		link->subscriptions = foreach_delete_current(link->subscriptions, cell);
		turn_again();
	}
}

bool
link_may_consume(const Link *link)
{
	return link->courier == NULL || courier_is_in_charge(link->courier);
}

static void
rest(Link *link)
{
	ListCell *cell;

	drop_client(link);

	/* Nothing is sent, but the last delivery waits for these queues. */
	foreach(cell, link->subscriptions)
		acks_flush(lfirst(cell));
}

static const Failure *
receiving_failure(const Link *link)
{
	ListCell *cell;

	foreach(cell, link->subscriptions)
	{
		const Subscription *subscription = lfirst(cell);
		const Failure *failure = subscription_failure(subscription);

		if (failure != NULL && !failure->transient)
			return failure;
		if (subscription->unreadable.sqlstate != 0)
			return &subscription->unreadable;
	}
	return NULL;
}

static void
log_change(const Link *link, const ServerReport *before)
{
	const ServerReport *now = &link->report;
	bool has_error = now->last_error.sqlstate != 0;

	/* Each change is told once, not at every retry. */
	if (now->state == before->state &&
		(now->state == SERVER_IS_RUNNING || !has_error ||
		 now->last_error.sqlstate == before->last_error.sqlstate))
		return;
	if (now->state == SERVER_IS_CONNECTING && !has_error)
		return;
	ereport(LOG,
			(errmsg("pulsar server \"%s\" is %s", NameStr(link->server.name),
					server_state_name(now->state)),
			 has_error ? errdetail("%s", now->last_error.message) : 0,
			 has_error && now->last_error.hint[0]
				 ? errhint("%s", now->last_error.hint)
				 : 0));
}

static void
publish_report(Link *link)
{
	ServerReport *report = &link->report;
	const ServerReport *published = &link->slot->report;
	const Failure *failure = receiving_failure(link);

	report->state = SERVER_IS_CONNECTING;
	report->last_error = link->problem;
	if (link->courier != NULL)
		courier_report(link->courier, report);
	if (server_intended_state(&link->server) != SERVER_IS_RUNNING)
	{
		report->state = server_intended_state(&link->server);
		report->last_error.sqlstate = 0;
	}
	if (report->last_error.sqlstate == 0 && failure != NULL)
		report->last_error = *failure;

	if (server_reports_equal(report, published))
		return;
	log_change(link, published);
	waiters_need_answers |=
		report->state != published->state ||
		report->last_error.sqlstate != published->last_error.sqlstate;
	server_slot_publish(link->slot, report);
}

void
link_advance(Link *link, bool shutting_down)
{
	bool may_run = server_intended_state(&link->server) == SERVER_IS_RUNNING &&
				   link->problem.sqlstate == 0;

	if (link->courier != NULL)
		courier_advance(link->courier, may_run && !shutting_down);

	if (!may_run)
		rest(link);
	else if (link_may_consume(link))
		advance_subscriptions(link);
	else
		start_subscriptions_over(link, link->report.state == SERVER_IS_WAITING);

	if (link->slot != NULL && !shutting_down)
		publish_report(link);
}

const Failure *
link_failure(const Link *link)
{
	static Failure closed;

	if (server_is_closed(&link->server, &closed))
		return &closed;
	return link->problem.sqlstate != 0 ? &link->problem : NULL;
}

const Failure *
link_subscription_failure(const Link *link, const Subscription *subscription)
{
	const Subscription *predecessor = predecessor_of(link, subscription);

	if (!link_may_consume(link))
		return link->report.last_error.sqlstate != 0 ? &link->report.last_error
													 : NULL;
	return subscription_failure(
		subscription->client == NULL && predecessor != NULL ? predecessor
															: subscription);
}
