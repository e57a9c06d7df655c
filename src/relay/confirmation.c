/*-------------------------------------------------------------------------
 *
 * confirmation.c
 *	  Making sure that an ending has reached each of its partitions.
 *
 * A coordinator commits by having a marker written to each partition.  But one
 * that is leaving its broker just then, as the load balancer may order at any
 * time, is passed over as if it had been deleted, and the commit is confirmed
 * all the same.  There the transaction stays open, until the end of a later one
 * from the same coordinator aborts it.  So before anything else is ended:
 *
 * 1. Ask each partition's broker whether it still owns it.  If so, and it has
 *    not closed our producer, the partition never left.  That is the usual end.
 *
 * 2. Otherwise have the marker written ourselves; a second one does no harm.
 *    The broker takes that only from a superuser.
 *
 * 3. After a commit, read the first message back.  If the reader skips it, it
 *    has been aborted.  If nothing comes, an open transaction is in the way,
 *    which may be ours unless step 2 succeeded.  Either way the delivery is in
 *    doubt.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "client/consumer.h"
#include "client/coordinator.h"
#include "convert.h"
#include "relay/confirmation.h"
#include "relay/replies.h"
#include "relay/turn.h"
#include "settings.h"

#define RETRY_MS 50

/* A terminated topic refuses for ever, in the words of a closing one. */
#define MAX_STORAGE_ERRORS 20

/* With the marker written, reading only looks for an abort that came first. */
#define MARKED_READING_MS 1000

typedef enum CheckStep
{
	CHECK_OWNER,
	CHECK_MARKING,
	CHECK_READING,
	CHECK_PASSED,
	CHECK_FAILED
} CheckStep;

/* Of one partition. */
typedef struct Check
{
	char *partition;
	bool is_required;
	bool has_first;
	Position first;

	CheckStep step;
	bool is_waiting; /* for the broker's answer to this step */
	TimestampTz retry_at;
	int n_storage_errors;
	bool is_marked;
	Consumer *reader;
	TimestampTz reading_until; /* 0 until the reader is open */
} Check;

struct Confirmation
{
	MemoryContext memory;
	Client *client;
	TxnId txn;
	bool committed;
	TimestampTz deadline;
	List *checks; /* that are not over */
	bool has_failed;
};

Confirmation *
confirmation_create(Client *client, TxnId txn, bool committed,
					uint64 patience_ms)
{
	MemoryContext memory = AllocSetContextCreate(
		TopMemoryContext, "pg_pulsar confirmation", ALLOCSET_SMALL_SIZES);
	Confirmation *confirmation =
		MemoryContextAlloc(memory, sizeof(Confirmation));

	*confirmation = (Confirmation){memory, client, txn, committed,
								   time_after_ms(patience_ms)};
	return confirmation;
}

static void
close_reader(Check *check)
{
	if (check->reader != NULL)
		consumer_close(check->reader);
	check->reader = NULL;
	check->reading_until = 0;
}

static void
stop_waiting(Confirmation *confirmation, Check *check)
{
	if (check->is_waiting)
		client_cancel(confirmation->client, check);
	close_reader(check);
}

void
confirmation_destroy(Confirmation *confirmation)
{
	ListCell *cell;

	foreach(cell, confirmation->checks)
		stop_waiting(confirmation, lfirst(cell));
	MemoryContextDelete(confirmation->memory);
}

static void
go_to(Check *check, CheckStep step)
{
	check->retry_at = step == check->step ? time_after_ms(RETRY_MS) : 0;
	check->step = step;
	check->is_waiting = false;
}

static void
on_owner_checked(void *arg, const Reply *reply)
{
	go_to(arg, reply->kind == REPLY_OK ? CHECK_PASSED : CHECK_MARKING);
}

void
confirmation_add(Confirmation *confirmation, const char *partition,
				 Producer *producer)
{
	MemoryContext caller = MemoryContextSwitchTo(confirmation->memory);
	Check *check = palloc(sizeof(Check));

	*check = (Check){.partition = pstrdup(partition),
					 .step = producer ? CHECK_OWNER : CHECK_MARKING,
					 .is_waiting = producer != NULL};
	confirmation->checks = lappend(confirmation->checks, check);
	MemoryContextSwitchTo(caller);

	if (producer != NULL)
		producer_check_owner(producer, on_owner_checked, check);
}

void
confirmation_require(Confirmation *confirmation, const char *partition,
					 Producer *producer, const Position *first)
{
	Check *check;

	confirmation_add(confirmation, partition, producer);
	check = llast(confirmation->checks);
	check->is_required = true;
	check->has_first = first != NULL;
	if (first != NULL)
		check->first = *first;
}

static void
give_up_reading(Check *check)
{
	go_to(check, check->is_marked ? CHECK_PASSED : CHECK_FAILED);
}

static void
on_marked(void *arg, const Reply *reply)
{
	Check *check = arg;

	check->is_marked = reply->kind == REPLY_OK;
	check->n_storage_errors +=
		reply_is_refusal(reply, SERVER_PERSISTENCE_ERROR);

	/* "Not found" is what a login that is no superuser is told. */
	if (!check->is_marked && !reply_is_lasting_refusal(reply) &&
		!reply_is_refusal(reply, SERVER_TRANSACTION_NOT_FOUND) &&
		check->n_storage_errors < MAX_STORAGE_ERRORS)
		go_to(check, CHECK_MARKING);
	else if (check->has_first)
		go_to(check, CHECK_READING);
	else
		give_up_reading(check);
}

static void
on_reader_open(void *arg)
{
	Check *check = arg;

	check->reading_until = time_after_ms(
		check->is_marked ? MARKED_READING_MS : pulsar_broker_timeout_ms);
	consumer_grant(check->reader, 1);
}

static void
on_arrival(void *arg, Arrival *arrival)
{
	Check *check = arg;
	Position position = arrival->n_other_chunks > 0 ? arrival->other_chunks[0]
													: arrival->position;

	if (check->step == CHECK_READING)
		go_to(check, position_compare(position, check->first) == 0
						 ? CHECK_PASSED
						 : CHECK_FAILED);
	arrival_free(arrival);
}

static void
on_reader_failure(void *arg, const Reply *reply)
{
	Check *check = arg;

	if (check->step != CHECK_READING)
		return;
	if (reply_is_lasting_refusal(reply))
		give_up_reading(check);
	else
		go_to(check, CHECK_READING);
}

static void
open_reader(Client *client, Check *check)
{
	pg_uuid_t unique;
	char name[UUID_TEXT_SIZE];

	close_reader(check);
	uuid_generate_ordered(&unique);
	check->reader = consumer_open(
		client, &(ConsumerOptions){
					.partition = check->partition,
					.subscription = uuid_format(&unique, name),
					.name = "pg_pulsar",
					.start = &check->first,
					.max_size = KB_TO_BYTES(pulsar_max_message_size_kb),
					.on_open = on_reader_open,
					.on_arrival = on_arrival,
					.on_failure = on_reader_failure,
					.arg = check,
				});
}

/* Returns true once it is over. */
static bool
advance_check(Confirmation *confirmation, Check *check)
{
	if (check->step >= CHECK_PASSED)
		return true;

	if (turn_is_due(confirmation->deadline) ||
		(check->is_waiting && check->reading_until != 0 &&
		 turn_is_due(check->reading_until)))
	{
		stop_waiting(confirmation, check);
		give_up_reading(check);
		return true;
	}

	if (check->is_waiting || !turn_is_due(check->retry_at))
		return false;
	check->is_waiting = true;
	if (check->step == CHECK_MARKING)
		coordinator_mark(confirmation->client, confirmation->txn,
						 confirmation->committed, check->partition, on_marked,
						 check);
	else
		open_reader(confirmation->client, check);
	return false;
}

static void
report_failure(const Confirmation *confirmation, const Check *check)
{
	ereport(
		WARNING,
		(errmsg("could not confirm that Pulsar transaction (" UINT64_FORMAT
				"," UINT64_FORMAT ") has committed on \"%s\"",
				confirmation->txn.coordinator, confirmation->txn.serial,
				cstring_from_utf8_string(check->partition)),
		 errdetail("The topic left its broker during the commit."),
		 check->is_marked
			 ? 0
			 : errhint(
				   "A login that is a superuser on the broker can complete such a commit by itself.")));
}

bool
confirmation_advance(Confirmation *confirmation)
{
	/* From the end, where deleting is cheap. */
	for (int i = list_length(confirmation->checks) - 1; i >= 0; i--)
	{
		Check *check = list_nth(confirmation->checks, i);

		if (!advance_check(confirmation, check))
			continue;
		close_reader(check);
		if (check->step == CHECK_FAILED && check->is_required)
		{
			report_failure(confirmation, check);
			confirmation->has_failed = true;
		}
		confirmation->checks = list_delete_nth_cell(confirmation->checks, i);
	}
	return confirmation->checks == NIL;
}

bool
confirmation_has_failed(const Confirmation *confirmation)
{
	return confirmation->has_failed;
}
