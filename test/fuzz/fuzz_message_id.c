/*-------------------------------------------------------------------------
 *
 * fuzz_message_id.c
 *	  Message ids, as users pass them and as the journal stores them.
 *
 *-------------------------------------------------------------------------
 */
#include <string.h>

#include "fuzz/target.h"
#include "store/message_id.h"

static uint64_t
hash_without_zeroes(Bytes text)
{
	uint64_t hash = 0;

	for (size_t i = 0; i < text.len; i++)
		hash = text.data[i] == '0' ? hash : hash * 131 + text.data[i];
	return hash;
}

static void
check_text(Bytes input)
{
	char text[MESSAGE_ID_TEXT_SIZE];
	MessageId id, again;

	if (!message_id_parse(input, &id))
		return;
	require(id.partition >= NOT_PARTITIONED && id.batch_index <= INT32_MAX);
	message_id_format(&id, text);
	require(message_id_parse(bytes_from_string(text), &again));
	require(memcmp(&id, &again, sizeof(MessageId)) == 0);

	/* Only zeroes may differ; a number that had wrapped would change more. */
	require(hash_without_zeroes(input) ==
			hash_without_zeroes(bytes_from_string(text)));
}

static void
check_stored(Bytes input)
{
	ByteReader reader = {input};
	ByteBuffer again = {0};
	MessageId id;

	while (message_id_take(&reader, &id))
		message_id_put(&again, &id);
	require(reader.rest.len == input.len % MESSAGE_ID_STORED_SIZE);
	require(bytes_equal(buffer_bytes(&again),
						(Bytes){input.data, input.len - reader.rest.len}));
	buffer_free(&again);
}

void
fuzz(Bytes input)
{
	check_text(input);
	check_stored(input);
}

void
make_seeds(void)
{
	sow_text("1:000102030405060708090a0b0c0d0e0f:-1:12:34:0:1700000000000");
	sow_text(
		"1:ffffffffffffffffffffffffffffffff:2147483647:18446744073709551615:18446744073709551615:2147483647:18446744073709551615");
}
