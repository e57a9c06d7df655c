CREATE TABLE pulsar.publication_catalog (
	relation regclass PRIMARY KEY,
	server uuid NOT NULL,
	owner pulsar.role NOT NULL,
	topic text NOT NULL,
	format text NOT NULL,
	tombstones boolean NOT NULL,
	key text[] NOT NULL,
	follows_primary_key boolean NOT NULL,
	layout text NOT NULL,
	last_column_id integer NOT NULL,
	follows_new_columns boolean NOT NULL,
	truncated_at bigint NOT NULL,
	rows_sent bigint NOT NULL,
	previous_chunk uuid NOT NULL,
	last_chunk uuid NOT NULL,
	error text NOT NULL
);
COMMENT ON TABLE pulsar.publication_catalog IS 'internal: published tables';
SELECT pg_catalog.pg_extension_config_dump('pulsar.publication_catalog', '');

CREATE TABLE pulsar.publication_gaps (
	relation regclass NOT NULL,
	id uuid NOT NULL,
	reason text NOT NULL,
	PRIMARY KEY (relation, id)
);
COMMENT ON TABLE pulsar.publication_gaps IS 'internal: why changes of a published table have gone unsent';
SELECT pg_catalog.pg_extension_config_dump('pulsar.publication_gaps', '');

CREATE TABLE pulsar.snapshot_ranges (
	relation regclass NOT NULL,
	due_at timestamptz NOT NULL,
	id uuid NOT NULL,
	condition text NOT NULL,
	columns text[] NOT NULL,
	lower text[] NOT NULL,
	includes_lower boolean NOT NULL,
	upper text[] NOT NULL,
	PRIMARY KEY (relation, due_at, id)
);
COMMENT ON TABLE pulsar.snapshot_ranges IS 'internal: the rows that snapshots have yet to send';
SELECT pg_catalog.pg_extension_config_dump('pulsar.snapshot_ranges', '');

CREATE TABLE pulsar.sink_catalog (
	subscription uuid PRIMARY KEY,
	relation regclass NOT NULL,
	mode text NOT NULL,
	key text[] NOT NULL,
	on_new_column text NOT NULL,
	created_at bigint NOT NULL,
	truncated_at bigint NOT NULL,
	layout text NOT NULL,
	awaited_column text NOT NULL,
	stop_reason text NOT NULL
);
COMMENT ON TABLE pulsar.sink_catalog IS 'internal: the managed consumers that apply messages to a table';
SELECT pg_catalog.pg_extension_config_dump('pulsar.sink_catalog', '');

CREATE FUNCTION pulsar.publish_table(
	relation regclass, topic text DEFAULT NULL, format text DEFAULT 'json', key text[] DEFAULT NULL,
	columns text[] DEFAULT NULL, snapshot boolean DEFAULT true, tombstones boolean DEFAULT false,
	server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_publish_table' LANGUAGE C;
COMMENT ON FUNCTION pulsar.publish_table IS 'sends a table''s rows, and then its changes, as the calling role';

CREATE FUNCTION pulsar.snapshot_table(relation regclass, condition text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_snapshot_table' LANGUAGE C;
COMMENT ON FUNCTION pulsar.snapshot_table IS 'sends a published table''s rows again, in the background';

CREATE FUNCTION pulsar.unpublish_table(relation regclass) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_unpublish_table' LANGUAGE C;
COMMENT ON FUNCTION pulsar.unpublish_table IS 'stops publishing a table';

CREATE FUNCTION pulsar.publish_event() RETURNS trigger
AS 'MODULE_PATHNAME', 'pg_pulsar_publish_event' LANGUAGE C;
COMMENT ON FUNCTION pulsar.publish_event IS 'internal: for the triggers of a published table';

CREATE FUNCTION pulsar.publication_status(relation oid) RETURNS TABLE (state text, last_error text)
AS 'MODULE_PATHNAME', 'pg_pulsar_publication_status' LANGUAGE C STRICT ROWS 1;
COMMENT ON FUNCTION pulsar.publication_status IS 'internal: for pulsar.publications';

CREATE VIEW pulsar.publications WITH (security_barrier) AS
SELECT p.relation, p.topic, p.format, s.state, p.rows_sent, s.last_error
FROM pulsar.publication_catalog p, pulsar.publication_status(p.relation) s;
COMMENT ON VIEW pulsar.publications IS 'a row for each published table';
COMMENT ON COLUMN pulsar.publications.relation IS 'the table';
COMMENT ON COLUMN pulsar.publications.topic IS 'where its events go';
COMMENT ON COLUMN pulsar.publications.format IS 'json, avro, debezium or row';
COMMENT ON COLUMN pulsar.publications.state IS 'snapshotting, streaming or failed';
COMMENT ON COLUMN pulsar.publications.rows_sent IS 'by all its snapshots so far';
COMMENT ON COLUMN pulsar.publications.last_error IS 'what is wrong now, and the remedy; NULL while all is well';
GRANT SELECT ON pulsar.publications TO PUBLIC;

CREATE FUNCTION pulsar.create_sink(
	subscription text, relation regclass, mode text DEFAULT 'mirror', key text[] DEFAULT NULL,
	on_new_column text DEFAULT 'stop', workers integer DEFAULT 1) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_create_sink' LANGUAGE C;
COMMENT ON FUNCTION pulsar.create_sink IS 'has background workers apply each message to a table, as the calling role';

