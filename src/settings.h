/*-------------------------------------------------------------------------
 *
 * settings.h
 *	  The pulsar.* configuration parameters.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_PULSAR_SETTINGS_H
#define PG_PULSAR_SETTINGS_H

extern bool pulsar_enabled;
extern char *pulsar_default_server;
extern int pulsar_operation_timeout_ms;
extern int pulsar_broker_timeout_ms;
extern int pulsar_clock_skew_ms;
extern int pulsar_max_linger_ms;
extern int pulsar_producer_connections;
extern int pulsar_prepare_lifetime_ms;
extern int pulsar_handler_timeout_ms;
extern int pulsar_history_retention_s;
extern int pulsar_inbox_retention_s;
extern int pulsar_max_message_size_kb;
extern int pulsar_max_transaction_size_kb;
extern int pulsar_max_backlog_kb;
extern int pulsar_max_parked_kb;
extern int pulsar_max_servers;
extern int pulsar_correlation_lifetime_ms;
extern int pulsar_max_correlations;
extern bool pulsar_implicit_begin;

#define KB_TO_BYTES(kb) ((int64) (kb) *1024)

extern void settings_init(void);

/* Raise an error if it exceeds pulsar.max_message_size. */
extern void check_message_size(int64 n_bytes);

#endif /* PG_PULSAR_SETTINGS_H */
