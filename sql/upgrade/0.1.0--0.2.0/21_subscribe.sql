CREATE FUNCTION pulsar.subscribe(
	name text, topic text DEFAULT NULL, pattern text DEFAULT NULL, compacted boolean DEFAULT false,
	notify text DEFAULT NULL, type text DEFAULT NULL, start text DEFAULT 'earliest',
	max_attempts integer DEFAULT NULL, retry_delay interval DEFAULT '1s', broker_name text DEFAULT NULL,
	wait boolean DEFAULT true, server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_subscribe' LANGUAGE C;
COMMENT ON FUNCTION pulsar.subscribe IS 'subscribes to a topic or a pattern, or updates a subscription''s settings';

-- These two are private, like the other tables.
CREATE TABLE pulsar.subscription_options (
	subscription uuid PRIMARY KEY,
	is_pattern boolean NOT NULL,	-- which subscription_catalog.topic then holds
	has_started boolean NOT NULL,	-- so that any further match is read from its start
	compacted boolean NOT NULL,
	notify name NOT NULL	-- empty if none
);
COMMENT ON TABLE pulsar.subscription_options IS 'internal: what subscribe adds to a subscription''s definition';
SELECT pg_catalog.pg_extension_config_dump('pulsar.subscription_options', '');

CREATE TABLE pulsar.subscription_matches (
	subscription uuid NOT NULL,
	number integer NOT NULL,	-- stands for the partition in message ids
	is_initial boolean NOT NULL,
	is_read boolean NOT NULL,
	partition_name bytea NOT NULL,	-- UTF-8, which the database may be unable to hold as text
	topic text COLLATE "C" NOT NULL,
	PRIMARY KEY (subscription, number)
);
COMMENT ON TABLE pulsar.subscription_matches IS 'internal: the partitions that a pattern has ever matched';
SELECT pg_catalog.pg_extension_config_dump('pulsar.subscription_matches', '');

CREATE VIEW pulsar.matched_topics WITH (security_barrier) AS
SELECT s.name AS subscription, m.topic, count(*) AS partitions
FROM pulsar.subscription_catalog s
	JOIN pulsar.subscription_matches m ON m.subscription = s.id
	LEFT JOIN pg_catalog.pg_roles o ON o.oid = s.owner::oid
WHERE s.name IS NOT NULL AND m.is_read AND (pg_has_role('pg_monitor', 'USAGE') OR pg_has_role(o.oid, 'USAGE'))
GROUP BY s.name, m.topic
ORDER BY s.name, m.topic;
COMMENT ON VIEW pulsar.matched_topics IS 'a row for each topic that a subscription reads because of its pattern';
COMMENT ON COLUMN pulsar.matched_topics.subscription IS 'its name';
COMMENT ON COLUMN pulsar.matched_topics.topic IS 'the topic''s full name';
COMMENT ON COLUMN pulsar.matched_topics.partitions IS 'how many are read; 1 for a topic that has none';
GRANT SELECT ON pulsar.matched_topics TO PUBLIC;

