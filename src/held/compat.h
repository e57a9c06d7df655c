/*-------------------------------------------------------------------------
 *
 * compat.h
 *	  What differs between versions of PostgreSQL, for held sessions.
 *
 *-------------------------------------------------------------------------
 */
#ifndef HELD_COMPAT_H
#define HELD_COMPAT_H

#include "access/parallel.h"
#include "miscadmin.h"
#include "parser/analyze.h"
#include "postmaster/bgworker.h"

#include "../compat.h"

#if PG_VERSION_NUM < 140016 ||                                                 \
	(PG_VERSION_NUM >= 150000 && PG_VERSION_NUM < 150011) ||                   \
	(PG_VERSION_NUM >= 160000 && PG_VERSION_NUM < 160007) ||                   \
	PG_VERSION_NUM == 170000
#error "pg_pulsar needs a later minor release: 14.16, 15.11, 16.7 or 17.1"
#endif

#if PG_VERSION_NUM < 150000
#define is_merge_statement(node) false
#define shm_mq_sendv_now(handle, parts, n_parts, nowait)                       \
	shm_mq_sendv(handle, parts, n_parts, nowait)
#define deduce_parameter_types(statement, text, types, n_types)                \
	((void) parse_analyze_varparams(statement, text, types, n_types))
#else
#define is_merge_statement(node) IsA(node, MergeStmt)
#define shm_mq_sendv_now(handle, parts, n_parts, nowait)                       \
	shm_mq_sendv(handle, parts, n_parts, nowait, true)
#define deduce_parameter_types(statement, text, types, n_types)                \
	((void) parse_analyze_varparams(statement, text, types, n_types, NULL))
#endif

static inline void
connect_without_login_check(Oid database, Oid role)
{
#if PG_VERSION_NUM < 170000
	/* Only a parallel worker is spared the check, so start the way one does. */
	SetAuthenticatedUserId(role, false);
	SetSessionAuthorization(role, false);
	InitializingParallelWorker = true;
	BackgroundWorkerInitializeConnectionByOid(database, role,
											  BGWORKER_BYPASS_ALLOWCONN);
	InitializingParallelWorker = false;
#else
	BackgroundWorkerInitializeConnectionByOid(
		database, role,
		BGWORKER_BYPASS_ALLOWCONN | BGWORKER_BYPASS_ROLELOGINCHECK);
#endif
}

#endif /* HELD_COMPAT_H */
