/*-------------------------------------------------------------------------
 *
 * compat.h
 *	  All that differs between the supported versions of PostgreSQL.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_PULSAR_COMPAT_H
#define PG_PULSAR_COMPAT_H

#include "access/parallel.h"
#include "access/xlog.h"
#include "catalog/pg_database.h"
#include "catalog/pg_foreign_server.h"
#include "miscadmin.h"
#include "parser/analyze.h"
#include "postmaster/autovacuum.h"
#include "postmaster/bgworker.h"
#include "replication/walsender.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#if PG_VERSION_NUM < 140000
#error "pg_pulsar needs PostgreSQL 14 or later"
#endif

#if PG_VERSION_NUM < 140016 ||                                                 \
	(PG_VERSION_NUM >= 150000 && PG_VERSION_NUM < 150011) ||                   \
	(PG_VERSION_NUM >= 160000 && PG_VERSION_NUM < 160007) ||                   \
	PG_VERSION_NUM == 170000
#error "pg_pulsar needs a later minor release: 14.16, 15.11, 16.7 or 17.1"
#endif

#if PG_VERSION_NUM < 150000
#define MarkGUCPrefixReserved(prefix) EmitWarningsOnPlaceholders(prefix)
#define flushed_lsn() GetFlushRecPtr()
#define current_timeline() ThisTimeLineID
#define shm_mq_send_now(handle, len, data, nowait)                             \
	shm_mq_send(handle, len, data, nowait)
/* MaxBackends is not yet set when libraries ask for shared memory. */
#define max_sessions()                                                         \
	(MaxConnections + autovacuum_max_workers + 1 + max_worker_processes +      \
	 max_wal_senders)
#define request_shared_memory_with(function) function()
#define chain_shared_memory_request() ((void) 0)
#define DECLARE_SHARED_MEMORY_REQUEST_HOOK extern int no_such_variable
#else
#define flushed_lsn() GetFlushRecPtr(NULL)
#define current_timeline() GetWALInsertionTimeLine()
#define shm_mq_send_now(handle, len, data, nowait)                             \
	shm_mq_send(handle, len, data, nowait, true)
#define max_sessions() MaxBackends
#define request_shared_memory_with(function)                                   \
	(previous_request_hook = shmem_request_hook,                               \
	 shmem_request_hook = (function))
#define chain_shared_memory_request()                                          \
	(previous_request_hook ? previous_request_hook() : (void) 0)
#define DECLARE_SHARED_MEMORY_REQUEST_HOOK                                     \
	static shmem_request_hook_type previous_request_hook
#endif

#if PG_VERSION_NUM < 160000
#define member_can_set_role(member, role) is_member_of_role(member, role)
#define server_aclcheck(server, role, mode)                                    \
	pg_foreign_server_aclcheck(server, role, mode)
#define server_ownercheck(server, role)                                        \
	pg_foreign_server_ownercheck(server, role)
#define database_ownercheck(database, role)                                    \
	pg_database_ownercheck(database, role)
#define table_ownercheck(table, role) pg_class_ownercheck(table, role)
#define parse_type_string(text, type, typmod)                                  \
	parseTypeString(text, type, typmod, false)
#define guc_malloc(elevel, size) malloc(size)
#else
#include "varatt.h"
#define server_aclcheck(server, role, mode)                                    \
	object_aclcheck(ForeignServerRelationId, server, role, mode)
#define server_ownercheck(server, role)                                        \
	object_ownercheck(ForeignServerRelationId, server, role)
#define database_ownercheck(database, role)                                    \
	object_ownercheck(DatabaseRelationId, database, role)
#define table_ownercheck(table, role)                                          \
	object_ownercheck(RelationRelationId, table, role)
#define parse_type_string(text, type, typmod)                                  \
	(void) parseTypeString(text, type, typmod, NULL)
#endif

#if PG_VERSION_NUM < 170000
#define MyProcNumber (MyProc->pgprocno)
#define command_rewrites_column(command)                                       \
	((command)->subtype == AT_AlterColumnType)
#define create_lasting_wait_set(size) CreateWaitEventSet(TopMemoryContext, size)
#define named_wait_event(name) PG_WAIT_EXTENSION
#define json_lexer(text, len, unescapes)                                       \
	makeJsonLexContextCstringLen(text, len, GetDatabaseEncoding(), unescapes)
#else
#define json_lexer(text, len, unescapes)                                       \
	makeJsonLexContextCstringLen(NULL, text, len, GetDatabaseEncoding(),       \
								 unescapes)
#define command_rewrites_column(command)                                       \
	((command)->subtype == AT_AlterColumnType ||                               \
	 (command)->subtype == AT_SetExpression)
#define create_lasting_wait_set(size) CreateWaitEventSet(NULL, size)
#define named_wait_event(name) WaitEventExtensionNew(name)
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

#if PG_VERSION_NUM < 160000
#define foreign_scan_role(node)                                                \
	exec_rt_fetch(((Scan *) (node)->ss.ps.plan)->scanrelid,                    \
				  (node)->ss.ps.state)                                         \
		->checkAsUser
#define result_relation_role(target, executor)                                 \
	exec_rt_fetch(((target)->ri_RootResultRelInfo                              \
					   ? (target)->ri_RootResultRelInfo                        \
					   : (target))                                             \
					  ->ri_RangeTableIndex,                                    \
				  executor)                                                    \
		->checkAsUser
#else
#define foreign_scan_role(node)                                                \
	((ForeignScan *) (node)->ss.ps.plan)->checkAsUser
#define result_relation_role(target, executor)                                 \
	ExecGetResultRelCheckAsUser(target, executor)
#endif

#if PG_VERSION_NUM < 170000
#define plain_foreign_path(root, rel, startup, total)                          \
	create_foreignscan_path(root, rel, NULL, (rel)->rows, startup, total, NIL, \
							(rel)->lateral_relids, NULL, NIL)
#elif PG_VERSION_NUM < 180000
#define plain_foreign_path(root, rel, startup, total)                          \
	create_foreignscan_path(root, rel, NULL, (rel)->rows, startup, total, NIL, \
							(rel)->lateral_relids, NULL, NIL, NIL)
#else
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#define plain_foreign_path(root, rel, startup, total)                          \
	create_foreignscan_path(root, rel, NULL, (rel)->rows, 0, startup, total,   \
							NIL, (rel)->lateral_relids, NULL, NIL, NIL)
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

#endif /* PG_PULSAR_COMPAT_H */
