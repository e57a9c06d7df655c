/*-------------------------------------------------------------------------
 *
 * protobuf_schema.c
 *	  Compiling a schema of type PROTOBUF_NATIVE.
 *
 * Its definition is JSON that names the root message, and has a
 * FileDescriptorSet in Base64.  The files of the set come in any order, so all
 * types get their names before any field is compiled.  Extensions and services
 * are ignored.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/pg_list.h"

#include "codec/json_text.h"
#include "codec/names.h"
#include "codec/protobuf.h"
#include "convert.h"

#define WELL_KNOWN_PACKAGE "google.protobuf."

/* The numbers of fields in descriptor.proto. */
enum
{
	SET_FILE = 1,

	FILE_PACKAGE = 2,
	FILE_MESSAGE = 4,
	FILE_ENUM = 5,
	FILE_OPTIONS = 8,
	FILE_SYNTAX = 12,
	FILE_OPTIONS_FEATURES = 50,

	ANY_NAME = 1, /* of a message, field, enum or value */

	MESSAGE_FIELD = 2,
	MESSAGE_MESSAGE = 3,
	MESSAGE_ENUM = 4,
	MESSAGE_OPTIONS = 7,
	MESSAGE_ONEOF = 8,
	MESSAGE_OPTIONS_MAP_ENTRY = 7,

	DESCRIBED_NUMBER = 3,
	DESCRIBED_LABEL = 4,
	DESCRIBED_TYPE = 5,
	DESCRIBED_TYPE_NAME = 6,
	DESCRIBED_OPTIONS = 8,
	DESCRIBED_ONEOF = 9,
	DESCRIBED_JSON_NAME = 10,
	DESCRIBED_OPTIONS_PACKED = 2,
	DESCRIBED_OPTIONS_FEATURES = 21,

	ENUM_VALUE = 2,
	VALUE_NUMBER = 2,

	FEATURE_PRESENCE = 1,
	FEATURE_REPEATED_ENCODING = 3,
	FEATURE_UTF8_VALIDATION = 4,
	FEATURE_MESSAGE_ENCODING = 5
};

/* And the values of its enums. */
#define LABEL_REQUIRED 2
#define LABEL_REPEATED 3
#define FEATURE_EXPLICIT 1
#define FEATURE_IMPLICIT 2
#define FEATURE_REQUIRED 3
#define FEATURE_PACKED 1
#define FEATURE_EXPANDED 2
#define FEATURE_VERIFY 2
#define FEATURE_NO_VERIFY 3
#define FEATURE_DELIMITED 2

/* What a file's syntax or edition implies for its fields. */
typedef struct Features
{
	int presence;
	int repeated_encoding;
	int utf8_validation;
	int message_encoding;
} Features;

/* A message whose fields wait until all types have their names. */
typedef struct Pending
{
	ProtobufType *type;
	Bytes descriptor;
	Features features;
} Pending;

typedef struct Compiler
{
	ProtobufSchema *schema;
	Decoder set;
	List *pending;
} Compiler;

static const struct
{
	const char *name;
	TypeForm form;
	int n_fields;
	FieldType types[2]; /* of the first two, where they matter */
} well_known_types[] = {
	{"Timestamp", FORM_TIMESTAMP, 2, {FIELD_INT64, FIELD_INT32}},
	{"Duration", FORM_DURATION, 2, {FIELD_INT64, FIELD_INT32}},
	{"Any", FORM_ANY, 2, {FIELD_STRING, FIELD_BYTES}},
	{"Value", FORM_VALUE, 6},
	{"Struct", FORM_ONLY_FIELD, 1},
	{"ListValue", FORM_ONLY_FIELD, 1},
	{"FieldMask", FORM_ONLY_FIELD, 1},
	{"DoubleValue", FORM_ONLY_FIELD, 1},
	{"FloatValue", FORM_ONLY_FIELD, 1},
	{"Int64Value", FORM_ONLY_FIELD, 1},
	{"UInt64Value", FORM_ONLY_FIELD, 1},
	{"Int32Value", FORM_ONLY_FIELD, 1},
	{"UInt32Value", FORM_ONLY_FIELD, 1},
	{"BoolValue", FORM_ONLY_FIELD, 1},
	{"StringValue", FORM_ONLY_FIELD, 1},
	{"BytesValue", FORM_ONLY_FIELD, 1},
};

/* ---- Reading descriptors, which are messages themselves ---- */

/* The WireFields with this number and type. */
static List *
all_of(const Compiler *compiler, Bytes message, int32 number, WireType type)
{
	Decoder decoder = compiler->set;
	List *found = NIL;
	WireField field;

	if (message.data == NULL)
		return NIL;
	decoder_seek(&decoder, message);
	while (protobuf_take_field(&decoder, &field))
		if (field.number == number && field.type == type)
			found = lappend(
				found, memcpy(palloc(sizeof(field)), &field, sizeof(field)));
	return found;
}

#define contents_in(cell) (((WireField *) lfirst(cell))->contents)

static Bytes
bytes_of(const Compiler *compiler, Bytes message, int32 number)
{
	List *found = all_of(compiler, message, number, WIRE_SIZED);
	Bytes bytes = found ? contents_in(list_tail(found)) : (Bytes){0};

	list_free_deep(found);
	return bytes;
}

static int32
number_of(const Compiler *compiler, Bytes message, int32 number,
		  int32 if_absent)
{
	List *found = all_of(compiler, message, number, WIRE_VARINT);
	int32 value =
		found ? (int32) ((WireField *) llast(found))->bits : if_absent;

	list_free_deep(found);
	return value;
}

static char *
text_of(const Compiler *compiler, Bytes message, int32 number)
{
	Bytes text = bytes_of(compiler, message, number);

	return full_name("", text.data ? cstring_from_utf8(text) : "");
}

static Features
with_features(const Compiler *compiler, Features inherited, Bytes set)
{
	return (Features){
		number_of(compiler, set, FEATURE_PRESENCE, inherited.presence),
		number_of(compiler, set, FEATURE_REPEATED_ENCODING,
				  inherited.repeated_encoding),
		number_of(compiler, set, FEATURE_UTF8_VALIDATION,
				  inherited.utf8_validation),
		number_of(compiler, set, FEATURE_MESSAGE_ENCODING,
				  inherited.message_encoding)};
}

/* ---- Naming the types ---- */

static ProtobufType *
define_type(Compiler *compiler, Bytes descriptor, const char *scope,
			TypeForm form)
{
	ProtobufType *type = palloc0(sizeof(ProtobufType));

	type->name = full_name(scope, text_of(compiler, descriptor, ANY_NAME));
	type->form = form;

	/* Sets that were joined may have a file twice. */
	(void) names_add(compiler->schema->names, NULL,
					 bytes_from_string(type->name), type);
	return type;
}

/* Until they are sorted, "place" is where they were declared. */
static int
compare_numbers(const void *left, const void *right)
{
	const ProtobufField *a = left;
	const ProtobufField *b = right;

	if (a->number != b->number)
		return a->number < b->number ? -1 : 1;
	return a->place - b->place;
}

static void
index_fields(Compiler *compiler, ProtobufType *type)
{
	JsonbPair *pairs = palloc(sizeof(JsonbPair) * type->n_fields);

	qsort(type->fields, type->n_fields, sizeof(ProtobufField), compare_numbers);
	for (int i = 0; i < type->n_fields; i++)
	{
		ProtobufField *field = &type->fields[i];

		if (!names_add(compiler->schema->names, type,
					   string_bytes(&field->name), field))
			schema_is_malformed("\"%s\" has the name \"%.*s\" twice",
								type->name, STRING_ARGUMENTS(&field->name));
		pairs[i].key = field->name;
	}
	(void) sort_pairs(pairs, type->n_fields);
	for (int place = 0; place < type->n_fields; place++)
		type->fields[pairs[place].order].place = place;
	pfree(pairs);
}

static void
define_enum(Compiler *compiler, Bytes descriptor, const char *scope)
{
	ProtobufType *type = define_type(compiler, descriptor, scope, FORM_ENUM);
	List *values = all_of(compiler, descriptor, ENUM_VALUE, WIRE_SIZED);
	ListCell *cell;

	if (strcmp(type->name, WELL_KNOWN_PACKAGE "NullValue") == 0)
		type->form = FORM_NULL;
	type->fields = palloc(sizeof(ProtobufField) * list_length(values));
	foreach(cell, values)
		type->fields[type->n_fields++] = (ProtobufField){
			string_value(text_of(compiler, contents_in(cell), ANY_NAME)),
			number_of(compiler, contents_in(cell), VALUE_NUMBER, 0),
			.place = foreach_current_index(cell)};
	index_fields(compiler, type);
}

static void
define_message(Compiler *compiler, Bytes descriptor, const char *scope,
			   Features features)
{
	ProtobufType *type = define_type(compiler, descriptor, scope, FORM_OBJECT);
	Pending *pending = palloc(sizeof(Pending));
	ListCell *cell;

	decoder_enter(&compiler->set);
	*pending = (Pending){type, descriptor, features};
	compiler->pending = lappend(compiler->pending, pending);
	if (number_of(compiler, bytes_of(compiler, descriptor, MESSAGE_OPTIONS),
				  MESSAGE_OPTIONS_MAP_ENTRY, false))
		type->form = FORM_MAP_ENTRY;

	foreach(cell, all_of(compiler, descriptor, MESSAGE_MESSAGE, WIRE_SIZED))
		define_message(compiler, contents_in(cell), type->name, features);
	foreach(cell, all_of(compiler, descriptor, MESSAGE_ENUM, WIRE_SIZED))
		define_enum(compiler, contents_in(cell), type->name);
	decoder_leave(&compiler->set);
}

static void
define_file(Compiler *compiler, Bytes file)
{
	const char *package = text_of(compiler, file, FILE_PACKAGE);
	const char *syntax = text_of(compiler, file, FILE_SYNTAX);
	Features features = {FEATURE_EXPLICIT, FEATURE_EXPANDED, FEATURE_NO_VERIFY};
	ListCell *cell;

	if (strcmp(syntax, "proto3") == 0)
		features = (Features){FEATURE_IMPLICIT, FEATURE_PACKED, FEATURE_VERIFY};
	else if (strcmp(syntax, "editions") == 0)
		features = with_features(
			compiler,
			(Features){FEATURE_EXPLICIT, FEATURE_PACKED, FEATURE_VERIFY},
			bytes_of(compiler, bytes_of(compiler, file, FILE_OPTIONS),
					 FILE_OPTIONS_FEATURES));

	foreach(cell, all_of(compiler, file, FILE_MESSAGE, WIRE_SIZED))
		define_message(compiler, contents_in(cell), package, features);
	foreach(cell, all_of(compiler, file, FILE_ENUM, WIRE_SIZED))
		define_enum(compiler, contents_in(cell), package);
}

/* ---- The fields of messages ---- */

/* A name without a leading dot is looked for from the inside out. */
static const ProtobufType *
resolve_type(const Compiler *compiler, const char *name, const char *from)
{
	char *scope = pstrdup(name[0] == '.' ? "" : from);

	for (;;)
	{
		char *full = full_name(scope, name + (name[0] == '.'));
		const ProtobufType *type =
			names_find(compiler->schema->names, NULL, bytes_from_string(full));
		char *dot = strrchr(scope, '.');

		CHECK_FOR_INTERRUPTS();
		pfree(full);
		if (type != NULL)
			return type;
		if (scope[0] == '\0')
			schema_is_malformed(
				"type \"%s\" is not in the fileDescriptorSet, which must include all imports",
				name);
		*(dot ? dot : scope) = '\0';
	}
}

static bool
is_enum(const ProtobufType *type)
{
	return type->form == FORM_ENUM || type->form == FORM_NULL;
}

static void
set_type(const Compiler *compiler, const ProtobufType *owner,
		 ProtobufField *field, Bytes descriptor, Features features)
{
	int32 type = number_of(compiler, descriptor, DESCRIBED_TYPE, 0);

	if (type < 0 || type > FIELD_SINT64)
		schema_is_malformed("field \"%s.%.*s\" has no valid type", owner->name,
							STRING_ARGUMENTS(&field->name));
	field->type = type;
	if (type != 0 && type != FIELD_MESSAGE && type != FIELD_GROUP &&
		type != FIELD_ENUM)
		return;

	field->named_type = resolve_type(
		compiler, text_of(compiler, descriptor, DESCRIBED_TYPE_NAME),
		owner->name);
	if (is_enum(field->named_type))
		field->type = FIELD_ENUM;
	else if (owner->form == FORM_MAP_ENTRY ||
			 field->named_type->form == FORM_MAP_ENTRY)
		field->type = FIELD_MESSAGE;
	else
		field->type = type == FIELD_GROUP ||
							  features.message_encoding == FEATURE_DELIMITED
						  ? FIELD_GROUP
						  : FIELD_MESSAGE;
}

static Presence
presence_of(const ProtobufField *field, int32 label, Features features)
{
	if (label == LABEL_REPEATED)
		return PRESENCE_REPEATED;
	if (label == LABEL_REQUIRED || features.presence == FEATURE_REQUIRED)
		return PRESENCE_REQUIRED;
	return features.presence == FEATURE_IMPLICIT && field->oneof < 0 &&
				   field->type != FIELD_MESSAGE && field->type != FIELD_GROUP
			   ? PRESENCE_IMPLICIT
			   : PRESENCE_OPTIONAL;
}

static ProtobufField
compile_field(const Compiler *compiler, const Pending *owner, Bytes descriptor)
{
	Bytes options = bytes_of(compiler, descriptor, DESCRIBED_OPTIONS);
	Features features =
		with_features(compiler, owner->features,
					  bytes_of(compiler, options, DESCRIBED_OPTIONS_FEATURES));
	ProtobufField field = {
		string_value(text_of(compiler, descriptor, ANY_NAME)),
		number_of(compiler, descriptor, DESCRIBED_NUMBER, 0),
		.oneof = number_of(compiler, descriptor, DESCRIBED_ONEOF, -1),
		.must_be_utf8 = features.utf8_validation == FEATURE_VERIFY};

	if (field.number < 1 || field.number >= 1 << 29 || field.oneof < -1 ||
		field.oneof >= owner->type->n_oneofs)
		schema_is_malformed("field \"%s.%.*s\" has no valid number or oneof",
							owner->type->name, STRING_ARGUMENTS(&field.name));
	set_type(compiler, owner->type, &field, descriptor, features);

	/* Protobuf's libraries write both halves of an entry, even as zeroes. */
	if (owner->type->form == FORM_MAP_ENTRY)
		features.presence = FEATURE_EXPLICIT;
	field.presence = presence_of(
		&field, number_of(compiler, descriptor, DESCRIBED_LABEL, 0), features);
	field.is_packed = field.presence == PRESENCE_REPEATED &&
					  wire_type_is_number(protobuf_wire_type(field.type)) &&
					  number_of(compiler, options, DESCRIBED_OPTIONS_PACKED,
								features.repeated_encoding == FEATURE_PACKED);
	return field;
}

/* Protobuf's own JSON has order_id as orderId, unless it is told otherwise. */
static Bytes
json_name_of(const Compiler *compiler, Bytes descriptor)
{
	char *name = text_of(compiler, descriptor, DESCRIBED_JSON_NAME);
	char *end;
	bool is_after_underscore = false;

	if (name[0] != '\0')
		return bytes_from_string(name);
	end = name = text_of(compiler, descriptor, ANY_NAME);
	for (const char *next = name; *next; next++)
	{
		char c = *next;

		if (c != '_')
			*end++ = is_after_underscore ? pg_ascii_toupper(c) : c;
		is_after_underscore = c == '_';
	}
	return (Bytes){(const uint8_t *) name, end - name};
}

static bool
is_plain_field(const ProtobufType *type, int i)
{
	return type->fields[i].number == i + 1 && type->fields[i].oneof < 0 &&
		   type->fields[i].presence != PRESENCE_REPEATED;
}

/* The codecs rely on a well-known type's fields, so its name is not enough. */
static void
recognize_form(ProtobufType *type)
{
	if (type->form == FORM_MAP_ENTRY &&
		(type->n_fields != 2 || !is_plain_field(type, 0) ||
		 !is_plain_field(type, 1) || type->fields[0].named_type != NULL ||
		 type->fields[0].type == FIELD_DOUBLE ||
		 type->fields[0].type == FIELD_FLOAT))
		schema_is_malformed("\"%s\" is no valid entry of a map", type->name);
	if (type->form != FORM_OBJECT || strncmp(type->name, WELL_KNOWN_PACKAGE,
											 strlen(WELL_KNOWN_PACKAGE)) != 0)
		return;

	for (size_t k = 0; k < lengthof(well_known_types); k++)
	{
		const FieldType *types = well_known_types[k].types;
		bool matches = type->n_fields == well_known_types[k].n_fields &&
					   strcmp(type->name + strlen(WELL_KNOWN_PACKAGE),
							  well_known_types[k].name) == 0;

		for (int i = 0; matches && types[0] != 0 && i < 2; i++)
			matches =
				is_plain_field(type, i) && type->fields[i].type == types[i];
		if (matches)
			type->form = well_known_types[k].form;
	}
}

static void
compile_fields(Compiler *compiler, const Pending *pending)
{
	ProtobufType *type = pending->type;
	List *fields =
		all_of(compiler, pending->descriptor, MESSAGE_FIELD, WIRE_SIZED);
	ListCell *cell;

	type->n_oneofs = list_length(
		all_of(compiler, pending->descriptor, MESSAGE_ONEOF, WIRE_SIZED));
	type->fields = palloc(sizeof(ProtobufField) * list_length(fields));
	foreach(cell, fields)
		type->fields[type->n_fields++] =
			compile_field(compiler, pending, contents_in(cell));
	index_fields(compiler, type);
	for (int i = 1; i < type->n_fields; i++)
		if (type->fields[i].number == type->fields[i - 1].number)
			schema_is_malformed("\"%s\" has two fields with the number %d",
								type->name, type->fields[i].number);
	if (type->n_oneofs > type->n_fields)
		schema_is_malformed("\"%s\" has an empty oneof", type->name);

	foreach(cell, fields)
		(void) names_add(
			compiler->schema->names, type,
			json_name_of(compiler, contents_in(cell)),
			unconstify(
				ProtobufField *,
				protobuf_find_field(type, number_of(compiler, contents_in(cell),
													DESCRIBED_NUMBER, 0))));
	recognize_form(type);
}

static const JsonbValue *
string_member(const JsonbValue *json, const char *name)
{
	const JsonbValue *value = find_member(json, name);

	if (!is_string(value))
		schema_is_malformed("it has no string \"%s\"", name);
	return value;
}

const ProtobufSchema *
protobuf_compile(Bytes definition)
{
	const JsonbValue *json = json_parse_schema(definition);
	Bytes set = bytes_from_base64(
		string_bytes(string_member(json, "fileDescriptorSet")));
	const char *root = string_copy(string_member(json, "rootMessageTypeName"));
	Compiler compiler = {palloc(sizeof(ProtobufSchema))};
	ListCell *cell;

	if (set.data == NULL)
		schema_is_malformed("its fileDescriptorSet is not Base64");
	compiler.set = decoder_create("FileDescriptorSet", set);
	compiler.schema->names = names_create();
	foreach(cell, all_of(&compiler, set, SET_FILE, WIRE_SIZED))
		define_file(&compiler, contents_in(cell));
	foreach(cell, compiler.pending)
		compile_fields(&compiler, lfirst(cell));

	compiler.schema->root = resolve_type(&compiler, root, "");
	if (is_enum(compiler.schema->root))
		schema_is_malformed("\"%s\" is not a message", root);
	return compiler.schema;
}

/* Of an enum's aliases, this finds the one that was declared first. */
const ProtobufField *
protobuf_find_field(const ProtobufType *type, int32 number)
{
	int low = 0;
	int high = type->n_fields;

	while (low < high)
	{
		int middle = (low + high) / 2;

		if (type->fields[middle].number < number)
			low = middle + 1;
		else
			high = middle;
	}
	return low < type->n_fields && type->fields[low].number == number
			   ? &type->fields[low]
			   : NULL;
}

const ProtobufType *
protobuf_find_any(const ProtobufSchema *schema, const JsonbValue *type_url)
{
	Bytes url = string_bytes(type_url);
	size_t start = url.len;
	const ProtobufType *type;

	while (start > 0 && url.data[start - 1] != '/')
		start--;
	type = names_find(schema->names, NULL,
					  (Bytes){url.data + start, url.len - start});
	return type != NULL && !is_enum(type) ? type : NULL;
}
