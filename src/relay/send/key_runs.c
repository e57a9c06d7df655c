/*-------------------------------------------------------------------------
 *
 * key_runs.c
 *	  Gathering messages by key, without changing any key's order.
 *
 * A run is the messages of one key, in their order.  Compaction goes by the
 * key, and Key_Shared dispatch by the ordering key, so both must keep theirs.
 * A message that has both therefore joins their two runs into one.  Until then
 * the runs had no key in common, so either may come first.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "nodes/pg_list.h"

#include "relay/send/key_runs.h"

typedef struct Link
{
	void *item;
	struct Link *next;
} Link;

typedef struct Run
{
	Link *first; /* NULL once it has been joined to another */
	Link *last;
	struct Run *joined_to;
} Run;

typedef struct KeyEntry
{
	Bytes key;
	Run *run;
	uint32 hash;
	char status;
} KeyEntry;

#define SH_PREFIX keys
#define SH_ELEMENT_TYPE KeyEntry
#define SH_KEY_TYPE Bytes
#define SH_KEY key
#define SH_HASH_KEY(table, key) hash_bytes((key).data, (int) (key).len)
#define SH_EQUAL(table, a, b) bytes_equal(a, b)
#define SH_STORE_HASH
#define SH_GET_HASH(table, entry) (entry)->hash
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct KeyRuns
{
	keys_hash *by_key;
	List *runs; /* in the order of their first messages */
	int n_begun;
	Link *next;
};

KeyRuns *
key_runs_create(void)
{
	KeyRuns *runs = palloc0(sizeof(KeyRuns));

	runs->by_key = keys_create(CurrentMemoryContext, 64, NULL);
	return runs;
}

/* Messages without a key share the run of the empty one. */
static Run *
run_of(KeyRuns *runs, Bytes key)
{
	bool found;
	KeyEntry *entry = keys_insert(
		runs->by_key, key.data ? key : bytes_from_string(""), &found);

	if (!found)
	{
		entry->run = palloc0(sizeof(Run));
		runs->runs = lappend(runs->runs, entry->run);
	}

	/* Shorten the path, so that joining stays cheap. */
	for (Run *run; (run = entry->run)->joined_to != NULL;
		 entry->run = run->joined_to)
		if (run->joined_to->joined_to != NULL)
			run->joined_to = run->joined_to->joined_to;
	return entry->run;
}

static void
append(Run *run, Link *first, Link *last)
{
	if (first == NULL)
		return;
	*(run->first ? &run->last->next : &run->first) = first;
	run->last = last;
}

void
key_runs_add(KeyRuns *runs, const Message *message, void *item)
{
	bool has_ordering_key = message->ordering_key.data != NULL;
	Run *run =
		run_of(runs, has_ordering_key ? message->ordering_key : message->key);
	Run *other = has_ordering_key && message->key.data
					 ? run_of(runs, message->key)
					 : run;
	Link *link = palloc(sizeof(Link));

	if (other != run)
	{
		append(run, other->first, other->last);
		*other = (Run){.joined_to = run};
	}
	*link = (Link){item};
	append(run, link, link);
}

void *
key_runs_next(KeyRuns *runs)
{
	Link *link = runs->next;

	while (link == NULL && runs->n_begun < list_length(runs->runs))
		link = ((Run *) list_nth(runs->runs, runs->n_begun++))->first;
	if (link == NULL)
		return NULL;
	runs->next = link->next;
	return link->item;
}
