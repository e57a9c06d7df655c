/*-------------------------------------------------------------------------
 *
 * channel.h
 *	  Requests from a session to its database's relay, and their responses.
 *
 *-------------------------------------------------------------------------
 */
#ifndef IPC_CHANNEL_H
#define IPC_CHANNEL_H

#include "ipc/queue_pair.h"
#include "ipc/shared.h"
#include "wire/bytes.h"

/*
 * For a session: send a request, and wait for the response, which lasts until
 * the next call.  Returns false if the deadline passed or the relay went away.
 */
extern bool channel_call(Bytes request, TimestampTz deadline, Bytes *response);

/* Have the relay drop what it keeps for this session.  This cannot fail. */
extern void channel_close_mine(void);

/* Give back the memory that a large response took. */
extern void channel_release_response(Bytes response);

/*
 * Only the first call can raise an error.  After it, session_nap_until() cannot
 * either.
 */
extern uint32 session_wait_event(void);

/* Wait until the latch is set or the time has come. */
extern void session_nap_until(TimestampTz deadline);

/* The same, and then serve interrupts. */
extern void session_sleep_until(TimestampTz deadline);

/* A channel is a pair of queues in a dynamic shared memory segment. */
typedef QueuePair Channel;

/* For the relay: attach to the channel that a session has opened, if any. */
extern bool channel_accept(int session_number, Channel *channel);
extern void channel_close(Channel *channel);

#endif /* IPC_CHANNEL_H */
