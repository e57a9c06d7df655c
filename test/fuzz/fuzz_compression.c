/*-------------------------------------------------------------------------
 *
 * fuzz_compression.c
 *	  The codecs, on a byte that names one, a u32 size, and the data.
 *
 *-------------------------------------------------------------------------
 */
#include "fuzz/target.h"
#include "wire/compression.h"

#define N_CODECS (COMPRESSION_SNAPPY + 1)
#define MAX_SIZE 65536

/* Whatever deflates must come back, at its own size and no other. */
static void
check_round_trip(Compression codec, Bytes data)
{
	ByteBuffer deflated = {0};

	if (compression_deflate(codec, data, &deflated))
	{
		require(deflated.len < data.len);
		for (size_t size = data.len - 1; size <= data.len + 1; size++)
		{
			uint8_t *output = wire_alloc0(size);
			bool inflated = compression_inflate(codec, buffer_bytes(&deflated),
												output, size);

			require(inflated == (size == data.len));
			require(!inflated || bytes_equal((Bytes){output, size}, data));
			free(output);
		}
	}
	buffer_free(&deflated);
}

void
fuzz(Bytes input)
{
	ByteReader reader = {input};
	Compression codec = reader_u8(&reader) % (N_CODECS + 1);
	size_t size = reader_u32(&reader) % MAX_SIZE;
	uint8_t *output = wire_alloc0(size);

	if (compression_inflate(codec, reader.rest, output, size))
		check_round_trip(codec, (Bytes){output, size});
	check_round_trip(codec, reader.rest);
	free(output);
}

void
make_seeds(void)
{
	Bytes data = sample_messages[0].payload;
	ByteBuffer deflated = {0};
	ByteBuffer seed = {0};

	for (int codec = COMPRESSION_LZ4; codec < N_CODECS; codec++)
	{
		require(compression_deflate(codec, data, &deflated));
		buffer_put_u8(&seed, codec);
		buffer_put_u32(&seed, data.len);
		buffer_put(&seed, deflated.data, deflated.len);
		sow(&seed);
	}
	buffer_free(&deflated);
}
