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

/* Returns NULL if no slot can be spared; one may be by the next attempt. */
extern BackgroundWorkerHandle *worker_start(const char *type,
											const char *function,
											const void *args, size_t size);

/* Each of these frees the handle, the second only if it returns true. */
extern void worker_stop(BackgroundWorkerHandle *worker);
extern bool worker_has_exited(BackgroundWorkerHandle *worker);

#endif /* RELAY_LOOP_WORKERS_H */
