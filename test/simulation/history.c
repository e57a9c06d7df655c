/*-------------------------------------------------------------------------
 *
 * history.c
 *	  What the witness topic holds, as seen from outside the machine.
 *
 *-------------------------------------------------------------------------
 */
#include "simulation/history.h"
#include "simulation/broker.h"

static bool
holds(const Entry *entry, MarkerKind kind, Marker *marker)
{
	return entry_is_visible(entry, WITNESS_TOPIC) &&
		   marker_parse(entry->marker, marker) == MARKER_VALID &&
		   marker->kind == kind;
}

bool
history_find(Bookmark bookmark, size_t *index)
{
	size_t count;
	const Entry *entries = topic_entries(WITNESS_TOPIC, index, &count);
	Marker marker;

	for (; *index < count; ++*index)
	{
		if (holds(&entries[*index], MARKER_WITNESS, &marker) &&
			marker.stamp == bookmark.stamp)
			return true;
	}
	return false;
}

bool
history_has_lost_a_witness(void)
{
	size_t first_kept, count;
	const Entry *entries = topic_entries(WITNESS_TOPIC, &first_kept, &count);
	Marker marker;

	for (size_t i = 0; i < first_kept; i++)
	{
		if (holds(&entries[i], MARKER_WITNESS, &marker))
			return true;
	}
	return false;
}

uint64_t
history_untraceable_until(void)
{
	size_t first_kept, count;
	const Entry *entries = topic_entries(WITNESS_TOPIC, &first_kept, &count);
	uint64_t until = 0;
	Marker marker;

	for (size_t i = 0; i < first_kept; i++)
	{
		const Txn *txn;

		if (!holds(&entries[i], MARKER_INTENT, &marker))
			continue;
		txn = coordinator_txn(marker.txn.serial);
		if (txn->state == TXN_OPEN && txn->expires_at > until)
			until = txn->expires_at;
	}
	return until;
}
