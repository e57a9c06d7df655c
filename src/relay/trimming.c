/*-------------------------------------------------------------------------
 *
 * trimming.c
 *	  Letting the broker forget the witness topic's old history.
 *
 * A restored dump reads it from an old bookmark, so it is kept for between one
 * and two periods of pulsar.history_retention.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"

#include "convert.h"
#include "relay/durability.h"
#include "relay/trimming.h"
#include "relay/turn.h"
#include "settings.h"

void
trimming_advance(Trimming *trimming, Witness *witness, Position bookmark)
{
	if (trimming->chosen_at != 0)
	{
		if (!turn_is_due(trimming->chosen_at +
						 SECS_TO_USECS(pulsar_history_retention_s)))
			return;

		/* No crash or failover may bring an earlier bookmark back. */
		XLogFlush(trimming->stored_at);
		if (!durability_reached(trimming->stored_at))
			return;
		if (position_compare(trimming->position, bookmark) <= 0)
			witness_trim(witness, trimming->position);
	}
	*trimming = (Trimming){bookmark, XactLastCommitEnd, turn_time};
	turn_again();
}
