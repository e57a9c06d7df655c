/*-------------------------------------------------------------------------
 *
 * fuzz_record.c
 *	  The messages in a journal row.
 *
 *-------------------------------------------------------------------------
 */
#include "fuzz/target.h"
#include "store/record.h"

static void
check_round_trip(uint32_t topic, const Message *message)
{
	ByteBuffer record = {0};
	ByteBuffer scratch = {0};
	ByteReader reader;
	uint32_t topic_again;
	Message again;

	record_put(&record, topic, message);
	require(record.len == record_size(message));
	reader = (ByteReader){buffer_bytes(&record)};
	require(record_take(&reader, &topic_again, &again, &scratch));
	require(reader.rest.len == 0 && topic_again == topic);
	require_same_message(message, &again);
	buffer_free(&record);
	buffer_free(&scratch);
}

void
fuzz(Bytes input)
{
	ByteReader reader = {input};
	ByteBuffer scratch = {0};
	uint32_t topic;
	Message message;

	while (record_take(&reader, &topic, &message, &scratch))
		check_round_trip(topic, &message);
	require(reader.failed || reader.rest.len == 0);
	buffer_free(&scratch);
}

void
make_seeds(void)
{
	ByteBuffer seed = {0};

	for (int i = 0; i < N_SAMPLE_MESSAGES; i++)
		record_put(&seed, i, &sample_messages[i]);
	sow(&seed);
}
