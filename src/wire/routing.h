/*-------------------------------------------------------------------------
 *
 * routing.h
 *	  Choosing a key's partition as the Java client does.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_ROUTING_H
#define WIRE_ROUTING_H

#include "wire/bytes.h"

typedef enum Hashing
{
	HASHING_JAVA,
	HASHING_MURMUR3
} Hashing;

/* "key" is UTF-8; "n_partitions" is at least 1. */
extern uint32_t route_key(Hashing hashing, Bytes key, uint32_t n_partitions);

#endif /* WIRE_ROUTING_H */
