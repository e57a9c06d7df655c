/*-------------------------------------------------------------------------
 *
 * staged_outbox.c
 *	  The body of a REQUEST_STAGE: an outbox, as its session describes it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/loop/staged_outbox.h"

void
staged_outbox_put(ByteBuffer *buffer, const StagedOutbox *outbox)
{
	ListCell *cell;

	/* The array comes first, so that it is aligned. */
	buffer_put_u64(buffer, outbox->n_parts);
	buffer_put(buffer, outbox->part_ends, sizeof(int64) * outbox->n_parts);
	buffer_put_sized(buffer, bytes_from_string(outbox->spill_path));
	buffer_put_u64(buffer, outbox->n_messages);
	buffer_put_sized(buffer, outbox->schemas);
	buffer_put_sized(buffer, outbox->acks);
	buffer_put_sized(buffer, outbox->sends);
	foreach(cell, outbox->topics)
		buffer_put_sized(buffer, bytes_from_string(lfirst(cell)));
}

static char *
take_string(ByteReader *reader)
{
	Bytes string = reader_sized(reader);

	return pnstrdup((const char *) string.data, string.len);
}

StagedOutbox
staged_outbox_read(Bytes body)
{
	ByteReader reader = {
		{memcpy(palloc(body.len), body.data, body.len), body.len}};
	StagedOutbox outbox = {0};

	outbox.n_parts = (int32) reader_u64(&reader);
	outbox.part_ends =
		(const int64 *) reader_take(&reader, sizeof(int64) * outbox.n_parts)
			.data;
	outbox.spill_path = take_string(&reader);
	outbox.n_messages = (int64) reader_u64(&reader);
	outbox.schemas = reader_sized(&reader);
	outbox.acks = reader_sized(&reader);
	outbox.sends = reader_sized(&reader);
	while (reader.rest.len > 0)
		outbox.topics = lappend(outbox.topics, take_string(&reader));
	Assert(!reader.failed);
	return outbox;
}
