/*-------------------------------------------------------------------------
 *
 * stranded.h
 *	  Freeing acknowledgements whose subscription has missed their ending.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_STRANDED_H
#define RELAY_STRANDED_H

#include "nodes/pg_list.h"

#include "relay/machine.h"

/* Only while the machine is idle. */
extern void stranded_free(List *subscriptions, const Machine *machine);

#endif /* RELAY_STRANDED_H */
