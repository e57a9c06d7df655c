/*-------------------------------------------------------------------------
 *
 * parked.h
 *	  Messages that wait in the database behind a failing one of their key.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_PARKED_H
#define STORE_PARKED_H

#include "utils/timestamp.h"

#include "store/message_id.h"
#include "store/tables.h"

typedef struct ParkedMessage
{
	MessageId id;
	int64 key;	  /* a hash of it */
	int64 number; /* orders the messages of a key; above 0 */
	int32 size;	  /* roughly what its row takes */
	Bytes schema_version;
	Message message;
} ParkedMessage;

/* Sets its size. */
extern void parked_add(ParkedMessage *parked);

extern void parked_scan_for(TableScan *scan, const MessageId *id);

/* Begin a scan by key and number, of one key or of all that follow it. */
extern void parked_scan_key(TableScan *scan, const pg_uuid_t *subscription,
							int64 key, int64 after_number);
extern void parked_scan_later_keys(TableScan *scan,
								   const pg_uuid_t *subscription, int64 key);

/*
 * The current row.  Its contents last until the next call, which returns false
 * if they are damaged.
 */
extern void parked_get_header(const TableScan *scan, ParkedMessage *parked);
extern bool parked_get_contents(const TableScan *scan, ParkedMessage *parked);

typedef void (*ParkedVisitor)(void *arg, uint32 batch_index,
							  TransactionId parked_by);

/* Visit the parked members of one entry; id->batch_index is ignored. */
extern void parked_visit_entry(const MessageId *id, ParkedVisitor visit,
							   void *arg);

/*
 * Delete a partition's messages from "start" to just before "end", but not
 * those published before since_ms.  Returns true if it stopped at the limit.
 */
extern bool parked_delete_range(const pg_uuid_t *subscription, int32 partition,
								Position start, Position end, uint64 since_ms,
								int limit);

/* The rest also works before the tables are updated. */

extern bool parked_exists(const MessageId *id);
extern bool parked_exist(const pg_uuid_t *subscription);

/* Returns the message's size, or 0 if it is not parked. */
extern int32 parked_delete(const MessageId *id);

/* Returns how many there were. */
extern int64 parked_delete_all(const pg_uuid_t *subscription);

/* The lowest of "position" and those of the partition's messages. */
extern Position parked_lowest(const pg_uuid_t *subscription, int32 partition,
							  Position position);

/* Follow a seek to the subscription's new id, without those that it skips. */
extern void parked_move(const pg_uuid_t *from, const pg_uuid_t *to,
						TimestampTz since);

#endif /* STORE_PARKED_H */
