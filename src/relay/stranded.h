/*-------------------------------------------------------------------------
 *
 * stranded.h
 *	  Acknowledgements whose subscription has missed their ending.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_STRANDED_H
#define RELAY_STRANDED_H

#include "relay/ending.h"

/* Only while the machine is idle. */
extern void stranded_attend(List *subscriptions, const Machine *machine,
							const Ending *ending);

#endif /* RELAY_STRANDED_H */
