CREATE FUNCTION pulsar.list_dead_letters(subscription_id uuid) RETURNS TABLE (
	subscription text, id text, topic text, key text, payload bytea, properties jsonb, ordering_key text,
	publish_time timestamptz, event_time timestamptz, attempts integer, failed_at timestamptz, error text)
AS 'MODULE_PATHNAME', 'pg_pulsar_list_dead_letters' LANGUAGE C STRICT;
COMMENT ON FUNCTION pulsar.list_dead_letters IS 'internal: for pulsar.dead_letters';

CREATE VIEW pulsar.dead_letters AS
SELECT l.* FROM pulsar.subscription_catalog s, pulsar.list_dead_letters(s.id) l;
COMMENT ON VIEW pulsar.dead_letters IS 'messages that have used up their subscription''s max_attempts';
GRANT SELECT ON pulsar.dead_letters TO PUBLIC;

CREATE FUNCTION pulsar.redrive(subscription text, id text DEFAULT NULL) RETURNS bigint
AS 'MODULE_PATHNAME', 'pg_pulsar_redrive' LANGUAGE C;
COMMENT ON FUNCTION pulsar.redrive IS 'offers one dead letter again, or all, and returns how many';

