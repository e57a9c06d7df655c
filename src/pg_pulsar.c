/*-------------------------------------------------------------------------
 *
 * pg_pulsar.c
 *	  Loading the library.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "api/ddl.h"
#include "correlation/resolver.h"
#include "ipc/consumer_slots.h"
#include "ipc/held_slots.h"
#include "ipc/shared.h"
#include "relay/loop/launcher.h"
#include "settings.h"
#include "wire/bytes.h"
#include "xact/callbacks.h"
#include "xact/properties.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);

/* The relay replaces this, since it must not longjmp through libuv. */
static void
raise_out_of_memory(size_t size)
{
	ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
					errdetail("Failed on request of size %zu.", size)));
}

/*
 * Without preloading there is no relay, and every call says so.  DDL works all
 * the same, so that dumps can be restored and migrations run.
 */
void
_PG_init(void)
{
	wire_set_out_of_memory_handler(raise_out_of_memory);
	properties_init();
	settings_init(); /* which reserves the prefix, and so comes last */
	ddl_hooks_init();

	if (!process_shared_preload_libraries_in_progress)
		return;
	shared_memory_init();
	held_shared_memory_init();
	consumer_shared_memory_init();
	xact_callbacks_init();
	launcher_init();
	launcher_add_task(resolver_schedule);
}
