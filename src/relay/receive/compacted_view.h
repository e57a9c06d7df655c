/*-------------------------------------------------------------------------
 *
 * compacted_view.h
 *	  Keeping the place of a subscription in a compacted topic.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_COMPACTED_VIEW_H
#define RELAY_RECEIVE_COMPACTED_VIEW_H

#include "relay/receive/subscription.h"

extern void compacted_view_advance(Subscription *subscription);

/*
 * Call this after the broker has done a seek, with the subscription locked.
 * Returns true once it has stored where each partition goes on.
 */
extern bool compacted_view_note_seek(Subscription *subscription);

/* Returns false for an entry that is to be ignored. */
static inline bool
progress_note_entry(ViewProgress *progress, Position position)
{
	progress->received =
		position_max(progress->received, position_next(position));
	return position_compare(position, progress->done) >= 0;
}

/* Whether it needs compacted_view_advance() at progress_at. */
static inline bool
progress_is_behind(const ViewProgress *progress)
{
	return !progress->is_stored ||
		   position_compare(progress->done, progress->received) < 0;
}

#endif /* RELAY_RECEIVE_COMPACTED_VIEW_H */
