/*-------------------------------------------------------------------------
 *
 * registry.h
 *	  Fetching schemas from one server's registry, and storing them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_REGISTRY_H
#define RELAY_REGISTRY_H

#include "utils/hsearch.h"

#include "client/client.h"
#include "errors.h"
#include "relay/loop/request.h"

/* All zeroes is an empty one. */
typedef struct Registry
{
	HTAB *versions;
	TimestampTz advance_at;
	TimestampTz store_at; /* the earliest time to store more than is new */
} Registry;

extern void registry_destroy(Registry *registry);

/* To be called before the client is destroyed. */
extern void registry_disconnect(Registry *registry);

extern bool registry_has_work(const Registry *registry);
extern void registry_advance(Registry *registry, Client *client,
							 const ServiceUrl *url);

/* A session has been given messages of this version. */
extern void registry_note_use(Registry *registry, const VersionKey *key);

/*
 * Returns false while the answer is not there.  Otherwise it sets the failure,
 * and unless there is one, the response.
 */
extern bool registry_serve(Registry *registry, const SchemaRequest *request,
						   TimestampTz came_at, Failure *failure,
						   SchemaResponse *response);

#endif /* RELAY_REGISTRY_H */
