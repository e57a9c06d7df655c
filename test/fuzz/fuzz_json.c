/*-------------------------------------------------------------------------
 *
 * fuzz_json.c
 *	  The answers of OAuth2 issuers, and their key files.
 *
 *-------------------------------------------------------------------------
 */
#include <string.h>

#include "fuzz/target.h"
#include "wire/json.h"

/* However a string is written, it reads the same with every byte escaped. */
static void
check_round_trip(const char *value)
{
	static const char opening[] = "{\"other\": [{\"a\": 1}], \"a\": \"";
	ByteBuffer json = {0};
	char *again;

	buffer_put(&json, opening, strlen(opening));
	for (const uint8_t *byte = (const uint8_t *) value; *byte != '\0'; byte++)
	{
		char escape[sizeof("\\u0000")];

		if (*byte >= 0x80)
			buffer_put_u8(&json, *byte);
		else
			buffer_put(&json, escape,
					   snprintf(escape, sizeof(escape), "\\u%04x", *byte));
	}
	buffer_put(&json, "\"}", 2);

	again = json_member(buffer_bytes(&json), "a");
	require(again != NULL && strcmp(again, value) == 0);
	free(again);
	buffer_free(&json);
}

void
fuzz(Bytes input)
{
	char *value = json_member(input, "a");

	if (value != NULL)
	{
		require(strlen(value) < input.len);
		check_round_trip(value);
	}
	free(value);
}

void
make_seeds(void)
{
	sow_text("{\"a\": \"x.y\\/z\\u0041\\n\", \"b\": 3600}");
	sow_text("{\"b\": {\"a\": [null, \"}\"]}, \"\\u0061\": -1.5e3}");
}
