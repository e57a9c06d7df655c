/*-------------------------------------------------------------------------
 *
 * transaction.h
 *	  Beginning, adding to and ending the messaging transaction.
 *
 *-------------------------------------------------------------------------
 */
#ifndef XACT_TRANSACTION_H
#define XACT_TRANSACTION_H

#include "xact/state.h"

/* Each returns the transaction's id.  A lifetime of 0 means none. */
extern const pg_uuid_t *txn_open(int64 lifetime_us);
extern const pg_uuid_t *txn_add_send(const Server *server, const char *topic,
									 uint64 written_as, const Message *given);
extern const pg_uuid_t *txn_add_acks(const Server *server, const MessageId *ids,
									 int n_ids);

/* Returns false if another transaction has a claim for the message. */
extern bool txn_try_add_ack(const Server *server, const MessageId *id);

extern const pg_uuid_t *txn_prepare(TimestampTz deadline);
extern const pg_uuid_t *txn_seal(bool await_delivery, int64 timeout_us);
extern const pg_uuid_t *txn_drop_operations(void);

/* Begin if nothing has; raise an error unless operations may be added. */
extern const pg_uuid_t *txn_admit_operation(void);

extern void txn_check_lifetime(void);

#endif /* XACT_TRANSACTION_H */
