/*-------------------------------------------------------------------------
 *
 * columns.c
 *	  A foreign table's columns, and their values in a message.
 *
 * A field is read as jsonb_populate_record() would read it.  A meta column
 * whose type is not that in pulsar.message is converted through its text; a
 * payload is then taken for UTF-8.  A message is decoded only if a column
 * needs that.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "codec/attempt.h"
#include "consumer/column_text.h"
#include "convert.h"
#include "scan/columns.h"
#include "subxact.h"

/* The value or the key of a message. */
typedef struct Part
{
	TopicScan *scan;
	PartDecoder decode;
	bool is_decoded;
	const JsonbValue *root; /* NULL for null, or if it is undecodable */
} Part;

typedef struct Conversion
{
	const Source *source;
	Part value;
	Part key;

	Column *column; /* NULL while decoding */
	const JsonbValue *json;
	NullableDatum native;
	NullableDatum result;
} Conversion;

ColumnOptions
column_options_of(Oid table, AttrNumber number)
{
	return column_options_parse(GetForeignColumnOptions(table, number));
}

static bool
has_input_of_ours(Oid type)
{
	Oid element = get_element_type(type);

	if (OidIsValid(element))
		type = element;

	/* These raise syntax errors, which attempt() does not catch. */
	if (type == TSVECTOROID || type == TSQUERYOID || type == JSONPATHOID)
		return false;
	return type_is_enum(type) ||
		   (type < FirstGenbkiObjectId && !type_is_rowtype(type));
}

static Column *
describe(Relation table, const FormData_pg_attribute *attribute)
{
	ColumnOptions options =
		column_options_of(RelationGetRelid(table), attribute->attnum);
	Column *column = palloc0(sizeof(Column));
	Oid input;

	column->index = attribute->attnum - 1;
	column->name = pstrdup(NameStr(attribute->attname));
	column->meta = options.meta;
	column->field = options.field ? options.field : column->name;
	column->declared_type = attribute->atttypid;
	column->typmod = attribute->atttypmod;
	column->is_native = options.meta < META_VALUE && column->typmod < 0 &&
						column->declared_type == meta_type(options.meta);
	value_type_init(&column->type, column->declared_type, column->typmod);
	getTypeInputInfo(column->declared_type, &input, &column->input_parameter);
	fmgr_info(input, &column->input);
	column->input_is_ours = has_input_of_ours(column->declared_type);
	return column;
}

List *
columns_describe(Relation table, List *numbers)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, numbers)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(RelationGetDescr(table), lfirst_int(cell) - 1);

		if (!attribute->attisdropped)
			columns = lappend(columns, describe(table, attribute));
	}
	return columns;
}

List *
column_numbers(AttrNumber last)
{
	List *numbers = NIL;

	for (int number = 1; number <= last; number++)
		numbers = lappend_int(numbers, number);
	return numbers;
}

static void
decode_part(void *arg)
{
	Part *part = arg;
	Jsonb *jsonb = topic_scan_decode(part->scan, part->decode);
	const JsonbValue *root = jsonb ? root_value(jsonb) : NULL;

	part->root = root != NULL && root->type != jbvNull ? root : NULL;
}

static const JsonbValue *
root_of(Part *part, const Source *source)
{
	if (!part->is_decoded)
	{
		SavedUser user = become_role(source->role);

		if (source->options.errors_are_null)
			(void) attempt(decode_part, part);
		else
			decode_part(part);
		restore_user(user);
		part->is_decoded = true;
	}
	return part->root;
}

static const JsonbValue *
json_of(Conversion *conversion, const Column *column)
{
	const Source *source = conversion->source;
	const JsonbValue *root =
		root_of(column->meta == META_DECODED_KEY ? &conversion->key
												 : &conversion->value,
				source);

	if (column->meta != META_NONE || root == NULL)
		return root;
	if (!is_object(root) && !source->options.errors_are_null)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the value is %s, and so has no field \"%s\"",
						value_kind_name(root), column->field),
				 errdetail(
					 "A column with OPTIONS (meta 'value') takes any value.")));
	return find_member(root, column->field);
}

static char *
text_of_native(Meta meta, Datum native)
{
	Oid output;
	bool is_varlena;

	if (meta == META_PAYLOAD)
	{
		Bytes payload = bytes_of_varlena(native);

		return pg_any_to_server(cstring_from_bytes(payload), payload.len,
								PG_UTF8);
	}
	getTypeOutputInfo(meta_type(meta), &output, &is_varlena);
	return OidOutputFunctionCall(output, native);
}

static void
convert(void *arg)
{
	Conversion *conversion = arg;
	Column *column = conversion->column;
	char *text;

	if (conversion->json != NULL)
		text = plain_text(&column->type, conversion->json);
	else if (column->meta == META_PAYLOAD && column->type.oid == BYTEAOID)
		text =
			OutputFunctionCall(&column->type.output, conversion->native.value);
	else
		text = text_of_native(column->meta, conversion->native.value);

	if (text != NULL)
		conversion->result = (NullableDatum){InputFunctionCall(
			&column->input, text, column->input_parameter, column->typmod)};
}

/* A domain's check can fail too, and some types speak of syntax errors. */
static bool
is_bad_value(int sqlstate)
{
	int category = ERRCODE_TO_CATEGORY(sqlstate);

	return category == ERRCODE_DATA_EXCEPTION ||
		   category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION ||
		   category == ERRCODE_PROGRAM_LIMIT_EXCEEDED ||
		   sqlstate == ERRCODE_SYNTAX_ERROR;
}

static void
convert_or_leave_null(Conversion *conversion)
{
	ErrorData *error = conversion->column->input_is_ours
						   ? attempt(convert, conversion)
						   : attempt_in_subxact(convert, conversion);

	if (error != NULL && !is_bad_value(error->sqlerrcode))
		ReThrowError(error);
}

static NullableDatum
column_value(Conversion *conversion, Column *column)
{
	conversion->column = NULL;
	conversion->json = NULL;
	conversion->native = conversion->result = (NullableDatum){.isnull = true};
	if (column->meta >= META_VALUE)
		conversion->json = json_of(conversion, column);
	else
		conversion->native =
			topic_scan_column(conversion->value.scan, column->meta);
	if (column->is_native ||
		(conversion->json == NULL && conversion->native.isnull))
		return conversion->native;

	conversion->column = column;
	if (conversion->source->options.errors_are_null)
		convert_or_leave_null(conversion);
	else
		convert(conversion);
	return conversion->result;
}

static void
name_column(void *arg)
{
	const Conversion *conversion = arg;

	if (is_bad_value(geterrcode()))
		errhint(
			"Set the table's option on_error to 'null' to read past such messages.");
	if (conversion->column != NULL)
		errcontext("column \"%s\"", conversion->column->name);
	topic_scan_name_message(conversion->value.scan);
}

void
columns_store(List *columns, const Source *source, TopicScan *scan,
			  TupleTableSlot *slot)
{
	Conversion conversion = {
		source, {scan, codec_decode_value}, {scan, codec_decode_key}};
	ErrorContextCallback context = {error_context_stack, name_column,
									&conversion};
	ListCell *cell;

	memset(slot->tts_isnull, true, slot->tts_tupleDescriptor->natts);
	error_context_stack = &context;
	foreach(cell, columns)
	{
		Column *column = lfirst(cell);
		NullableDatum datum = column_value(&conversion, column);

		slot->tts_values[column->index] = datum.value;
		slot->tts_isnull[column->index] = datum.isnull;
	}
	error_context_stack = context.previous;
	(void) ExecStoreVirtualTuple(slot);
}
