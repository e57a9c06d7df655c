/*-------------------------------------------------------------------------
 *
 * reports.h
 *	  What a relay tells sessions about each of its servers.
 *
 *-------------------------------------------------------------------------
 */
#ifndef IPC_REPORTS_H
#define IPC_REPORTS_H

#include "ipc/shared.h"

/* For the relay.  Returns NULL when pulsar.max_servers is reached. */
extern ServerSlot *server_slot_acquire(const pg_uuid_t *server);
extern void server_slot_free(ServerSlot *slot);
extern void server_slot_set_backlog(ServerSlot *slot, BacklogSize size);
extern void server_slot_publish(ServerSlot *slot, const ServerReport *report);
extern bool server_reports_equal(const ServerReport *a, const ServerReport *b);
extern void server_slot_set_in_flight(ServerSlot *slot,
									  const InFlight *in_flight);

/*
 * Whether rows have committed since the flag was last taken.  Take it just
 * before the snapshot that is to show them.
 */
extern bool server_slot_has_new_rows(ServerSlot *slot);
extern void server_slot_take_new_rows(ServerSlot *slot);

/* Returns the new totals. */
extern SentTotals sent_totals_add(const pg_uuid_t *server, SentTotals more);

static inline SentTotals
sent_totals(const pg_uuid_t *server)
{
	return sent_totals_add(server, (SentTotals){0});
}

/* For these two the caller holds the lock exclusively. */
extern void server_slots_reset(Oid database);
extern void server_slots_free_all(Oid database);

/* For sessions.  None of these raises an error. */
extern bool server_report_read(const pg_uuid_t *server, ServerReport *report);
extern InFlight server_in_flight(const pg_uuid_t *server);
extern const char *server_state_name(ServerState state);
extern void backlog_add(const pg_uuid_t *server, BacklogSize size);

/* The same for a row that is now visible.  Returns the news to be posted. */
extern uint32 backlog_add_committed(const pg_uuid_t *server, int64 bytes);

/* Returns false until a relay has counted it. */
extern bool backlog_read(const pg_uuid_t *server, BacklogSize *size);

/* Rows of this database's journal have gone without being subtracted. */
extern void backlog_distrust(void);

/* If so, correct the estimate by calling "count", which may raise an error. */
extern void backlog_verify(const pg_uuid_t *server,
						   BacklogSize (*count)(const pg_uuid_t *server));

#endif /* IPC_REPORTS_H */
