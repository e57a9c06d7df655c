/*-------------------------------------------------------------------------
 *
 * blocked.c
 *	  The transactions of one server that are blocked.
 *
 * A transaction is blocked if a topic refuses it, or if it is in doubt.  It
 * holds its topics (see topic_order.c), and is retried alone, after growing
 * delays.
 *
 * A transient refusal is no news at first.  After a second the views give it as
 * the reason for waiting.  Only if there is another after pulsar.broker_timeout
 * do they call the transaction blocked, and does a session that waits for it
 *get the error.  A topic's moves do not count: each attempt may meet another.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/send/blocked.h"
#include "settings.h"
#include "store/blocked.h"

#define LONGEST_RETRY_MS 15000
#define EXPLAINED_AFTER_MS 1000

void
blocked_init(BlockedSet *set, MemoryContext memory)
{
	HASHCTL control = {.keysize = sizeof(int64),
					   .entrysize = sizeof(BlockedXact),
					   .hcxt = memory};

	*set = (BlockedSet){.memory = memory, .retry_at = DT_NOEND};
	set->by_number = hash_create("pg_pulsar blocked transactions", 16, &control,
								 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	set->has_changed = true; /* an earlier relay may have stored some */
}

BlockedXact *
blocked_find(const BlockedSet *set, int64 order_number)
{
	return set->xacts == NIL
			   ? NULL
			   : hash_search(set->by_number, &order_number, HASH_FIND, NULL);
}

void
blocked_remove(BlockedSet *set, BlockedXact *xact)
{
	set->has_changed |= xact->is_explained;
	waiters_need_answers |= xact->retry_is_requested;
	set->xacts = list_delete_ptr(set->xacts, xact);
	list_free_deep(xact->row.topics);
	(void) hash_search(set->by_number, &xact->order_number, HASH_REMOVE, NULL);
}

void
blocked_retry_now(BlockedSet *set, BlockedXact *xact)
{
	set->retry_at = xact->retry_at = 0;
}

void
blocked_retry_all(BlockedSet *set)
{
	ListCell *cell;

	foreach(cell, set->xacts)
	{
		((BlockedXact *) lfirst(cell))->retry_is_requested = true;
		blocked_retry_now(set, lfirst(cell));
	}
}

void
blocked_put_off_retry(BlockedSet *set, BlockedXact *xact)
{
	xact->retry_at = loop_back_off(&xact->retry_delay_ms, LONGEST_RETRY_MS);
	set->retry_at = Min(set->retry_at, xact->retry_at);
	waiters_need_answers |= xact->retry_is_requested;
	xact->retry_is_requested = false;
}

static BlockedXact *
add_xact(BlockedSet *set, const JournalRow *row)
{
	MemoryContext caller = MemoryContextSwitchTo(set->memory);
	BlockedXact *xact =
		hash_search(set->by_number, &row->order_number, HASH_ENTER, NULL);
	ListCell *cell;

	*xact = (BlockedXact){.order_number = row->order_number,
						  .row = {.server = row->server,
								  .order_number = row->order_number,
								  .id = row->id},
						  .since = loop_time,
						  .reportable_at = DT_NOEND};
	foreach(cell, row->topics)
		xact->row.topics = lappend(xact->row.topics, pstrdup(lfirst(cell)));
	set->xacts = lappend(set->xacts, xact);
	MemoryContextSwitchTo(caller);
	return xact;
}

BlockedXact *
blocked_add(BlockedSet *set, const JournalRow *row, const Failure *failure)
{
	BlockedXact *xact = blocked_find(set, row->order_number);
	bool was_explained = xact != NULL && xact->is_explained;
	bool was_reported = xact != NULL && xact->is_reported;
	char id[UUID_TEXT_SIZE];

	if (xact == NULL)
		xact = add_xact(set, row);
	if (!failure->is_move)
	{
		xact->is_reported |=
			!failure->transient || loop_time > xact->reportable_at;
		xact->reportable_at =
			Min(xact->reportable_at,
				loop_time + MS_TO_USECS(pulsar_broker_timeout_ms));
	}
	xact->is_explained |=
		xact->is_reported || failure->sqlstate == ERRCODE_OPERATION_TIMEOUT ||
		loop_time > xact->since + MS_TO_USECS(EXPLAINED_AFTER_MS);
	blocked_put_off_retry(set, xact);
	set->has_changed |= xact->is_explained &&
						(!was_explained || xact->is_reported != was_reported ||
						 strcmp(xact->failure.message, failure->message) != 0);
	xact->failure = *failure;

	if (xact->is_reported && !was_reported)
		ereport(LOG, (errmsg("pg_pulsar cannot deliver transaction %s: %s",
							 uuid_format(&row->id, id), failure->message),
					  failure->detail[0] ? errdetail("%s", failure->detail) : 0,
					  errhint("See pulsar.backlog.")));
	return xact;
}

bool
blocked_add_if_in_doubt(BlockedSet *set, const JournalRow *row)
{
	Failure failure;

	if (!doubt_exists(row))
		return false;
	doubt_describe(row, &failure);
	(void) blocked_add(set, row, &failure);
	return true;
}

BlockedXact *
blocked_next_to_retry(BlockedSet *set)
{
	BlockedXact *next = NULL;
	ListCell *cell;

	if (set->retry_at > loop_time)
		return NULL;
	foreach(cell, set->xacts)
		if (next == NULL ||
			((BlockedXact *) lfirst(cell))->retry_at < next->retry_at)
			next = lfirst(cell);
	set->retry_at = next ? next->retry_at : DT_NOEND;
	return loop_is_due(set->retry_at) ? next : NULL;
}

bool
blocked_has_work(const BlockedSet *set)
{
	return loop_is_due(set->retry_at) || set->has_changed;
}

bool
blocked_is_stored(const BlockedSet *set)
{
	ListCell *cell;

	foreach(cell, set->xacts)
		if (((BlockedXact *) lfirst(cell))->retry_is_requested)
			return false;
	return !set->has_changed;
}

const Failure *
blocked_first_failure(const BlockedSet *set)
{
	const Failure *explained = NULL;
	ListCell *cell;

	foreach(cell, set->xacts)
	{
		const BlockedXact *xact = lfirst(cell);

		if (xact->is_reported)
			return &xact->failure;
		if (xact->is_explained && explained == NULL)
			explained = &xact->failure;
	}
	return explained;
}
