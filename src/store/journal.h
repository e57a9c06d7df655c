/*-------------------------------------------------------------------------
 *
 * journal.h
 *	  The journal: committed operations that await delivery.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_JOURNAL_H
#define STORE_JOURNAL_H

#include "nodes/pg_list.h"
#include "utils/timestamp.h"

#include "ipc/shared.h"
#include "store/tables.h"
#include "wire/bytes.h"

/* One transaction's operations on one server. */
typedef struct JournalRow
{
	pg_uuid_t server;
	int64 order_number;
	pg_uuid_t id;
	TimestampTz committed_at;
	int64 n_messages;
	int64 n_bytes;
	int32 n_parts; /* runs of records that precede "sends" */
	int16 format;
	Oid owner;
	uint64 ticket; /* see relay/driver/stage_requests.c; or 0 */
	List *topics;  /* UTF-8 */
	Bytes schemas; /* a u64 for each topic, or empty; see record.h */
	Bytes acks;	   /* see message_id.c */
	Bytes sends;   /* see record.c */
} JournalRow;

/* The format follows from the contents. */
extern void journal_insert(const JournalRow *row);
extern void journal_insert_part(const JournalRow *row, int32 part, Bytes sends);

/* Absent if the row has been deleted. */
extern Bytes journal_read_part(const JournalRow *row, int32 part);
extern void journal_delete_parts(const JournalRow *row);

extern int64 journal_last_order_number(const pg_uuid_t *server);
extern bool journal_has_rows(Oid relid);
extern int64 journal_count(const pg_uuid_t *server);

/* This includes prepared transactions. */
extern BacklogSize journal_size(const pg_uuid_t *server);

/* These begin a scan, which the functions below and scan_next() drive. */
extern void journal_scan_in_order(TableScan *scan, ScanView view,
								  const pg_uuid_t *server, int64 from);
/* A NULL server matches any. */
extern void journal_scan_by_id(TableScan *scan, LOCKMODE mode,
							   const pg_uuid_t *id, const pg_uuid_t *server);

/* Copies of the current row's columns, each fetched only if wanted. */
extern void journal_get_header(const TableScan *scan, JournalRow *row);
extern void journal_get_topics(const TableScan *scan, JournalRow *row);
extern void journal_get_acks(const TableScan *scan, JournalRow *row);
/* These come with the schemas, and need the topics first. */
extern void journal_get_sends(const TableScan *scan, JournalRow *row);
extern void journal_free_sends(JournalRow *row);

extern bool journal_format_is_known(const JournalRow *row);

/* How the messages of one of its topics were written; see store/schemas.h. */
extern uint64 journal_written_as(const JournalRow *row, int topic_number);

/* Delete the current row and all that belongs to it, unless someone else is. */
extern bool journal_try_delete(TableScan *scan, const JournalRow *row,
							   bool may_be_in_doubt);

#endif /* STORE_JOURNAL_H */
