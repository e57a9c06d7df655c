/*-------------------------------------------------------------------------
 *
 * resolver.c
 *	  Finding a host's addresses without blocking.
 *
 * getaddrinfo() runs on libuv's thread pool, which starts at its first use.
 * Its threads run none of our code.
 *
 *-------------------------------------------------------------------------
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/resolver.h"

#define PORT_TEXT_SIZE sizeof("65535")

/* libuv's default. */
#define POOL_THREADS 4

struct Resolver
{
	uv_getaddrinfo_t request;
	ResolverCallback callback; /* NULL once cancelled */
	void *arg;
};

static struct addrinfo
make_query(const HostPort *target, int flags, char port[PORT_TEXT_SIZE])
{
	snprintf(port, PORT_TEXT_SIZE, "%u", target->port);
	return (struct addrinfo){.ai_socktype = SOCK_STREAM,
							 .ai_flags = flags | AI_NUMERICSERV};
}

struct addrinfo *
resolve_numeric(const HostPort *target)
{
	char port[PORT_TEXT_SIZE];
	struct addrinfo hints = make_query(target, AI_NUMERICHOST, port);
	struct addrinfo *addresses;

	return getaddrinfo(target->host, port, &hints, &addresses) == 0 ? addresses
																	: NULL;
}

static void *
wait_at_gate(void *gate)
{
	pthread_mutex_lock(gate);
	pthread_mutex_unlock(gate);
	return NULL;
}

/*
 * libuv aborts if it cannot start its pool, as under a limit on processes or
 * address space.  So see beforehand that as many threads can run at once.
 */
static int
rehearse_thread_pool(void)
{
	static bool rehearsed = false;
	pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
	pthread_t threads[POOL_THREADS];
	int n_started = 0;

	if (rehearsed)
		return 0;

	pthread_mutex_lock(&gate);
	while (n_started < POOL_THREADS &&
		   pthread_create(&threads[n_started], NULL, wait_at_gate, &gate) == 0)
		n_started++;
	pthread_mutex_unlock(&gate);
	for (int i = 0; i < n_started; i++)
		pthread_join(threads[i], NULL);

	rehearsed = n_started == POOL_THREADS;
	return rehearsed ? 0 : UV_EAGAIN;
}

static void
on_resolved(uv_getaddrinfo_t *request, int status, struct addrinfo *addresses)
{
	Resolver *resolver = request->data;

	if (resolver->callback != NULL)
		resolver->callback(resolver->arg, status, addresses);
	else
		uv_freeaddrinfo(addresses);
	free(resolver);
}

int
resolver_start(uv_loop_t *loop, const HostPort *target,
			   ResolverCallback callback, void *arg, Resolver **result)
{
	Resolver *resolver = wire_alloc0(sizeof(Resolver));
	char port[PORT_TEXT_SIZE];
	struct addrinfo hints = make_query(target, 0, port);
	sigset_t all_signals;
	sigset_t saved_signals;
	int status;

	resolver->request.data = resolver;
	resolver->callback = callback;
	resolver->arg = arg;

	/* Threads inherit the mask, and must never run the program's handlers. */
	sigfillset(&all_signals);
	pthread_sigmask(SIG_SETMASK, &all_signals, &saved_signals);
	status = rehearse_thread_pool();
	if (status == 0)
		status = uv_getaddrinfo(loop, &resolver->request, on_resolved,
								target->host, port, &hints);
	pthread_sigmask(SIG_SETMASK, &saved_signals, NULL);

	if (status == 0)
		*result = resolver;
	else
		free(resolver);
	return status;
}

void
resolver_cancel(Resolver *resolver)
{
	/* One that has begun cannot be stopped; either way on_resolved() runs. */
	resolver->callback = NULL;
	uv_cancel((uv_req_t *) &resolver->request);
}
