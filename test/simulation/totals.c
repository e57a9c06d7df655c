/*-------------------------------------------------------------------------
 *
 * totals.c
 *	  How often each noteworthy thing has happened, in all schedules so far.
 *
 *-------------------------------------------------------------------------
 */
#include <inttypes.h>

#include "simulation/totals.h"

uint64_t totals[MAX_TOTALS];

static const char *const names[N_TOTALS] = {
	[TOTAL_DELIVERED] = "rows delivered",
	[TOTAL_STAGED] = "rows that found their stage",
	[TOTAL_SIDE_BY_SIDE] = "loads begun while another was sending",
	[TOTAL_JOINED_TXN] = "rows that joined a txn",
	[TOTAL_JOINED_DIRECT] = "rows that joined a direct delivery",
	[TOTAL_ABORTED_ALONE] = "txns aborted without a recovery",
	[TOTAL_PASSED_SLOW_TOPIC] = "rows that had to pass a slow topic's",
	[TOTAL_IN_DOUBT] = "rows put in doubt",
	[TOTAL_SKIPPED_COMMITS] = "data topics skipped by a commit",
	[TOTAL_SKIPPED_WITNESSES] = "witness topics skipped by a commit",
	[TOTAL_SKIPPED_ABORTS] = "topics skipped by an abort",
	[TOTAL_SWEPT_COMMITS] = "commits aborted on a topic by the low-water mark",
	[TOTAL_MARKERS] = "missing markers written by a relay",
	[TOTAL_EMPTY_TXNS] = "empty txns of a read-back",
	[TOTAL_REPAIRS] = "repairs with messages",
	[TOTAL_WITNESS_REPAIRS] = "repairs without messages",
	[TOTAL_ASSUMPTIONS] = "commits assumed for want of evidence",
	[TOTAL_UNVERIFIED_DOUBTS] = "commits put in doubt without a gap",
	[TOTAL_EXCUSED_LOSSES] = "messages lost by a reported assumption",
	[TOTAL_EXCUSED_REPEATS] = "messages repeated for want of any evidence",
	[TOTAL_DIRECT] = "rows delivered directly",
	[TOTAL_LATE_SENDS] = "tagged entries stored after their name was free",
	[TOTAL_TAGS_FOUND] = "readings that found tags",
	[TOTAL_LEFT_OUT] = "messages left out of a direct delivery, as sent",
	[TOTAL_LEFT_OUT_OF_TXNS] = "messages left out of a txn, as sent",
	[TOTAL_UNSETTLED_REFUSALS] = "loads refused for an unsettled anchor",
	[TOTAL_REFUSED_MESSAGES] = "loads refused for one message",
	[TOTAL_DIRECT_DOUBTS] = "doubts for a pin that was moved or removed",
	[TOTAL_BORROWED_COORDINATORS] =
		"recoveries of direct servers that needed a coordinator",
	[TOTAL_OPERATORS_TXNS] =
		"txns that an operator ended so that tags could be read",
	[TOTAL_PINS_REMOVED] = "pins removed by their relay",
	[TOTAL_STRAY_PINS] = "pins left by a replaced relay or a dead connection",
	[TOTAL_RETRIED_REPEATS] = "messages repeated by the retry of a doubt",
	[TOTAL_SUCCESSORS_REPEATS] =
		"messages repeated by a database that lacked a doubt or a discard",
	[TOTAL_LOST_ROWS] = "commits undone by a crash or a failover",
	[TOTAL_CLAIMS] = "claims acknowledged",
	[TOTAL_ACK_ONLY_ROWS] = "rows that only acknowledge",
	[TOTAL_FAILED_ACKS] = "commands to acknowledge that failed",
	[TOTAL_PARTLY_ACKNOWLEDGED] =
		"batches redelivered with acknowledged members",
};

void
totals_print(void)
{
	for (int i = 0; i < N_TOTALS; i++)
		printf("# %10" PRIu64 " %s\n", totals[i], names[i]);
}

bool
totals_are_all_positive(void)
{
	for (int i = 0; i < N_TOTALS; i++)
	{
		if (totals[i] == 0)
			return false;
	}
	return true;
}
