/*-------------------------------------------------------------------------
 *
 * trimming.h
 *	  Letting the broker forget the witness topic's old history.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_TRIMMING_H
#define RELAY_TRIMMING_H

#include "access/xlogdefs.h"
#include "utils/timestamp.h"

#include "relay/witness.h"

/* A bookmark that the history may be trimmed to, once it is old. */
typedef struct Trimming
{
	Position position;
	XLogRecPtr stored_at;
	TimestampTz chosen_at; /* 0 before the first */
} Trimming;

/* Only between deliveries, with "bookmark" stored. */
extern void trimming_advance(Trimming *trimming, Witness *witness,
							 Position bookmark);

#endif /* RELAY_TRIMMING_H */
