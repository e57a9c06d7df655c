/*-------------------------------------------------------------------------
 *
 * inbox.h
 *	  The inbox: one claim for each acknowledged message.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_INBOX_H
#define STORE_INBOX_H

#include "nodes/pg_list.h"
#include "utils/uuid.h"

#include "store/message_id.h"

typedef enum ClaimResult
{
	CLAIM_MADE,
	CLAIM_REPEATED, /* by this transaction */
	CLAIM_CONFLICT
} ClaimResult;

/*
 * Never waits.  The caller must check the floor afterwards.  It stops at a
 * conflict, and if that was not the last id the caller must raise an error.
 */
extern void inbox_claim(const MessageId *ids, int n_ids, ClaimResult *results);

/* Give up a claim of this transaction's. */
extern void inbox_unclaim(const MessageId *id);

typedef struct Claim
{
	uint32 batch_index;
	bool committed;
	TransactionId xid; /* top-level, unless committed */
} Claim;

typedef void (*ClaimVisitor)(void *arg, const Claim *claim);

/* Visit the claims on the members of one entry; id->batch_index is ignored. */
extern void inbox_visit_entry(const MessageId *id, ClaimVisitor visit,
							  void *arg);
extern void inbox_visit_message(const MessageId *id, ClaimVisitor visit,
								void *arg);

/* The ids of some redriven letters that have a committed claim. */
extern List *inbox_list_redriven(const pg_uuid_t *subscription, int limit);

/* Delete a redriven letter's committed claim; see dead_letters.c. */
extern void inbox_prune_redriven(const MessageId *id);

/* The position below which a partition's claims are gone, or {0, 0}. */
extern Position inbox_floor(const pg_uuid_t *subscription, int32 partition);

/* The position just after a partition's last claim, or {0, 0}. */
extern Position inbox_end(const pg_uuid_t *subscription, int32 partition);

/* Delete claims below a floor.  Returns true if it stopped at the limit. */
extern bool inbox_prune(const pg_uuid_t *subscription, int32 partition,
						Position floor, int limit);

/*
 * Likewise for the claims of subscriptions that are gone.  Each call looks at
 * a few subscriptions after "last", and moves that on, in a circle.
 */
extern bool inbox_sweep_dropped(pg_uuid_t *last, int limit);

#endif /* STORE_INBOX_H */
