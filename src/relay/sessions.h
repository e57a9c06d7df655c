/*-------------------------------------------------------------------------
 *
 * sessions.h
 *	  Serving the requests of sessions.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SESSIONS_H
#define RELAY_SESSIONS_H

extern void sessions_accept(void);
extern void sessions_read_requests(void);
extern void sessions_serve(void);
extern bool sessions_are_idle(void);

#endif /* RELAY_SESSIONS_H */
