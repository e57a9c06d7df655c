/*-------------------------------------------------------------------------
 *
 * changes.h
 *	  Turning the changes of a published table into events.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PUBLISH_CHANGES_H
#define PUBLISH_CHANGES_H

#include "commands/trigger.h"

#include "store/publications.h"

/* "state" is the trigger's fn_extra. */
extern void publish_row_change(const TriggerData *trigger, void **state);

/* Before a table or a partition is truncated. */
extern void publish_truncation(Relation table);

/* To be called once each utility statement has ended, in whatever way. */
extern void truncations_forget(void);

/*
 * For rows of a partition that go without row events.  Returns false, having
 * sent nothing, if there are too many to send a delete for each.
 */
extern bool publish_removal(const TablePublication *publication, Oid partition);

extern bool is_too_large_for_deletes(Oid partition);

/* These two need the publication's lock.  The condition may be "". */
extern void publish_snapshot(TablePublication *publication,
							 const char *condition);

/*
 * Tell readers to forget all rows, and send those that there are.  The reason
 * is reported if the format has no way to say that.
 */
extern void publish_anew(TablePublication *publication, const char *reason);

#endif /* PUBLISH_CHANGES_H */
