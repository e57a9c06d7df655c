/*-------------------------------------------------------------------------
 *
 * linger.c
 *	  Letting commits share a delivery while they come fast.
 *
 * A delivery costs the broker up to ten writes to disk, however few messages it
 * has.  So the relay lingers, for at most pulsar.max_linger, and only while no
 * session is waiting:
 *
 * - While commits come steadily, a direct delivery puts its checkpoint off.
 *   Rows that join it meanwhile are sent at once.
 *
 * - If they come so fast that the broker would get too many small entries, no
 *   more rows join.  The next delivery is then delayed instead, in proportion
 *   to this one's rows, unless there is a backlog.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "relay/loop/loop.h"
#include "relay/send/delivery.h"
#include "relay/send/linger.h"
#include "settings.h"

#define BUSY_ROWS 16

/* A delay adds rows, and so grows to its limit if they come at this rate. */
#define ROWS_PER_MS 4

/* Its checkpoint should be stored before another delivery may go ahead. */
static int64
joining_time(void)
{
	return MS_TO_USECS(Min(pulsar_max_linger_ms, DELIVERY_STEP_MS / 2));
}

/* One row for each millisecond in which rows have joined does not count. */
static int
count_excess_rows(const CommitGroup *group)
{
	int64 joined_ms = Max(group->joined_at - group->taken_at, 0) / 1000;

	return (int) Max(list_length(group->rows) - joined_ms, 0);
}

bool
linger_is_busy(const CommitGroup *group)
{
	return count_excess_rows(group) >= BUSY_ROWS;
}

void
linger_after(Linger *linger, const CommitGroup *delivered)
{
	linger->until = 0;
	if (linger_is_busy(delivered) && delivered->n_messages > 0 &&
		!delivered->is_full)
		linger->until =
			loop_time +
			MS_TO_USECS(Min(count_excess_rows(delivered) / ROWS_PER_MS,
							pulsar_max_linger_ms));
	linger->steady_until =
		loop_time + (delivered->joined_at != 0 ? joining_time() : 0);
}

bool
linger_is_over(const Linger *linger)
{
	return linger->is_cut_short || loop_is_due(linger->until);
}

void
linger_note_group(Linger *linger, const CommitGroup *group)
{
	bool is_steady =
		!linger->is_cut_short &&
		commit_group_first_row(group)->committed_at < linger->steady_until;

	linger->joining_until = is_steady ? loop_time + joining_time() : 0;
	linger->is_cut_short = false;
}

bool
linger_awaits_rows(const Linger *linger)
{
	return !linger->is_cut_short && !loop_is_due(linger->joining_until);
}
