/*-------------------------------------------------------------------------
 *
 * correlation_admin.h
 *	  Seeing and ending correlation ids from outside, and DDL that meets them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef API_CORRELATION_ADMIN_H
#define API_CORRELATION_ADMIN_H

/* For a command that needs a database to itself, and is allowed to run. */
extern void correlations_make_way(Oid database);

/* For every relation that is being dropped. */
extern void correlations_check_drop(Oid relid);

#endif /* API_CORRELATION_ADMIN_H */
