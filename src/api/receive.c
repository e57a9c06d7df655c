/*-------------------------------------------------------------------------
 *
 * receive.c
 *	  txn_receive, txn_ack, txn_nack, as_text and as_jsonb.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "api/arguments.h"
#include "api/correlation.h"
#include "api/rights.h"
#include "api/rows.h"
#include "convert.h"
#include "xact/message_row.h"
#include "xact/relay_call.h"
#include "xact/transaction.h"
#include "xact/writer_schemas.h"

typedef struct Reception
{
	Rows rows;
	SubscriptionDef subscription;
} Reception;

/* Adds a pulsar.message. */
static void
add_message(void *arg, const Received *received)
{
	Reception *reception = arg;
	Rows *rows = &reception->rows;

	row_begin(rows);
	message_row_fill(received, &reception->subscription, rows->values,
					 rows->nulls);
	rows->n_filled = N_MESSAGE_COLUMNS;
	row_end(rows);
}

PG_FUNCTION_INFO_V1(pg_pulsar_txn_receive);
Datum
pg_pulsar_txn_receive(PG_FUNCTION_ARGS)
{
	Reception reception;
	Request *request;
	char *name;
	int64 wait_us;
	int64 lease_us;

	require_writable("txn_receive()");
	name = text_argument(fcinfo, 0, "subscription");
	require_argument(fcinfo, 1, "max_messages");
	if (PG_GETARG_INT32(1) < 1)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("max_messages must be at least 1, not %d",
							   PG_GETARG_INT32(1))));
	wait_us = duration_argument(fcinfo, 2, "wait", 0);
	lease_us = duration_argument(fcinfo, 3, "lease", 0);
	if (!PG_ARGISNULL(4))
	{
		(void) forward_call(fcinfo, 4);
		writer_schemas_note_receipt();
		return (Datum) 0;
	}
	if (!subscription_by_name(name, &reception.subscription))
		raise_no_subscription(name);

	request = request_create(REQUEST_RECEIVE,
							 receiving_server(&reception.subscription),
							 &reception.subscription);
	request->max_messages = PG_GETARG_INT32(1);
	request->wait_until = GetCurrentTimestamp() + wait_us;
	request->lease_us = lease_us;

	rows_begin(&reception.rows, fcinfo);
	txn_receive_messages(request, add_message, &reception);
	writer_schemas_note_receipt();
	return (Datum) 0;
}

static const Server *
resolve_id(const MessageId *id, SubscriptionDef *def)
{
	char text[MESSAGE_ID_TEXT_SIZE];

	if (subscription_by_id((const pg_uuid_t *) id->subscription, def) &&
		!subscription_is_dropped(def))
		return receiving_server(def);

	message_id_format(id, text);
	ereport(
		ERROR,
		(errcode(ERRCODE_UNDEFINED_OBJECT),
		 errmsg("subscription of message \"%s\" does not exist", text),
		 errdetail(
			 "It was dropped or moved by seek(), or belongs to another database.")));
}

static const Server *
server_of_id(void *unused, const MessageId *id)
{
	SubscriptionDef def;

	return resolve_id(id, &def);
}

static Datum
acknowledge(const Datum *texts, const bool *nulls, int n_ids)
{
	MessageId *ids = palloc(sizeof(MessageId) * n_ids);

	for (int i = 0; i < n_ids; i++)
	{
		CHECK_FOR_INTERRUPTS();
		parse_message_id(texts[i], nulls[i], &ids[i]);
	}
	return uuid_result(txn_acknowledge(ids, n_ids, server_of_id, NULL));
}

PG_FUNCTION_INFO_V1(pg_pulsar_txn_ack);
Datum
pg_pulsar_txn_ack(PG_FUNCTION_ARGS)
{
	require_writable("txn_ack()");
	if (!PG_ARGISNULL(1))
		return forward_call(fcinfo, 1);
	return acknowledge(&PG_GETARG_DATUM(0), &PG_ARGISNULL(0), 1);
}

PG_FUNCTION_INFO_V1(pg_pulsar_txn_ack_array);
Datum
pg_pulsar_txn_ack_array(PG_FUNCTION_ARGS)
{
	Datum *texts = NULL;
	bool *nulls = NULL;
	int n_ids = 0;

	require_writable("txn_ack()");
	if (!PG_ARGISNULL(1))
		return forward_call(fcinfo, 1);

	/* NULL is what array_agg() makes of receiving nothing. */
	if (!PG_ARGISNULL(0))
		deconstruct_array(PG_GETARG_ARRAYTYPE_P(0), TEXTOID, -1, false,
						  TYPALIGN_INT, &texts, &nulls, &n_ids);
	return acknowledge(texts, nulls, n_ids);
}

PG_FUNCTION_INFO_V1(pg_pulsar_txn_nack);
Datum
pg_pulsar_txn_nack(PG_FUNCTION_ARGS)
{
	SubscriptionDef def;
	MessageId id;
	Request *request;
	int64 delay_us;

	require_writable("txn_nack()");
	parse_message_id(PG_GETARG_DATUM(0), PG_ARGISNULL(0), &id);
	delay_us = duration_argument(fcinfo, 1, "delay", DEFAULT_DELAY);
	if (!PG_ARGISNULL(3))
		return forward_call(fcinfo, 3);

	request = request_create(REQUEST_NACK, resolve_id(&id, &def), &def);
	request->message = id;
	request->delay_us = delay_us;
	if (!PG_ARGISNULL(2))
	{
		char *reason = text_argument(fcinfo, 2, "reason");

		memcpy(
			request->reason, reason,
			pg_mbcliplen(reason, strlen(reason), sizeof(request->reason) - 1));
	}
	txn_give_back(request);
	PG_RETURN_VOID();
}

/* Raises PostgreSQL's usual errors for what is not UTF-8, or cannot be held. */
static char *
decode_payload(Datum payload)
{
	Bytes bytes = bytes_of_varlena(payload);
	char *text =
		pg_any_to_server((const char *) bytes.data, bytes.len, PG_UTF8);

	return text == (const char *) bytes.data ? pnstrdup(text, bytes.len) : text;
}

PG_FUNCTION_INFO_V1(pg_pulsar_as_text);
Datum
pg_pulsar_as_text(PG_FUNCTION_ARGS)
{
	return CStringGetTextDatum(decode_payload(PG_GETARG_DATUM(0)));
}

PG_FUNCTION_INFO_V1(pg_pulsar_as_jsonb);
Datum
pg_pulsar_as_jsonb(PG_FUNCTION_ARGS)
{
	return DirectFunctionCall1(
		jsonb_in, CStringGetDatum(decode_payload(PG_GETARG_DATUM(0))));
}
