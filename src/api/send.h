/*-------------------------------------------------------------------------
 *
 * send.h
 *	  txn_send, for callers in C.
 *
 *-------------------------------------------------------------------------
 */
#ifndef API_SEND_H
#define API_SEND_H

#include "fmgr.h"

enum
{
	SEND_TOPIC,
	SEND_PAYLOAD,
	SEND_KEY,
	SEND_PROPERTIES,
	SEND_ORDERING_KEY,
	SEND_EVENT_TIME,
	SEND_DELIVER_AT,
	SEND_CORRELATION_ID,
	SEND_SERVER,
	N_SEND_ARGUMENTS
};

extern PGDLLEXPORT Datum pg_pulsar_txn_send_json(PG_FUNCTION_ARGS);
extern PGDLLEXPORT Datum pg_pulsar_txn_send_text(PG_FUNCTION_ARGS);
extern PGDLLEXPORT Datum pg_pulsar_txn_send_bytea(PG_FUNCTION_ARGS);

#endif /* API_SEND_H */
