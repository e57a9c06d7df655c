/*-------------------------------------------------------------------------
 *
 * validator.h
 *	  Checking the options and user mappings that DDL gives a server.
 *
 *-------------------------------------------------------------------------
 */
#ifndef API_VALIDATOR_H
#define API_VALIDATOR_H

#include "nodes/parsenodes.h"

/* Whether it may be meant to set the options or login of a pulsar server. */
extern bool may_hold_secret(Node *statement);
extern void require_public_mapping(const CreateUserMappingStmt *statement);

/* An error context callback that keeps the statement out of the log. */
extern void hide_statement(void *unused);

#endif /* API_VALIDATOR_H */
