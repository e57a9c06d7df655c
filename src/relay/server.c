/*-------------------------------------------------------------------------
 *
 * server.c
 *	  All that a relay keeps for one server.
 *
 * Subscriptions run only while the relay is active; see witness/fencing.c.  A
 * standby that was promoted too early, or an old primary that came back, would
 * otherwise take messages that are meant for the other database.  After a
 * pause, the messages that are still queued are not given out before then
 * either.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "ipc/relays.h"
#include "ipc/reports.h"
#include "relay/driver/driver.h"
#include "relay/loop/loop.h"
#include "relay/receive/acks.h"
#include "relay/receive/subscription_loop.h"
#include "relay/scan/jobs.h"
#include "relay/server.h"

/* A broker that is asked to open thousands at once answers none in time. */
#define MAX_STARTING_SUBSCRIPTIONS 32

RelayServer *
relay_server_create(const Server *server)
{
	RelayServer *relay_server =
		MemoryContextAllocZero(TopMemoryContext, sizeof(RelayServer));

	relay_server->server = *server;
	subscription_set_init(&relay_server->subscriptions);
	relay_server->subscriptions.server = &relay_server->server;
	backlog_surveys_init(&relay_server->surveys, &relay_server->subscriptions);
	return relay_server;
}

static List *
busy_subscriptions(const RelayServer *relay_server)
{
	return subscriptions_busy(relay_server->subscriptions.all);
}

/*
 * Replace subscriptions with fresh ones, so that their receiver queues and
 * reservations are lost as in a restart.  One that has been disconnected by a
 * pause keeps them, unless "also_paused".
 */
static void
start_subscriptions_over(RelayServer *relay_server, bool also_paused)
{
	ListCell *cell;

	foreach(cell, list_copy(relay_server->subscriptions.all))
	{
		Subscription *old = lfirst(cell);
		bool is_running = old->client != NULL;
		bool is_paused = !is_running && old->partitions != NIL;
		SessionXact declared_by = old->declared_by;
		ReceiveCounts counts = old->queue.counts;
		Subscription *fresh;
		SubscriptionDef def;

		if (!is_running && !(is_paused && also_paused))
			continue;
		def = old->def;
		subscription_destroy(old);
		fresh = subscription_create(&relay_server->subscriptions, &def);
		fresh->declared_by = declared_by;
		fresh->queue.counts = counts;
	}
}

static void
drop_client(RelayServer *relay_server)
{
	ListCell *cell;

	backlog_surveys_cancel(&relay_server->surveys);
	if (relay_server->client == NULL)
		return;
	foreach(cell, relay_server->subscriptions.all)
		subscription_disconnect(lfirst(cell));
	registry_disconnect(&relay_server->registry);
	scan_jobs_disconnect(relay_server->client);
	client_destroy(relay_server->client);
	relay_server->client = NULL;
	relay_server->client_number = 0;
}

Client *
relay_server_client(RelayServer *relay_server)
{
	static uint64 n_clients;

	if (relay_server->client == NULL)
	{
		relay_server->client =
			loop_create_client(&relay_server->server.options);
		relay_server->client_number = ++n_clients;
	}
	return relay_server->client;
}

static void
drop_journal_loop(RelayServer *relay_server)
{
	if (relay_server->journal_loop != NULL)
		journal_loop_destroy(relay_server->journal_loop);
	relay_server->journal_loop = NULL;
}

void
relay_server_destroy(RelayServer *relay_server)
{
	drop_journal_loop(relay_server);
	drop_client(relay_server);
	backlog_surveys_destroy(&relay_server->surveys);
	subscription_set_destroy(&relay_server->subscriptions);
	registry_destroy(&relay_server->registry);
	if (relay_server->slot != NULL)
		server_slot_free(relay_server->slot);
	pfree(relay_server);
}

static void
refresh_subscriptions(RelayServer *relay_server)
{
	List *defs = subscription_list(&relay_server->server.id);
	ListCell *cell;

	foreach(cell, list_copy(relay_server->subscriptions.all))
	{
		Subscription *subscription = lfirst(cell);
		SubscriptionDef def;

		if (session_xact_is_running(subscription->declared_by))
			continue;
		subscription->declared_by.number = 0;
		if (subscription_by_id(&subscription->def.id, &def))
			subscription_redefine(subscription, &def);
		else
			subscription_destroy(subscription);
	}

	foreach(cell, defs)
	{
		SubscriptionDef *def = lfirst(cell);

		if ((!subscription_is_dropped(def) || def->unsubscribe) &&
			subscription_find(relay_server->subscriptions.all, &def->id) ==
				NULL)
			(void) subscription_create(&relay_server->subscriptions, def);
	}
}

void
relay_server_refresh(RelayServer *relay_server, const Server *server,
					 const Failure *problem)
{
	bool options_changed =
		!options_equal(&server->options, &relay_server->server.options);

	if (server->epoch != relay_server->server.epoch || problem->sqlstate != 0)
		drop_journal_loop(relay_server);
	if (server->epoch != relay_server->server.epoch || options_changed)
		start_subscriptions_over(relay_server, true);
	if (options_changed)
		drop_client(relay_server);
	if (options_changed && relay_server->journal_loop != NULL)
		journal_loop_reconnect(relay_server->journal_loop);

	relay_server->server = *server;
	relay_server->problem = *problem;
	relay_server->declared_by.number = 0;
	refresh_subscriptions(relay_server);

	if (relay_server->slot == NULL &&
		(relay_server->slot = server_slot_acquire(&server->id)) != NULL)
		relay_server->report = relay_server->slot->report;
	if (relay_server->slot == NULL)
	{
		failure_set(&relay_server->problem,
					ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
					"too many pulsar servers for \"%s\" to be served",
					NameStr(server->name));
		failure_set_hint(&relay_server->problem, "Raise pulsar.max_servers.");
		failure_report(WARNING, &relay_server->problem);
	}

	/* A copy's tables may not even be fully restored yet. */
	if (relay_server->journal_loop == NULL &&
		relay_server->problem.sqlstate == 0 && !server->is_copy)
		relay_server->journal_loop = journal_loop_create(
			&relay_server->server, &relay_server->subscriptions.all,
			relay_server->slot, &machine_delivery_method);
}

Subscription *
relay_server_declare(RelayServer *relay_server, const SubscriptionDef *def,
					 SessionXact xact)
{
	Subscription *subscription;
	ListCell *cell;

	/* The same transaction may have declared it under a savepoint before. */
	foreach(cell, busy_subscriptions(relay_server))
	{
		subscription = lfirst(cell);
		if (subscription->declared_by.number != 0 &&
			subscriptions_coincide(&subscription->def, def))
			subscription_destroy(subscription);
	}

	subscription = subscription_find(relay_server->subscriptions.all, &def->id);
	if (subscription == NULL)
		subscription = subscription_create(&relay_server->subscriptions, def);
	subscription_redefine(subscription, def);
	subscription->declared_by = xact;
	loop_run_again();
	return subscription;
}

bool
relay_server_needs_refresh(const RelayServer *relay_server)
{
	bool needed = relay_server->declared_by.number != 0 &&
				  !session_xact_is_running(relay_server->declared_by);
	ListCell *cell;

	foreach(cell, busy_subscriptions(relay_server))
	{
		SessionXact xact = ((Subscription *) lfirst(cell))->declared_by;

		needed |= xact.number != 0 && !session_xact_is_running(xact);
	}
	return needed;
}

void
relay_server_take_news(RelayServer *relay_server, uint32 news)
{
	ListCell *cell;

	if (relay_server->journal_loop != NULL)
		journal_loop_take_news(relay_server->journal_loop, news);

	/* A discarded transaction's claims stay, and must now be acknowledged. */
	if (!(news & NEWS_RETRY_OR_DISCARD))
		return;
	foreach(cell, relay_server->subscriptions.all)
	{
		Subscription *subscription = lfirst(cell);

		if (dlist_is_empty(&subscription->queue.in_order))
			continue;
		subscription->must_recheck_inbox = true;
		activity_wake(&subscription->queue.activity);
	}
}

void
relay_server_take_new_settings(RelayServer *relay_server)
{
	ListCell *cell;

	foreach(cell, relay_server->subscriptions.all)
		activity_wake(&((Subscription *) lfirst(cell))->queue.activity);
}

/* Ids begin with their time of creation, but a new one may have an old id. */
static bool
precedes(const SubscriptionDef *a, const SubscriptionDef *b)
{
	bool is_older = memcmp(&a->id, &b->id, UUID_LEN) < 0;

	if (!subscription_is_dropped(a))
		return is_older && subscriptions_coincide(a, b);
	return (is_older || (a->unsubscribe && !subscription_is_dropped(b))) &&
		   subscriptions_overlap(a, b);
}

/*
 * The dropped subscription, with the same topic and name on the broker, that
 * one which has not started has to wait for.
 */
static const Subscription *
predecessor_of(const RelayServer *relay_server,
			   const Subscription *subscription)
{
	ListCell *cell;

	if (subscription->client != NULL)
		return NULL;
	foreach(cell, relay_server->subscriptions.all)
	{
		const Subscription *other = lfirst(cell);

		if (precedes(&other->def, &subscription->def))
			return other;
	}
	return NULL;
}

static int
count_starting(List *subscriptions)
{
	int n_starting = 0;
	ListCell *cell;

	foreach(cell, subscriptions)
	{
		const Subscription *subscription = lfirst(cell);

		n_starting += subscription->client != NULL &&
					  !subscription->def.must_seek &&
					  !subscription_is_ready(subscription) &&
					  subscription_any_failure(subscription) == NULL;
	}
	return n_starting;
}

static void
advance_subscriptions(RelayServer *relay_server)
{
	int n_starting = count_starting(busy_subscriptions(relay_server));
	ListCell *cell;

	/*
	 * I7; a server that is not yet committed has no journal loop, and no rival.
	 */
	Assert(!relay_server->server.is_copy && !relay_server->server.superseded);
	activities_wake_due(&relay_server->subscriptions.activities);
	foreach(cell, busy_subscriptions(relay_server))
	{
		Subscription *subscription = lfirst(cell);
		bool goes_on;

		/* A session waits for one that it has declared. */
		if (subscription->client == NULL &&
			subscription->declared_by.number == 0 &&
			n_starting >= MAX_STARTING_SUBSCRIPTIONS)
			continue;
		if (predecessor_of(relay_server, subscription) != NULL)
			continue;
		n_starting += subscription->client == NULL;
		goes_on = subscription_advance(subscription,
									   relay_server_client(relay_server));
		relay_server->report.suppressed_redeliveries +=
			subscription->n_suppressed;
		subscription->n_suppressed = 0;
		if (goes_on)
			continue;

		subscription_destroy(subscription);
		loop_run_again();
	}
}

bool
relay_server_may_receive(const RelayServer *relay_server)
{
	return relay_server->journal_loop == NULL ||
		   relay_server->journal_loop->fencing.is_active;
}

bool
relay_server_is_only_paused(const RelayServer *relay_server)
{
	return server_is_only_paused(&relay_server->server) &&
		   relay_server->problem.sqlstate == 0;
}

static void
leave_broker(RelayServer *relay_server)
{
	ListCell *cell;

	if (!backlog_surveys_keep_client(&relay_server->surveys))
		drop_client(relay_server);

	/* It takes new definitions or settings to go on, which wake them all. */
	foreach(cell, busy_subscriptions(relay_server))
	{
		Subscription *subscription = lfirst(cell);

		/* This sends nothing, but empties a queue that a delivery waits for. */
		acks_flush(subscription);
		if (subscription->declared_by.number == 0 &&
			!subscription_has_acks_under_way(subscription))
			activity_idle_until(&subscription->queue.activity, DT_NOEND);
	}
}

static const Failure *
receiving_failure(const RelayServer *relay_server)
{
	ListCell *cell;

	foreach(cell, busy_subscriptions(relay_server))
	{
		const Subscription *subscription = lfirst(cell);
		const Failure *failure = subscription_any_failure(subscription);

		if (failure != NULL && !failure->transient)
			return failure;
		if (subscription->unreadable.sqlstate != 0)
			return &subscription->unreadable;
	}
	return NULL;
}

static void
log_change(const RelayServer *relay_server, const ServerReport *before)
{
	const ServerReport *now = &relay_server->report;
	bool has_error = now->last_error.sqlstate != 0;

	/* Log each change once, not at every retry. */
	if (now->state == before->state &&
		(now->state == SERVER_IS_RUNNING || !has_error ||
		 now->last_error.sqlstate == before->last_error.sqlstate))
		return;
	if (now->state == SERVER_IS_CONNECTING && !has_error)
		return;
	ereport(LOG, (errmsg("pulsar server \"%s\" is %s",
						 NameStr(relay_server->server.name),
						 server_state_name(now->state)),
				  has_error ? errdetail("%s", now->last_error.message) : 0,
				  has_error && now->last_error.hint[0]
					  ? errhint("%s", now->last_error.hint)
					  : 0));
}

static void
publish_report(RelayServer *relay_server)
{
	ServerReport *report = &relay_server->report;
	const ServerReport *published = &relay_server->slot->report;
	const Failure *failure = receiving_failure(relay_server);

	report->state = SERVER_IS_CONNECTING;
	report->last_error = relay_server->problem;
	if (relay_server->journal_loop != NULL)
		journal_loop_report(relay_server->journal_loop, report);
	if (server_intended_state(&relay_server->server) != SERVER_IS_RUNNING)
	{
		report->state = server_intended_state(&relay_server->server);
		report->last_error.sqlstate = 0;
	}
	if (report->last_error.sqlstate == 0 && failure != NULL)
		report->last_error = *failure;

	if (server_reports_equal(report, published))
		return;
	log_change(relay_server, published);
	waiters_need_answers |=
		report->state != published->state ||
		report->last_error.sqlstate != published->last_error.sqlstate;
	server_slot_publish(relay_server->slot, report);
}

void
relay_server_advance(RelayServer *relay_server, bool shutting_down)
{
	bool may_run =
		server_intended_state(&relay_server->server) == SERVER_IS_RUNNING &&
		relay_server->problem.sqlstate == 0;

	if (relay_server->journal_loop != NULL)
		journal_loop_advance(relay_server->journal_loop,
							 may_run && !shutting_down);

	backlog_surveys_set_paused(&relay_server->surveys,
							   relay_server_is_only_paused(relay_server));
	if (!may_run)
		leave_broker(relay_server);
	else if (relay_server_may_receive(relay_server))
		advance_subscriptions(relay_server);
	else
		start_subscriptions_over(relay_server, relay_server->report.state ==
												   SERVER_IS_WAITING);

	if (backlog_surveys_have_work(&relay_server->surveys))
		backlog_surveys_advance(&relay_server->surveys,
								relay_server_client(relay_server));
	if (may_run && registry_has_work(&relay_server->registry))
		registry_advance(&relay_server->registry,
						 relay_server_client(relay_server),
						 &relay_server->server.options.url);

	if (relay_server->slot != NULL && !shutting_down)
		publish_report(relay_server);
}

const Failure *
relay_server_failure(const RelayServer *relay_server)
{
	static Failure closed;

	if (server_is_closed(&relay_server->server, &closed))
		return &closed;
	return relay_server->problem.sqlstate != 0 ? &relay_server->problem : NULL;
}

const Failure *
relay_server_subscription_failure(const RelayServer *relay_server,
								  const Subscription *subscription)
{
	const Subscription *predecessor =
		predecessor_of(relay_server, subscription);

	if (!relay_server_may_receive(relay_server))
		return relay_server->report.last_error.sqlstate != 0
				   ? &relay_server->report.last_error
				   : NULL;
	return subscription_failure(predecessor != NULL ? predecessor
													: subscription);
}
