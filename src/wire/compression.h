/*-------------------------------------------------------------------------
 *
 * compression.h
 *	  The four codecs of Pulsar's payloads.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_COMPRESSION_H
#define WIRE_COMPRESSION_H

#include "wire/message.h"

/*
 * Replace the contents of "output".  Returns false if that gains nothing, as
 * with COMPRESSION_NONE; the input is then better sent as it is.
 */
extern bool compression_deflate(Compression codec, Bytes input,
								ByteBuffer *output);

/*
 * Fill "output", and write nothing beyond it.  Returns false unless the codec
 * is known, the input is sound, and it inflates to exactly that size.
 */
extern bool compression_inflate(Compression codec, Bytes input, uint8_t *output,
								size_t size);

#endif /* WIRE_COMPRESSION_H */
