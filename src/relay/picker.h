/*-------------------------------------------------------------------------
 *
 * picker.h
 *	  Choosing which of a server's journal rows go next.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_PICKER_H
#define RELAY_PICKER_H

#include "errors.h"
#include "relay/load.h"
#include "relay/machine.h"

typedef struct Picker Picker;

/* The machine is asked which rows are staged. */
extern Picker *picker_create(const pg_uuid_t *server, const Machine *machine);
extern void picker_destroy(Picker *picker);

/* The journal may have new rows. */
extern void picker_wake(Picker *picker);

/* Rows have been settled, doubted or cleared behind the picker's back. */
extern void picker_start_over(Picker *picker, bool retry_now);

/* Whether the table of holds reflects every retry and discard heard of. */
extern bool picker_holds_are_current(const Picker *picker);

/* Whether picker_next_load() has anything to do. */
extern bool picker_has_work(Picker *picker);

/* Needs a transaction.  Returns NULL if there is nothing to deliver. */
extern Load *picker_next_load(Picker *picker, bool *journal_is_empty);

extern void picker_delivered(Picker *picker, const Load *load);

extern void picker_refused(Picker *picker, const Load *load,
						   const Refusal *refusal);

/* Why the earliest blocked transaction is, or NULL. */
extern const Failure *picker_first_obstacle(const Picker *picker);

#endif /* RELAY_PICKER_H */
