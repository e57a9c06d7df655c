/*-------------------------------------------------------------------------
 *
 * discovery.c
 *	  Finding the partitions that a pattern matches.
 *
 * 1. Every few seconds the pattern's namespaces are listed.  A listing names
 *    partitions, so a topic that grows is one more case of a new name.  It
 *takes the place of the partition count, and uses its state and its timer.
 * 2. Each match gets a consumer, which never creates its topic.  The matches of
 *    a subscription's first listing are "initial", and start where it says. All
 *    others are read from their start.  That there has been a first listing is
 *    stored as has_started, by subscribe() if that waits, or else in step 3.
 * 3. Once the subscription is committed, a new match is stored with the next
 *    number; see store/matches.c.  Its consumer gets permits only when that is
 *    flushed and replicated, since a message's id must not change in a crash.
 * 4. A match whose topic is deleted, or no longer allowed, loses its consumer
 *    and its queued entries.  It keeps its number, for if it comes back.
 * 5. The claims of one that has not been listed for pulsar.inbox_retention are
 *    pruned.  If it has not really been deleted, the floor tells.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "utils/memutils.h"

#include "convert.h"
#include "relay/loop/broker_errors.h"
#include "relay/loop/loop.h"
#include "relay/loop/wal_wait.h"
#include "relay/receive/discovery.h"
#include "relay/receive/inbox_pruning.h"
#include "settings.h"
#include "store/matches.h"
#include "store/patterns.h"
#include "store/tables.h"

#define MAX_MATCHES 10000

/* A millisecond is added for each name that was listed. */
#define LISTING_INTERVAL_MS 2000
#define LONGEST_RETRY_MS 2000

#define PRUNED_PER_LISTING 20

typedef struct KnownMatch
{
	const char *name;
	Match row; /* as it is stored; until then its number is NO_MATCH */
	PartitionConsumer *partition; /* NULL unless it is being read */
	uint64 last_listing;		  /* that named it */
	TimestampTz missing_since;	  /* or 0 */
	bool is_pruned;
} KnownMatch;

/* ---- The matches in memory ---- */

static uint32
hash_name(const void *key, Size size)
{
	const char *name = *(const char *const *) key;

	return hash_bytes((const unsigned char *) name, strlen(name));
}

static int
compare_names(const void *a, const void *b, Size size)
{
	return strcmp(*(const char *const *) a, *(const char *const *) b);
}

static KnownMatch *
find_match(Subscription *subscription, const char *name)
{
	return hash_search(subscription->discovery.by_name, &name, HASH_FIND, NULL);
}

static KnownMatch *
find_or_add_match(Subscription *subscription, const char *name)
{
	KnownMatch *match = find_match(subscription, name);

	if (match != NULL)
		return match;
	name = MemoryContextStrdup(subscription->memory, name);
	match =
		hash_search(subscription->discovery.by_name, &name, HASH_ENTER, NULL);
	*match = (KnownMatch){name, {.name = name}};
	return match;
}

static void
set_number(Subscription *subscription, KnownMatch *match, int32 number)
{
	Match *by_number =
		hash_search(subscription->queue.matches, &number, HASH_ENTER, NULL);

	match->row.number = number;
	*by_number = match->row;
	subscription->discovery.last_number =
		Max(subscription->discovery.last_number, number);
}

static int
compare_numbers(const ListCell *a, const ListCell *b)
{
	int32 first = ((PartitionConsumer *) lfirst(a))->number;
	int32 second = ((PartitionConsumer *) lfirst(b))->number;

	return (first > second) - (first < second);
}

/* Let the partitions have the numbers that are stored. */
static void
number_partitions(Subscription *subscription)
{
	ListCell *cell;

	foreach(cell, subscription->partitions)
	{
		PartitionConsumer *partition = lfirst(cell);
		int32 number =
			partition->number == UNNUMBERED
				? find_match(subscription, partition->name)->row.number
				: NO_MATCH;

		if (number != NO_MATCH)
			partition->number = number;
	}
	list_sort(subscription->partitions, compare_numbers);
}

static void
begin_reading(Subscription *subscription, KnownMatch *match)
{
	match->partition = subscription_add_partition(subscription, UNNUMBERED);
	match->partition->is_added_later = !match->row.is_initial;

	/* The initial ones that subscribe() has waited for may not be stored yet.
	 */
	match->partition->may_be_initial =
		!subscription->was_counted &&
		subscription->discovery.last_number < FIRST_MATCH;
	strlcpy(match->partition->name, match->name, PARTITION_NAME_SIZE);
}

static void
stop_reading(Subscription *subscription, KnownMatch *match)
{
	PartitionConsumer *partition = match->partition;

	partition_consumer_close(partition, &subscription->queue);
	receiver_queue_remove_below(&subscription->queue, partition->number,
								(Position){PG_UINT64_MAX, 0});
	subscription->partitions =
		list_delete_ptr(subscription->partitions, partition);
	pfree(partition);
	match->partition = NULL;
	match->row.is_initial = false;
}

static void
notice_deletions(Subscription *subscription)
{
	List *deleted = NIL;
	ListCell *cell;

	foreach(cell, subscription->partitions)
	{
		const PartitionConsumer *partition = lfirst(cell);

		if (partition->failure.sqlstate ==
			ERRCODE_FROM_BROKER(SERVER_TOPIC_NOT_FOUND))
			deleted =
				lappend(deleted, find_match(subscription, partition->name));
	}
	foreach(cell, deleted)
		stop_reading(subscription, lfirst(cell));
	subscription->discovery.must_store |= deleted != NIL;
}

/* ---- The matches in the table ---- */

static void
load_matches(Subscription *subscription)
{
	HASHCTL control = {.keysize = sizeof(int32),
					   .entrysize = sizeof(Match),
					   .hcxt = subscription->memory};
	ListCell *cell;

	subscription->queue.matches =
		hash_create("pg_pulsar matches by number", 16, &control,
					HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	subscription->discovery.last_number = FIRST_MATCH - 1;
	foreach(cell, matches_list(&subscription->def.id))
	{
		const Match *row = lfirst(cell);
		KnownMatch *match = find_or_add_match(subscription, row->name);

		match->row.is_initial = row->is_initial;
		match->row.is_read = row->is_read;
		set_number(subscription, match, row->number);
	}
	number_partitions(subscription);
}

static void
store_matches(Subscription *subscription)
{
	Discovery *discovery = &subscription->discovery;
	SubscriptionDef current;
	HASH_SEQ_STATUS scan;
	KnownMatch *match;

	if (!subscription_try_lock(subscription, &current))
		return;

	hash_seq_init(&scan, discovery->by_name);
	while ((match = hash_seq_search(&scan)) != NULL)
	{
		if (match->row.is_read == (match->partition != NULL))
			continue;
		match->row.is_read = match->partition != NULL;
		if (match->row.number == NO_MATCH)
			set_number(subscription, match, discovery->last_number + 1);
		match_write(&current.id, &match->row);
	}
	if (!current.has_started)
	{
		current.has_started = true;
		subscription_write(&current);
	}
	ForceSyncCommit();
	loop_commit_xact();

	subscription->def.has_started = true;
	discovery->must_store = false;
	discovery->stored_lsn = wal_flushed_lsn();
}

/* ---- Which names count ---- */

/* Those of all this database's servers, which may share a broker. */
static List *
list_witness_topics(const Server *own)
{
	List *topics = list_make1(pstrdup(own->options.witness_topic));
	Server *server = palloc(sizeof(Server));
	Failure ignored;
	ListCell *cell;

	foreach(cell, tables_exist() ? server_list_oids() : NIL)
		if (server_read(lfirst_oid(cell), server, &ignored))
			topics = lappend(topics, pstrdup(server->options.witness_topic));
	return topics;
}

static bool
is_internal(const char *name, List *witness_topics)
{
	char topic[TOPIC_NAME_SIZE];
	const char *local_name;

	topic_of_partition(name, topic);
	local_name = strrchr(topic, '/') + 1;

	/* Not every broker leaves its own topics out of a listing. */
	return strcmp(local_name, "__change_events") == 0 ||
		   strstr(local_name, "__transaction_") != NULL ||
		   strncmp(local_name, WITNESS_TOPIC_PREFIX,
				   strlen(WITNESS_TOPIC_PREFIX)) == 0 ||
		   string_index(witness_topics, topic) >= 0 ||
		   string_index(witness_topics, name) >= 0;
}

static bool
is_matched(const Subscription *subscription, const char *name)
{
	char normalized[TOPIC_NAME_SIZE];

	return normalize_topic(name, "", normalized) == NULL &&
		   strcmp(name, normalized) == 0 &&
		   patterns_match(subscription->def.topic, name);
}

/* What has once been read is unsubscribed, even if it is no longer allowed. */
static bool
is_wanted(const Subscription *subscription, const char *name, bool is_stored,
		  List *witness_topics)
{
	return is_matched(subscription, name) &&
		   !is_internal(name, witness_topics) &&
		   (options_allow_topic(&subscription->set->server->options, name) ||
			(is_stored && subscription->def.unsubscribe));
}

/* ---- Listing ---- */

static void on_listed(void *arg, const Reply *reply, char *const *names,
					  size_t n_names);

/* Whether one of the patterns before "end" is in this namespace. */
static bool
was_listed(const char *list, const char *end, const char *name_space)
{
	char pattern[TOPIC_NAME_SIZE];
	char other[TOPIC_NAME_SIZE];

	while (list != end)
	{
		patterns_next(&list, pattern);
		pattern_namespace(pattern, other);
		if (strcmp(name_space, other) == 0)
			return true;
	}
	return false;
}

/* Safe inside callbacks.  Returns false if no namespace is left. */
static bool
list_next_namespace(Subscription *subscription)
{
	const char **next = &subscription->discovery.next_pattern;
	char pattern[TOPIC_NAME_SIZE];
	char name_space[TOPIC_NAME_SIZE];

	while (*next != NULL)
	{
		const char *current = *next;

		patterns_next(next, pattern);
		pattern_namespace(pattern, name_space);
		if (was_listed(subscription->def.topic, current, name_space))
			continue;
		client_list_topics(subscription->client, name_space, on_listed,
						   &subscription->count);
		return true;
	}
	return false;
}

static void
on_listed(void *arg, const Reply *reply, char *const *names, size_t n_names)
{
	PartitionCount *count = arg;
	Subscription *subscription = count->arg;

	for (size_t i = 0; i < n_names; i++)
		buffer_put(&subscription->discovery.listed, names[i],
				   strlen(names[i]) + 1);
	if (reply->kind == REPLY_OK && list_next_namespace(subscription))
		return;

	count->is_pending = false;
	count->failure.sqlstate = 0;
	if (reply->kind != REPLY_OK)
	{
		failure_from_reply(&count->failure, reply);
		failure_set_detail(&count->failure,
						   "The topics of pattern \"%s\" cannot be listed.",
						   subscription->def.topic);
	}
	subscription->has_new_count = true;
	activity_wake(&subscription->queue.activity);
}

static void
begin_listing(Subscription *subscription)
{
	buffer_free(&subscription->discovery.listed);
	subscription->discovery.next_pattern = subscription->def.topic;
	subscription->count.arg = subscription;
	subscription->count.is_pending = list_next_namespace(subscription);
}

/* Returns how many names the listing has. */
static int
note_listed_names(Subscription *subscription, List *witness_topics)
{
	Discovery *discovery = &subscription->discovery;
	int n_names = 0;

	discovery->n_listings++;
	for (size_t offset = 0; offset < discovery->listed.len; n_names++)
	{
		const char *name = (const char *) discovery->listed.data + offset;
		KnownMatch *match = find_match(subscription, name);

		offset += strlen(name) + 1;
		if (match == NULL &&
			is_wanted(subscription, name, false, witness_topics))
		{
			match = find_or_add_match(subscription, name);
			match->row.is_initial =
				!subscription->def.has_started && !subscription->was_counted;
		}
		if (match == NULL)
			continue;
		match->last_listing = discovery->n_listings;
		match->missing_since = 0;
		match->is_pruned = false;
	}
	buffer_free(&discovery->listed);
	return n_names;
}

static void
report_too_many(Subscription *subscription)
{
	Failure *failure = &subscription->count.failure;

	failure_set(
		failure, ERRCODE_PROGRAM_LIMIT_EXCEEDED,
		"the pattern of subscription \"%s\" matches more than %d partitions",
		subscription->def.name, MAX_MATCHES);
	failure_set_hint(failure, "Divide them among several subscriptions.");
}

/* A listing may be out of date, so an open consumer outweighs it. */
static void
update_reading(Subscription *subscription, KnownMatch *match,
			   List *witness_topics)
{
	bool exists = match->last_listing == subscription->discovery.n_listings ||
				  (match->partition != NULL && match->partition->is_open);

	if (!exists || !is_wanted(subscription, match->name,
							  match->row.number != NO_MATCH, witness_topics))
	{
		if (match->partition != NULL)
			stop_reading(subscription, match);
	}
	else if (match->partition == NULL &&
			 list_length(subscription->partitions) >= MAX_MATCHES)
		report_too_many(subscription);
	else if (match->partition == NULL)
		begin_reading(subscription, match);

	if (!exists && match->missing_since == 0)
		match->missing_since = loop_time;
	subscription->discovery.must_store |=
		match->row.is_read != (match->partition != NULL);
}

/* One that the pattern has ceased to match may not have been asked for. */
static bool
is_due_for_pruning(const Subscription *subscription, const KnownMatch *match)
{
	return match->missing_since != 0 && !match->is_pruned &&
		   match->row.number != NO_MATCH &&
		   loop_time >
			   match->missing_since + SECS_TO_USECS(pulsar_inbox_retention_s) &&
		   is_matched(subscription, match->name);
}

static void
prune_claims(Subscription *subscription, List *matches)
{
	SubscriptionDef current;
	ListCell *cell;

	if (matches == NIL || subscription->declared_by.number != 0 ||
		!subscription_try_lock(subscription, &current))
		return;
	foreach(cell, matches)
	{
		KnownMatch *match = lfirst(cell);

		match->is_pruned = inbox_pruning_clear(subscription, match->row.number);
	}
	loop_commit_xact();
}

static void
apply_listing(Subscription *subscription)
{
	Discovery *discovery = &subscription->discovery;
	List *witness_topics = list_witness_topics(subscription->set->server);
	int n_names = note_listed_names(subscription, witness_topics);
	List *to_prune = NIL;
	HASH_SEQ_STATUS scan;
	KnownMatch *match;

	hash_seq_init(&scan, discovery->by_name);
	while ((match = hash_seq_search(&scan)) != NULL)
	{
		update_reading(subscription, match, witness_topics);
		if (list_length(to_prune) < PRUNED_PER_LISTING &&
			is_due_for_pruning(subscription, match))
			to_prune = lappend(to_prune, match);
	}
	if (discovery->stored_lsn == InvalidXLogRecPtr)
		number_partitions(subscription);
	prune_claims(subscription, to_prune);

	discovery->must_store |= !subscription->def.has_started;
	subscription->was_counted = true;
	subscription->count_delay_ms = 0;
	subscription->count_at = loop_wake_in_ms(
		Min(LISTING_INTERVAL_MS + n_names, partition_count_interval_ms()));
}

static void
advance_listing(Subscription *subscription)
{
	if (subscription->has_new_count &&
		subscription->count.failure.sqlstate != 0)
		subscription->count_at =
			loop_back_off(&subscription->count_delay_ms, LONGEST_RETRY_MS);
	else if (subscription->has_new_count && loop_begin_xact())
		apply_listing(subscription);
	else if (subscription->has_new_count)
		return;
	subscription->has_new_count = false;

	if (!subscription->count.is_pending && loop_is_due(subscription->count_at))
		begin_listing(subscription);
}

bool
discovery_advance(Subscription *subscription)
{
	Discovery *discovery = &subscription->discovery;
	bool is_committed = subscription->declared_by.number == 0;

	if (discovery->by_name == NULL)
		discovery->by_name = hash_create(
			"pg_pulsar matches by name", 16,
			&(HASHCTL){.keysize = sizeof(char *),
					   .entrysize = sizeof(KnownMatch),
					   .hash = hash_name,
					   .match = compare_names,
					   .hcxt = subscription->memory},
			HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
	if (is_committed && subscription->queue.matches == NULL)
	{
		if (!loop_begin_xact() || !tables_are_updated())
			return false;
		load_matches(subscription);
	}

	notice_deletions(subscription);
	advance_listing(subscription);
	if (discovery->must_store && is_committed && subscription->was_counted &&
		!subscription_is_dropped(&subscription->def))
		store_matches(subscription);
	if (discovery->stored_lsn != InvalidXLogRecPtr &&
		wal_is_replicated(discovery->stored_lsn))
	{
		discovery->stored_lsn = InvalidXLogRecPtr;
		number_partitions(subscription);
	}
	return true;
}

bool
discovery_has_work(const Subscription *subscription)
{
	return subscription->def.is_pattern &&
		   (subscription->queue.matches == NULL ||
			subscription->discovery.must_store ||
			subscription->discovery.stored_lsn != InvalidXLogRecPtr);
}
