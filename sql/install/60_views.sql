CREATE FUNCTION pulsar.relay_status(
	server oid, OUT state text, OUT last_error text,
	OUT deliveries bigint, OUT redos bigint, OUT suppressed_redeliveries bigint)
AS 'MODULE_PATHNAME', 'pg_pulsar_relay_status' LANGUAGE C STRICT;
COMMENT ON FUNCTION pulsar.relay_status IS 'internal: what the relay reports of a server, for pulsar.status';

CREATE VIEW pulsar.status WITH (security_barrier) AS
SELECT f.srvname::text AS server,
	   r.state,
	   b.backlog_count,
	   b.backlog_bytes,
	   b.backlog_age,
	   r.last_error,
	   r.deliveries,
	   r.redos,
	   r.suppressed_redeliveries
FROM pg_catalog.pg_foreign_server f
	JOIN pg_catalog.pg_foreign_data_wrapper w ON w.oid = f.srvfdw
	LEFT JOIN pulsar.servers s ON s.name = f.srvname,
	pulsar.relay_status(f.oid) r,
	LATERAL (SELECT count(*) AS backlog_count,
					coalesce(sum(j.bytes), 0)::bigint AS backlog_bytes,
					clock_timestamp() - min(j.committed_at) AS backlog_age
			 FROM pulsar.journal j
			 WHERE j.server = s.id) b
WHERE w.fdwname = 'pulsar' AND r.state IS NOT NULL;
COMMENT ON VIEW pulsar.status IS 'a row for each server: how delivery is going';

CREATE VIEW pulsar.backlog WITH (security_barrier) AS
SELECT j.id,
	   s.name::text AS server,
	   CASE WHEN d.id IS NOT NULL THEN 'in_doubt'
			WHEN h.culprit IS NOT NULL THEN 'blocked'
			ELSE 'pending' END AS state,
	   j.topics,
	   j.messages,
	   j.bytes,
	   j.committed_at,
	   CASE WHEN d.id IS NOT NULL THEN 'the witness topic no longer shows whether this was delivered'
			ELSE h.error || coalesce(' (' || nullif(rtrim(h.detail, '.'), '') || ')', '') END AS error,
	   CASE WHEN d.id IS NULL THEN nullif(h.culprit, j.id) END AS blocked_by
FROM pulsar.journal j
	JOIN pulsar.servers s ON s.id = j.server
	JOIN pg_catalog.pg_foreign_server f ON f.srvname = s.name
	LEFT JOIN pg_catalog.pg_roles o ON o.oid = j.owner::oid
	LEFT JOIN pulsar.doubts d ON (d.id, d.server) = (j.id, j.server)
	LEFT JOIN LATERAL (SELECT h.culprit, h.error, h.detail
					   FROM pulsar.holds h
					   WHERE h.server = j.server AND h.topic = ANY (j.topics) AND h.since <= j.order_number
					   ORDER BY h.since LIMIT 1) h ON true
WHERE pg_has_role('pg_monitor', 'USAGE') OR pg_has_role(f.srvowner, 'USAGE') OR pg_has_role(o.oid, 'USAGE')
ORDER BY s.name, j.order_number;
COMMENT ON VIEW pulsar.backlog IS 'a row for each committed transaction that is not yet delivered, in delivery order';

GRANT SELECT ON pulsar.status, pulsar.backlog TO PUBLIC;

