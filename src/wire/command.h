/*-------------------------------------------------------------------------
 *
 * command.h
 *	  Whom a broker's command is for, and whether it reports an error.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_COMMAND_H
#define WIRE_COMMAND_H

#include "wire/proto.h"

/* Requests, producers and consumers are numbered from 1. */
#define NO_ADDRESSEE 0

typedef struct Heading
{
	uint64_t addressee; /* a request, a producer or a consumer */
	bool failed;
	int32_t error;
	const char *text; /* may be NULL */
} Heading;

/* "command" comes from frame_take(). */
extern Heading command_heading(const Pb__Command *command);

/* The type that answers a request, unless ERROR does. */
extern Pb__Type command_response_type(Pb__Type request);

#endif /* WIRE_COMMAND_H */
