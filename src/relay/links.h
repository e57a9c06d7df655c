/*-------------------------------------------------------------------------
 *
 * links.h
 *	  A relay's servers, kept in step with the catalogs.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_LINKS_H
#define RELAY_LINKS_H

#include "relay/link.h"

extern List *links;

extern Link *links_find(const pg_uuid_t *server);

/* Take on a server that only the requesting transaction can see. */
extern Link *links_declare(const Server *server, SessionXact xact);

extern void links_invalidate(void);

/* Returns false if they are out of date, and have to stay so for now. */
extern bool links_refresh(void);

#endif /* RELAY_LINKS_H */
