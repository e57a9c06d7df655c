/*-------------------------------------------------------------------------
 *
 * topic_order.c
 *	  Keeping each topic's journal rows in order, while other topics go ahead.
 *
 * A row that names a partition counts as using that partition's topic.  A
 * topic is in use by at most one commit group.  A row has to wait if one of
 * its topics is in use, or has an earlier row that waits; or if it is blocked
 * itself.  It then holds all its topics, so that the rows after it wait too.
 * All other rows are delivered, so nothing waits longer than the promised
 * order requires.
 *
 * Millions of rows may wait, so we keep only the first and last order number
 * of each topic, and scans do not come back to them.  When the reason for
 * waiting may have ended, the topic is woken: the next scan goes back to its
 * first row.  As soon as the topic is held again, the scan skips the rest.
 *
 * Rows of one group are delivered together, so a group that may take long must
 * not have rows that could go without the others.  It is heavy if it exceeds
 * some topic's allowance (see pace.c), and mixed if no topic is common to all
 * its rows.  A row that would make it both is deferred: it is held for the
 * rest of the scan.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/send/topic_order.h"
#include "store/blocked.h"
#include "wire/address.h"

/* A throttled topic's group is full once it would take this long. */
#define THROTTLED_GROUP_S 2

/* A topic that is in use, is held, or has rows to be scanned again. */
typedef struct Topic
{
	char name[TOPIC_NAME_SIZE];
	List *partitions; /* that rows have named; the view compares names */
	bool is_stored;

	CommitGroup *user; /* or NULL */
	int n_rows;		   /* of those, how many use it */
	int64 weight;

	bool is_held;
	bool is_deferred;
	int64 first; /* the order numbers of its waiting rows; or 0 */
	int64 last;
	char *behind; /* the topic that the first waits for; or NULL */
	int n_ranges;
} Topic;

typedef struct Range
{
	int64 first;
	int64 last;	  /* unless the topic decides that */
	Topic *topic; /* or NULL */
} Range;

void
topic_order_init(TopicOrder *order, MemoryContext memory, BlockedSet *blocked,
				 Paces *paces)
{
	HASHCTL control = {
		.keysize = TOPIC_NAME_SIZE, .entrysize = sizeof(Topic), .hcxt = memory};

	*order = (TopicOrder){memory, blocked, paces};
	order->topics = hash_create("pg_pulsar topic order", 16, &control,
								HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
}

void
topic_order_free(TopicOrder *order)
{
	buffer_free(&order->ranges);
}

static Topic *
find_topic(const TopicOrder *order, const char *name)
{
	char topic[TOPIC_NAME_SIZE];

	topic_of_partition(name, topic);
	return hash_search(order->topics, topic, HASH_FIND, NULL);
}

static List *
append_in(MemoryContext memory, List *list, void *item)
{
	MemoryContext caller = MemoryContextSwitchTo(memory);

	list = lappend(list, item);
	MemoryContextSwitchTo(caller);
	return list;
}

static void
add_partition(TopicOrder *order, Topic *topic, const char *name)
{
	ListCell *cell;

	foreach(cell, topic->partitions)
		if (strcmp(lfirst(cell), name) == 0)
			return;
	topic->partitions = append_in(order->memory, topic->partitions,
								  MemoryContextStrdup(order->memory, name));
	order->blocked->has_changed |= topic->is_stored;
}

static Topic *
add_topic(TopicOrder *order, const char *name)
{
	char key[TOPIC_NAME_SIZE];
	bool found;
	Topic *topic;

	topic_of_partition(name, key);
	topic = hash_search(order->topics, key, HASH_ENTER, &found);
	if (!found)
		memset(&topic->partitions, 0,
			   sizeof(Topic) - offsetof(Topic, partitions));
	if (strcmp(name, key) != 0)
		add_partition(order, topic, name);
	return topic;
}

/* ---- Why rows wait ---- */

static bool
find_reason(const TopicOrder *order, const Topic *topic,
			BlockedTopicRow *reason)
{
	reason->since = topic->first;
	if (topic->user != NULL && topic->user->delay.sqlstate != 0 &&
		!topic->user->is_uncommitted)
	{
		int64 used_from = commit_group_first_row(topic->user)->order_number;

		if (topic->first == 0 || used_from < topic->first)
			reason->since = used_from;
	}

	/* Each step leads to an earlier row, or to a group. */
	for (int64 below = PG_INT64_MAX; topic != NULL && reason->since != 0;)
	{
		const BlockedXact *xact = blocked_find(order->blocked, topic->first);

		if (xact != NULL && xact->is_explained)
		{
			reason->culprit = xact->row.id;
			reason->failure = &xact->failure;
			reason->is_blocked = xact->is_reported;
			return true;
		}
		if (topic->user != NULL && topic->user->delay.sqlstate != 0)
		{
			reason->culprit = commit_group_first_row(topic->user)->id;
			reason->failure = &topic->user->delay;
			reason->is_blocked = false;
			return true;
		}
		if (topic->behind == NULL || topic->first >= below)
			break;
		below = topic->first;
		topic = find_topic(order, topic->behind);
	}
	return false;
}

static void
note_change(TopicOrder *order, const Topic *topic)
{
	BlockedTopicRow reason;

	if (topic->is_stored || find_reason(order, topic, &reason))
		order->blocked->has_changed = true;
}

static void
store_topic(const Server *server, const Topic *topic, BlockedTopicRow *reason)
{
	ListCell *cell;

	reason->topic = topic->name;
	blocked_topics_add(&server->id, reason);
	foreach(cell, topic->partitions)
	{
		reason->topic = lfirst(cell);
		blocked_topics_add(&server->id, reason);
	}
}

void
topic_order_store(TopicOrder *order, const Server *server)
{
	HASH_SEQ_STATUS scan;
	Topic *topic;

	blocked_topics_clear(&server->id);
	hash_seq_init(&scan, order->topics);
	while ((topic = hash_seq_search(&scan)) != NULL)
	{
		BlockedTopicRow reason;

		/* The view of release 0.1.0 takes every row for a blocked topic. */
		topic->is_stored = find_reason(order, topic, &reason) &&
						   (reason.is_blocked || server->is_updated);
		if (topic->is_stored)
			store_topic(server, topic, &reason);
	}
}

/* ---- Holding and waking ---- */

static void
set_first(TopicOrder *order, Topic *topic, int64 first, const Topic *behind)
{
	const char *name = behind && behind != topic ? behind->name : "";

	if (topic->first == first &&
		strcmp(topic->behind ? topic->behind : "", name) == 0)
		return;
	if (topic->behind != NULL)
		pfree(topic->behind);
	topic->first = first;
	topic->behind = name[0] ? MemoryContextStrdup(order->memory, name) : NULL;
	note_change(order, topic);
}

static void
remove_if_unneeded(TopicOrder *order, Topic *topic)
{
	if (topic->is_held || topic->n_ranges > 0)
		return;
	set_first(order, topic, 0, NULL);
	topic->last = 0;
	if (topic->user != NULL || topic->is_deferred)
		return;
	order->blocked->has_changed |= topic->is_stored;
	list_free_deep(topic->partitions);
	(void) hash_search(order->topics, topic->name, HASH_REMOVE, NULL);
}

static void
hold(TopicOrder *order, const JournalRow *row, const Topic *behind)
{
	ListCell *cell;

	foreach(cell, row->topics)
	{
		Topic *topic = add_topic(order, lfirst(cell));

		if (!topic->is_held || row->order_number <= topic->first)
			set_first(order, topic, row->order_number, behind);
		topic->is_held = true;
		topic->last = Max(topic->last, row->order_number);
	}
}

void
topic_order_hold(TopicOrder *order, const JournalRow *row)
{
	hold(order, row, NULL);
}

void
topic_order_defer(TopicOrder *order, const JournalRow *row)
{
	Topic *topic;

	hold(order, row, NULL);
	if (row->topics == NIL ||
		(topic = find_topic(order, linitial(row->topics)))->is_deferred)
		return;
	topic->is_deferred = true;
	order->deferred = append_in(order->memory, order->deferred, topic);
}

static bool
is_held_before(const Topic *topic, const JournalRow *row)
{
	return topic->is_held && topic->first < row->order_number;
}

bool
topic_order_has_earlier(const TopicOrder *order, const JournalRow *row)
{
	ListCell *cell;

	foreach(cell, row->topics)
	{
		const Topic *topic = find_topic(order, lfirst(cell));

		if (topic != NULL && is_held_before(topic, row))
			return true;
	}
	return false;
}

static const Topic *
topic_in_use(const TopicOrder *order, const JournalRow *row,
			 const CommitGroup *ignored)
{
	ListCell *cell;

	foreach(cell, row->topics)
	{
		const Topic *topic = find_topic(order, lfirst(cell));

		if (topic != NULL && topic->user != NULL && topic->user != ignored)
			return topic;
	}
	return NULL;
}

bool
topic_order_is_in_use(const TopicOrder *order, const JournalRow *row,
					  const CommitGroup *ignored)
{
	return topic_in_use(order, row, ignored) != NULL;
}

bool
topic_order_row_must_wait(TopicOrder *order, const JournalRow *row,
						  const CommitGroup *group)
{
	const Topic *behind = NULL;
	ListCell *cell;

	foreach(cell, row->topics)
	{
		const Topic *topic = find_topic(order, lfirst(cell));

		if (topic != NULL && is_held_before(topic, row) &&
			(behind == NULL || topic->first < behind->first))
			behind = topic;
	}
	if (behind == NULL)
		behind = topic_in_use(order, row, group);
	if (behind != NULL)
		hold(order, row, behind);
	return behind != NULL;
}

static size_t
count_ranges(const TopicOrder *order)
{
	return order->ranges.len / sizeof(Range);
}

static void
add_range(TopicOrder *order, Range range)
{
	size_t n = count_ranges(order);
	Range *ranges;

	(void) buffer_extend(&order->ranges, sizeof(Range));
	ranges = (Range *) order->ranges.data;
	for (; n > 0 && ranges[n - 1].first < range.first; n--)
		ranges[n] = ranges[n - 1];
	ranges[n] = range;
}

void
topic_order_rescan(TopicOrder *order, int64 first, int64 last)
{
	add_range(order, (Range){first, last, NULL});
}

static void
wake(TopicOrder *order, Topic *topic)
{
	if (!topic->is_held)
		return;
	topic->is_held = false;
	topic->n_ranges++;
	add_range(order, (Range){topic->first, 0, topic});
}

void
topic_order_wake(TopicOrder *order, const JournalRow *row)
{
	ListCell *cell;

	foreach(cell, row->topics)
	{
		Topic *topic = find_topic(order, lfirst(cell));

		if (topic != NULL)
			wake(order, topic);
	}
}

void
topic_order_wake_deferred(TopicOrder *order)
{
	ListCell *cell;

	foreach(cell, order->deferred)
	{
		Topic *topic = lfirst(cell);

		topic->is_deferred = false;
		wake(order, topic);
		remove_if_unneeded(order, topic);
	}
	list_free(order->deferred);
	order->deferred = NIL;
}

void
topic_order_wake_all(TopicOrder *order)
{
	HASH_SEQ_STATUS scan;
	Topic *topic;

	hash_seq_init(&scan, order->topics);
	while ((topic = hash_seq_search(&scan)) != NULL)
		wake(order, topic);
}

static int64
last_of(const Range *range)
{
	if (range->topic == NULL)
		return range->last;
	return range->topic->is_held ? range->topic->first - 1 : range->topic->last;
}

int64
topic_order_advance(TopicOrder *order, int64 position)
{
	while (count_ranges(order) > 0)
	{
		Range lowest = ((Range *) order->ranges.data)[count_ranges(order) - 1];
		int64 next = Max(lowest.first, position);

		if (next <= last_of(&lowest))
			return next;
		order->ranges.len -= sizeof(Range);
		if (lowest.topic != NULL)
		{
			lowest.topic->n_ranges--;
			remove_if_unneeded(order, lowest.topic);
		}
	}
	return PG_INT64_MAX;
}

void
topic_order_end_scan(TopicOrder *order, int64 position)
{
	Range *ranges = (Range *) order->ranges.data;

	(void) topic_order_advance(order, position);
	for (size_t n = count_ranges(order);
		 n > 0 && ranges[n - 1].first < position; n--)
		ranges[n - 1].first = position;
}

bool
topic_order_is_empty(const TopicOrder *order)
{
	return hash_get_num_entries(order->topics) == 0;
}

/* ---- Groups ---- */

/* A row does not say how much of it goes to which topic. */
static int64
weight_per_topic(const JournalRow *row)
{
	return pace_weight(row->n_messages, row->n_bytes) /
		   list_length(row->topics);
}

bool
topic_order_row_fits(const TopicOrder *order, const JournalRow *row,
					 const CommitGroup *group, bool may_be_heavy)
{
	bool is_mixed = group->rows != NIL;
	bool is_heavy = group->is_heavy;
	ListCell *cell;

	foreach(cell, row->topics)
	{
		const Topic *topic = find_topic(order, lfirst(cell));
		bool is_used = topic != NULL && topic->user == group;

		is_mixed &= !is_used || topic->n_rows < list_length(group->rows);
		is_heavy |= (is_used ? topic->weight : 0) + weight_per_topic(row) >
					pace_of(order->paces, lfirst(cell)).allowance;
	}
	return !is_heavy || (may_be_heavy && !is_mixed);
}

bool
topic_order_row_may_join(const TopicOrder *order, const JournalRow *row,
						 const CommitGroup *group)
{
	ListCell *cell;

	foreach(cell, row->topics)
	{
		const Topic *topic = find_topic(order, lfirst(cell));

		if (topic == NULL || topic->user != group)
			return false;
	}
	return row->topics != NIL && topic_order_row_fits(order, row, group, false);
}

void
topic_order_use(TopicOrder *order, const JournalRow *row, CommitGroup *group)
{
	ListCell *cell;

	foreach(cell, row->topics)
	{
		Topic *topic = add_topic(order, lfirst(cell));
		Pace pace = pace_of(order->paces, topic->name);

		Assert(topic->user == NULL || topic->user == group); /* I12 */
		if (topic->user == NULL)
		{
			topic->user = group;
			topic->n_rows = topic->weight = 0;
			group->topics = append_in(group->memory, group->topics, topic);
		}

		/* A row may name the topic twice, through its partitions. */
		topic->n_rows = Min(topic->n_rows + 1, list_length(group->rows));
		topic->weight += weight_per_topic(row);
		group->is_heavy |= topic->weight > pace.allowance;
		if (pace.rate != 0)
		{
			group->rate = group->rate ? Min(group->rate, pace.rate) : pace.rate;
			group->is_full |= topic->weight >= THROTTLED_GROUP_S * pace.rate;
		}

		/* One that is blocked goes on holding its topics during a retry. */
		if (topic->is_held && topic->first == row->order_number &&
			blocked_find(order->blocked, row->order_number) == NULL)
		{
			wake(order, topic);
			set_first(order, topic, row->order_number, NULL);
		}
	}
}

void
topic_order_release(TopicOrder *order, CommitGroup *group, bool is_delivered)
{
	ListCell *cell;

	foreach(cell, group->topics)
	{
		Topic *topic = lfirst(cell);

		if (is_delivered)
			pace_note_delivered(order->paces, topic->name, topic->weight,
								group->taken_at);
		order->blocked->has_changed |=
			topic->is_stored && group->delay.sqlstate != 0;
		topic->user = NULL;
		wake(order, topic);
		remove_if_unneeded(order, topic);
	}
	group->topics = NIL;
}
