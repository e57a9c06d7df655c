/*-------------------------------------------------------------------------
 *
 * follow.h
 *	  Following the DDL that concerns published tables.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PUBLISH_FOLLOW_H
#define PUBLISH_FOLLOW_H

#include "nodes/nodes.h"

/* What is known of one utility statement. */
typedef struct Following Following;

/* NULL if there is nothing to follow.  Otherwise follow_end() must be called.
 */
extern Following *follow_begin(Node *statement);

/* Before it runs; and when it has, without an error. */
extern void follow_prepare(Following *following);
extern void follow_finish(Following *following);
extern void follow_end(Following *following);

/* For the object access hook. */
extern void follow_drop(Oid catalog, Oid oid, int sub_id);

#endif /* PUBLISH_FOLLOW_H */
