/*-------------------------------------------------------------------------
 *
 * marker.c
 *	  The messages on a witness topic.
 *
 * Numbers are big-endian.  Markers outlive upgrades, so every later release has
 * to read this version:
 *
 * 	"PGPW", u8 version, u8 kind,
 * 	16 bytes installation, u64 epoch, u64 system, u32 timeline,
 * 	u64 stamp, u64 coordinator, u64 serial, u64 TTL,
 * 	u64 ledger, u64 entry, u32 length, items
 *
 *-------------------------------------------------------------------------
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "relay/marker.h"

#define MARKER_MAGIC 0x50475057
#define MARKER_VERSION 1

void
marker_put(ByteBuffer *buffer, const Marker *marker)
{
	buffer_put_u32(buffer, MARKER_MAGIC);
	buffer_put_u8(buffer, MARKER_VERSION);
	buffer_put_u8(buffer, marker->kind);
	buffer_put(buffer, marker->writer.installation, ID_SIZE);
	buffer_put_u64(buffer, marker->writer.epoch);
	buffer_put_u64(buffer, marker->writer.system);
	buffer_put_u32(buffer, marker->writer.timeline);
	buffer_put_u64(buffer, marker->stamp);
	buffer_put_u64(buffer, marker->txn.coordinator);
	buffer_put_u64(buffer, marker->txn.serial);
	buffer_put_u64(buffer, marker->ttl_ms);
	buffer_put_u64(buffer, marker->closed_before.ledger);
	buffer_put_u64(buffer, marker->closed_before.entry);
	buffer_put_u32(buffer, marker->items.len);
	buffer_put(buffer, marker->items.data, marker->items.len);
}

static bool
items_are_whole(const Marker *marker)
{
	const Bytes *items = &marker->items;

	if (marker->kind == MARKER_WITNESS)
		return items->len % ID_SIZE == 0;
	return marker->kind == MARKER_INTENT &&
		   (items->len == 0 || items->data[items->len - 1] == '\0');
}

MarkerParse
marker_parse(Bytes bytes, Marker *marker)
{
	ByteReader reader = {bytes, false};
	Bytes installation;

	if (reader_u32(&reader) != MARKER_MAGIC)
		return MARKER_FOREIGN;
	if (reader_u8(&reader) != MARKER_VERSION)
		return MARKER_UNREADABLE;

	marker->kind = reader_u8(&reader);
	installation = reader_take(&reader, ID_SIZE);
	marker->writer.epoch = reader_u64(&reader);
	marker->writer.system = reader_u64(&reader);
	marker->writer.timeline = reader_u32(&reader);
	marker->stamp = reader_u64(&reader);
	marker->txn.coordinator = reader_u64(&reader);
	marker->txn.serial = reader_u64(&reader);
	marker->ttl_ms = reader_u64(&reader);
	marker->closed_before.ledger = reader_u64(&reader);
	marker->closed_before.entry = reader_u64(&reader);
	marker->items = reader_take(&reader, reader_u32(&reader));
	if (reader.failed || reader.rest.len > 0 || !items_are_whole(marker))
		return MARKER_UNREADABLE;

	memcpy(marker->writer.installation, installation.data, ID_SIZE);
	return MARKER_VALID;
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
writer_producer_name(const Writer *writer, char name[PRODUCER_NAME_SIZE])
{
	ByteReader id = {{writer->installation, ID_SIZE}, false};
	uint64_t high = reader_u64(&id);
	uint64_t low = reader_u64(&id);

	snprintf(name, PRODUCER_NAME_SIZE,
			 "pg_pulsar-%016" PRIx64 "%016" PRIx64 "-%" PRIu64, high, low,
			 writer->epoch);
}
