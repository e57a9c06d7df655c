/*-------------------------------------------------------------------------
 *
 * import_columns.c
 *	  The columns that suit a topic's schema.
 *
 * These are the types that docs/typed-messages.md gives.  Records, maps, unions
 * and arrays of anything but scalars are jsonb.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "codec/attempt.h"
#include "codec/definition.h"
#include "codec/format.h"
#include "convert.h"
#include "scan/import_columns.h"

/* A table can have 1600 columns, and some are meta columns. */
#define MAX_FIELDS 1500

typedef struct Reading
{
	Bytes packed;
	ImportedSchema result;
} Reading;

static Oid
array_of(Oid element)
{
	Oid array = element == JSONBOID ? InvalidOid : get_array_type(element);

	return OidIsValid(array) ? array : JSONBOID;
}

static Oid
type_of_time(TimeKind kind)
{
	static const Oid types[] = {[TIME_DATE] = DATEOID,
								[TIME_OF_DAY] = TIMEOID,
								[TIME_LOCAL_TIMESTAMP] = TIMESTAMPOID,
								[TIME_INSTANT] = TIMESTAMPTZOID};

	return types[kind];
}

static Oid
type_of_avro(const AvroType *type)
{
	static const Oid plain[AVRO_UNION + 1] = {
		[AVRO_BOOLEAN] = BOOLOID,  [AVRO_INT] = INT4OID,
		[AVRO_LONG] = INT8OID,	   [AVRO_FLOAT] = FLOAT4OID,
		[AVRO_DOUBLE] = FLOAT8OID, [AVRO_BYTES] = BYTEAOID,
		[AVRO_STRING] = TEXTOID,   [AVRO_ENUM] = TEXTOID,
		[AVRO_FIXED] = BYTEAOID};
	static const Oid logical[] = {
		[LOGICAL_DURATION] = INTERVALOID,	[LOGICAL_UUID] = UUIDOID,
		[LOGICAL_DECIMAL] = NUMERICOID,		[LOGICAL_BIG_DECIMAL] = NUMERICOID,
		[LOGICAL_NUMBER_TEXT] = NUMERICOID, [LOGICAL_JSON] = JSONBOID};

	check_stack_depth();
	if (type->logical == LOGICAL_TIME)
		return type_of_time(type->time.kind);
	if (type->logical != LOGICAL_NONE)
		return logical[type->logical];
	if (type->kind == AVRO_UNION && type->only_branch >= 0)
		return type_of_avro(type->branches[type->only_branch]);
	if (type->kind == AVRO_ARRAY)
		return array_of(type_of_avro(type->items));
	return OidIsValid(plain[type->kind]) ? plain[type->kind] : JSONBOID;
}

static Oid type_of_protobuf(const ProtobufField *field);

static Oid
type_of_named(const ProtobufType *type)
{
	switch (type->form)
	{
		case FORM_ENUM:
			return TEXTOID;
		case FORM_TIMESTAMP:
			return TIMESTAMPTZOID;
		case FORM_DURATION:
			return INTERVALOID;
		case FORM_ONLY_FIELD:
			return type->fields[0].named_type == NULL
					   ? type_of_protobuf(&type->fields[0])
					   : JSONBOID;
		default:
			return JSONBOID;
	}
}

static Oid
type_of_protobuf(const ProtobufField *field)
{
	static const Oid scalars[] = {
		[FIELD_DOUBLE] = FLOAT8OID, [FIELD_FLOAT] = FLOAT4OID,
		[FIELD_INT64] = INT8OID,	[FIELD_UINT64] = NUMERICOID,
		[FIELD_INT32] = INT4OID,	[FIELD_FIXED64] = NUMERICOID,
		[FIELD_FIXED32] = INT8OID,	[FIELD_BOOL] = BOOLOID,
		[FIELD_STRING] = TEXTOID,	[FIELD_BYTES] = BYTEAOID,
		[FIELD_UINT32] = INT8OID,	[FIELD_SFIXED32] = INT4OID,
		[FIELD_SFIXED64] = INT8OID, [FIELD_SINT32] = INT4OID,
		[FIELD_SINT64] = INT8OID};
	Oid type = field->named_type != NULL ? type_of_named(field->named_type)
										 : scalars[field->type];

	return field->presence == PRESENCE_REPEATED ? array_of(type) : type;
}

static Oid
type_of_primitive(SchemaType type)
{
	static const Oid types[SCHEMA_UNKNOWN + 1] = {
		[SCHEMA_STRING] = TEXTOID,
		[SCHEMA_BOOLEAN] = BOOLOID,
		[SCHEMA_INT8] = INT2OID,
		[SCHEMA_INT16] = INT2OID,
		[SCHEMA_INT32] = INT4OID,
		[SCHEMA_INT64] = INT8OID,
		[SCHEMA_FLOAT] = FLOAT4OID,
		[SCHEMA_DOUBLE] = FLOAT8OID,
		[SCHEMA_DATE] = TIMESTAMPTZOID,
		[SCHEMA_TIME] = TIMEOID,
		[SCHEMA_TIMESTAMP] = TIMESTAMPTZOID,
		[SCHEMA_INSTANT] = TIMESTAMPTZOID,
		[SCHEMA_LOCAL_DATE] = DATEOID,
		[SCHEMA_LOCAL_TIME] = TIMEOID,
		[SCHEMA_LOCAL_DATE_TIME] = TIMESTAMPOID};

	return OidIsValid(types[type]) ? types[type] : JSONBOID;
}

static void
add_field(ImportedSchema *schema, const JsonbValue *name, Oid type)
{
	ImportedField *field = palloc(sizeof(ImportedField));

	*field = (ImportedField){string_copy(name), type};
	schema->fields = lappend(schema->fields, field);
}

static void
describe_avro(ImportedSchema *schema, const AvroType *root)
{
	if (root->kind == AVRO_UNION && root->only_branch >= 0)
		root = root->branches[root->only_branch];
	if (root->kind != AVRO_RECORD || root->size > MAX_FIELDS)
		schema->value_type = type_of_avro(root);
	else
		for (int i = 0; i < root->size; i++)
			add_field(schema, &root->fields[i].name,
					  type_of_avro(root->fields[i].type));
}

static void
describe_protobuf(ImportedSchema *schema, const ProtobufType *root)
{
	if (root->form != FORM_OBJECT || root->n_fields > MAX_FIELDS)
		schema->value_type = type_of_named(root);
	else
		for (int i = 0; i < root->n_fields; i++)
			add_field(schema, &root->fields[i].name,
					  type_of_protobuf(&root->fields[i]));
}

static void
read_schema(void *arg)
{
	Reading *reading = arg;
	Schema schema = schema_from_packed(reading->packed);
	SchemaType type = schema.type;
	Format format;

	if (type == SCHEMA_NONE)
		return;
	if (type == SCHEMA_KEY_VALUE)
		schema = key_value_split(&schema).value;

	format = format_compile(&schema);
	reading->result.type = type;
	if (format.avro != NULL)
		describe_avro(&reading->result, format.avro->root);
	else if (format.protobuf != NULL)
		describe_protobuf(&reading->result, format.protobuf->root);
	else
		reading->result.value_type = type_of_primitive(format.type);
}

ImportedSchema
imported_schema(Bytes packed, const char *topic)
{
	Reading reading = {packed};
	ErrorData *error = packed.data ? attempt(read_schema, &reading) : NULL;

	if (error != NULL)
		ereport(WARNING,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the schema of topic \"%s\" cannot be used: %s",
						cstring_from_utf8_string(topic), error_text(error)),
				 errdetail("Its table has only meta columns.")));
	return reading.result;
}
