/*-------------------------------------------------------------------------
 *
 * fuzz_protobuf.c
 *	  Protobuf's descriptors and payloads.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "convert.h"
#include "fuzz/target.h"
#include "fuzz_codecs/codec_target.h"

/* Compiled from sample.proto, and put in the data directory. */
#define SAMPLE_FILE "sample.descriptors"

static Bytes
sample_descriptors(void)
{
	static uint8 bytes[8192];
	static size_t len;

	if (len == 0)
	{
		FILE *file = fopen(SAMPLE_FILE, "rb");

		require(file != NULL);
		len = fread(bytes, 1, sizeof(bytes), file);
		require(feof(file) && fclose(file) == 0);
	}
	return (Bytes){bytes, len};
}

/* The input has the descriptors as they are, since Base64 mutates badly. */
static Bytes
definition_of(Bytes descriptors)
{
	return bytes_from_string(psprintf(
		"{\"fileDescriptorSet\":\"%s\",\"rootMessageTypeName\":\"google.protobuf.Sample\"}",
		cstring_from_bytes(base64_from_bytes(descriptors))));
}

void
fuzz_codec(Bytes input)
{
	Bytes payload;
	Bytes descriptors = split_input(input, &payload);

	exercise_codec(
		SCHEMA_PROTOBUF_NATIVE,
		definition_of(descriptors.len > 0 ? descriptors : sample_descriptors()),
		payload);
}

void
make_seeds(void)
{
	const char *json =
		"{\"id\":18446744073709551615,\"sizes\":[-1,2],\"rates\":[0.5,\"NaN\"],\"text\":\"a\","
		"\"by_key\":{\"-1\":{\"id\":1,\"raw\":\"\\\\x00\"}},\"flags\":{\"true\":\"ONE\"},\"part\":[{\"n\":1}],"
		"\"at\":\"2024-01-02T03:04:05.5Z\",\"wait\":\"-1.5s\",\"value\":{\"a\":[null,1,\"b\",true]},"
		"\"any\":[{\"@type\":\"x/google.protobuf.Sample\",\"id\":2},{\"@type\":\"x/y\",\"value\":\"\\\\x\"},"
		"{\"@type\":\"x/google.protobuf.Duration\",\"value\":\"PT1S\"}]}";
	Bytes definition = definition_of(sample_descriptors());

	sow_value(SCHEMA_PROTOBUF_NATIVE, definition, sample_descriptors(), json);
	sow_value(SCHEMA_PROTOBUF_NATIVE, definition, bytes_from_string(""), json);
}
