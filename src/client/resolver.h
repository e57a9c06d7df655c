/*-------------------------------------------------------------------------
 *
 * resolver.h
 *	  Finding a host's addresses without blocking.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CLIENT_RESOLVER_H
#define CLIENT_RESOLVER_H

#include "client/client.h"

/* A host that is itself an address needs no resolver.  Otherwise NULL. */
extern struct addrinfo *resolve_numeric(const HostPort *target);

typedef struct Resolver Resolver;

/* "status" is libuv's.  The callee owns the addresses; the resolver is gone. */
typedef void (*ResolverCallback)(void *arg, int status,
								 struct addrinfo *addresses);

/* Returns libuv's status, and calls back only if that is 0. */
extern int resolver_start(uv_loop_t *loop, const HostPort *target,
						  ResolverCallback callback, void *arg,
						  Resolver **result);
extern void resolver_cancel(Resolver *resolver);

#endif /* CLIENT_RESOLVER_H */
