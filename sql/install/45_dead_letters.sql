CREATE FUNCTION pulsar.list_dead_letters(subscription_id uuid) RETURNS TABLE (
	subscription text, id text, topic text, key text, payload bytea, properties jsonb, ordering_key text,
	publish_time timestamptz, event_time timestamptz, attempts integer, failed_at timestamptz, error text,
	schema_version bigint, partition integer)
AS 'MODULE_PATHNAME', 'pg_pulsar_list_dead_letters' LANGUAGE C STRICT;
COMMENT ON FUNCTION pulsar.list_dead_letters IS 'internal: all of a subscription''s dead letters at once';

CREATE FUNCTION pulsar.read_dead_letter(subscription_id uuid, letter_id text) RETURNS TABLE (
	subscription text, id text, topic text, key text, payload bytea, properties jsonb, ordering_key text,
	publish_time timestamptz, event_time timestamptz, attempts integer, failed_at timestamptz, error text,
	schema_version bigint, partition integer)
AS 'MODULE_PATHNAME', 'pg_pulsar_list_dead_letters' LANGUAGE C STRICT ROWS 1;
COMMENT ON FUNCTION pulsar.read_dead_letter IS 'internal: for pulsar.dead_letters';

CREATE VIEW pulsar.dead_letters AS
SELECT l.* FROM pulsar.dead_letter_store d, pulsar.read_dead_letter(d.subscription, d.id) l
WHERE NOT d.redriven;
COMMENT ON VIEW pulsar.dead_letters IS 'messages that were skipped, or have used up their subscription''s max_attempts';
COMMENT ON COLUMN pulsar.dead_letters.subscription IS 'the subscription that gave up on it';
COMMENT ON COLUMN pulsar.dead_letters.id IS 'for redrive and drop_dead_letters';
COMMENT ON COLUMN pulsar.dead_letters.topic IS 'the topic that it came from';
COMMENT ON COLUMN pulsar.dead_letters.key IS 'as received; for its owner only';
COMMENT ON COLUMN pulsar.dead_letters.payload IS 'as received; for its owner only';
COMMENT ON COLUMN pulsar.dead_letters.properties IS 'as received; for its owner only';
COMMENT ON COLUMN pulsar.dead_letters.ordering_key IS 'as received; for its owner only';
COMMENT ON COLUMN pulsar.dead_letters.publish_time IS 'as received';
COMMENT ON COLUMN pulsar.dead_letters.event_time IS 'as received';
COMMENT ON COLUMN pulsar.dead_letters.attempts IS 'how often it was tried';
COMMENT ON COLUMN pulsar.dead_letters.failed_at IS 'when it became a dead letter';
COMMENT ON COLUMN pulsar.dead_letters.error IS 'why its last attempt failed; for its owner only';
COMMENT ON COLUMN pulsar.dead_letters.schema_version IS 'as received';
COMMENT ON COLUMN pulsar.dead_letters.partition IS 'as received';
GRANT SELECT ON pulsar.dead_letters TO PUBLIC;

CREATE FUNCTION pulsar.redrive(subscription text, id text DEFAULT NULL) RETURNS bigint
AS 'MODULE_PATHNAME', 'pg_pulsar_redrive' LANGUAGE C;
COMMENT ON FUNCTION pulsar.redrive IS 'offers one dead letter again, or all, and returns how many';

