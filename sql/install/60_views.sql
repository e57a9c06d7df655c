CREATE FUNCTION pulsar.relay_status(
	server oid, OUT state text, OUT last_error text,
	OUT deliveries bigint, OUT redos bigint, OUT suppressed_redeliveries bigint)
AS 'MODULE_PATHNAME', 'pg_pulsar_relay_status' LANGUAGE C STRICT;
COMMENT ON FUNCTION pulsar.relay_status IS 'internal: the first columns of server_status';

CREATE FUNCTION pulsar.server_status(
	server oid, OUT state text, OUT last_error text,
	OUT deliveries bigint, OUT redos bigint, OUT suppressed_redeliveries bigint,
	OUT repairs bigint, OUT unverified_deliveries bigint, OUT stalled boolean,
	OUT messages_sent bigint, OUT bytes_sent bigint, OUT delivery_time interval)
AS 'MODULE_PATHNAME', 'pg_pulsar_relay_status' LANGUAGE C STRICT;
COMMENT ON FUNCTION pulsar.server_status IS 'internal: what the relay reports of a server, for the views';

CREATE FUNCTION pulsar.large_backlog(server oid, OUT count bigint, OUT bytes bigint)
AS 'MODULE_PATHNAME', 'pg_pulsar_large_backlog' LANGUAGE C STRICT;
COMMENT ON FUNCTION pulsar.large_backlog IS 'internal: the running totals of a backlog that is too large to count, for pulsar.status';

CREATE VIEW pulsar.status WITH (security_barrier) AS
SELECT f.srvname::text AS server,
	   r.state,
	   coalesce(l.count, b.backlog_count) AS backlog_count,
	   coalesce(l.bytes, b.backlog_bytes) AS backlog_bytes,
	   b.backlog_age,
	   r.last_error,
	   r.deliveries,
	   r.redos,
	   r.suppressed_redeliveries,
	   r.repairs,
	   r.unverified_deliveries,
	   r.messages_sent,
	   r.bytes_sent,
	   r.delivery_time
FROM pg_catalog.pg_foreign_server f
	JOIN pg_catalog.pg_foreign_data_wrapper w ON w.oid = f.srvfdw
	LEFT JOIN pulsar.servers s ON s.name = f.srvname,
	pulsar.server_status(f.oid) r,
	pulsar.large_backlog(f.oid) l,
	LATERAL (SELECT count(*) AS backlog_count,
					coalesce(sum(j.bytes), 0)::bigint AS backlog_bytes,
					clock_timestamp() - min(j.committed_at) AS backlog_age
			 FROM (SELECT j.bytes, j.committed_at
				   FROM pulsar.journal j
				   WHERE j.server = s.id
				   ORDER BY j.order_number
				   LIMIT CASE WHEN l.count IS NOT NULL THEN 100 END) j) b
WHERE w.fdwname = 'pulsar' AND r.state IS NOT NULL;
COMMENT ON VIEW pulsar.status IS 'a row for each server: how delivery is going';
COMMENT ON COLUMN pulsar.status.server IS 'the foreign server';
COMMENT ON COLUMN pulsar.status.state IS 'running, connecting, waiting, paused, superseded or disabled';
COMMENT ON COLUMN pulsar.status.backlog_count IS 'committed transactions that are not yet delivered';
COMMENT ON COLUMN pulsar.status.backlog_bytes IS 'their size, which pulsar.max_backlog limits';
COMMENT ON COLUMN pulsar.status.backlog_age IS 'how long ago the oldest of them committed';
COMMENT ON COLUMN pulsar.status.last_error IS 'what is wrong now; NULL while all is well';
COMMENT ON COLUMN pulsar.status.deliveries IS 'Pulsar transactions committed since the cluster started';
COMMENT ON COLUMN pulsar.status.redos IS 'deliveries that met a fault and had to be recovered, since then';
COMMENT ON COLUMN pulsar.status.suppressed_redeliveries IS 'acknowledged messages that the broker sent again, since then';
COMMENT ON COLUMN pulsar.status.repairs IS 'attempts to complete a commit that skipped a moving topic, since then';
COMMENT ON COLUMN pulsar.status.unverified_deliveries IS 'interrupted commits that count as delivered although they could not be read back, since then';
COMMENT ON COLUMN pulsar.status.messages_sent IS 'messages delivered since then';
COMMENT ON COLUMN pulsar.status.bytes_sent IS 'their size, with keys and properties and before compression';
COMMENT ON COLUMN pulsar.status.delivery_time IS 'the sum of their times from commit to delivery; divide by messages_sent for the mean';

CREATE VIEW pulsar.backlog WITH (security_barrier) AS
WITH s AS MATERIALIZED (
	SELECT s.id, s.name, f.srvowner,
		   CASE WHEN r.state IN ('connecting', 'waiting') OR r.state = 'running' AND r.stalled THEN r.last_error
				WHEN r.state <> 'running' THEN 'the server is ' || r.state END AS error
	FROM pulsar.servers s
		JOIN pg_catalog.pg_foreign_server f ON f.srvname = s.name,
		pulsar.server_status(f.oid) r),
first_rows AS MATERIALIZED (
	SELECT s.id, j.order_number
	FROM s, LATERAL (SELECT j.order_number FROM pulsar.journal j
					 WHERE j.server = s.id ORDER BY j.order_number LIMIT 100) j
	ORDER BY s.name, j.order_number LIMIT 100),
b AS NOT MATERIALIZED (
	SELECT j.server AS server_id,
		   j.order_number,
		   j.id,
		   s.name::text AS server,
		   CASE WHEN d.id IS NOT NULL THEN 'in_doubt'
				WHEN h.errcode <> 0 THEN 'blocked'
				ELSE 'pending' END AS state,
		   -- A row lists a topic once for each schema that its messages have.
		   CASE WHEN j.format = 1 OR cardinality(j.topics) = 1 THEN j.topics
				ELSE ARRAY(SELECT t.name FROM unnest(j.topics) WITH ORDINALITY t (name, place)
						   GROUP BY t.name ORDER BY min(t.place)) END AS topics,
		   j.messages,
		   j.bytes,
		   j.committed_at,
		   CASE WHEN d.moved THEN 'its delivery could not be read back; see the server log'
				WHEN d.id IS NOT NULL THEN 'the witness topic no longer shows whether this was delivered'
				WHEN h.culprit IS NOT NULL THEN h.error || coalesce(' (' || nullif(rtrim(h.detail, '.'), '') || ')', '')
				WHEN s.id IS NULL THEN 'it was restored without its server'
				ELSE s.error END AS error,
		   CASE WHEN d.id IS NULL AND h.errcode <> 0 THEN nullif(h.culprit, j.id) END AS blocked_by
	FROM pulsar.journal j
		LEFT JOIN s ON s.id = j.server
		LEFT JOIN pg_catalog.pg_roles o ON o.oid = j.owner::oid
		LEFT JOIN pulsar.doubts d ON (d.id, d.server) = (j.id, j.server)
		LEFT JOIN LATERAL (SELECT h.culprit, h.errcode, h.error, h.detail
						   FROM pulsar.holds h
						   WHERE h.server = j.server AND h.topic = ANY (j.topics) AND h.since <= j.order_number
						   ORDER BY h.errcode = 0, h.since LIMIT 1) h ON true
	WHERE pg_has_role('pg_monitor', 'USAGE') OR pg_has_role(s.srvowner, 'USAGE') OR pg_has_role(o.oid, 'USAGE'))
-- The first rows are found through the index, so that a LIMIT need not wait for a sort of all.
(SELECT id, server, state, topics, messages, bytes, committed_at, error, blocked_by
 FROM b WHERE (server_id, order_number) IN (TABLE first_rows) ORDER BY server, order_number)
UNION ALL
(SELECT id, server, state, topics, messages, bytes, committed_at, error, blocked_by
 FROM b WHERE (server_id, order_number) NOT IN (TABLE first_rows) ORDER BY server, order_number);
COMMENT ON VIEW pulsar.backlog IS 'a row for each committed transaction that is not yet delivered, in delivery order';
COMMENT ON COLUMN pulsar.backlog.id IS 'what txn_send returned';
COMMENT ON COLUMN pulsar.backlog.server IS 'the foreign server';
COMMENT ON COLUMN pulsar.backlog.state IS 'pending, blocked or in_doubt';
COMMENT ON COLUMN pulsar.backlog.topics IS 'the topics that it sends to';
COMMENT ON COLUMN pulsar.backlog.messages IS 'how many it sends; backlog_messages(id) shows them';
COMMENT ON COLUMN pulsar.backlog.bytes IS 'its size';
COMMENT ON COLUMN pulsar.backlog.committed_at IS 'when the database committed it';
COMMENT ON COLUMN pulsar.backlog.error IS 'why it is blocked, in doubt or slow, or else why its server is not delivering';
COMMENT ON COLUMN pulsar.backlog.blocked_by IS 'the transaction that it waits behind, if the fault is not its own';

CREATE FUNCTION pulsar.subscription_status(subscription_id uuid) RETURNS TABLE (
	state text, lag interval, unacknowledged bigint, workers_running integer, last_error text)
AS 'MODULE_PATHNAME', 'pg_pulsar_subscription_status' LANGUAGE C STRICT ROWS 1;
COMMENT ON FUNCTION pulsar.subscription_status IS 'internal: the first columns of subscription_report';

CREATE FUNCTION pulsar.subscription_report(subscription_id uuid) RETURNS TABLE (
	state text, lag interval, unacknowledged bigint, workers_running integer, last_error text,
	received bigint, acknowledged bigint, failing_id text, failing_key text)
AS 'MODULE_PATHNAME', 'pg_pulsar_subscription_status' LANGUAGE C STRICT ROWS 1;
COMMENT ON FUNCTION pulsar.subscription_report IS 'internal: what the relay reports of a subscription, for pulsar.subscriptions';

-- STABLE, and in a select list below, so that the broker is asked only by queries that use the answer.
CREATE FUNCTION pulsar.subscription_backlog(subscription_id uuid, OUT entries bigint, OUT age interval)
AS 'MODULE_PATHNAME', 'pg_pulsar_subscription_backlog' LANGUAGE C STABLE STRICT;
COMMENT ON FUNCTION pulsar.subscription_backlog IS 'internal: what the broker has of a subscription, for pulsar.subscriptions';

CREATE VIEW pulsar.subscriptions WITH (security_barrier) AS
SELECT s.name,
	   v.name::text AS server,
	   s.topic,
	   s.type,
	   s.broker_name,
	   o.rolname::text AS owner,
	   r.state,
	   greatest(nullif(r.lag, '0'), (b.backlog).age) AS lag,
	   r.unacknowledged,
	   (SELECT count(*) FROM pulsar.dead_letter_store l WHERE l.subscription = s.id AND NOT l.redriven) AS dead_letters,
	   s.max_attempts,
	   s.retry_delay_ms * interval '1ms' AS retry_delay,
	   nullif(c.handler, '') AS handler,
	   h.rolname::text AS handler_role,
	   c.batch_size,
	   c.workers,
	   CASE WHEN c.workers IS NOT NULL THEN r.workers_running END AS workers_running,
	   r.last_error,
	   (SELECT count(*) FROM pulsar.parked_store p WHERE p.subscription = s.id) AS parked,
	   (SELECT count(*) FROM pulsar.dead_letter_store l WHERE l.subscription = s.id AND l.redriven) AS redriven,
	   (b.backlog).entries AS backlog,
	   r.received,
	   r.acknowledged,
	   r.failing_id,
	   r.failing_key,
	   coalesce(x.compacted, false) AS compacted,
	   nullif(x.notify::text, '') AS notify
FROM pulsar.subscription_catalog s
	JOIN pulsar.servers v ON v.id = s.server
	LEFT JOIN pulsar.subscription_options x ON x.subscription = s.id
	LEFT JOIN pulsar.consumer_catalog c ON c.subscription = s.id
	LEFT JOIN pg_catalog.pg_roles o ON o.oid = s.owner::oid
	LEFT JOIN pg_catalog.pg_roles h ON h.oid = c.owner::oid,
	pulsar.subscription_report(s.id) r,
	LATERAL (SELECT pulsar.subscription_backlog(CASE WHEN r.received IS NOT NULL THEN s.id END) AS backlog OFFSET 0) b
ORDER BY s.name;
COMMENT ON VIEW pulsar.subscriptions IS 'a row for each subscription: how receiving is going, and its managed consumer';
COMMENT ON COLUMN pulsar.subscriptions.name IS 'what txn_receive calls it';
COMMENT ON COLUMN pulsar.subscriptions.server IS 'the foreign server';
COMMENT ON COLUMN pulsar.subscriptions.topic IS 'the topic that it receives from, or the pattern';
COMMENT ON COLUMN pulsar.subscriptions.type IS 'key_shared, shared, failover or exclusive';
COMMENT ON COLUMN pulsar.subscriptions.broker_name IS 'what the broker calls it';
COMMENT ON COLUMN pulsar.subscriptions.owner IS 'the role that owns it; NULL if that is gone';
COMMENT ON COLUMN pulsar.subscriptions.state IS 'running, connecting, paused, failed or rewound; or else its server''s state';
COMMENT ON COLUMN pulsar.subscriptions.lag IS 'how long the oldest unacknowledged message has waited, here or on the broker; NULL if unknown';
COMMENT ON COLUMN pulsar.subscriptions.unacknowledged IS 'messages fetched and not yet acknowledged; the broker may have more';
COMMENT ON COLUMN pulsar.subscriptions.dead_letters IS 'messages that were skipped, or have used up their attempts';
COMMENT ON COLUMN pulsar.subscriptions.max_attempts IS 'after which a message becomes a dead letter';
COMMENT ON COLUMN pulsar.subscriptions.retry_delay IS 'the first pause after a failed attempt';
COMMENT ON COLUMN pulsar.subscriptions.handler IS 'what its consumer calls; NULL if it has none';
COMMENT ON COLUMN pulsar.subscriptions.handler_role IS 'the role that the handler runs as';
COMMENT ON COLUMN pulsar.subscriptions.batch_size IS 'the most messages in one transaction of the consumer';
COMMENT ON COLUMN pulsar.subscriptions.workers IS 'the most workers that the consumer uses at once';
COMMENT ON COLUMN pulsar.subscriptions.workers_running IS 'the same, unless it cannot run or its waiting messages lack a worker: then how many it has';
COMMENT ON COLUMN pulsar.subscriptions.last_error IS 'what is wrong now; NULL while all is well';
COMMENT ON COLUMN pulsar.subscriptions.parked IS 'messages that wait in the database behind a failing one of their key';
COMMENT ON COLUMN pulsar.subscriptions.redriven IS 'redriven dead letters that are yet to be applied, and are not parked';
COMMENT ON COLUMN pulsar.subscriptions.backlog IS 'unacknowledged entries on the broker, where a batch is one; NULL if unknown';
COMMENT ON COLUMN pulsar.subscriptions.received IS 'how often a transaction has received a message, since the relay started';
COMMENT ON COLUMN pulsar.subscriptions.acknowledged IS 'messages that committed transactions have acknowledged, since then';
COMMENT ON COLUMN pulsar.subscriptions.failing_id IS 'the oldest message that has failed an attempt, or else cannot be read; for skip';
COMMENT ON COLUMN pulsar.subscriptions.failing_key IS 'its key; for the owner only';
COMMENT ON COLUMN pulsar.subscriptions.compacted IS 'whether it reads the compacted view';
COMMENT ON COLUMN pulsar.subscriptions.notify IS 'the channel that is notified when messages are waiting';

GRANT SELECT ON pulsar.status, pulsar.backlog, pulsar.subscriptions TO PUBLIC;


COMMENT ON COLUMN pulsar.correlations.id IS 'the correlation id';
COMMENT ON COLUMN pulsar.correlations.owner IS 'the role whose id it is';
COMMENT ON COLUMN pulsar.correlations.state IS 'open, aborted, in_doubt, committing or rolling_back; unknown on a standby';
COMMENT ON COLUMN pulsar.correlations.began_at IS 'its first use';
COMMENT ON COLUMN pulsar.correlations.age IS 'how long ago that was';
COMMENT ON COLUMN pulsar.correlations.expires_at IS 'when it will be rolled back, while it is open';
COMMENT ON COLUMN pulsar.correlations.pid IS 'of its held session, while it has one';
COMMENT ON COLUMN pulsar.correlations.unresolved IS 'the datasources that may still have it prepared';
COMMENT ON COLUMN pulsar.correlations.key IS 'what its prepared transactions are named after';
