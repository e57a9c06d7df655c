/*-------------------------------------------------------------------------
 *
 * workers.h
 *	  The background workers that a relay starts, and ends when it exits.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_LOOP_WORKERS_H
#define RELAY_LOOP_WORKERS_H

#include "postmaster/bgworker.h"

/* Returns NULL if no slot can be spared. */
extern BackgroundWorkerHandle *worker_start(const char *type,
											const char *function,
											const void *args, size_t size);

/* If so, this frees the handle. */
extern bool worker_has_exited(BackgroundWorkerHandle *worker);

#endif /* RELAY_LOOP_WORKERS_H */
