/*-------------------------------------------------------------------------
 *
 * host.h
 *	  The extension's journal loop, as the simulation runs it.
 *
 * PostgreSQL's and the client's headers define names that the model has too, so
 * this is all that the two sides see of each other.
 *
 *-------------------------------------------------------------------------
 */
#ifndef SIMULATION_HOST_H
#define SIMULATION_HOST_H

#include "simulation/database.h"

struct Process;
typedef struct Host Host;

/* For the relay's main loop. */
extern Host *host_create(struct Process *process, Database *database);
extern void host_destroy(Host *host);

/* One iteration.  Returns when the next is needed, or NEVER. */
extern uint64_t host_advance(Host *host);

/* For sessions. */
extern void host_note_commit(Host *host);
extern MessageSet host_receive(Host *host);
extern void host_note_retry_or_discard(Host *host);
extern void host_reconnect(Host *host);
extern void host_pause(Host *host);
extern int host_count_blocked(const Host *host);
extern int host_row_limit(const Host *host);
extern bool host_forbids_discard(const Host *host, int row);

/* For the driver, inside an iteration; see relay/send/journal_loop.h. */
extern bool host_is_due(uint64_t time);
extern RowSet host_inherited_rows(void);
extern bool host_awaits_rows(uint64_t delivery);
extern void host_give_up(uint64_t delivery);
extern void host_give_up_next(void);
extern void host_give_up_all(bool outcome_is_unknown);
extern void host_refused(uint64_t delivery, int row); /* or NO_ROW, for any */
extern void host_delivered(uint64_t delivery, Bookmark bookmark);
extern bool host_is_acknowledging(void);
extern bool host_is_up_to_date(void);
extern void host_found_delivered(Bytes ids, Bookmark bookmark);
extern void host_in_doubt(Bytes ids, bool is_gap);
extern void host_recovered(void);
extern void host_settled(void);

/* For a repair. */
extern uint64_t host_new_delivery_id(void);

/* Returns its delivery's id; NO_DELIVERY while one of its topics is in use. */
extern uint64_t host_begin_stage(int draft);
extern void host_end_stage(uint64_t delivery);

/* For the stand-ins: the database of the loop that is running. */
extern Database *host_database(void);

/* The driver, in relay.c; see relay/send/delivery.h. */
typedef enum DriverStatus
{
	DRIVER_STOPPED,
	DRIVER_PROGRESSED,
	DRIVER_WAITING,
	DRIVER_READY
} DriverStatus;

extern void driver_create(struct Process *process, Fencing *fencing,
						  Bookmark bookmark);
extern void driver_destroy(struct Process *process);
extern DriverStatus driver_step(struct Process *process, bool may_run);
extern void driver_deliver(struct Process *process, uint64_t delivery,
						   Bytes ids, uint64_t ticket);
extern bool driver_takes_rows(const struct Process *process, uint64_t delivery);
extern bool driver_add_row(struct Process *process, uint64_t delivery, int row);
extern bool driver_stage(struct Process *process);
extern bool driver_is_staged(const struct Process *process, uint64_t ticket);

/* The client for its consumers, in consumer.c. */
extern struct Client *consumers_connect(struct Process *process);

#endif /* SIMULATION_HOST_H */
