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

