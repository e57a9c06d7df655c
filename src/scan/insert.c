/*-------------------------------------------------------------------------
 *
 * insert.c
 *	  INSERT and COPY into a foreign table.
 *
 * Each row is a call of txn_send.  Its payload is the first of these that is
 * not NULL: the fields, as a JSON object; the column of the value; that of the
 * payload.  So a row that was read can be inserted as it is, and the columns
 * that only a broker can fill are ignored for the same reason.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "foreign/foreign.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "api/send.h"
#include "codec/values.h"
#include "compat.h"
#include "convert.h"
#include "scan/columns.h"
#include "scan/insert.h"
#include "xact/send_schemas.h"

typedef struct Insertion
{
	Source source;
	List *columns;
	FmgrInfo *to_json; /* for each column of a row */
	SchemaType schema_type;
	MemoryContext row_memory;
} Insertion;

/* A row's payload, and the form of txn_send that takes it. */
typedef struct Payload
{
	NullableDatum datum;
	PGFunction send;
} Payload;

/* to_json() finds its argument's type in the expression that calls it. */
static void
prepare_to_json(FmgrInfo *function, const Column *column)
{
	fmgr_info(F_TO_JSON, function);
	fmgr_info_set_expr(
		(Node *) makeFuncExpr(
			F_TO_JSON, JSONOID,
			list_make1(makeNullConst(column->declared_type, -1, InvalidOid)),
			InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL),
		function);
}

/* That of set_schema().  Rights are left to txn_send, as are bad names. */
static SchemaType
schema_type_for_sending(const Source *source)
{
	Server *server = palloc(sizeof(Server));
	char topic[TOPIC_NAME_SIZE];
	Failure ignored;

	if (!server_read(get_foreign_server_oid(source->server_name, false), server,
					 &ignored) ||
		normalize_topic(utf8_from_cstring(source->options.topic),
						server->options.namespace, topic) != NULL)
		return SCHEMA_NONE;
	return send_schema_of(&server->id, topic)->type;
}

/* Otherwise a value would go as JSON, which the topic's consumers cannot read.
 */
static void
require_imported_schema(const Insertion *insertion)
{
	const TableOptions *options = &insertion->source.options;

	if (insertion->schema_type == SCHEMA_NONE &&
		options->schema_type != SCHEMA_NONE &&
		options->schema_type != SCHEMA_JSON)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("topic \"%s\" has no schema to encode rows with",
					options->topic),
			 errdetail(
				 "The foreign table was made for a schema of type \"%s\".",
				 schema_type_name(options->schema_type)),
			 errhint("The server's owner can call pulsar.set_schema(%s, '%s').",
					 quote_literal_cstr(options->topic),
					 schema_type_name(options->schema_type))));
}

static Insertion *
begin_insertion(EState *executor, ResultRelInfo *target)
{
	MemoryContext caller = MemoryContextSwitchTo(executor->es_query_cxt);
	Relation table = target->ri_RelationDesc;
	int n_columns = RelationGetNumberOfAttributes(table);
	Insertion *insertion = palloc0(sizeof(Insertion));
	ListCell *cell;

	insertion->source =
		source_of_table(table, result_relation_role(target, executor));
	insertion->columns = columns_describe(table, column_numbers(n_columns));
	insertion->to_json = palloc(n_columns * sizeof(FmgrInfo));
	foreach(cell, insertion->columns)
	{
		const Column *column = lfirst(cell);

		prepare_to_json(&insertion->to_json[column->index], column);
	}
	insertion->schema_type = schema_type_for_sending(&insertion->source);
	require_imported_schema(insertion);
	insertion->row_memory = AllocSetContextCreate(
		CurrentMemoryContext, "pg_pulsar row", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(caller);
	return insertion;
}

/* The first such column that is not NULL in the row; or NULL. */
static Column *
find_given(const Insertion *insertion, const TupleTableSlot *row, Meta meta)
{
	ListCell *cell;

	foreach(cell, insertion->columns)
	{
		Column *column = lfirst(cell);

		if (column->meta == meta && !row->tts_isnull[column->index])
			return column;
	}
	return NULL;
}

/* As the type that pulsar.message has for it. */
static NullableDatum
meta_argument(const Insertion *insertion, const TupleTableSlot *row, Meta meta)
{
	Column *column = find_given(insertion, row, meta);
	Oid input;
	Oid parameter;

	if (column == NULL)
		return (NullableDatum){.isnull = true};
	if (column->type.oid == meta_type(meta))
		return (NullableDatum){row->tts_values[column->index]};
	getTypeInputInfo(meta_type(meta), &input, &parameter);
	return (NullableDatum){OidInputFunctionCall(
		input, value_text(&column->type, row->tts_values[column->index]),
		parameter, -1)};
}

static Datum
column_as_json(const Insertion *insertion, const TupleTableSlot *row,
			   const Column *column)
{
	return FunctionCall1(&insertion->to_json[column->index],
						 row->tts_values[column->index]);
}

/* Its JSON as text; but a string's own text. */
static Datum
unquoted_json(const Insertion *insertion, const TupleTableSlot *row,
			  const Column *column)
{
	Datum json = column_as_json(insertion, row, column);
	const JsonbValue *root = root_value(DatumGetJsonbP(DirectFunctionCall1(
		jsonb_in, CStringGetDatum(TextDatumGetCString(json)))));

	return is_string(root) ? varlena_from_bytes(string_bytes(root)) : json;
}

/* txn_send encodes a key from its JSON, or from the text of a string. */
static NullableDatum
key_of(const Insertion *insertion, const TupleTableSlot *row)
{
	const Column *decoded = find_given(insertion, row, META_DECODED_KEY);

	return decoded != NULL
			   ? (NullableDatum){unquoted_json(insertion, row, decoded)}
			   : meta_argument(insertion, row, META_KEY);
}

/* NULL if the table has no fields. */
static NullableDatum
fields_as_json(const Insertion *insertion, const TupleTableSlot *row)
{
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	foreach(cell, insertion->columns)
	{
		const Column *column = lfirst(cell);

		if (column->meta != META_NONE)
			continue;
		appendStringInfoChar(&json, json.len > 0 ? ',' : '{');
		escape_json(&json, column->field);
		appendStringInfoChar(&json, ':');
		appendStringInfoString(&json, row->tts_isnull[column->index]
										  ? "null"
										  : TextDatumGetCString(column_as_json(
												insertion, row, column)));
	}
	if (json.len == 0)
		return (NullableDatum){.isnull = true};
	appendStringInfoChar(&json, '}');
	return (NullableDatum){CStringGetTextDatum(json.data)};
}

static Payload
column_as_text(const TupleTableSlot *row, Column *column)
{
	return (Payload){{CStringGetTextDatum(value_text(
						 &column->type, row->tts_values[column->index]))},
					 column->type.oid == JSONOID || column->type.oid == JSONBOID
						 ? pg_pulsar_txn_send_json
						 : pg_pulsar_txn_send_text};
}

static Payload
payload_of(const Insertion *insertion, const TupleTableSlot *row)
{
	Column *value = find_given(insertion, row, META_VALUE);
	Column *payload = find_given(insertion, row, META_PAYLOAD);

	if (find_given(insertion, row, META_NONE) != NULL ||
		(value == NULL && payload == NULL))
		return (Payload){fields_as_json(insertion, row),
						 pg_pulsar_txn_send_json};
	if (value != NULL && insertion->schema_type == SCHEMA_STRING)
		return value->type.oid == JSONOID || value->type.oid == JSONBOID
				   ? (Payload){{unquoted_json(insertion, row, value)},
							   pg_pulsar_txn_send_text}
				   : column_as_text(row, value);
	if (value != NULL)
		return (Payload){{column_as_json(insertion, row, value)},
						 pg_pulsar_txn_send_json};
	if (payload->type.oid == BYTEAOID)
		return (Payload){{row->tts_values[payload->index]},
						 pg_pulsar_txn_send_bytea};
	return column_as_text(row, payload);
}

static void
send_row(const Insertion *insertion, const TupleTableSlot *row)
{
	const Source *source = &insertion->source;
	LOCAL_FCINFO(send, N_SEND_ARGUMENTS);
	NullableDatum *arguments = send->args;
	Payload payload = payload_of(insertion, row);
	SavedUser user;

	InitFunctionCallInfoData(*send, NULL, N_SEND_ARGUMENTS, InvalidOid, NULL,
							 NULL);
	for (int i = 0; i < N_SEND_ARGUMENTS; i++)
		arguments[i] = (NullableDatum){.isnull = true};
	arguments[SEND_TOPIC] =
		(NullableDatum){CStringGetTextDatum(source->options.topic)};
	arguments[SEND_SERVER] =
		(NullableDatum){CStringGetTextDatum(source->server_name)};
	arguments[SEND_PAYLOAD] = payload.datum;
	arguments[SEND_KEY] = key_of(insertion, row);
	arguments[SEND_PROPERTIES] = meta_argument(insertion, row, META_PROPERTIES);
	arguments[SEND_ORDERING_KEY] =
		meta_argument(insertion, row, META_ORDERING_KEY);
	arguments[SEND_EVENT_TIME] = meta_argument(insertion, row, META_EVENT_TIME);

	user = become_role(source->role);
	(void) payload.send(send);
	restore_user(user);
}

TupleTableSlot *
insert_row(EState *executor, ResultRelInfo *target, TupleTableSlot *row,
		   TupleTableSlot *planned)
{
	Insertion *insertion;
	MemoryContext caller;

	/* This serves COPY and the routing to a partition as well. */
	if (target->ri_FdwState == NULL)
		target->ri_FdwState = begin_insertion(executor, target);
	insertion = target->ri_FdwState;

	slot_getallattrs(row);
	caller = MemoryContextSwitchTo(insertion->row_memory);
	send_row(insertion, row);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(insertion->row_memory);
	return row;
}
