/*-------------------------------------------------------------------------
 *
 * checksum.h
 *	  CRC32C, which the embedding program supplies.
 *
 * PostgreSQL has one that uses the processor's instructions, but this layer
 * includes none of its headers.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_CHECKSUM_H
#define WIRE_CHECKSUM_H

#include "wire/bytes.h"

/* The finished checksum: 0xE3069283 for "123456789". */
extern uint32_t wire_crc32c(Bytes bytes);

#endif /* WIRE_CHECKSUM_H */
