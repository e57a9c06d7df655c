/*-------------------------------------------------------------------------
 *
 * make_way.h
 *	  Getting our workers out of a database that a command needs to itself.
 *
 *-------------------------------------------------------------------------
 */
#ifndef API_MAKE_WAY_H
#define API_MAKE_WAY_H

#include "nodes/nodes.h"

/* For every utility statement, before it runs. */
extern void make_way_for(Node *statement, bool is_top_level);

#endif /* API_MAKE_WAY_H */
