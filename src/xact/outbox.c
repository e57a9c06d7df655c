/*-------------------------------------------------------------------------
 *
 * outbox.c
 *	  One transaction's operations on one server, until it commits.
 *
 * Sends form one stream of records.  Its tail is in memory, and whenever that
 * grows past PART_SIZE it becomes one more "part".  Rolling back to a savepoint
 * is just cutting the stream short.
 *
 * Parts end up as rows of pulsar.journal_parts.  But a row that was written in
 * a subtransaction would vanish with it, along with the records from before its
 * savepoint.  So from the first part that fills up in a subtransaction, they go
 * to a temporary file instead, and enter the table at PRE_COMMIT.  The file has
 * each part at its offset in the stream.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "commands/tablespace.h"
#include "common/hashfn.h"
#include "storage/fd.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "compat.h"
#include "store/record.h"
#include "store/rights.h"
#include "store/schemas.h"
#include "xact/outbox.h"

#define PART_SIZE (1024 * 1024)

/* Most transactions use so few topics that a hash table would not pay. */
#define FEW_TOPICS 8

struct Outbox
{
	pg_uuid_t id; /* of the transaction */
	pg_uuid_t server_id;
	Oid server_oid;
	Oid owner;
	bool is_confidential; /* only the owner may list its sends */
	List *roles;		  /* all that have added an operation */

	List *topics;		 /* in order of first use */
	ByteBuffer schemas;	 /* how the messages of each were written */
	HTAB *topic_numbers; /* of those past FEW_TOPICS */
	int64 n_messages;

	int64 *part_ends; /* where each part ends in the stream */
	int n_parts;
	int n_stored_parts; /* the first so many are in the table */
	int n_copied_parts; /* of those, how many are in the file too */
	File spill;			/* or -1 */
	ByteBuffer tail;

	ByteBuffer acks;
};

/* A topic has a number for each way in which its messages are written. */
typedef struct TopicKey
{
	const char *topic;
	uint64 written_as;
} TopicKey;

typedef struct TopicNumber
{
	TopicKey key;
	int number;
} TopicNumber;

static uint32
hash_topic(const void *key, Size size)
{
	const char *topic = ((const TopicKey *) key)->topic;

	return hash_bytes((const unsigned char *) topic, strlen(topic));
}

static int
compare_topics(const void *left, const void *right, Size size)
{
	const TopicKey *a = left;
	const TopicKey *b = right;

	return a->written_as != b->written_as || strcmp(a->topic, b->topic) != 0;
}

static TopicKey
key_of_topic(const Outbox *outbox, int number)
{
	ByteReader reader = {
		{outbox->schemas.data + sizeof(uint64) * number, sizeof(uint64)}};

	return (TopicKey){list_nth(outbox->topics, number), reader_u64(&reader)};
}

static void
index_topic(Outbox *outbox, int number)
{
	TopicKey key = key_of_topic(outbox, number);

	if (outbox->topic_numbers == NULL)
	{
		HASHCTL control = {.keysize = sizeof(TopicKey),
						   .entrysize = sizeof(TopicNumber),
						   .hash = hash_topic,
						   .match = compare_topics,
						   .hcxt = TopTransactionContext};

		outbox->topic_numbers = hash_create("pg_pulsar topics", 64, &control,
											HASH_ELEM | HASH_FUNCTION |
												HASH_COMPARE | HASH_CONTEXT);
	}
	((TopicNumber *) hash_search(outbox->topic_numbers, &key, HASH_ENTER, NULL))
		->number = number;
}

static int
topic_number(Outbox *outbox, TopicKey key)
{
	int n_topics = list_length(outbox->topics);
	TopicNumber *known;
	MemoryContext caller;

	for (int i = 0; i < Min(n_topics, FEW_TOPICS); i++)
	{
		TopicKey other = key_of_topic(outbox, i);

		if (compare_topics(&key, &other, sizeof(key)) == 0)
			return i;
	}
	if (outbox->topic_numbers != NULL &&
		(known = hash_search(outbox->topic_numbers, &key, HASH_FIND, NULL)) !=
			NULL)
		return known->number;

	outbox->schemas.len = sizeof(uint64) * n_topics;
	buffer_put_u64(&outbox->schemas, key.written_as);
	caller = MemoryContextSwitchTo(TopTransactionContext);
	outbox->topics = lappend(outbox->topics, pstrdup(key.topic));
	MemoryContextSwitchTo(caller);
	if (n_topics >= FEW_TOPICS)
		index_topic(outbox, n_topics);
	return n_topics;
}

Outbox *
outbox_create(const pg_uuid_t *id, const Server *server)
{
	Outbox *outbox =
		MemoryContextAllocZero(TopTransactionContext, sizeof(Outbox));

	/* Keep the extension from being dropped; the user may differ at commit. */
	(void) table_lock(TABLE_JOURNAL, RowExclusiveLock);
	outbox->id = *id;
	outbox->owner = GetUserId();
	outbox->server_id = server->id;
	outbox->server_oid = server->oid;
	outbox->spill = -1;
	return outbox;
}

static int64
part_start(const Outbox *outbox, int part)
{
	return part > 0 ? outbox->part_ends[part - 1] : 0;
}

static int64
bytes_in_parts(const Outbox *outbox)
{
	return part_start(outbox, outbox->n_parts);
}

static void
open_spill_file(Outbox *outbox)
{
	ResourceOwner caller = CurrentResourceOwner;

	PrepareTempTablespaces();
	CurrentResourceOwner = TopTransactionResourceOwner;
	outbox->spill = OpenTemporaryFile(false);
	CurrentResourceOwner = caller;
}

/* Enough of the future journal row to find its parts by. */
static JournalRow
key_of_parts(const Outbox *outbox)
{
	return (JournalRow){.server = outbox->server_id, .id = outbox->id};
}

static void
store_part(const Outbox *outbox, int part, Bytes sends)
{
	JournalRow row = key_of_parts(outbox);

	journal_insert_part(&row, part, sends);
}

static void
spill_part(Outbox *outbox, int part, Bytes sends)
{
	if (outbox->spill < 0)
		open_spill_file(outbox);
	if (FileWrite(outbox->spill, (char *) unconstify(uint8_t *, sends.data),
				  sends.len, part_start(outbox, part),
				  WAIT_EVENT_BUFFILE_WRITE) != sends.len)
		ereport(ERROR, (errcode_for_file_access(),
						errmsg("could not write to file \"%s\": %m",
							   FilePathName(outbox->spill))));
}

static void
make_part_of_tail(Outbox *outbox)
{
	Bytes sends = buffer_bytes(&outbox->tail);
	int part = outbox->n_parts;
	Size size = sizeof(int64) * (part + 1);

	outbox->part_ends = outbox->part_ends
							? repalloc(outbox->part_ends, size)
							: MemoryContextAlloc(TopTransactionContext, size);
	if (!IsSubTransaction() && part == outbox->n_stored_parts)
	{
		store_part(outbox, part, sends);
		outbox->n_stored_parts++;
	}
	else
		spill_part(outbox, part, sends);

	outbox->part_ends[part] = part_start(outbox, part) + sends.len;
	outbox->n_parts++;
	outbox->tail.len = 0;
	if (outbox->tail.capacity > 4 * PART_SIZE)
		buffer_free(&outbox->tail);
}

/* The result lasts until "memory" is next used for a part. */
static Bytes
read_part(const Outbox *outbox, int part, MemoryContext memory)
{
	int64 start = part_start(outbox, part);
	int len = outbox->part_ends[part] - start;
	JournalRow row = key_of_parts(outbox);
	MemoryContext caller = MemoryContextSwitchTo(memory);
	Bytes sends;

	Assert(part < outbox->n_parts);

	CHECK_FOR_INTERRUPTS();
	MemoryContextReset(memory);
	if (part < outbox->n_stored_parts)
	{
		sends = journal_read_part(&row, part);
		if (sends.len != len)
			elog(ERROR, "part %d of the outbox is missing", part);
	}
	else
	{
		char *data = palloc(len);

		if (FileRead(outbox->spill, data, len, start,
					 WAIT_EVENT_BUFFILE_READ) != len)
			ereport(ERROR, (errcode_for_file_access(),
							errmsg("could not read from file \"%s\": %m",
								   FilePathName(outbox->spill))));
		sends = (Bytes){(uint8_t *) data, len};
	}
	MemoryContextSwitchTo(caller);
	return sends;
}

static MemoryContext
create_part_memory(void)
{
	return AllocSetContextCreate(CurrentMemoryContext, "pg_pulsar part",
								 ALLOCSET_SMALL_SIZES);
}

static void
note_role(Outbox *outbox)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	outbox->roles = list_append_unique_oid(outbox->roles, GetUserId());
	MemoryContextSwitchTo(caller);
}

void
outbox_add_send(Outbox *outbox, const char *topic, uint64 written_as,
				const Message *message)
{
	note_role(outbox);
	record_put(&outbox->tail,
			   topic_number(outbox, (TopicKey){topic, written_as}), message);
	outbox->n_messages++;
	if (outbox->tail.len >= PART_SIZE)
		make_part_of_tail(outbox);
}

void
outbox_add_ack(Outbox *outbox, const MessageId *id)
{
	/* They all go into one value of the journal row. */
	if (outbox->acks.len >= MaxAllocSize / 2)
		ereport(
			ERROR,
			(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			 errmsg(
				 "cannot acknowledge more than %zu messages in one transaction",
				 outbox->acks.len / MESSAGE_ID_STORED_SIZE),
			 errhint("Commit in smaller batches.")));
	note_role(outbox);
	message_id_put(&outbox->acks, id);
}

void
outbox_make_confidential(Outbox *outbox, Oid owner)
{
	if (!outbox->is_confidential || has_privs_of_role(owner, outbox->owner))
		outbox->owner = owner;
	else if (!has_privs_of_role(outbox->owner, owner))
		outbox->owner = BOOTSTRAP_SUPERUSERID;
	outbox->is_confidential = true;
}

static bool
has_added_all(const Outbox *outbox, Oid role)
{
	ListCell *cell;

	foreach(cell, outbox->roles)
		if (!has_privs_of_role(role, lfirst_oid(cell)))
			return false;
	return true;
}

void
outbox_check_rights(const Outbox *outbox, bool must_be_own)
{
	if (server_has_usage(outbox->server_oid, GetUserId()))
		return;
	if (!topic_is_granted(GetUserId(), &outbox->server_id, TXN_RIGHTS, NULL))
		server_check_usage(outbox->server_oid);
	if (must_be_own && !has_added_all(outbox, GetUserId()))
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied for the operations of this transaction"),
			 errdetail(
				 "Some are another role's, such as those of a SECURITY DEFINER function or a published table.")));
}

static bool
may_have_all(const Outbox *outbox, Oid role)
{
	return has_added_all(outbox, role) ||
		   server_has_usage(outbox->server_oid, role);
}

/*
 * A row's owner can read and discard it.  A sender without USAGE must not get
 * at other roles' operations that way.
 */
static Oid
row_owner(const Outbox *outbox)
{
	ListCell *cell;

	if (!list_member_oid(outbox->roles, outbox->owner) ||
		may_have_all(outbox, outbox->owner))
		return outbox->owner;
	foreach(cell, outbox->roles)
		if (!outbox->is_confidential && may_have_all(outbox, lfirst_oid(cell)))
			return lfirst_oid(cell);
	return BOOTSTRAP_SUPERUSERID;
}

void
outbox_close_file(Outbox *outbox)
{
	if (outbox->spill >= 0)
		FileClose(outbox->spill);
	outbox->spill = -1;
}

void
outbox_destroy(Outbox *outbox)
{
	outbox_close_file(outbox);
	if (outbox->topic_numbers != NULL)
		hash_destroy(outbox->topic_numbers);
	buffer_free(&outbox->tail);
	buffer_free(&outbox->schemas);
	buffer_free(&outbox->acks);
	list_free_deep(outbox->topics);
	list_free(outbox->roles);

	pfree(outbox);
}

OutboxMark
outbox_mark(const Outbox *outbox)
{
	return (OutboxMark){.send_bytes = bytes_in_parts(outbox) + outbox->tail.len,
						.ack_bytes = outbox->acks.len,
						.n_messages = outbox->n_messages,
						.n_topics = list_length(outbox->topics),
						.n_roles = list_length(outbox->roles),
						.owner = outbox->owner,
						.is_confidential = outbox->is_confidential};
}

void
outbox_truncate(Outbox *outbox, const OutboxMark *mark)
{
	Assert(mark->send_bytes <=
		   bytes_in_parts(outbox) + (int64) outbox->tail.len);
	Assert(mark->send_bytes >= part_start(outbox, outbox->n_stored_parts));
	Assert(mark->ack_bytes <= (int64) outbox->acks.len);
	Assert(mark->n_topics <= list_length(outbox->topics));

	while (outbox->n_parts > 0 &&
		   part_start(outbox, outbox->n_parts - 1) >= mark->send_bytes)
		outbox->n_parts--;
	if (bytes_in_parts(outbox) > mark->send_bytes)
		outbox->part_ends[outbox->n_parts - 1] = mark->send_bytes;
	outbox->tail.len = mark->send_bytes - bytes_in_parts(outbox);
	outbox->acks.len = mark->ack_bytes;
	outbox->n_messages = mark->n_messages;
	outbox->roles = list_truncate(outbox->roles, mark->n_roles);
	outbox->owner = mark->owner;
	outbox->is_confidential = mark->is_confidential;

	while (list_length(outbox->topics) > mark->n_topics)
	{
		TopicKey key = key_of_topic(outbox, list_length(outbox->topics) - 1);

		if (outbox->topic_numbers != NULL)
			(void) hash_search(outbox->topic_numbers, &key, HASH_REMOVE, NULL);
		pfree(llast(outbox->topics));
		outbox->topics = list_delete_last(outbox->topics);
	}
}

int64
outbox_size(const Outbox *outbox)
{
	return bytes_in_parts(outbox) + outbox->tail.len + outbox->acks.len;
}

const pg_uuid_t *
outbox_server_id(const Outbox *outbox)
{
	return &outbox->server_id;
}

Oid
outbox_server_oid(const Outbox *outbox)
{
	return outbox->server_oid;
}

Bytes
outbox_acks(const Outbox *outbox)
{
	return (Bytes){outbox->acks.data, outbox->acks.len};
}

void
outbox_visit_sends(Outbox *outbox, SendsVisitor visit, void *arg)
{
	MemoryContext memory;

	if (outbox->is_confidential &&
		!has_privs_of_role(GetUserId(), outbox->owner))
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied for the messages of this transaction"),
			 errdetail(
				 "A trigger has sent rows that the current user may not read.")));

	memory = create_part_memory();
	for (int part = 0; part < outbox->n_parts; part++)
		visit(arg, outbox->topics, read_part(outbox, part, memory));
	MemoryContextDelete(memory);
	visit(arg, outbox->topics, (Bytes){outbox->tail.data, outbox->tail.len});
}

/* Empty if all were written as bytes, which the first format implies. */
static Bytes
schemas_to_store(const Outbox *outbox)
{
	int n_topics = list_length(outbox->topics);

	for (int i = 0; i < n_topics; i++)
		if (key_of_topic(outbox, i).written_as != WRITTEN_AS_BYTES)
			return (Bytes){outbox->schemas.data, sizeof(uint64) * n_topics};
	return (Bytes){0};
}

StagedOutbox
outbox_describe(const Outbox *outbox)
{
	return (StagedOutbox){
		.topics = outbox->topics,
		.schemas = schemas_to_store(outbox),
		.n_messages = outbox->n_messages,
		.acks = outbox_acks(outbox),
		.sends = buffer_bytes(&outbox->tail),
		.spill_path = outbox->spill >= 0 ? FilePathName(outbox->spill) : "",
		.part_ends = outbox->part_ends,
		.n_parts = outbox->n_parts,
	};
}

void
outbox_spill_all_parts(Outbox *outbox)
{
	MemoryContext memory = create_part_memory();

	for (; outbox->n_copied_parts < outbox->n_stored_parts;
		 outbox->n_copied_parts++)
		spill_part(outbox, outbox->n_copied_parts,
				   read_part(outbox, outbox->n_copied_parts, memory));
	MemoryContextDelete(memory);
}

void
outbox_delete_parts(const Outbox *outbox)
{
	JournalRow row = key_of_parts(outbox);

	if (outbox->n_stored_parts > 0)
		journal_delete_parts(&row);
}

void
outbox_journal_parts(Outbox *outbox)
{
	MemoryContext memory;

	if (outbox->n_stored_parts == outbox->n_parts)
		return;
	memory = create_part_memory();
	for (int part = outbox->n_stored_parts; part < outbox->n_parts; part++)
		store_part(outbox, part, read_part(outbox, part, memory));
	MemoryContextDelete(memory);
}

void
outbox_journal_row(Outbox *outbox, int64 order_number, uint64 ticket)
{
	JournalRow row = {
		.server = outbox->server_id,
		.order_number = order_number,
		.id = outbox->id,
		.committed_at = GetCurrentTimestamp(),
		.n_messages = outbox->n_messages,
		.n_bytes = outbox_size(outbox),
		.n_parts = outbox->n_parts,
		.owner = row_owner(outbox),
		.ticket = ticket,
		.topics = outbox->topics,
		.schemas = schemas_to_store(outbox),
		.acks = outbox_acks(outbox),
		.sends = {outbox->tail.data, outbox->tail.len},
	};

	journal_insert(&row);
}
