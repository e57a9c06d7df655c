/*-------------------------------------------------------------------------
 *
 * fuzz_json.c
 *	  JSON payloads, with a schema and without.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "fuzz/target.h"
#include "fuzz_codecs/codec_target.h"

void
fuzz_codec(Bytes input)
{
	exercise_codec(SCHEMA_NONE, bytes_from_string(""), input);
	exercise_codec(SCHEMA_JSON, bytes_from_string(sample_avro_schema), input);

	/* Reading a schema rewrites more. */
	exercise_codec(SCHEMA_JSON, input, input);
}

void
make_seeds(void)
{
	sow_text(sample_avro_json);
	sow_text("{\"e\":\"AP8=\",\"f\":\"AJY=\",\"h\":-1.000000001,"
			 "\"i\":[2024,1,2,3,4,5,6],\"j\":[2024,2,29],\"k\":[1,2]}");
	sow_text(
		"\xEF\xBB\xBF[NaN,-Infinity,\"\\u0000\\\\\\ud83d\\ude00\xC3\xBC\"]");
	sow_text("/* a */ \"int\" // b");
}
