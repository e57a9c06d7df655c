/*-------------------------------------------------------------------------
 *
 * jobs.h
 *	  The relay's side of scans.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SCAN_JOBS_H
#define RELAY_SCAN_JOBS_H

#include "client/client.h"
#include "errors.h"
#include "relay/loop/scan_request.h"

/*
 * Returns false while the answer is not there.  Otherwise it sets the failure,
 * and unless there is one, appends the response.  "session" is any pointer that
 * stands for the channel.
 */
extern bool scan_jobs_serve(const void *session, Client *client,
							const ScanRequest *request, Failure *failure,
							ByteBuffer *response);

/* The session has closed its channel.  A later sweep closes its jobs. */
extern void scan_jobs_abandon(const void *session);

/* Call in every iteration. */
extern void scan_jobs_sweep(void);

/* To be called before the client is destroyed. */
extern void scan_jobs_disconnect(const Client *client);

#endif /* RELAY_SCAN_JOBS_H */
