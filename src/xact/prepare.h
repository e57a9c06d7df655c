/*-------------------------------------------------------------------------
 *
 * prepare.h
 *	  A transaction's side of staging.
 *
 *-------------------------------------------------------------------------
 */
#ifndef XACT_PREPARE_H
#define XACT_PREPARE_H

#include "utils/timestamp.h"

/* Return once the broker holds every operation so far. */
extern void prepare_stage_operations(TimestampTz deadline);

/* None of these can fail. */

/* To be called after each change of the operations, and each rollback. */
extern void prepare_release_if_changed(void);
extern void prepare_release(void);

/* For the journal rows; 0 unless they are staged as they are. */
extern uint64 prepare_ticket(void);

#endif /* XACT_PREPARE_H */
