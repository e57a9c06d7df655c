/*-------------------------------------------------------------------------
 *
 * codec_target.c
 *	  What the fuzz targets of the codecs share.
 *
 * The codecs are built on PostgreSQL's own JSON, numeric and date code, so
 *these targets are modules.  A server in single-user mode loads one, which then
 *runs libFuzzer with the words of PG_PULSAR_FUZZ_COMMAND, and never returns.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <signal.h>

#include "fmgr.h"
#include "utils/memutils.h"
#include "utils/varlena.h"

#include "codec/attempt.h"
#include "codec/json_text.h"
#include "convert.h"
#include "fuzz/target.h"
#include "fuzz_codecs/codec_target.h"
#include "settings.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);
extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
extern int LLVMFuzzerRunDriver(int *argc, char ***argv,
							   int (*test)(const uint8_t *data, size_t size));

typedef struct Exercise
{
	const Codec *codec;
	Message message;
	Jsonb *value;
} Exercise;

const char *const sample_avro_schema =
	"{\"type\":\"record\",\"name\":\"n.R\",\"fields\":["
	"{\"name\":\"a\",\"type\":[\"null\",\"boolean\",\"int\",\"double\",\"R\"]},"
	"{\"name\":\"b\",\"type\":{\"type\":\"array\",\"items\":\"float\"},\"default\":[]},"
	"{\"name\":\"c\",\"type\":{\"type\":\"map\",\"values\":\"string\"},\"default\":{}},"
	"{\"name\":\"d\",\"type\":{\"type\":\"enum\",\"name\":\"E\",\"symbols\":[\"X\"]},\"default\":\"X\"},"
	"{\"name\":\"e\",\"type\":\"bytes\",\"default\":\"\\u0000\",\"aliases\":[\"z\"]},"
	"{\"name\":\"f\",\"type\":[\"null\",{\"type\":\"bytes\",\"logicalType\":\"decimal\",\"precision\":30,\"scale\":2,\"connect.name\":\"\"}]},"
	"{\"name\":\"g\",\"type\":[\"null\",{\"type\":\"bytes\",\"logicalType\":\"big-decimal\"}]},"
	"{\"name\":\"h\",\"type\":[\"null\",{\"type\":\"long\",\"logicalType\":\"timestamp-nanos\"}]},"
	"{\"name\":\"i\",\"type\":[\"null\",{\"type\":\"long\",\"logicalType\":\"local-timestamp-millis\"}]},"
	"{\"name\":\"j\",\"type\":[\"null\",{\"type\":\"int\",\"logicalType\":\"date\"}]},"
	"{\"name\":\"k\",\"type\":[\"null\",{\"type\":\"long\",\"logicalType\":\"time-micros\"}]},"
	"{\"name\":\"l\",\"type\":[\"null\",{\"type\":\"fixed\",\"name\":\"D\",\"size\":12,\"logicalType\":\"duration\"}]},"
	"{\"name\":\"m\",\"type\":[\"null\",{\"type\":\"fixed\",\"name\":\"U\",\"size\":16,\"logicalType\":\"uuid\"}]},"
	"{\"name\":\"n\",\"type\":[\"null\",{\"type\":\"string\",\"logicalType\":\"json\"}]},"
	"{\"name\":\"o\",\"type\":[\"null\",{\"type\":\"string\",\"java-class\":\"java.math.BigDecimal\"}]}]}";

const char *const sample_avro_json =
	"{\"a\":{\"a\":1.5},\"b\":[1,\"NaN\"],\"c\":{\"k\":\"v\"},\"f\":-12345678901234567890.5,\"g\":0.001,"
	"\"h\":\"2024-01-02T03:04:05.123456789Z\",\"i\":\"2024-01-02 03:04\",\"j\":\"2024-01-02\",\"k\":\"03:04:05.5\","
	"\"l\":\"P1M2DT3.5S\",\"m\":\"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11\",\"n\":[{}],\"o\":1.50}";

static void
decode_value(void *arg)
{
	Exercise *exercise = arg;

	exercise->value = codec_decode_value(exercise->codec, &exercise->message);
}

static void
decode_key(void *arg)
{
	Exercise *exercise = arg;

	(void) codec_decode_key(exercise->codec, &exercise->message);
}

static void
encode(void *arg)
{
	Exercise *exercise = arg;

	codec_encode(exercise->codec, exercise->value, &exercise->message);
}

static void
validate(void *arg)
{
	Exercise *exercise = arg;

	codec_validate(exercise->codec, exercise->message.payload);
}

static void
reencode(void *arg)
{
	Exercise *exercise = arg;

	(void) codec_reencode(exercise->codec, exercise->codec, &exercise->message);
}

/* Only the limits, which are counted in other ways, may refuse it. */
static void
require_decodable(Exercise *exercise)
{
	ErrorData *error = attempt(decode_value, exercise);

	if (error != NULL && strstr(error->message, "more than") == NULL &&
		strstr(error->message, "stack depth") == NULL)
		elog(PANIC, "cannot decode what was encoded: %s", error->message);
}

void
exercise_codec(SchemaType type, Bytes definition, Bytes payload)
{
	Exercise given = {codec_from_definition(type, definition),
					  {.payload = payload, .key = bytes_from_string("Nw==")}};
	Exercise exercise = given;

	(void) codec_find_flaw(given.codec);
	(void) attempt(decode_key, &exercise);
	if (type == SCHEMA_JSON)
		(void) attempt(validate, &exercise);
	if (attempt(reencode, &exercise) == NULL)
		require_decodable(&exercise);

	exercise = (Exercise){
		given.codec, {.key = bytes_from_string("7")}, json_try_parse(payload)};
	if (attempt(encode, &exercise) == NULL)
		require_decodable(&exercise);
}

Bytes
split_input(Bytes input, Bytes *payload)
{
	ByteReader reader = {input};
	uint32 len = reader_u32(&reader);
	Bytes first = reader_take(&reader, Min(len, reader.rest.len));

	*payload = reader.failed ? input : reader.rest;
	return reader.failed ? input : first;
}

static void
sow_pair(Bytes first, Bytes payload)
{
	ByteBuffer seed = {0};

	buffer_put_sized(&seed, first);
	buffer_put(&seed, payload.data, payload.len);
	sow(&seed);
}

void
sow_value(SchemaType type, Bytes definition, Bytes in_input, const char *json)
{
	Message message = {.key = bytes_from_string("7")};
	Jsonb *value = json_try_parse(bytes_from_string(json));

	require(value != NULL);
	codec_encode(codec_from_definition(type, definition), value, &message);
	sow_pair(in_input, message.payload);
	sow_pair(in_input, bytes_from_string(json));
}

void
fuzz(Bytes input)
{
	MemoryContext memory = AllocSetContextCreate(
		CurrentMemoryContext, "fuzz input", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);

	/* An error of a class that attempt() passes on must count as a crash. */
	PG_TRY();
	{
		fuzz_codec(input);
	}
	PG_CATCH();
	{
		EmitErrorReport();
		abort();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(memory);
}

void
_PG_init(void)
{
	const char *command = getenv("PG_PULSAR_FUZZ_COMMAND");
	List *words;
	char **argv;
	int argc = 0;
	ListCell *cell;

	require(command != NULL &&
			SplitDirectoriesString(pstrdup(command), ',', &words));
	argv = palloc0(sizeof(char *) * (list_length(words) + 1));
	foreach(cell, words)
		argv[argc++] = lfirst(cell);

	/* libFuzzer takes over only the signals that have no handler. */
	(void) signal(SIGALRM, SIG_DFL);
	(void) signal(SIGFPE, SIG_DFL);
	(void) signal(SIGINT, SIG_DFL);
	(void) signal(SIGTERM, SIG_DFL);
	pulsar_max_message_size_kb = 1024;
	exit(LLVMFuzzerRunDriver(&argc, &argv, LLVMFuzzerTestOneInput));
}
