/*-------------------------------------------------------------------------
 *
 * launcher.h
 *	  The background workers' entry points.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_LAUNCHER_H
#define RELAY_LAUNCHER_H

extern void launcher_init(void);

extern PGDLLEXPORT void pg_pulsar_launcher_main(Datum unused);
extern PGDLLEXPORT void pg_pulsar_relay_main(Datum database);

#endif /* RELAY_LAUNCHER_H */
