/*-------------------------------------------------------------------------
 *
 * grants.h
 *	  The rights that have been granted in place of USAGE.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_GRANTS_H
#define STORE_GRANTS_H

#include "nodes/pg_list.h"
#include "utils/uuid.h"

/* A set of these. */
typedef uint32 Rights;

#define RIGHT_SEND 0x01
#define RIGHT_READ 0x02
#define RIGHT_RECEIVE 0x04
#define ANY_RIGHT (RIGHT_SEND | RIGHT_READ | RIGHT_RECEIVE)

/* Those with which a role can have a messaging transaction. */
#define TXN_RIGHTS (RIGHT_SEND | RIGHT_RECEIVE)

typedef struct Grant
{
	pg_uuid_t object;	 /* a server; for RIGHT_RECEIVE a subscription */
	const char *pattern; /* normalized, in UTF-8; for RIGHT_RECEIVE empty */
	Rights right;		 /* just one */
	bool is_public;
	Oid role;		   /* unless it is that */
	bool is_delegated; /* whoever gave it did not own the server */
} Grant;

/* On the tables of 0.1.0 there are none, and only grant_add() is an error. */

/* Those on one object, or on all if it is NULL. */
extern List *grants_read(const pg_uuid_t *object);

/* It changes whenever they do, but for a restore. */
extern uint64 grants_change_count(void);

/* For a subscription's: whether the grants on it hold depends on its owner. */
extern void grants_note_new_owner(void);

/* For these, the caller has locked the object against others like it. */
extern void grant_add(const Grant *grant);
extern bool grant_delete(const Grant *grant); /* false if there was none */
extern void grants_move(const pg_uuid_t *from, const pg_uuid_t *to);

extern void grants_delete_on(const pg_uuid_t *object);
extern void grants_delete_of_role(Oid role);

/* Delete those of roles that do not exist.  This waits for nobody. */
extern void grants_prune(void);

#endif /* STORE_GRANTS_H */
