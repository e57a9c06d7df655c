# For postgres_exporter's --extend.query-path. Connect as a member of pg_monitor, to each
# database that has the extension. A figure that is unknown is NULL, which it exports as NaN.
pulsar_server:
  query: |
    SELECT current_database() AS datname, server AS pulsar_server,
           (state = 'running')::integer AS running,
           (state = 'connecting')::integer AS connecting,
           (state = 'superseded')::integer AS superseded,
           backlog_count, backlog_bytes,
           backlog_bytes::float8 / pg_size_bytes(current_setting('pulsar.max_backlog')) AS backlog_ratio,
           coalesce(extract(epoch FROM backlog_age), 0)::float8 AS backlog_age_seconds,
           deliveries AS deliveries_total, redos AS redos_total,
           suppressed_redeliveries AS suppressed_redeliveries_total,
           repairs AS repairs_total, unverified_deliveries AS unverified_deliveries_total,
           messages_sent AS messages_sent_total, bytes_sent AS bytes_sent_total,
           extract(epoch FROM delivery_time)::float8 AS delivery_seconds_total
    FROM pulsar.status
  metrics:
    - datname: {usage: LABEL, description: Database}
    - pulsar_server: {usage: LABEL, description: Foreign server}
    - running: {usage: GAUGE, description: Whether the relay is delivering}
    - connecting: {usage: GAUGE, description: Whether it cannot reach the broker}
    - superseded: {usage: GAUGE, description: Whether another database has taken over}
    - backlog_count: {usage: GAUGE, description: Undelivered transactions}
    - backlog_bytes: {usage: GAUGE, description: Their size}
    - backlog_ratio: {usage: GAUGE, description: Their share of pulsar.max_backlog}
    - backlog_age_seconds: {usage: GAUGE, description: Age of the oldest}
    - deliveries_total: {usage: COUNTER, description: Pulsar transactions committed}
    - redos_total: {usage: COUNTER, description: Deliveries that had to be recovered}
    - suppressed_redeliveries_total: {usage: COUNTER, description: Duplicates that the inbox caught}
    - repairs_total: {usage: COUNTER, description: Attempts to complete a commit that skipped a topic}
    - unverified_deliveries_total: {usage: COUNTER, description: Commits that could not be read back}
    - messages_sent_total: {usage: COUNTER, description: Messages delivered}
    - bytes_sent_total: {usage: COUNTER, description: Their size}
    - delivery_seconds_total: {usage: COUNTER, description: The sum of their times from commit to delivery}

pulsar_backlog:
  query: |
    SELECT current_database() AS datname, server AS pulsar_server,
           count(*) FILTER (WHERE state = 'blocked') AS blocked,
           count(*) FILTER (WHERE state = 'in_doubt') AS in_doubt
    FROM pulsar.backlog GROUP BY server
  metrics:
    - datname: {usage: LABEL, description: Database}
    - pulsar_server: {usage: LABEL, description: Foreign server}
    - blocked: {usage: GAUGE, description: Transactions that wait for a refusing topic}
    - in_doubt: {usage: GAUGE, description: Transactions that may or may not have been delivered}

pulsar_subscription:
  query: |
    SELECT current_database() AS datname, name AS subscription,
           (state IN ('failed', 'rewound', 'connecting'))::integer AS failed,
           extract(epoch FROM lag)::float8 AS lag_seconds, backlog,
           (state = 'running' AND lag IS NULL)::integer AS lag_unknown,
           received AS received_total, acknowledged AS acknowledged_total,
           (failing_id IS NOT NULL)::integer AS failing, parked, dead_letters,
           CASE state WHEN 'running' THEN coalesce(workers - workers_running, 0) ELSE 0 END AS missing_workers
    FROM pulsar.subscriptions
  metrics:
    - datname: {usage: LABEL, description: Database}
    - subscription: {usage: LABEL, description: Subscription}
    - failed: {usage: GAUGE, description: Whether it cannot receive}
    - lag_seconds: {usage: GAUGE, description: Age of the oldest unacknowledged message}
    - backlog: {usage: GAUGE, description: Unacknowledged entries on the broker}
    - lag_unknown: {usage: GAUGE, description: Whether it is running and its lag cannot be measured}
    - received_total: {usage: COUNTER, description: Attempts at messages}
    - acknowledged_total: {usage: COUNTER, description: Messages acknowledged}
    - failing: {usage: GAUGE, description: Whether a message is failing or unreadable}
    - parked: {usage: GAUGE, description: Messages that wait in the database behind a failing one}
    - dead_letters: {usage: GAUGE, description: Messages that were skipped or used up their attempts}
    - missing_workers: {usage: GAUGE, description: Workers that its waiting messages lack}

pulsar_publication:
  query: |
    SELECT current_database() AS datname, relation::text,
           (state = 'failed')::integer AS failed, (state = 'snapshotting')::integer AS snapshotting,
           rows_sent AS snapshot_rows_total
    FROM pulsar.publications
  metrics:
    - datname: {usage: LABEL, description: Database}
    - relation: {usage: LABEL, description: Published table}
    - failed: {usage: GAUGE, description: Whether its changes do not reach the topic}
    - snapshotting: {usage: GAUGE, description: Whether its present rows are being sent}
    - snapshot_rows_total: {usage: COUNTER, description: Rows that its snapshots have sent}
