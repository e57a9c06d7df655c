/*-------------------------------------------------------------------------
 *
 * staged_acks.c
 *	  Acknowledgements in a stage.
 *
 * They are pending on the broker, which refuses them if another client's are.
 * To the relay nothing has changed, for they may never commit: the messages
 * stay reserved, and if the stage does commit they are acknowledged once more,
 * plainly.  The inbox alone has those that the relay does not hold, and the
 * last member of a batch that is acknowledged in parts.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/ack_commands.h"
#include "relay/replies.h"
#include "relay/staged_acks.h"

typedef struct Command
{
	Subscription *subscription;
	Feed *feed;
} Command;

static ByteReader
acks_of(const Load *draft)
{
	return (ByteReader){((JournalRow *) linitial(draft->rows))->acks};
}

/* Step to the next message on another partition than the one before. */
static Subscription *
next_partition(List *subscriptions, ByteReader *acks, MessageId *id)
{
	MessageId last = *id;

	while (message_id_take(acks, id))
	{
		Subscription *subscription;

		if (id->partition == last.partition &&
			memcmp(id->subscription, last.subscription, UUID_LEN) == 0)
			continue;
		if ((subscription =
				 subscription_find(subscriptions, id->subscription)) != NULL)
			return subscription;
	}
	return NULL;
}

/* An id can be made up, or be from before its topic was made anew. */
static Feed *
feed_of(const Subscription *subscription, const MessageId *id)
{
	return Max(id->partition, 0) < list_length(subscription->feeds)
			   ? subscription_feed(subscription, id->partition)
			   : NULL;
}

bool
staged_acks_can_go(List *subscriptions, const Load *draft, Failure *refusal)
{
	ByteReader acks = acks_of(draft);
	MessageId id = {0};
	Subscription *subscription;

	while ((subscription = next_partition(subscriptions, &acks, &id)) != NULL)
	{
		Feed *feed = feed_of(subscription, &id);
		const Failure *failure = subscription_failure(subscription);

		if (subscription->feeds != NIL &&
			(feed == NULL || feed_is_usable(feed)))
			continue;
		if (failure != NULL && !failure->transient)
			*refusal = *failure;
		return false;
	}
	return true;
}

List *
staged_acks_feeds(List *subscriptions, const Load *draft)
{
	ByteReader acks = acks_of(draft);
	MessageId id = {0};
	Subscription *subscription;
	List *feeds = NIL;
	ListCell *cell;

	foreach(cell, subscriptions)
	{
		subscription = lfirst(cell);
		subscription->n_unconfirmed_commands = 0;
		subscription->stage_failure.sqlstate = 0;
	}

	while ((subscription = next_partition(subscriptions, &acks, &id)) != NULL)
	{
		Feed *feed = feed_of(subscription, &id);

		if (feed != NULL && feed_takes_riders(feed))
			feeds = list_append_unique_ptr(feeds, feed);
	}
	return feeds;
}

static void
on_answered(void *arg, const Reply *reply)
{
	Command *command = arg;
	Subscription *subscription = command->subscription;
	Failure *failure = &subscription->stage_failure;

	feed_note_ride(command->feed, reply);
	if (reply->kind == REPLY_OK)
		subscription->n_unconfirmed_commands--;
	else if (failure->sqlstate == 0)
		failure_from_topic_reply(failure, reply, command->feed->name);

	if (failure->sqlstate == ERRCODE_FROM_BROKER(SERVER_TRANSACTION_CONFLICT))
	{
		failure->sqlstate = ERRCODE_TRANSACTION_CONFLICT;
		failure->transient = false;
		failure_set_hint(failure, "Roll back the work done for this message.");
	}
	pfree(command);
}

static void
add_entry(ByteBuffer *command, Entry *entry)
{
	bool *members = palloc(entry->n_offers);
	bool is_whole = !entry->is_partly_acked;

	for (uint32 i = 0; i < entry->n_offers; i++)
	{
		members[i] = entry->offers[i].last_stage == entry->last_stage;
		is_whole &= members[i];
	}
	for (uint32 i = 0; !is_whole && i < entry->n_offers; i++)
		entry->offers[i].was_staged_alone |= members[i];

	if (is_whole || entry_may_go_in_part(entry))
		ack_command_add(command, entry, is_whole ? NULL : members);
}

static void
send_for(Subscription *subscription, List *entries, TxnId txn)
{
	ByteBuffer *commands = ack_commands_create(subscription);
	ListCell *cell;

	foreach(cell, entries)
	{
		Entry *entry = lfirst(cell);

		if (entry->stock == &subscription->stock &&
			entry_is_ours(subscription, entry) &&
			feed_takes_riders(
				subscription_feed(subscription, entry->id.partition)))
			add_entry(ack_command_for(commands, entry), entry);
	}
	foreach(cell, subscription->feeds)
	{
		ByteBuffer *acks = &commands[foreach_current_index(cell)];
		Command *command;

		if (acks->len == 0)
			continue;
		command = MemoryContextAlloc(subscription->memory, sizeof(Command));
		*command = (Command){subscription, lfirst(cell)};
		(void) ack_command_send(command->feed, acks, &txn, on_answered,
								command);
		command->feed->n_riding_commands++;
		subscription->n_unconfirmed_commands++;
	}
}

void
staged_acks_send(List *subscriptions, const Load *draft, TxnId txn)
{
	static uint64 n_stages;
	ByteReader acks = acks_of(draft);
	List *entries = NIL;
	Offer *offer;
	ListCell *cell;

	n_stages++;
	while ((offer = next_acked_offer(subscriptions, &acks)) != NULL)
	{
		if (offer->entry->last_stage != n_stages)
			entries = lappend(entries, offer->entry);
		offer->last_stage = offer->entry->last_stage = n_stages;
	}
	foreach(cell, subscriptions)
		send_for(lfirst(cell), entries, txn);
}

const Failure *
staged_acks_failure(List *subscriptions)
{
	ListCell *cell;

	foreach(cell, subscriptions)
	{
		Subscription *subscription = lfirst(cell);
		Failure *failure = &subscription->stage_failure;

		if (subscription->n_unconfirmed_commands == 0)
			continue;
		if (failure->sqlstate == 0)
			failure_from_topic_reply(
				failure,
				&(Reply){REPLY_DISCONNECTED, .text = "the consumer was closed"},
				subscription->def.topic);
		return failure;
	}
	return NULL;
}
