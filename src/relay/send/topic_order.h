/*-------------------------------------------------------------------------
 *
 * topic_order.h
 *	  Keeping each topic's journal rows in order, while other topics go ahead.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_TOPIC_ORDER_H
#define RELAY_SEND_TOPIC_ORDER_H

#include "relay/send/blocked.h"
#include "relay/send/commit_group.h"
#include "relay/send/pace.h"
#include "store/server.h"

typedef struct TopicOrder
{
	MemoryContext memory;
	BlockedSet *blocked;
	Paces *paces;
	HTAB *topics;
	ByteBuffer ranges; /* to scan again; the lowest is last */
	List *deferred;	   /* topics */
} TopicOrder;

extern void topic_order_init(TopicOrder *order, MemoryContext memory,
							 BlockedSet *blocked, Paces *paces);
extern void topic_order_free(TopicOrder *order);

/* What can become of a row that a scan reaches; "group" is being filled. */

/* If it must, this holds it. */
extern bool topic_order_row_must_wait(TopicOrder *order, const JournalRow *row,
									  const CommitGroup *group);
extern void topic_order_hold(TopicOrder *order, const JournalRow *row);
extern void topic_order_defer(TopicOrder *order, const JournalRow *row);

/* Whether the group could have the row too, without being heavy and mixed. */
extern bool topic_order_row_fits(const TopicOrder *order, const JournalRow *row,
								 const CommitGroup *group, bool may_be_heavy);

/* Whether it fits, and would otherwise have to wait for that very group. */
extern bool topic_order_row_may_join(const TopicOrder *order,
									 const JournalRow *row,
									 const CommitGroup *group);

/* The row is the last of the group, which may become heavy or full. */
extern void topic_order_use(TopicOrder *order, const JournalRow *row,
							CommitGroup *group);

/* The group has no more need of its topics. */
extern void topic_order_release(TopicOrder *order, CommitGroup *group,
								bool is_delivered);

/* Whether one of the row's topics is held by an earlier row. */
extern bool topic_order_has_earlier(const TopicOrder *order,
									const JournalRow *row);

/* Whether a group other than "ignored" has one of the row's topics. */
extern bool topic_order_is_in_use(const TopicOrder *order,
								  const JournalRow *row,
								  const CommitGroup *ignored);

/* These give the next scan rows to look at again. */
extern void topic_order_rescan(TopicOrder *order, int64 first, int64 last);
extern void topic_order_wake(TopicOrder *order, const JournalRow *row);
extern void topic_order_wake_deferred(TopicOrder *order);
extern void topic_order_wake_all(TopicOrder *order);

/*
 * A scan has passed all before "position".  Returns where it has to go on for
 * the sake of those rows; PG_INT64_MAX if there are no more.
 */
extern int64 topic_order_advance(TopicOrder *order, int64 position);

/* When it has stopped there. */
extern void topic_order_end_scan(TopicOrder *order, int64 position);

/* Whether no row is held, and no topic in use. */
extern bool topic_order_is_empty(const TopicOrder *order);

/* Needs a transaction.  Store why rows wait, for sessions to see. */
extern void topic_order_store(TopicOrder *order, const Server *server);

#endif /* RELAY_SEND_TOPIC_ORDER_H */
