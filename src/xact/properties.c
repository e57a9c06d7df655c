/*-------------------------------------------------------------------------
 *
 * properties.c
 *	  The properties of outgoing messages, and pulsar.properties.
 *
 * The setting is parsed when it is set, and kept as jsonb.  That may happen in
 * the postmaster, or outside a transaction, where no encoding can be converted.
 * So it is the first send afterwards that turns it into properties.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "compat.h"
#include "convert.h"
#include "settings.h"
#include "store/record.h"
#include "xact/properties.h"

/* Every chunk of a message repeats these, so they must fit in a frame. */
#define MAX_METADATA_SIZE (1024 * 1024)

/* Sinks act on such properties, so a published table's writers may add none. */
#define RESERVED_PREFIX "pg_pulsar."

static char *setting_text;
static Jsonb *setting; /* NULL if it is empty */

/* Its properties, sorted by name. */
static Message converted;
static bool is_converted;

void
check_metadata_size(size_t n_bytes)
{
	if (n_bytes > MAX_METADATA_SIZE)
		ereport(
			ERROR,
			(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			 errmsg("keys and properties of %zu bytes exceed the limit of %d",
					n_bytes, MAX_METADATA_SIZE),
			 errhint("Put large values in the payload.")));
}

void
check_message_limits(const Message *message)
{
	size_t metadata = message->key.len + message->ordering_key.len;

	for (size_t i = 0; i < message->n_properties; i++)
		metadata +=
			message->properties[i].name.len + message->properties[i].value.len;
	check_message_size(metadata + message->payload.len);
	check_metadata_size(record_size(message) - message->payload.len);
}

static Bytes
text_of_string(const JsonbValue *string)
{
	return (Bytes){(const uint8_t *) string->val.string.val,
				   string->val.string.len};
}

static Bytes
text_of_value(const JsonbValue *name, const JsonbValue *value)
{
	if (value->type == jbvString)
		return text_of_string(value);
	if (value->type == jbvBool)
		return bytes_from_string(value->val.boolean ? "true" : "false");
	if (value->type != jbvNumeric)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("property \"%s\" is not a scalar",
						excerpt(cstring_from_bytes(text_of_string(name)))),
				 errhint("Cast the array or object to text.")));
	return bytes_from_string(DatumGetCString(
		DirectFunctionCall1(numeric_out, NumericGetDatum(value->val.numeric))));
}

/* In the database's encoding.  A property that is JSON null is left out. */
static Property *
read_object(Jsonb *object, Message *message)
{
	JsonbIterator *iterator;
	Property *properties;
	JsonbValue name;
	JsonbValue value;
	size_t n_number_bytes = 0;

	if (!JB_ROOT_IS_OBJECT(object))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("properties must be a JSON object, not %s",
							   excerpt(JsonbToCString(NULL, &object->root,
													  VARSIZE(object)))),
						errhint("Build one with jsonb_build_object().")));

	properties = palloc(sizeof(Property) * JB_ROOT_COUNT(object));
	message->properties = properties;
	message->n_properties = 0;
	iterator = JsonbIteratorInit(&object->root);
	(void) JsonbIteratorNext(&iterator, &value, true);
	while (JsonbIteratorNext(&iterator, &name, true) == WJB_KEY)
	{
		Property *property = &properties[message->n_properties];

		/* Stop early, since a short number can have a very long text. */
		check_metadata_size(n_number_bytes);
		(void) JsonbIteratorNext(&iterator, &value, true);
		if (value.type == jbvNull)
			continue;
		*property =
			(Property){text_of_string(&name), text_of_value(&name, &value)};
		message->n_properties++;
		if (value.type == jbvNumeric)
			n_number_bytes += property->value.len;
	}
	return properties;
}

static Bytes
to_utf8(Bytes text)
{
	return utf8_from_server((const char *) text.data, text.len);
}

void
properties_from_jsonb(Jsonb *object, Message *message)
{
	Property *properties = read_object(object, message);

	for (size_t i = 0; i < message->n_properties; i++)
		properties[i] = (Property){to_utf8(properties[i].name),
								   to_utf8(properties[i].value)};
}

/* ---- The setting ---- */

static int
compare_names(const void *left, const void *right)
{
	Bytes a = ((const Property *) left)->name;
	Bytes b = ((const Property *) right)->name;

	if (a.len != b.len)
		return a.len < b.len ? -1 : 1;
	return memcmp(a.data, b.data, a.len);
}

/* Raises an error for what is wrong with it. */
static Jsonb *
parse_setting(const char *text)
{
	size_t prefix_len = strlen(RESERVED_PREFIX);
	Message message = {0};
	Jsonb *object;

	if (strlen(text) > MAX_METADATA_SIZE)
		ereport(ERROR,
				(errmsg("it is longer than %d bytes", MAX_METADATA_SIZE)));
	(void) pg_verifymbstr(text, strlen(text), false);
	object =
		DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(text)));
	if (IsTransactionState())
		properties_from_jsonb(object, &message);
	else
		(void) read_object(object, &message);
	check_metadata_size(record_size(&message));

	for (size_t i = 0; i < message.n_properties; i++)
	{
		Bytes name = message.properties[i].name;

		if (name.len >= prefix_len &&
			memcmp(name.data, RESERVED_PREFIX, prefix_len) == 0)
			ereport(ERROR, (errmsg("names that begin with \"%s\" are reserved",
								   RESERVED_PREFIX)));

		/* A sink may delete a row for it. */
		if (bytes_equal(name, bytes_from_string("ACTION")))
			ereport(ERROR, (errmsg("the name \"ACTION\" is reserved")));
	}
	return object;
}

/*
 * No error may leave this: it would end the postmaster at a reload.  Parsing
 * holds nothing but memory, so catching one needs no subtransaction.
 */
static bool
check_setting(char **text, void **extra, GucSource source)
{
	MemoryContext caller = CurrentMemoryContext;
	uint32 holdoff_count = InterruptHoldoffCount;
	MemoryContext scratch;

	if ((*text)[0] == '\0')
		return true;

	scratch = AllocSetContextCreate(caller, "pg_pulsar setting",
									ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(scratch);
	PG_TRY();
	{
		Jsonb *object = parse_setting(*text);

		if ((*extra = guc_malloc(LOG, VARSIZE(object))) != NULL)
			memcpy(*extra, object, VARSIZE(object));
	}
	PG_CATCH();
	{
		ErrorData *error;

		InterruptHoldoffCount = holdoff_count;
		MemoryContextSwitchTo(scratch);
		error = CopyErrorData();
		FlushErrorState();
		GUC_check_errmsg(
			"invalid value for parameter \"pulsar.properties\": %s",
			error->message);
		if (error->detail != NULL)
			GUC_check_errdetail("%s", error->detail);
		GUC_check_errhint(
			"Give a JSON object of strings, numbers and booleans, or an empty string.");
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return *extra != NULL;
}

static void
assign_setting(const char *text, void *extra)
{
	setting = extra;
	is_converted = false;
}

void
properties_init(void)
{
	DefineCustomStringVariable(
		"pulsar.properties",
		"Sets properties for every message that is sent, as a JSON object.",
		NULL, &setting_text, "", PGC_USERSET, 0, check_setting, assign_setting,
		NULL);
}

static void
name_setting(void *unused)
{
	errcontext("parameter \"pulsar.properties\"");
}

static void
convert_setting(void)
{
	static MemoryContext memory;
	ErrorContextCallback context = {error_context_stack, name_setting};
	MemoryContext caller;

	if (memory == NULL)
		memory = AllocSetContextCreate(TopMemoryContext, "pg_pulsar properties",
									   ALLOCSET_SMALL_SIZES);
	MemoryContextReset(memory);
	caller = MemoryContextSwitchTo(memory);
	error_context_stack = &context;

	/* The postmaster could not know the database's encoding. */
	(void) pg_verifymbstr(setting_text, strlen(setting_text), false);
	properties_from_jsonb(setting, &converted);
	qsort(unconstify(Property *, converted.properties), converted.n_properties,
		  sizeof(Property), compare_names);

	error_context_stack = context.previous;
	MemoryContextSwitchTo(caller);
	is_converted = true;
}

static void
append_missing(Message *message)
{
	Property *all = palloc(sizeof(Property) *
						   (message->n_properties + converted.n_properties));
	bool *is_given = palloc0(sizeof(bool) * converted.n_properties);

	for (size_t i = 0; i < message->n_properties; i++)
	{
		const Property *same =
			bsearch(&message->properties[i], converted.properties,
					converted.n_properties, sizeof(Property), compare_names);

		if (same != NULL)
			is_given[same - converted.properties] = true;
		all[i] = message->properties[i];
	}
	for (size_t i = 0; i < converted.n_properties; i++)
		if (!is_given[i])
			all[message->n_properties++] = converted.properties[i];
	message->properties = all;
	pfree(is_given);
}

const Message *
properties_add_setting(const Message *message, Message *copy)
{
	if (setting == NULL)
		return message;
	if (!is_converted)
		convert_setting();
	*copy = *message;
	append_missing(copy);
	check_message_limits(copy);
	return copy;
}
