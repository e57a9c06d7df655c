/*-------------------------------------------------------------------------
 *
 * events.c
 *	  Sending a published table's events.
 *
 * An event is sent in the transaction of its change, but with the rights of
 * the role that has published the table.  For its properties, see
 * store/layout.c and consumer/sink.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/json.h"

#include "codec/json_text.h"
#include "compat.h"
#include "convert.h"
#include "publish/debezium_json.h"
#include "publish/events.h"
#include "settings.h"
#include "store/rights.h"
#include "xact/transaction.h"

int
events_fix_settings(void)
{
	static const char *const more[] = {
		"lc_monetary",			 "C",	"search_path", "pg_catalog, pg_temp",
		"quote_all_identifiers", "off", NULL};
	int nest_level = override_settings(output_settings);

	(void) override_settings(more);
	return nest_level;
}

Row
row_from_slot(const EventPlan *plan, TupleTableSlot *slot)
{
	Row row = {palloc(sizeof(Datum) * plan->n_columns),
			   palloc(plan->n_columns)};

	for (int i = 0; i < plan->n_columns; i++)
		row.values[i] =
			slot_getattr(slot, plan->columns[i].number, &row.nulls[i]);
	return row;
}

static void
append_label(StringInfo json, const EventColumn *column)
{
	if (json->data[json->len - 1] != '{')
		appendStringInfoChar(json, ',');
	appendStringInfoString(json, column->label);
}

static void
append_column(StringInfo json, const EventPlan *plan, const Row *row, int i)
{
	static const JsonStyle styles[N_EVENT_FORMATS] = {
		[FORMAT_JSON] = JSON_NESTED,
		[FORMAT_AVRO] = JSON_FLAT,
		[FORMAT_ROW] = JSON_FLAT_WITHOUT_DECIMALS};
	EventFormat format = plan->publication->format;
	EventColumn *column = &plan->columns[i];

	append_label(json, column);
	if (row->nulls[i])
		appendStringInfoString(json, "null");
	else if (format == FORMAT_DEBEZIUM)
		append_debezium_value(json, &column->type, row->values[i]);
	else
		append_value(json, &column->type, row->values[i], styles[format]);
}

/* "only_identity" gives what logical decoding would know of an old row. */
static void
append_row(StringInfo json, const EventPlan *plan, const Row *row,
		   bool only_identity)
{
	appendStringInfoString(json, row ? "{" : "null");
	for (int i = 0; row != NULL && i < plan->n_columns; i++)
	{
		EventColumn *column = &plan->columns[i];

		if (column->is_left_out)
			continue;
		if (!only_identity || column->is_in_replica_identity)
		{
			append_column(json, plan, row, i);
			continue;
		}
		append_label(json, column);
		if (column->is_not_null)
			append_debezium_zero(json, &column->type);
		else
			appendStringInfoString(json, "null");
	}
	appendStringInfoString(json, row ? "}" : "");
}

char *
event_key(const EventPlan *plan, const Row *row)
{
	int first = linitial_int(plan->key);
	StringInfoData json;
	ListCell *cell;

	if (list_length(plan->key) == 1 &&
		plan->publication->format != FORMAT_DEBEZIUM)
		return row->nulls[first]
				   ? NULL
				   : value_text(&plan->columns[first].type, row->values[first]);

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	foreach(cell, plan->key)
		append_column(&json, plan, row, lfirst_int(cell));
	appendStringInfoChar(&json, '}');
	return json.data;
}

static void
append_envelope(StringInfo json, const EventPlan *plan, Operation operation,
				const Row *before, const Row *after)
{
	appendStringInfo(json, "{\"op\":\"%c\",\"before\":", operation);
	append_row(json, plan, before, false);
	appendStringInfoString(json, ",\"after\":");
	append_row(json, plan, after, false);
	appendStringInfo(json, ",\"source\":{%s},\"ts_ms\":" INT64_FORMAT "}",
					 plan->source,
					 unix_ms_from_timestamp(GetCurrentTimestamp()));
}

static void
append_debezium_envelope(StringInfo json, const EventPlan *plan,
						 Operation operation, const Row *before,
						 const Row *after)
{
	int64 now = unix_us_after(0);
	char *times = psprintf("\"ts_ms\":" INT64_FORMAT ",\"ts_us\":" INT64_FORMAT
						   ",\"ts_ns\":" INT64_FORMAT "000",
						   now / 1000, now, now);

	appendStringInfoString(json, "{\"before\":");
	append_row(json, plan,
			   operation == OP_DELETE || plan->has_full_identity ? before
																 : NULL,
			   true);
	appendStringInfoString(json, ",\"after\":");
	append_row(json, plan, after, false);
	appendStringInfo(
		json,
		",\"source\":{\"version\":\"pg_pulsar " PG_PULSAR_VERSION
		"\",\"connector\":\"postgresql\",%s,%s,"
		"\"snapshot\":\"%s\",\"sequence\":\"[null,\\\"" UINT64_FORMAT
		"\\\"]\",\"txId\":%u,\"lsn\":" UINT64_FORMAT ","
		"\"xmin\":null,\"origin\":null,\"origin_lsn\":null},\"transaction\":null,\"op\":\"%c\",%s}",
		plan->source, times, operation == OP_READ ? "true" : "false",
		(uint64) XactLastRecEnd, GetTopTransactionId(), (uint64) XactLastRecEnd,
		operation, times);
}

/* event_plan_problem() has checked the right to its topic. */
static const Server *
send_as_owner(const EventPlan *plan, const Message *message)
{
	const Server *server;
	bool registered;
	Oid user;
	int context;

	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(plan->publication->owner,
						   context | SECURITY_LOCAL_USERID_CHANGE);
	server = server_use_with(plan->server, RIGHT_SEND, NULL, &registered);
	(void) txn_add_send(server, plan->publication->topic, plan->written_as,
						message);
	SetUserIdAndSecContext(user, context);
	return server;
}

static void
send_message(const EventPlan *plan, const Message *message)
{
	const Server *server;

	check_message_size(message->payload.len + message->key.len);
	server = send_as_owner(plan, message);

	/* The writer may neither read these messages nor discard them. */
	outbox_make_confidential(txn_find_outbox(&server->id),
							 plan->publication->owner);
	txn_state_for_update()->needs_rollback = "changed a published table";
}

void
event_send(const EventPlan *plan, Operation operation, const Row *before,
		   const Row *after)
{
	const Row *row = after ? after : before;
	const char *key = row ? event_key(plan, row) : NULL;
	Property properties[lengthof(plan->properties) + 1];
	Message message = {.key = key ? utf8_from_server(key, strlen(key))
								  : (Bytes){0},
					   .properties = properties,
					   .n_properties = plan->n_properties};
	StringInfoData json;

	memcpy(properties, plan->properties, sizeof(plan->properties));
	initStringInfo(&json);
	if (plan->publication->format == FORMAT_DEBEZIUM)
		append_debezium_envelope(&json, plan, operation, before, after);
	else if (plan->publication->format != FORMAT_ROW)
		append_envelope(&json, plan, operation, before, after);
	else
	{
		/* The JDBC sink may apply a message twice, which INSERT would not bear.
		 */
		append_row(&json, plan, row, false);
		properties[message.n_properties++] =
			(Property){bytes_from_string("ACTION"),
					   bytes_from_string(after ? "UPSERT" : "DELETE")};
	}
	message.payload = utf8_from_server(json.data, json.len);
	if (plan->codec != NULL)
	{
		Decoder decoder = decoder_create("JSON", message.payload);

		codec_encode(plan->codec, json_decode(&decoder), &message);
	}
	send_message(plan, &message);

	if (operation == OP_DELETE && plan->publication->has_tombstones &&
		key != NULL)
		send_message(plan, &(Message){.key = message.key,
									  .properties = properties,
									  .n_properties = plan->n_properties});
}
