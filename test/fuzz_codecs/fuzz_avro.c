/*-------------------------------------------------------------------------
 *
 * fuzz_avro.c
 *	  Avro's schemas and payloads.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "fuzz/target.h"
#include "fuzz_codecs/codec_target.h"

void
fuzz_codec(Bytes input)
{
	Bytes payload;
	Bytes definition = split_input(input, &payload);

	exercise_codec(SCHEMA_AVRO, definition, payload);
	exercise_codec(SCHEMA_AVRO, bytes_from_string(sample_avro_schema), payload);
}

void
make_seeds(void)
{
	Bytes schema = bytes_from_string(sample_avro_schema);
	Bytes small =
		bytes_from_string("[\"long\",{\"type\":\"map\",\"values\":\"null\"}]");

	sow_value(SCHEMA_AVRO, schema, schema, sample_avro_json);
	sow_value(SCHEMA_AVRO, schema, bytes_from_string(""), sample_avro_json);
	sow_value(SCHEMA_AVRO, small, small, "{\"k\":null}");
}
