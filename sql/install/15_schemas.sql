CREATE TABLE pulsar.topic_schemas (
	server uuid NOT NULL,
	topic text COLLATE "C" NOT NULL,
	type text NOT NULL,
	definition text NOT NULL,
	PRIMARY KEY (server, topic)
);
COMMENT ON TABLE pulsar.topic_schemas IS 'internal: the schema that sends to each topic carry';
SELECT pg_catalog.pg_extension_config_dump('pulsar.topic_schemas', '');

CREATE TABLE pulsar.replaced_schemas (
	server uuid NOT NULL,
	topic text COLLATE "C" NOT NULL,
	fingerprint bigint NOT NULL,
	type text NOT NULL,
	definition text NOT NULL,
	of_publication boolean NOT NULL,
	PRIMARY KEY (server, topic, fingerprint)
);
COMMENT ON TABLE pulsar.replaced_schemas IS 'internal: earlier schemas, with which undelivered messages may be encoded';
SELECT pg_catalog.pg_extension_config_dump('pulsar.replaced_schemas', '');

CREATE TABLE pulsar.validated_topics (
	server uuid NOT NULL,
	topic text COLLATE "C" NOT NULL,
	PRIMARY KEY (server, topic)
);
COMMENT ON TABLE pulsar.validated_topics IS 'internal: the topics whose JSON payloads are checked';
SELECT pg_catalog.pg_extension_config_dump('pulsar.validated_topics', '');

CREATE TABLE pulsar.registry_schemas (
	server uuid NOT NULL,
	topic text COLLATE "C" NOT NULL,
	version bigint NOT NULL,
	generation integer NOT NULL,
	first_seen timestamptz NOT NULL,
	last_seen timestamptz NOT NULL,
	address_hash bigint NOT NULL,
	from_new_address boolean NOT NULL,
	schema bytea NOT NULL,
	PRIMARY KEY (server, topic, version, generation)
);
COMMENT ON TABLE pulsar.registry_schemas IS 'internal: the schemas that have been fetched from brokers, for decoding';
SELECT pg_catalog.pg_extension_config_dump('pulsar.registry_schemas', '');

CREATE FUNCTION pulsar.set_schema(
	topic text, type text, definition text DEFAULT NULL, server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_set_schema' LANGUAGE C;
COMMENT ON FUNCTION pulsar.set_schema IS 'has sends to a topic carry a schema, or with a NULL type none';

CREATE FUNCTION pulsar.set_validation(
	topic text, enabled boolean DEFAULT true, server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_set_validation' LANGUAGE C;
COMMENT ON FUNCTION pulsar.set_validation IS 'has txn_send check the payloads of a json topic against its schema';

CREATE FUNCTION pulsar.avro_schema(type regtype) RETURNS text
AS 'MODULE_PATHNAME', 'pg_pulsar_avro_schema' LANGUAGE C STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION pulsar.avro_schema IS 'an Avro schema for the rows of a table, or for a composite type';

CREATE VIEW pulsar.schemas WITH (security_barrier) AS
SELECT s.name::text AS server, t.topic, t.type, nullif(t.definition, '') AS definition,
	   t.type = 'json' AND v.topic IS NOT NULL AS validated
FROM pulsar.topic_schemas t
	JOIN pulsar.servers s ON s.id = t.server
	JOIN pg_catalog.pg_foreign_server f ON f.srvname = s.name
	LEFT JOIN pulsar.validated_topics v ON (v.server, v.topic) = (t.server, t.topic)
WHERE pg_has_role('pg_monitor', 'USAGE') OR pulsar.may_use_topic(f.oid, t.topic);
COMMENT ON VIEW pulsar.schemas IS 'a row for each topic whose sends carry a schema';
COMMENT ON COLUMN pulsar.schemas.server IS 'the foreign server';
COMMENT ON COLUMN pulsar.schemas.topic IS 'the topic''s full name';
COMMENT ON COLUMN pulsar.schemas.type IS 'as given to set_schema, in lower case';
COMMENT ON COLUMN pulsar.schemas.definition IS 'as given to set_schema or taken from the broker; NULL for a primitive type';
COMMENT ON COLUMN pulsar.schemas.validated IS 'whether its JSON payloads are checked; see set_validation';
GRANT SELECT ON pulsar.schemas TO PUBLIC;
