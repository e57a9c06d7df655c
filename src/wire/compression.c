/*-------------------------------------------------------------------------
 *
 * compression.c
 *	  The four codecs of Pulsar's payloads.
 *
 * LZ4 and Snappy are raw blocks, zlib a stream, and zstd a frame.  The inflated
 * size travels in the entry's metadata.
 *
 *-------------------------------------------------------------------------
 */
#include <lz4.h>
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include "wire/compression.h"

/* The smallest of the libraries' limits. */
#define MAX_CODEC_SIZE LZ4_MAX_INPUT_SIZE

/* Each deflater returns the size of its output, or 0 on failure. */

static size_t
deflate_lz4(Bytes input, ByteBuffer *output)
{
	int bound = LZ4_compressBound(input.len);

	return LZ4_compress_default((const char *) input.data,
								(char *) buffer_extend(output, bound),
								input.len, bound);
}

static size_t
deflate_zlib(Bytes input, ByteBuffer *output)
{
	uLongf size = compressBound(input.len);
	uint8_t *target = buffer_extend(output, size);

	return compress(target, &size, input.data, input.len) == Z_OK ? size : 0;
}

static size_t
deflate_zstd(Bytes input, ByteBuffer *output)
{
	size_t bound = ZSTD_compressBound(input.len);
	size_t size = ZSTD_compress(buffer_extend(output, bound), bound, input.data,
								input.len, ZSTD_CLEVEL_DEFAULT);

	return ZSTD_isError(size) ? 0 : size;
}

static size_t
deflate_snappy(Bytes input, ByteBuffer *output)
{
	size_t size = snappy_max_compressed_length(input.len);
	char *target = (char *) buffer_extend(output, size);

	if (snappy_compress((const char *) input.data, input.len, target, &size) !=
		SNAPPY_OK)
		return 0;
	return size;
}

bool
compression_deflate(Compression codec, Bytes input, ByteBuffer *output)
{
	output->len = 0;
	if (input.len == 0 || input.len > MAX_CODEC_SIZE)
		return false;

	switch (codec)
	{
		case COMPRESSION_NONE:
			break;
		case COMPRESSION_LZ4:
			output->len = deflate_lz4(input, output);
			break;
		case COMPRESSION_ZLIB:
			output->len = deflate_zlib(input, output);
			break;
		case COMPRESSION_ZSTD:
			output->len = deflate_zstd(input, output);
			break;
		case COMPRESSION_SNAPPY:
			output->len = deflate_snappy(input, output);
			break;
	}
	return output->len > 0 && output->len < input.len;
}

/*
 * The Java client flushes its stream and never finishes it, so the end of the
 * input is as good as the end of the stream.
 */
static bool
inflate_zlib(Bytes input, uint8_t *output, size_t size)
{
	z_stream stream = {.next_in = (Bytef *) input.data,
					   .avail_in = input.len,
					   .next_out = output,
					   .avail_out = size};
	uint8_t excess;
	int status;

	if (inflateInit(&stream) != Z_OK)
		return false;
	status = inflate(&stream, Z_SYNC_FLUSH);
	if (status == Z_OK && stream.avail_out == 0)
	{
		stream.next_out = &excess;
		stream.avail_out = sizeof(excess);
		status = inflate(&stream, Z_SYNC_FLUSH);
	}
	inflateEnd(&stream);
	return stream.total_out == size &&
		   (status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR);
}

static bool
inflate_snappy(Bytes input, uint8_t *output, size_t size)
{
	size_t inflated = size;

	return snappy_uncompress((const char *) input.data, input.len,
							 (char *) output, &inflated) == SNAPPY_OK &&
		   inflated == size;
}

bool
compression_inflate(Compression codec, Bytes input, uint8_t *output,
					size_t size)
{
	if (input.len > MAX_CODEC_SIZE || size > MAX_CODEC_SIZE)
		return false;

	switch (codec)
	{
		case COMPRESSION_LZ4:
			return LZ4_decompress_safe((const char *) input.data,
									   (char *) output, input.len,
									   size) == (int) size;
		case COMPRESSION_ZLIB:
			return inflate_zlib(input, output, size);
		case COMPRESSION_ZSTD:
			return ZSTD_decompress(output, size, input.data, input.len) == size;
		case COMPRESSION_SNAPPY:
			return inflate_snappy(input, output, size);
		default:
			return false;
	}
}
