/*-------------------------------------------------------------------------
 *
 * query.h
 *	  Reading the query of txn_cud.
 *
 *-------------------------------------------------------------------------
 */
#ifndef HELD_QUERY_H
#define HELD_QUERY_H

#include "held/call.h"

/*
 * Sets the call's kind, and its statement's text and number of parameters.
 * Raises an error unless the query is one statement that txn_cud may run.
 */
extern void query_read(const char *query, HeldCall *call);

/* An error context callback: positions are in this query, not the caller's. */
extern void query_locate_error(void *query);

#endif /* HELD_QUERY_H */
