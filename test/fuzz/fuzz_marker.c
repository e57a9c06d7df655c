/*-------------------------------------------------------------------------
 *
 * fuzz_marker.c
 *	  The messages on a witness topic.
 *
 *-------------------------------------------------------------------------
 */
#include <string.h>

#include "fuzz/target.h"
#include "relay/marker.h"

void
fuzz(Bytes input)
{
	char name[PRODUCER_NAME_SIZE];
	ByteBuffer again = {0};
	Marker marker;

	if (marker_parse(input, &marker) != MARKER_VALID)
		return;
	marker_put(&again, &marker);
	require(bytes_equal(buffer_bytes(&again), input));
	buffer_free(&again);

	/* The driver walks the items with no checks of its own. */
	if (marker.kind == MARKER_WITNESS)
		require(marker.items.len % ID_SIZE == 0);
	else
		require(marker.items.len == 0 ||
				marker.items.data[marker.items.len - 1] == '\0');

	writer_producer_name(&marker.writer, name);
	require(strtoull(strrchr(name, '-') + 1, NULL, 10) == marker.writer.epoch);
}

void
make_seeds(void)
{
	static const uint8_t items[2 * ID_SIZE] =
		"persistent://a/b/c\0second/topic";
	ByteBuffer seed = {0};

	for (int kind = MARKER_INTENT; kind <= MARKER_WITNESS; kind++)
	{
		marker_put(&seed, &(Marker){.kind = kind,
									.writer.epoch = 1,
									.items = {items, sizeof(items)}});
		sow(&seed);
	}
}
