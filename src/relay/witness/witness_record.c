/*-------------------------------------------------------------------------
 *
 * witness_record.c
 *	  The records on a witness topic: intents, witnesses, receipts, checkpoints.
 *
 * Numbers are big-endian.  Records outlive upgrades, so every later release has
 * to read this:
 *
 * 	"PGPW", u8 version, u8 kind,
 * 	16 bytes installation, u64 epoch, u64 system, u32 timeline,
 * 	u64 stamp, u64 coordinator, u64 serial, u64 TTL,
 * 	u64 ledger, u64 entry, u32 length, items
 *
 * Intents and witnesses have version 1.  A record of receipts has version 2,
 * and goes on with a u32 length and what receipts.c describes.  So has a
 * checkpoint, which goes on with u8 1 if it is full or else 0, a u32 length and
 * anchors (anchors.c), and a u32 length and spans (wire/spans.c).
 *
 *-------------------------------------------------------------------------
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "relay/witness/anchors.h"
#include "relay/witness/receipts.h"
#include "relay/witness/witness_record.h"

#define RECORD_MAGIC 0x50475057

static uint8_t
version_of(WitnessRecordKind kind)
{
	return kind == RECORD_RECEIPTS || kind == RECORD_CHECKPOINT ? 2 : 1;
}

void
witness_record_put(ByteBuffer *buffer, const WitnessRecord *record)
{
	buffer_put_u32(buffer, RECORD_MAGIC);
	buffer_put_u8(buffer, version_of(record->kind));
	buffer_put_u8(buffer, record->kind);
	buffer_put(buffer, record->writer.installation, ID_SIZE);
	buffer_put_u64(buffer, record->writer.epoch);
	buffer_put_u64(buffer, record->writer.system);
	buffer_put_u32(buffer, record->writer.timeline);
	buffer_put_u64(buffer, record->stamp);
	buffer_put_u64(buffer, record->txn.coordinator);
	buffer_put_u64(buffer, record->txn.serial);
	buffer_put_u64(buffer, record->ttl_ms);
	buffer_put_u64(buffer, record->closed_before.ledger);
	buffer_put_u64(buffer, record->closed_before.entry);
	buffer_put_u32(buffer, record->items.len);
	buffer_put(buffer, record->items.data, record->items.len);
	if (record->kind == RECORD_RECEIPTS)
		buffer_put_sized(buffer, record->receipts);
	if (record->kind == RECORD_CHECKPOINT)
	{
		buffer_put_u8(buffer, record->is_full);
		buffer_put_sized(buffer, record->anchors);
		buffer_put_sized(buffer, record->spans);
	}
}

static void
take_checkpoint(ByteReader *reader, WitnessRecord *record)
{
	uint8_t is_full = reader_u8(reader);
	ByteReader anchors = {reader_sized(reader), false};
	Anchor anchor;

	record->is_full = is_full == 1;
	record->anchors = anchors.rest;
	record->spans = reader_sized(reader);
	while (anchor_take(&anchors, &anchor))
		;
	reader->failed |=
		is_full > 1 || anchors.failed || !spans_are_valid(record->spans);
}

static bool
items_are_whole(const WitnessRecord *record)
{
	const Bytes *items = &record->items;

	if (record->kind == RECORD_RECEIPTS &&
		!receipts_are_valid(record->receipts))
		return false;
	if (record->kind == RECORD_WITNESS || record->kind == RECORD_RECEIPTS ||
		record->kind == RECORD_CHECKPOINT)
		return items->len % ID_SIZE == 0;
	return record->kind == RECORD_INTENT &&
		   (items->len == 0 || items->data[items->len - 1] == '\0');
}

WitnessRecordParse
witness_record_parse(Bytes bytes, WitnessRecord *record)
{
	ByteReader reader = {bytes, false};
	uint8_t version;

	if (reader_u32(&reader) != RECORD_MAGIC)
		return RECORD_FOREIGN;
	version = reader_u8(&reader);
	*record = (WitnessRecord){.kind = reader_u8(&reader)};
	if (version != version_of(record->kind))
		return RECORD_UNREADABLE;
	reader_copy(&reader, record->writer.installation, ID_SIZE);
	record->writer.epoch = reader_u64(&reader);
	record->writer.system = reader_u64(&reader);
	record->writer.timeline = reader_u32(&reader);
	record->stamp = reader_u64(&reader);
	record->txn.coordinator = reader_u64(&reader);
	record->txn.serial = reader_u64(&reader);
	record->ttl_ms = reader_u64(&reader);
	record->closed_before.ledger = reader_u64(&reader);
	record->closed_before.entry = reader_u64(&reader);
	record->items = reader_take(&reader, reader_u32(&reader));
	if (record->kind == RECORD_RECEIPTS)
		record->receipts = reader_sized(&reader);
	if (record->kind == RECORD_CHECKPOINT)
		take_checkpoint(&reader, record);
	if (reader.failed || reader.rest.len > 0 || !items_are_whole(record))
		return RECORD_UNREADABLE;
	return RECORD_VALID;
}

bool
writers_share_installation(const Writer *a, const Writer *b)
{
	return memcmp(a->installation, b->installation, ID_SIZE) == 0;
}

bool
writer_supersedes(const Writer *writer, const Writer *self)
{
	if (!writers_share_installation(writer, self))
		return false;
	if (writer->epoch != self->epoch)
		return writer->epoch > self->epoch;

	/* After pg_upgrade the system differs, and timelines do not compare. */
	return writer->system == self->system && writer->timeline > self->timeline;
}

void
writer_direct_producer_name(const Writer *writer, char name[PRODUCER_NAME_SIZE])
{
	ByteReader id = {{writer->installation, ID_SIZE}, false};
	uint64_t high = reader_u64(&id);
	uint64_t low = reader_u64(&id);

	snprintf(name, PRODUCER_NAME_SIZE, "pg_pulsar-%016" PRIx64 "%016" PRIx64,
			 high, low);
}

void
writer_producer_name(const Writer *writer, char name[PRODUCER_NAME_SIZE])
{
	size_t len;

	writer_direct_producer_name(writer, name);
	len = strlen(name);
	snprintf(name + len, PRODUCER_NAME_SIZE - len, "-%" PRIu64, writer->epoch);
}
