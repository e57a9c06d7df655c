/*-------------------------------------------------------------------------
 *
 * batching_advice.c
 *	  Noticing that the default batching makes a backlog slow.
 *
 * A broker's work goes by entries, so a large delivery in small batches is many
 * times slower than it need be.  The remedy depends on how often keys repeat.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/send/batching_advice.h"

/* Fewer entries than this take a broker no time worth mentioning. */
#define MANY_BATCHES 5000

/* Batches are small if they have fewer messages than this. */
#define FAIR_BATCH 4

#define ADVICE_INTERVAL_S 3600

/* 1 kB of registers, for an error of about 3%. */
#define REGISTER_BITS 10

void
batch_tally_init(BatchTally *tally, int64 n_messages)
{
	*tally = (BatchTally){.is_counting = n_messages >= MANY_BATCHES};
	if (tally->is_counting)
		initHyperLogLog(&tally->keys, REGISTER_BITS);
}

static uint32
hash_of(Bytes key)
{
	return key.data ? hash_bytes(key.data, (int) key.len) : 0;
}

void
batch_tally_add(BatchTally *tally, const Message *message, uint32 *last_key)
{
	uint32 key;

	if (!tally->is_counting)
		return;
	key = murmurhash32(
		hash_combine(hash_of(message->key), hash_of(message->ordering_key)));
	addHyperLogLog(&tally->keys, key);
	tally->n_messages++;
	tally->n_batches += key != *last_key;
	*last_key = key;
}

void
batch_tally_advise(BatchTally *tally, const char *topic)
{
	static TimestampTz advise_after;

	if (tally->n_batches < MANY_BATCHES ||
		tally->n_batches * FAIR_BATCH < tally->n_messages ||
		loop_time < advise_after)
		return;
	advise_after = loop_time + SECS_TO_USECS(ADVICE_INTERVAL_S);
	ereport(
		LOG,
		(errmsg("small batches are slowing the delivery to topic \"%s\"",
				topic),
		 errdetail(
			 "%lld messages went in %lld batches, since a batch has only neighbours with one key.",
			 (long long) tally->n_messages, (long long) tally->n_batches),
		 estimateHyperLogLog(&tally->keys) * FAIR_BATCH <=
				 (double) tally->n_batches
			 ? errhint(
				   "Set the server's option batching to \"by_key\", if messages of different keys may change their order.")
			 : errhint(
				   "Few of them share a key. Set the server's option batching to \"mixed\", if no consumer is Key_Shared.")));
}
