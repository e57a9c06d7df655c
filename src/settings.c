/*-------------------------------------------------------------------------
 *
 * settings.c
 *	  The pulsar.* configuration parameters.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <limits.h>

#include "compat.h"
#include "settings.h"

#define MB_IN_KB 1024
#define GB_IN_KB (1024 * 1024)

bool pulsar_enabled = true;
char *pulsar_default_server;
int pulsar_operation_timeout_ms;
int pulsar_broker_timeout_ms;
int pulsar_clock_skew_ms;
int pulsar_max_linger_ms;
int pulsar_producer_connections;
int pulsar_prepare_lifetime_ms;
int pulsar_handler_timeout_ms;
int pulsar_history_retention_s;
int pulsar_inbox_retention_s;
int pulsar_max_message_size_kb;
int pulsar_max_transaction_size_kb;
int pulsar_max_backlog_kb;
int pulsar_max_parked_kb;
int pulsar_max_servers;
int pulsar_correlation_lifetime_ms;
int pulsar_max_correlations;
bool pulsar_implicit_begin = true;

static void
define_integer(const char *name, const char *description, int *variable,
			   int initial, int min, int max, GucContext context, int unit)
{
	DefineCustomIntVariable(name, description, NULL, variable, initial, min,
							max, context, unit, NULL, NULL, NULL);
}

void
settings_init(void)
{
	DefineCustomBoolVariable(
		"pulsar.enabled", "Allows relays to contact their brokers.", NULL,
		&pulsar_enabled, true, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomStringVariable("pulsar.server",
							   "Sets the server of calls that name none.", NULL,
							   &pulsar_default_server, "pulsar", PGC_USERSET,
							   GUC_IS_NAME, NULL, NULL, NULL);
	define_integer("pulsar.operation_timeout",
				   "Sets how long a call waits for the broker.",
				   &pulsar_operation_timeout_ms, 30 * 1000, 1, INT_MAX,
				   PGC_USERSET, GUC_UNIT_MS);
	define_integer("pulsar.broker_timeout",
				   "Sets how long a relay waits for any one answer.",
				   &pulsar_broker_timeout_ms, 10 * 1000, 100, 3600 * 1000,
				   PGC_SIGHUP, GUC_UNIT_MS);
	define_integer(
		"pulsar.clock_skew",
		"Sets how far a scan allows publish times to be out of order.",
		&pulsar_clock_skew_ms, 1000, -1, INT_MAX, PGC_USERSET, GUC_UNIT_MS);
	define_integer(
		"pulsar.max_linger", "Sets how long a busy relay lets commits gather.",
		&pulsar_max_linger_ms, 50, 0, 60 * 1000, PGC_SIGHUP, GUC_UNIT_MS);
	define_integer(
		"pulsar.producer_connections",
		"Sets how many connections a server's topics are spread over.",
		&pulsar_producer_connections, 16, 1, 1000, PGC_SIGHUP, 0);
	define_integer("pulsar.prepare_lifetime",
				   "Sets how long txn_prepare_commit may hold back readers.",
				   &pulsar_prepare_lifetime_ms, 30 * 1000, 1, 3600 * 1000,
				   PGC_SUSET, GUC_UNIT_MS);
	define_integer(
		"pulsar.handler_timeout",
		"Sets how long a consumer's handler may take over a message.",
		&pulsar_handler_timeout_ms, 60 * 1000, 1, INT_MAX, PGC_USERSET,
		GUC_UNIT_MS);
	define_integer("pulsar.history_retention",
				   "Sets how long outcomes and witnesses are kept.",
				   &pulsar_history_retention_s, 3600, 1, INT_MAX, PGC_SIGHUP,
				   GUC_UNIT_S);
	define_integer("pulsar.inbox_retention",
				   "Sets how long claims outlast the broker's acknowledgement.",
				   &pulsar_inbox_retention_s, 300, 1, INT_MAX, PGC_SIGHUP,
				   GUC_UNIT_S);
	define_integer("pulsar.max_message_size",
				   "Sets the size of the largest message.",
				   &pulsar_max_message_size_kb, 128 * MB_IN_KB, 1,
				   512 * MB_IN_KB, PGC_SUSET, GUC_UNIT_KB);
	define_integer("pulsar.max_transaction_size",
				   "Sets how much one transaction may send and acknowledge.",
				   &pulsar_max_transaction_size_kb, 2 * GB_IN_KB, 1, INT_MAX,
				   PGC_SUSET, GUC_UNIT_KB);
	define_integer("pulsar.max_backlog",
				   "Sets the backlog at which a server refuses more sends.",
				   &pulsar_max_backlog_kb, 10 * GB_IN_KB, 1, INT_MAX, PGC_SUSET,
				   GUC_UNIT_KB);
	define_integer(
		"pulsar.max_parked",
		"Sets how much a subscription may store of its failing keys.",
		&pulsar_max_parked_kb, GB_IN_KB, 0, INT_MAX, PGC_SIGHUP, GUC_UNIT_KB);
	define_integer("pulsar.correlation_lifetime",
				   "Sets how long a correlation id may stay open.",
				   &pulsar_correlation_lifetime_ms, 5 * 60 * 1000, 1, INT_MAX,
				   PGC_SUSET, GUC_UNIT_MS);
	define_integer("pulsar.max_correlations",
				   "Sets how many correlation ids may be open at once.",
				   &pulsar_max_correlations, 32, 0, INT_MAX, PGC_SIGHUP, 0);
	DefineCustomBoolVariable(
		"pulsar.implicit_begin",
		"Lets any call begin a correlation id, and not just txn_begin.", NULL,
		&pulsar_implicit_begin, true, PGC_USERSET, 0, NULL, NULL, NULL);

	/* Defining this one any later would end the session. */
	if (process_shared_preload_libraries_in_progress)
	{
		define_integer("pulsar.max_servers",
					   "Sets how many servers all databases together may use.",
					   &pulsar_max_servers, 64, 1, 10000, PGC_POSTMASTER, 0);
		MarkGUCPrefixReserved("pulsar");
	}
}

void
check_message_size(int64 n_bytes)
{
	if (n_bytes > KB_TO_BYTES(pulsar_max_message_size_kb))
		ereport(
			ERROR,
			(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			 errmsg(
				 "message of %lld bytes exceeds pulsar.max_message_size (%dkB)",
				 (long long) n_bytes, pulsar_max_message_size_kb),
			 errhint(
				 "Send a reference to the data instead, or raise the limit.")));
}
