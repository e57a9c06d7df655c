/*-------------------------------------------------------------------------
 *
 * publish_change.c
 *	  The row trigger that sends each change of a table.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"

#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "api/arguments.h"
#include "api/change_plan.h"
#include "api/rights.h"
#include "api/send.h"
#include "compat.h"
#include "convert.h"
#include "xact/state.h"

static char *
columns_as_json(const Columns *columns, HeapTuple row, Relation table)
{
	int n_columns = columns->descriptor->natts;
	Datum *values = palloc(sizeof(Datum) * n_columns);
	bool *nulls = palloc(n_columns);
	Datum record;

	for (int i = 0; i < n_columns; i++)
		values[i] = heap_getattr(row, columns->numbers[i],
								 RelationGetDescr(table), &nulls[i]);
	record = heap_copy_tuple_as_datum(
		heap_form_tuple(columns->descriptor, values, nulls),
		columns->descriptor);
	return TextDatumGetCString(DirectFunctionCall1(row_to_json, record));
}

/* One column as text, which may be NULL, or several as a JSON object. */
static char *
key_of(const Columns *key, HeapTuple row, Relation table)
{
	Datum value;
	Oid output;
	bool is_null;
	bool is_varlena;

	if (key->descriptor->natts > 1)
		return columns_as_json(key, row, table);

	value =
		heap_getattr(row, key->numbers[0], RelationGetDescr(table), &is_null);
	getTypeOutputInfo(TupleDescAttr(key->descriptor, 0)->atttypid, &output,
					  &is_varlena);
	return is_null ? NULL : OidOutputFunctionCall(output, value);
}

/* Either side of a change. */
typedef struct Version
{
	const char *key;
	const char *json;
} Version;

static const Version absent = {NULL, "null"};

static Version
version_of(const ChangePlan *plan, HeapTuple row, Relation table)
{
	return (Version){key_of(&plan->key, row, table),
					 columns_as_json(&plan->columns, row, table)};
}

static void
set_text_argument(FunctionCallInfo fcinfo, int n, const char *text)
{
	fcinfo->args[n] =
		(NullableDatum){text ? CStringGetTextDatum(text) : 0, text == NULL};
}

static void
send_change(const ChangePlan *plan, char operation, Version before,
			Version after)
{
	LOCAL_FCINFO(send, N_SEND_ARGUMENTS);

	InitFunctionCallInfoData(*send, NULL, N_SEND_ARGUMENTS, InvalidOid, NULL,
							 NULL);
	for (int i = 0; i < N_SEND_ARGUMENTS; i++)
		set_text_argument(send, i, NULL);
	set_text_argument(send, SEND_TOPIC, plan->topic);
	set_text_argument(
		send, SEND_PAYLOAD,
		psprintf("{\"op\":\"%c\",\"before\":%s,\"after\":%s,\"source\":%s}",
				 operation, before.json, after.json, plan->source));
	set_text_argument(send, SEND_KEY,
					  operation == 'd' ? before.key : after.key);
	set_text_argument(send, SEND_SERVER, plan->server);
	(void) pg_pulsar_txn_send_json(send);

	if (OidIsValid(plan->reader))
		outbox_make_confidential(
			txn_find_outbox(
				&granted_server_argument(send, SEND_SERVER, RIGHT_SEND)->id),
			plan->reader);
}

static bool
have_same_key(Version a, Version b)
{
	return a.key == NULL || b.key == NULL ? a.key == b.key
										  : strcmp(a.key, b.key) == 0;
}

PG_FUNCTION_INFO_V1(pg_pulsar_publish_change);

Datum
pg_pulsar_publish_change(PG_FUNCTION_ARGS)
{
	const ChangePlan *plan = change_plan_for(fcinfo);
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	bool is_update = TRIGGER_FIRED_BY_UPDATE(trigger->tg_event);
	/* A key must read the same from every session, or its order is lost. */
	int nest_level =
		plan->needs_fixed_settings ? override_settings(output_settings) : 0;
	Version row = version_of(plan, trigger->tg_trigtuple, trigger->tg_relation);
	Version new_row =
		is_update ? version_of(plan, trigger->tg_newtuple, trigger->tg_relation)
				  : row;

	if (plan->needs_fixed_settings)
		AtEOXact_GUC(true, nest_level);

	if (is_update && have_same_key(row, new_row))
		send_change(plan, 'u', row, new_row);
	else
	{
		if (!TRIGGER_FIRED_BY_INSERT(trigger->tg_event))
			send_change(plan, 'd', row, absent);
		if (!TRIGGER_FIRED_BY_DELETE(trigger->tg_event))
			send_change(plan, 'c', absent, new_row);
	}
	return PointerGetDatum(NULL);
}
