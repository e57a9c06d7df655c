/*-------------------------------------------------------------------------
 *
 * stranded.h
 *	  Acknowledgements whose subscription has missed their ending.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_STRANDED_H
#define RELAY_STRANDED_H

#include "nodes/pg_list.h"

#include "relay/machine.h"

/* Only while the machine is idle.  "stuck" is NULL unless a coordinator is. */
extern void stranded_attend(List *subscriptions, const Machine *machine,
							const TxnId *stuck);

#endif /* RELAY_STRANDED_H */
