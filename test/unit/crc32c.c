/*-------------------------------------------------------------------------
 *
 * crc32c.c
 *	  The checksum that PostgreSQL supplies to the extension, a bit at a time.
 *
 *-------------------------------------------------------------------------
 */
#include "wire/checksum.h"

uint32_t
wire_crc32c(Bytes bytes)
{
	uint32_t crc = UINT32_MAX;

	for (size_t i = 0; i < bytes.len; i++)
	{
		crc ^= bytes.data[i];
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
	}
	return ~crc;
}
