/*-------------------------------------------------------------------------
 *
 * relays.h
 *	  Waking, starting and stopping the relay of a database.
 *
 *-------------------------------------------------------------------------
 */
#ifndef IPC_RELAYS_H
#define IPC_RELAYS_H

#include "ipc/shared.h"

typedef enum RelayNews
{
	NEWS_JOURNAL = 1 << 0,	   /* any server may have new rows */
	NEWS_CATALOG = 1 << 1,	   /* a server or subscription changed */
	NEWS_XACT_END = 1 << 2,	   /* a transaction that reserved messages ended */
	NEWS_CHANNEL = 1 << 3,	   /* a session opened a channel */
	NEWS_WAITER = 1 << 4,	   /* a session began to wait for a delivery */
	NEWS_UNSUBSCRIBE = 1 << 5, /* always comes with NEWS_CATALOG */
	NEWS_RETRY_OR_DISCARD =
		1 << 6,		   /* someone retried or discarded a transaction */
	NEWS_ROWS = 1 << 7 /* a server's slot says that it has new rows */
} RelayNews;

/* None of these raises an error, so all are safe after the commit record. */

/* Tell this database's relay, having one started if there is none. */
extern void relay_notify(uint32 news);
extern void relay_notify_if_running(uint32 news);
extern bool relay_is_running(void);
extern bool relay_lacks_snapshot_worker(void);

/* Whether it has failed to start, or exited with an error, a moment ago. */
extern bool relay_has_just_failed(Failure *failure);

/* Whether a consumer's worker would leave room for all relays, and one more. */
extern bool relays_can_spare_worker(void);

/* Stop a database's relay until relay_resume(); false if it has none. */
extern bool relay_suspend(Oid database);
extern void relay_resume(Oid database);

/* For the launcher and the relays, which hold the lock. */
extern RelaySlot *relay_slot_find(Oid database);
extern RelaySlot *relay_slot_acquire(Oid database);
extern void relay_slot_free(RelaySlot *slot);
extern void relay_slot_set_failure(RelaySlot *slot, const Failure *failure);
extern void wake_launcher(void);

#endif /* IPC_RELAYS_H */
