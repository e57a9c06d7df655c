/*-------------------------------------------------------------------------
 *
 * key_runs.h
 *	  Gathering messages by key, without changing any key's order.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_SEND_KEY_RUNS_H
#define RELAY_SEND_KEY_RUNS_H

#include "wire/message.h"

typedef struct KeyRuns KeyRuns;

/* It lives in the current memory context, and needs no freeing of its own. */
extern KeyRuns *key_runs_create(void);

/* The message's keys must last as long as the runs.  "item" stands for it. */
extern void key_runs_add(KeyRuns *runs, const Message *message, void *item);

/* After the last addition: the items, run by run, and then NULL. */
extern void *key_runs_next(KeyRuns *runs);

#endif /* RELAY_SEND_KEY_RUNS_H */
