/*-------------------------------------------------------------------------
 *
 * ddl.h
 *	  Following the DDL that concerns servers and relays.
 *
 *-------------------------------------------------------------------------
 */
#ifndef API_DDL_H
#define API_DDL_H

extern void ddl_hooks_init(void);

#endif /* API_DDL_H */
