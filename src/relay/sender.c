/*-------------------------------------------------------------------------
 *
 * sender.c
 *	  Putting one load's messages on the wire.
 *
 * The partitions have to be registered before the first send, so the load is
 * gone through twice: once to route its messages, once to send them.  A row
 * with parts is too large for that, and is taken to use all partitions of its
 * topics.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/memutils.h"

#include "convert.h"
#include "relay/sender.h"
#include "relay/turn.h"
#include "store/record.h"

/* Bounds the relay's memory, and how long a receipt can take. */
#define MAX_UNCONFIRMED_BYTES (4 * 1024 * 1024)

struct Sender
{
	Load *load;
	Outlets *outlets;
	const ServerOptions *options;
	uint64 load_number;

	List *routes; /* for each row, an array with one for each topic */
	bool is_routed;
	const Route *failed_route; /* of a draft, after the outlets in use */
	List *used;				   /* Outlets */
	StringInfoData partitions;

	int row; /* being sent */
	int32 next_part;
	MemoryContext part_memory;
	ByteReader records;

	List *refusals;
};

static ByteBuffer property_scratch;

Sender *
sender_create(Load *load, Outlets *outlets, const ServerOptions *options)
{
	static uint64 n_loads;
	MemoryContext caller = MemoryContextSwitchTo(load->memory);
	Sender *sender = palloc0(sizeof(Sender));
	ListCell *row_cell;
	ListCell *cell;

	sender->load = load;
	sender->outlets = outlets;
	sender->options = options;
	sender->load_number = ++n_loads;
	initStringInfo(&sender->partitions);
	sender->part_memory = AllocSetContextCreate(load->memory, "pg_pulsar part",
												ALLOCSET_SMALL_SIZES);

	foreach(row_cell, load->rows)
	{
		JournalRow *row = lfirst(row_cell);
		Route **routes = palloc(sizeof(Route *) * list_length(row->topics));

		foreach(cell, row->topics)
			routes[foreach_current_index(cell)] =
				outlets_route(outlets, lfirst(cell));
		sender->routes = lappend(sender->routes, routes);
	}
	MemoryContextSwitchTo(caller);
	return sender;
}

static SenderProgress
refuse(Sender *sender, const JournalRow *culprit, const Failure *failure)
{
	MemoryContext caller = MemoryContextSwitchTo(sender->load->memory);
	Refusal *refusal = palloc(sizeof(Refusal));

	*refusal = (Refusal){culprit, *failure};
	sender->refusals = lappend(sender->refusals, refusal);
	MemoryContextSwitchTo(caller);
	return SENDER_REFUSED;
}

static SenderProgress
refuse_unreadable(Sender *sender, const JournalRow *row)
{
	Failure failure;
	char id[UUID_TEXT_SIZE];

	failure_set(&failure, ERRCODE_DATA_CORRUPTED,
				"the journal row of transaction %s cannot be read",
				uuid_format(&row->id, id));
	if (row->format != JOURNAL_FORMAT)
		failure_set_detail(&failure,
						   "It has format %d; this library reads format %d.",
						   row->format, JOURNAL_FORMAT);
	return refuse(sender, row, &failure);
}

/* Messages without a key share a partition, and so a batch, for one load. */
static uint32
partition_of(const Sender *sender, const Route *route, const Message *message)
{
	if (route->n_partitions <= 1)
		return 0;
	if (message->key.data == NULL)
		return sender->load_number % route->n_partitions;
	return route_key(sender->options->hashing, message->key,
					 route->n_partitions);
}

static void
use_partition(Sender *sender, const JournalRow *row, Route *route, uint32 index)
{
	Outlet *outlet = outlets_partition(sender->outlets, route, index);
	MemoryContext caller;

	if (outlet->load_number == sender->load_number)
		return;
	outlet->load_number = sender->load_number;
	outlet->first_user = row;

	caller = MemoryContextSwitchTo(sender->load->memory);
	sender->used = lappend(sender->used, outlet);
	appendBinaryStringInfo(&sender->partitions, outlet->partition,
						   strlen(outlet->partition) + 1);
	MemoryContextSwitchTo(caller);
}

/* Like record_take(), and a topic that the row lacks is malformed too. */
static bool
take_message(ByteReader *records, const JournalRow *row, uint32 *topic,
			 Message *message)
{
	if (!record_take(records, topic, message, &property_scratch))
		return false;
	records->failed = *topic >= list_length(row->topics);
	return !records->failed;
}

static bool
route_row(Sender *sender, const JournalRow *row, Route **routes)
{
	ByteReader records = {row->sends, row->format != JOURNAL_FORMAT};
	Message message;
	uint32 topic;

	while (take_message(&records, row, &topic, &message))
		use_partition(sender, row, routes[topic],
					  partition_of(sender, routes[topic], &message));

	for (topic = 0; row->n_parts > 0 && topic < list_length(row->topics);
		 topic++)
		for (uint32 index = 0; index < Max(routes[topic]->n_partitions, 1);
			 index++)
			use_partition(sender, row, routes[topic], index);
	return !records.failed;
}

static bool
all_topics_are_counted(const Sender *sender)
{
	ListCell *row_cell;
	ListCell *routes_cell;

	forboth(row_cell, sender->load->rows, routes_cell, sender->routes)
	{
		Route **routes = lfirst(routes_cell);

		for (int i = 0;
			 i < list_length(((JournalRow *) lfirst(row_cell))->topics); i++)
			if (!routes[i]->is_counted && routes[i]->failure == NULL)
				return false;
	}
	return true;
}

/* Topics are numbered in the order of their first use. */
static Route *
first_failed_route(const JournalRow *row, Route **routes)
{
	for (int i = 0; i < list_length(row->topics); i++)
		if (routes[i]->failure != NULL)
			return routes[i];
	return NULL;
}

/* A caller wants to hear of its first failure, which may be a producer's. */
static void
route_until(Sender *sender, const JournalRow *row, Route **routes,
			const Route *failed)
{
	ByteReader records = {row->n_parts == 0 ? row->sends : (Bytes){0}};
	Message message;
	uint32 topic;

	while (take_message(&records, row, &topic, &message) &&
		   routes[topic] != failed)
		use_partition(sender, row, routes[topic],
					  partition_of(sender, routes[topic], &message));
	for (topic = 0; row->n_parts > 0 && routes[topic] != failed; topic++)
		use_partition(sender, row, routes[topic], 0);
	sender->failed_route = failed;
}

static void
route_load(Sender *sender)
{
	ListCell *row_cell;
	ListCell *routes_cell;

	forboth(row_cell, sender->load->rows, routes_cell, sender->routes)
	{
		JournalRow *row = lfirst(row_cell);
		Route **routes = lfirst(routes_cell);
		Route *failed = first_failed_route(row, routes);

		if (failed != NULL && sender->load->is_uncommitted)
			route_until(sender, row, routes, failed);
		else if (failed == NULL && !route_row(sender, row, routes))
			(void) refuse_unreadable(sender, row);
		else if (failed != NULL && failed->load_number != sender->load_number)
		{
			/* Its later rows will simply wait behind this one. */
			failed->load_number = sender->load_number;
			(void) refuse(sender, row, failed->failure);
		}
	}
	sender->is_routed = true;
}

/* All refusals are gathered at once, lest each cost the others an attempt. */
SenderProgress
sender_open(Sender *sender)
{
	ListCell *cell;

	if (!sender->is_routed && !all_topics_are_counted(sender))
		return SENDER_WORKING;
	if (!sender->is_routed)
		route_load(sender);
	if (sender->refusals != NIL)
		return SENDER_REFUSED;

	foreach(cell, sender->used)
		if (!((Outlet *) lfirst(cell))->is_open &&
			((Outlet *) lfirst(cell))->failure == NULL)
			return SENDER_WORKING;

	foreach(cell, sender->used)
	{
		Outlet *outlet = lfirst(cell);

		if (outlet->failure != NULL)
			(void) refuse(sender, outlet->first_user, outlet->failure);
	}
	if (sender->failed_route != NULL)
		(void) refuse(sender, linitial(sender->load->rows),
					  sender->failed_route->failure);
	return sender->refusals != NIL ? SENDER_REFUSED : SENDER_DONE;
}

/* Ours replaces one that was copied from a received message. */
static void
add_txn_id(const char *name, const char *id, Message *message)
{
	Property txn_id = {bytes_from_string(name), bytes_from_string(id)};
	Property *properties = (Property *) property_scratch.data;

	for (size_t i = 0; i < message->n_properties; i++)
	{
		if (bytes_equal(properties[i].name, txn_id.name))
		{
			properties[i] = txn_id;
			return;
		}
	}
	buffer_put(&property_scratch, &txn_id, sizeof(txn_id));
	message->properties = (Property *) property_scratch.data;
	message->n_properties++;
}

/* Send from the current run of records while there is room. */
static void
send_records(Sender *sender, const JournalRow *row, TxnId txn, int64 *room)
{
	const ServerOptions *options = sender->options;
	Route **routes = list_nth(sender->routes, sender->row);
	Batching batching =
		sender->load->unbatched ? BATCHING_NONE : options->batching;
	char id[UUID_TEXT_SIZE];
	Message message;
	uint32 topic;

	uuid_format(&row->id, id);
	*room -= sender->records.rest.len;
	while (*room + (int64) sender->records.rest.len > 0 &&
		   take_message(&sender->records, row, &topic, &message))
	{
		Outlet *outlet =
			routes[topic]
				->outlets[partition_of(sender, routes[topic], &message)];

		if (options->txn_id_property[0] != '\0')
			add_txn_id(options->txn_id_property, id, &message);
		outlet->has_first &= txn_id_equal(outlet->txn, txn);
		outlet->txn = txn;
		producer_send(outlet->producer, &message, &txn, batching);
	}
	*room += sender->records.rest.len;
}

/* Step to the next run of records.  Returns false if it has to wait. */
static bool
next_records(Sender *sender, const JournalRow *row)
{
	MemoryContextReset(sender->part_memory);

	if (sender->next_part > row->n_parts)
	{
		sender->row++;
		sender->next_part = 0;
	}
	else if (sender->next_part == row->n_parts)
	{
		sender->records.rest = row->sends;
		sender->next_part++;
	}
	else
	{
		MemoryContext caller = MemoryContextSwitchTo(sender->part_memory);
		bool was_read = load_read_part(sender->load, row, sender->next_part,
									   &sender->records.rest);

		MemoryContextSwitchTo(caller);
		if (!was_read)
			return false;
		sender->next_part++;
		sender->records.failed = sender->records.rest.data == NULL;
	}
	return true;
}

static SenderProgress
check_outlets(Sender *sender, int64 *unconfirmed)
{
	ListCell *cell;

	*unconfirmed = 0;
	foreach(cell, sender->used)
	{
		Outlet *outlet = lfirst(cell);

		if (outlet->failure != NULL)
		{
			(void) refuse(sender, NULL, outlet->failure);
			return outlet->failure->transient ? SENDER_FAILED : SENDER_REFUSED;
		}
		producer_flush(outlet->producer);
		*unconfirmed += producer_unconfirmed_bytes(outlet->producer);
	}
	return SENDER_WORKING;
}

SenderProgress
sender_send(Sender *sender, TxnId txn)
{
	int n_rows = list_length(sender->load->rows);
	int64 unconfirmed;
	SenderProgress progress = check_outlets(sender, &unconfirmed);
	int64 room = MAX_UNCONFIRMED_BYTES - unconfirmed;

	if (progress != SENDER_WORKING)
		return progress;
	if (sender->row == n_rows)
		return unconfirmed == 0 ? SENDER_DONE : SENDER_WORKING;

	/* Topping up a few bytes at a time would make for small batches. */
	if (room < MAX_UNCONFIRMED_BYTES / 4)
		return SENDER_WORKING;

	while (room > 0 && sender->row < n_rows)
	{
		const JournalRow *row = list_nth(sender->load->rows, sender->row);

		if (sender->records.rest.len > 0)
			send_records(sender, row, txn, &room);
		else if (!next_records(sender, row))
			return SENDER_WORKING;
		if (sender->records.failed)
			return refuse_unreadable(sender, row);
	}

	/* Compression may have left room, and no receipt may come to wake us. */
	turn_again();
	return check_outlets(sender, &unconfirmed);
}

Bytes
sender_partitions(const Sender *sender)
{
	return (Bytes){(const uint8_t *) sender->partitions.data,
				   sender->partitions.len};
}

List *
sender_refusals(const Sender *sender)
{
	return sender->refusals;
}
