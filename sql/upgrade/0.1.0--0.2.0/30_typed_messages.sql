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

CREATE FUNCTION pulsar.set_validation(
	topic text, enabled boolean DEFAULT true, server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_set_validation' LANGUAGE C;
COMMENT ON FUNCTION pulsar.set_validation IS 'has txn_send check the payloads of a json topic against its schema';

CREATE FUNCTION pulsar.avro_schema(type regtype) RETURNS text
AS 'MODULE_PATHNAME', 'pg_pulsar_avro_schema' LANGUAGE C STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION pulsar.avro_schema IS 'an Avro schema for the rows of a table, or for a composite type';

CREATE OR REPLACE VIEW pulsar.schemas WITH (security_barrier) AS
SELECT s.name::text AS server, t.topic, t.type, nullif(t.definition, '') AS definition,
	   t.type = 'json' AND v.topic IS NOT NULL AS validated
FROM pulsar.topic_schemas t
	JOIN pulsar.servers s ON s.id = t.server
	JOIN pg_catalog.pg_foreign_server f ON f.srvname = s.name
	LEFT JOIN pulsar.validated_topics v ON (v.server, v.topic) = (t.server, t.topic)
WHERE pg_has_role('pg_monitor', 'USAGE') OR pulsar.may_use_topic(f.oid, t.topic);
COMMENT ON COLUMN pulsar.schemas.type IS 'as given to set_schema, in lower case';
COMMENT ON COLUMN pulsar.schemas.definition IS 'as given to set_schema or taken from the broker; NULL for a primitive type';
COMMENT ON COLUMN pulsar.schemas.validated IS 'whether its JSON payloads are checked; see set_validation';

CREATE FUNCTION pulsar.decode(message pulsar.message) RETURNS jsonb
AS 'MODULE_PATHNAME', 'pg_pulsar_decode_message' LANGUAGE C STABLE STRICT;
COMMENT ON FUNCTION pulsar.decode(pulsar.message) IS 'a message''s value, by its schema';

CREATE FUNCTION pulsar.decode_key(message pulsar.message) RETURNS jsonb
AS 'MODULE_PATHNAME', 'pg_pulsar_decode_message_key' LANGUAGE C STABLE STRICT;
COMMENT ON FUNCTION pulsar.decode_key(pulsar.message) IS 'a message''s key, by its schema';

CREATE FUNCTION pulsar.decode(
	topic text, payload bytea, schema_version bigint DEFAULT NULL,
	publish_time timestamptz DEFAULT NULL, server text DEFAULT NULL) RETURNS jsonb
AS 'MODULE_PATHNAME', 'pg_pulsar_decode' LANGUAGE C STABLE;
COMMENT ON FUNCTION pulsar.decode(text, bytea, bigint, timestamptz, text)
IS 'the value of a dead letter or a stored message, by its schema';

CREATE FUNCTION pulsar.decode_key(
	topic text, key text DEFAULT NULL, payload bytea DEFAULT NULL, schema_version bigint DEFAULT NULL,
	publish_time timestamptz DEFAULT NULL, server text DEFAULT NULL) RETURNS jsonb
AS 'MODULE_PATHNAME', 'pg_pulsar_decode_key' LANGUAGE C STABLE;
COMMENT ON FUNCTION pulsar.decode_key(text, text, bytea, bigint, timestamptz, text)
IS 'the key of a dead letter or a stored message, by its schema';

DO $$
DECLARE
	payload_type text;
	key_type text;
	signature text;
	rights aclitem[];
	grantee oid;
BEGIN
	FOREACH payload_type IN ARRAY ARRAY['text', 'bytea', 'json', 'jsonb'] LOOP
		FOREACH key_type IN ARRAY ARRAY['int8', 'uuid'] LOOP
			EXECUTE format($sql$
				CREATE FUNCTION pulsar.txn_send(
					topic text, payload pg_catalog.%1$s, key pg_catalog.%2$s, properties jsonb DEFAULT NULL,
					ordering_key text DEFAULT NULL, event_time timestamptz DEFAULT NULL,
					deliver_at timestamptz DEFAULT NULL, correlation_id text DEFAULT NULL,
					server text DEFAULT NULL) RETURNS uuid
				AS 'MODULE_PATHNAME', 'pg_pulsar_txn_send_%1$s_by_%2$s' LANGUAGE C;
				COMMENT ON FUNCTION pulsar.txn_send(text, pg_catalog.%1$s, pg_catalog.%2$s, jsonb, text, timestamptz, timestamptz, text, text)
				IS 'sends a message, with its key as text, if the transaction commits, and returns the transaction''s id'
			$sql$, payload_type, key_type);

			-- Whoever may not send with a text key must not gain another way.
			signature := 'pulsar.txn_send(text, pg_catalog.%s, pg_catalog.%s, jsonb, text, timestamptz, timestamptz, text, text)';
			SELECT proacl INTO rights FROM pg_catalog.pg_proc
			WHERE oid = format(signature, payload_type, 'text')::regprocedure;
			signature := format(signature, payload_type, key_type);
			CONTINUE WHEN rights IS NULL;
			EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', signature);
			FOR grantee IN SELECT a.grantee FROM pg_catalog.aclexplode(rights) a LOOP
				EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', signature,
							   CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END);
			END LOOP;
		END LOOP;
	END LOOP;
END
$$;

