/*-------------------------------------------------------------------------
 *
 * target.c
 *	  What the fuzz targets share.
 *
 * With PG_PULSAR_WRITE_SEEDS set to a directory, a target writes its seeds
 * there before it starts.  So no binary files need to be kept in step with the
 * formats.
 *
 *-------------------------------------------------------------------------
 */
#include <limits.h>
#include <string.h>

#include "fuzz/target.h"

#define TEXT(literal)                                                          \
	{                                                                          \
		(const uint8_t *) (literal), sizeof(literal) - 1                       \
	}

extern int LLVMFuzzerInitialize(int *argc, char ***argv);
extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *seed_directory;

static const Property sample_properties[] = {{TEXT("colour"), TEXT("red")},
											 {TEXT("empty"), TEXT("")}};

const Message sample_messages[N_SAMPLE_MESSAGES] = {
	{.payload =
		 TEXT("again and again and again and again and again and again")},
	{.key = TEXT("a tombstone")},
	{.payload = TEXT(""),
	 .key = TEXT("a2V5"),
	 .key_is_base64 = true,
	 .ordering_key = TEXT("order"),
	 .properties = sample_properties,
	 .n_properties = 2,
	 .event_time = 1700000000000,
	 .deliver_at = 1800000000000},
};

static void
out_of_memory(size_t size)
{
	abort();
}

int
LLVMFuzzerInitialize(int *argc, char ***argv)
{
	wire_set_out_of_memory_handler(out_of_memory);
	seed_directory = getenv("PG_PULSAR_WRITE_SEEDS");
	if (seed_directory != NULL)
		make_seeds();
	return 0;
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz((Bytes){data, size});
	return 0;
}

static void
write_seed(Bytes seed)
{
	static int n_seeds;
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/seed-%d", seed_directory, n_seeds++);
	file = fopen(path, "wb");
	require(file != NULL);
	require(fwrite(seed.data, 1, seed.len, file) == seed.len);
	require(fclose(file) == 0);
}

void
sow(ByteBuffer *seed)
{
	write_seed(buffer_bytes(seed));
	buffer_free(seed);
}

void
sow_text(const char *text)
{
	write_seed(bytes_from_string(text));
}

void
require_same_message(const Message *a, const Message *b)
{
	require(bytes_equal(a->payload, b->payload));
	require(bytes_equal(a->key, b->key));
	require(bytes_equal(a->ordering_key, b->ordering_key));
	require(a->key_is_base64 == b->key_is_base64);
	require(a->event_time == b->event_time);
	require(a->deliver_at == b->deliver_at);
	require(a->n_properties == b->n_properties);
	for (size_t i = 0; i < a->n_properties; i++)
	{
		require(bytes_equal(a->properties[i].name, b->properties[i].name));
		require(bytes_equal(a->properties[i].value, b->properties[i].value));
	}
}

char *
input_as_string(Bytes input)
{
	char *string = strndup((const char *) input.data, input.len);

	require(string != NULL);
	return string;
}
