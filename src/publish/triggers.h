/*-------------------------------------------------------------------------
 *
 * triggers.h
 *	  The triggers of a published table.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PUBLISH_TRIGGERS_H
#define PUBLISH_TRIGGERS_H

#include "utils/rel.h"

#define ROW_TRIGGER "pg_pulsar_publish"
#define TRUNCATE_TRIGGER "pg_pulsar_truncate"

/* Whether it has the name and the events of one of those two. */
extern bool trigger_is_ours(const Trigger *trigger);

/* These have the table locked against DDL, and act as the current user. */
extern void triggers_create(Oid table);
extern void triggers_drop(Oid table);

/*
 * Give partitions what they do not inherit, and have all triggers fire for
 * replicated changes too.  One that is disabled stays so.
 */
extern void triggers_complete(Oid table);

/* Why some change of the table may fire no trigger; or NULL. */
extern const char *triggers_problem(Oid table);

/* Whether this module is running DDL. */
extern bool triggers_are_changing(void);

#endif /* PUBLISH_TRIGGERS_H */
