CREATE FUNCTION pulsar.handle_foreign_tables() RETURNS fdw_handler
AS 'MODULE_PATHNAME', 'pg_pulsar_handle_foreign_tables' LANGUAGE C STRICT;
COMMENT ON FUNCTION pulsar.handle_foreign_tables IS 'internal: the handler of the pulsar wrapper';

-- Its warning is about existing foreign tables, and none could be used.
SET LOCAL client_min_messages = error;
ALTER FOREIGN DATA WRAPPER pulsar HANDLER pulsar.handle_foreign_tables;
SET LOCAL client_min_messages = warning;

CREATE FUNCTION pulsar.scan_topic(
	topic text, since timestamptz, until timestamptz, key text, partition integer, max_messages bigint,
	compacted boolean, server text, hashing text, on_error text) RETURNS SETOF pulsar.message
AS 'MODULE_PATHNAME', 'pg_pulsar_scan_topic' LANGUAGE C STABLE;
COMMENT ON FUNCTION pulsar.scan_topic IS 'internal: returns the rows of read_topic one by one';

-- A LIMIT stops a function only in a select list. So this one has to stay fit for inlining.
CREATE FUNCTION pulsar.read_topic(
	topic text, since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, key text DEFAULT NULL,
	partition integer DEFAULT NULL, max_messages bigint DEFAULT NULL, compacted boolean DEFAULT false,
	server text DEFAULT NULL, hashing text DEFAULT NULL, on_error text DEFAULT 'stop')
RETURNS SETOF pulsar.message LANGUAGE sql STABLE
BEGIN ATOMIC
	SELECT (scan.message).*
	FROM (SELECT pulsar.scan_topic(topic, since, until, key, partition, max_messages, compacted,
								   server, hashing, on_error) AS message) scan;
END;
COMMENT ON FUNCTION pulsar.read_topic IS 'reads a topic''s messages without consuming them';

