CREATE TABLE pulsar.topic_schemas (
	server uuid NOT NULL,
	topic text COLLATE "C" NOT NULL,
	type text NOT NULL,
	definition text NOT NULL,
	PRIMARY KEY (server, topic)
);
COMMENT ON TABLE pulsar.topic_schemas IS 'internal: the schema that sends to each topic carry';
SELECT pg_catalog.pg_extension_config_dump('pulsar.topic_schemas', '');

CREATE FUNCTION pulsar.set_schema(
	topic text, type text, definition text DEFAULT NULL, server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_set_schema' LANGUAGE C;
COMMENT ON FUNCTION pulsar.set_schema IS 'has sends to a topic carry a schema, or with a NULL type none';

CREATE VIEW pulsar.schemas WITH (security_barrier) AS
SELECT s.name::text AS server, t.topic, t.type, nullif(t.definition, '') AS definition
FROM pulsar.topic_schemas t
	JOIN pulsar.servers s ON s.id = t.server
	JOIN pg_catalog.pg_foreign_server f ON f.srvname = s.name
WHERE pg_has_role('pg_monitor', 'USAGE') OR has_server_privilege(f.oid, 'USAGE');
COMMENT ON VIEW pulsar.schemas IS 'a row for each topic whose sends carry a schema';
COMMENT ON COLUMN pulsar.schemas.server IS 'the foreign server';
COMMENT ON COLUMN pulsar.schemas.topic IS 'the topic''s full name';
COMMENT ON COLUMN pulsar.schemas.type IS 'string, json, avro or protobuf_native';
COMMENT ON COLUMN pulsar.schemas.definition IS 'as given to set_schema; NULL for string';
GRANT SELECT ON pulsar.schemas TO PUBLIC;
