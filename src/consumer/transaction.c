/*-------------------------------------------------------------------------
 *
 * transaction.c
 *	  The transactions of a managed consumer's worker.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "consumer/transaction.h"
#include "store/tables.h"
#include "worker/identity.h"

/* A batch that is cut short has been received in vain, so it gets longer. */
#define SHORTEST_BATCH_MS (5 * SHORTEST_TURN_MS)

Turn my_turn;
TimestampTz my_turn_began_at;

static bool
is_asked_to_end_after(TimestampTz since, int ms)
{
	return consumer_slot_is_asked_to_end() &&
		   TimestampDifferenceExceeds(since, GetCurrentTimestamp(), ms);
}

bool
consumer_turn_is_over(void)
{
	return is_asked_to_end_after(my_turn_began_at, SHORTEST_TURN_MS);
}

bool
consumer_xact_is_over(void)
{
	return is_asked_to_end_after(GetCurrentTransactionStartTimestamp(),
								 SHORTEST_BATCH_MS);
}

void
consumer_refuse_turn(void)
{
	consumer_slot_report(TURN_REFUSED, 0);
	proc_exit(0);
}

void
consumer_xact_begin(ConsumerXact *xact)
{
	const pg_uuid_t *id = &my_turn.subscription;
	char *search_path;
	Failure failure;

	identity_start_transaction();
	PushActiveSnapshot(GetTransactionSnapshot());

	/* The relay sees the same, and reports it instead of giving another turn.
	 */
	if (!tables_exist() || !subscription_by_id(id, &xact->subscription) ||
		!consumer_def_read(id, &xact->consumer, &search_path) ||
		xact->consumer.paused || xact->consumer.owner != GetUserId())
		consumer_refuse_turn();
	xact->handler =
		consumer_def_check(&xact->consumer, &xact->subscription, &failure);
	if (!OidIsValid(xact->handler))
		consumer_refuse_turn();

	(void) set_config_option("search_path", search_path, PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_SET, true, 0, false);
	if (SPI_connect() != SPI_OK_CONNECT)
		elog(ERROR, "could not connect to SPI");
}

void
consumer_xact_commit(void)
{
	if (SPI_finish() != SPI_OK_FINISH)
		elog(ERROR, "could not disconnect from SPI");
	PopActiveSnapshot();
	CommitTransactionCommand();
}

void
consumer_xact_execute(const char *query, const char *first, Oid type,
					  Datum second)
{
	Oid types[] = {TEXTOID, type};
	Datum values[] = {CStringGetTextDatum(first), second};

	if (SPI_execute_with_args(query, lengthof(types), types, values, NULL,
							  false, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not run \"%s\"", query);
}
