/*-------------------------------------------------------------------------
 *
 * batch_message.c
 *	  The messages that a managed consumer receives.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "pgstat.h"
#include "utils/datum.h"
#include "utils/guc.h"

#include "consumer/batch_message.h"
#include "convert.h"

#define RECEIVE_QUERY                                                          \
	"SELECT m, m.id, coalesce(m.ordering_key, m.key), m.attempt FROM pulsar.txn_receive($1, $2) m"

int
batch_receive(ConsumerXact *xact, bool only_one, BatchMessage **messages)
{
	MemoryContext caller = CurrentMemoryContext;
	int n_messages;
	int nest_level;

	consumer_xact_begin(xact);
	pgstat_report_appname(xact->subscription.name);

	/* The batch is about to be in memory anyway, so it need not go to a file.
	 */
	nest_level = override_settings((const char *[]){"work_mem", "256MB", NULL});
	consumer_xact_execute(
		RECEIVE_QUERY, xact->subscription.name, INT4OID,
		Int32GetDatum(only_one ? 1 : xact->consumer.batch_size));

	MemoryContextSwitchTo(caller);
	n_messages = SPI_processed;
	*messages = palloc(sizeof(BatchMessage) * n_messages);
	for (int i = 0; i < n_messages; i++)
	{
		HeapTuple tuple = SPI_tuptable->vals[i];
		TupleDesc descriptor = SPI_tuptable->tupdesc;
		bool is_null;

		(*messages)[i] = (BatchMessage){
			.row = datumCopy(SPI_getbinval(tuple, descriptor, 1, &is_null),
							 false, -1),
			.id = SPI_getvalue(tuple, descriptor, 2),
			.key = SPI_getvalue(tuple, descriptor, 3),
			.attempt =
				DatumGetInt32(SPI_getbinval(tuple, descriptor, 4, &is_null)),
		};
	}
	AtEOXact_GUC(true, nest_level);
	consumer_xact_commit();
	MemoryContextSwitchTo(caller);
	return n_messages;
}
