/*-------------------------------------------------------------------------
 *
 * replication.c
 *	  Keeping another installation's rows out of the extension's tables.
 *
 * A FOR ALL TABLES publication includes them.  A subscriber that took them for
 * its own would deliver the publisher's journal a second time.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "replication/logicalworker.h"

PG_FUNCTION_INFO_V1(pg_pulsar_skip_replicated_row);
Datum
pg_pulsar_skip_replicated_row(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		!TRIGGER_FIRED_FOR_ROW(trigger->tg_event) ||
		!TRIGGER_FIRED_BEFORE(trigger->tg_event))
		ereport(
			ERROR,
			(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			 errmsg(
				 "skip_replicated_row() must be called as a BEFORE ROW trigger")));

	/* A restore may run as a replica too, and its rows are wanted. */
	if (IsLogicalWorker())
		return PointerGetDatum(NULL);
	return PointerGetDatum(TRIGGER_FIRED_BY_UPDATE(trigger->tg_event)
							   ? trigger->tg_newtuple
							   : trigger->tg_trigtuple);
}
