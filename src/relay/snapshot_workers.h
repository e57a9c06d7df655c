/*-------------------------------------------------------------------------
 *
 * snapshot_workers.h
 *	  Starting the worker that sends snapshots.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SNAPSHOT_WORKERS_H
#define RELAY_SNAPSHOT_WORKERS_H

typedef struct SnapshotWorkerArgs
{
	Oid database;
	Oid role;
} SnapshotWorkerArgs;

/* There may be new ranges. */
extern void snapshot_workers_invalidate(void);
extern void snapshot_workers_advance(void);

#endif /* RELAY_SNAPSHOT_WORKERS_H */
