/*-------------------------------------------------------------------------
 *
 * outbox.h
 *	  One transaction's operations on one server, until it commits.
 *
 *-------------------------------------------------------------------------
 */
#ifndef XACT_OUTBOX_H
#define XACT_OUTBOX_H

#include "relay/loop/staged_outbox.h"
#include "store/journal.h"
#include "store/message_id.h"
#include "store/server.h"

typedef struct Outbox Outbox;

/* How far an outbox had been filled at some moment. */
typedef struct OutboxMark
{
	int64 send_bytes;
	int64 ack_bytes;
	int64 n_messages;
	int n_topics;
	int n_roles;
	Oid owner;
	bool is_confidential;
} OutboxMark;

extern Outbox *outbox_create(const pg_uuid_t *id, const Server *server);
/* For "written_as", see store/schemas.h. */
extern void outbox_add_send(Outbox *outbox, const char *topic,
							uint64 written_as, const Message *message);
extern void outbox_add_ack(Outbox *outbox, const MessageId *id);

/* Give its contents to a role that may read them, in place of the sender. */
extern void outbox_make_confidential(Outbox *outbox, Oid owner);

/*
 * Raise an error unless the user has USAGE on its server; or else a grant there
 * and, if "must_be_own", the privileges of all who have added to it.
 */
extern void outbox_check_rights(const Outbox *outbox, bool must_be_own);

/*
 * To be called before the commit, since this may log, which can fail.  The
 * sends cannot be read afterwards.
 */
extern void outbox_close_file(Outbox *outbox);

/* None of these can fail, but for outbox_destroy() while the file is open. */
extern void outbox_destroy(Outbox *outbox);
extern OutboxMark outbox_mark(const Outbox *outbox);
extern void outbox_truncate(Outbox *outbox, const OutboxMark *mark);
extern int64 outbox_size(const Outbox *outbox);
extern const pg_uuid_t *outbox_server_id(const Outbox *outbox);
extern Oid outbox_server_oid(const Outbox *outbox);
extern Bytes outbox_acks(const Outbox *outbox);

/* Pass on the sends in order, as runs of records, with their topics. */
typedef void (*SendsVisitor)(void *arg, List *topics, Bytes sends);
extern void outbox_visit_sends(Outbox *outbox, SendsVisitor visit, void *arg);

/* It lasts until the outbox changes. */
extern StagedOutbox outbox_describe(const Outbox *outbox);

/* Before that, for a stage: the relay reads its parts from the file. */
extern void outbox_spill_all_parts(Outbox *outbox);

/* For txn_abort.  A rollback that brings the outbox back undoes this too. */
extern void outbox_delete_parts(const Outbox *outbox);

/* Parts first, so that the order number can be drawn as late as possible. */
extern void outbox_journal_parts(Outbox *outbox);
extern void outbox_journal_row(Outbox *outbox, int64 order_number,
							   uint64 ticket);

#endif /* XACT_OUTBOX_H */
