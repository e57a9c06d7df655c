COMMENT ON FUNCTION pulsar.role_send IS 'internal: I/O';

CREATE TABLE pulsar.server_versions (
	server uuid PRIMARY KEY,
	version text NOT NULL
);
COMMENT ON TABLE pulsar.server_versions IS 'internal: the release that created each server, unless that was 0.1.0';
SELECT pg_catalog.pg_extension_config_dump('pulsar.server_versions', '');

CREATE TABLE pulsar.pin_catalog (
	server uuid NOT NULL,
	partition text COLLATE "C" NOT NULL,
	since timestamptz NOT NULL,
	PRIMARY KEY (server, partition)
);
COMMENT ON TABLE pulsar.pin_catalog IS 'internal: the partitions on which each server may have a pin';
SELECT pg_catalog.pg_extension_config_dump('pulsar.pin_catalog', '');

CREATE VIEW pulsar.pins WITH (security_barrier) AS
SELECT s.name::text AS server, p.partition AS topic,
	   concat((SELECT option_value FROM pg_catalog.pg_options_to_table(f.srvoptions)
			   WHERE option_name = 'subscription_prefix'),
			  'pg_pulsar_pin_', s.id) AS subscription,
	   p.since
FROM pulsar.pin_catalog p
	JOIN pulsar.servers s ON s.id = p.server
	JOIN pg_catalog.pg_foreign_server f ON f.srvname = s.name
WHERE pg_has_role('pg_monitor', 'USAGE') OR has_server_privilege(f.oid, 'USAGE');
COMMENT ON VIEW pulsar.pins IS 'a row for each subscription that keeps sent messages on the broker, for recovery to read back';
COMMENT ON COLUMN pulsar.pins.server IS 'the foreign server';
COMMENT ON COLUMN pulsar.pins.topic IS 'the full name of the topic, or of one partition';
COMMENT ON COLUMN pulsar.pins.subscription IS 'what the broker calls it';
COMMENT ON COLUMN pulsar.pins.since IS 'when it was made';
GRANT SELECT ON pulsar.pins TO PUBLIC;

