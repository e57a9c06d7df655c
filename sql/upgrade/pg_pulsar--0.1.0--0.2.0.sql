\echo Use "ALTER EXTENSION pg_pulsar UPDATE TO '0.2.0'" to load this file. \quit

-- Nothing here may alter a table of 0.1.0: a prepared transaction can have it locked.

CREATE FUNCTION pulsar.role_recv(internal) RETURNS pulsar.role
AS 'MODULE_PATHNAME', 'pg_pulsar_role_recv' LANGUAGE C STABLE STRICT PARALLEL SAFE;
CREATE FUNCTION pulsar.role_send(pulsar.role) RETURNS bytea
AS 'MODULE_PATHNAME', 'pg_pulsar_role_send' LANGUAGE C STABLE STRICT PARALLEL SAFE;
ALTER TYPE pulsar.role SET (RECEIVE = pulsar.role_recv, SEND = pulsar.role_send);
COMMENT ON FUNCTION pulsar.role_recv IS 'internal: I/O';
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

CREATE TABLE pulsar.parked_store (
	subscription uuid NOT NULL,
	partition integer NOT NULL,
	batch_index integer NOT NULL,
	ledger bigint NOT NULL,
	entry bigint NOT NULL,
	publish_time bigint NOT NULL,
	key_hash bigint NOT NULL,
	number bigint NOT NULL,	-- orders the messages of a key
	size integer NOT NULL,
	format smallint NOT NULL,
	schema_version bytea NOT NULL,
	record bytea NOT NULL,
	PRIMARY KEY (subscription, partition, ledger, entry, publish_time, batch_index)
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off);
CREATE INDEX parked_store_key_idx ON pulsar.parked_store (subscription, key_hash, number);
ALTER TABLE pulsar.parked_store ALTER record SET STORAGE EXTERNAL;
COMMENT ON TABLE pulsar.parked_store IS 'internal: messages that wait behind a failing one of their key';
SELECT pg_catalog.pg_extension_config_dump('pulsar.parked_store', '');

CREATE TABLE pulsar.subscription_positions (
	subscription uuid NOT NULL,
	partition integer NOT NULL,
	ledger bigint NOT NULL,
	entry bigint NOT NULL,
	lost boolean NOT NULL,
	PRIMARY KEY (subscription, partition)
);
COMMENT ON TABLE pulsar.subscription_positions IS 'internal: where to resume a subscription that the broker has deleted';
SELECT pg_catalog.pg_extension_config_dump('pulsar.subscription_positions', '');

CREATE FUNCTION pulsar.alter_subscription(name text, owner text) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_alter_subscription' LANGUAGE C;
COMMENT ON FUNCTION pulsar.alter_subscription IS 'gives a subscription another owner';

COMMENT ON FUNCTION pulsar.list_dead_letters IS 'internal: all of a subscription''s dead letters at once';

CREATE FUNCTION pulsar.read_dead_letter(subscription_id uuid, letter_id text) RETURNS TABLE (
	subscription text, id text, topic text, key text, payload bytea, properties jsonb, ordering_key text,
	publish_time timestamptz, event_time timestamptz, attempts integer, failed_at timestamptz, error text,
	schema_version bigint, partition integer)
AS 'MODULE_PATHNAME', 'pg_pulsar_list_dead_letters' LANGUAGE C STRICT ROWS 1;
COMMENT ON FUNCTION pulsar.read_dead_letter IS 'internal: for pulsar.dead_letters';

CREATE OR REPLACE VIEW pulsar.dead_letters AS
SELECT l.* FROM pulsar.dead_letter_store d, pulsar.read_dead_letter(d.subscription, d.id) l
WHERE NOT d.redriven;

CREATE OR REPLACE VIEW pulsar.subscriptions WITH (security_barrier) AS
SELECT s.name,
	   v.name::text AS server,
	   s.topic,
	   s.type,
	   s.broker_name,
	   o.rolname::text AS owner,
	   r.state,
	   r.lag,
	   r.unacknowledged,
	   (SELECT count(*) FROM pulsar.dead_letter_store l WHERE l.subscription = s.id AND NOT l.redriven) AS dead_letters,
	   s.max_attempts,
	   s.retry_delay_ms * interval '1ms' AS retry_delay,
	   nullif(c.handler, '') AS handler,
	   h.rolname::text AS handler_role,
	   c.batch_size,
	   c.workers,
	   CASE WHEN c.workers IS NOT NULL THEN r.workers_running END AS workers_running,
	   r.last_error,
	   (SELECT count(*) FROM pulsar.parked_store p WHERE p.subscription = s.id) AS parked,
	   (SELECT count(*) FROM pulsar.dead_letter_store l WHERE l.subscription = s.id AND l.redriven) AS redriven
FROM pulsar.subscription_catalog s
	JOIN pulsar.servers v ON v.id = s.server
	LEFT JOIN pulsar.consumer_catalog c ON c.subscription = s.id
	LEFT JOIN pg_catalog.pg_roles o ON o.oid = s.owner::oid
	LEFT JOIN pg_catalog.pg_roles h ON h.oid = c.owner::oid,
	pulsar.subscription_status(s.id) r
ORDER BY s.name;
COMMENT ON COLUMN pulsar.subscriptions.parked IS 'messages that wait in the database behind a failing one of their key';
COMMENT ON COLUMN pulsar.subscriptions.redriven IS 'redriven dead letters that are yet to be applied, and are not parked';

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
WHERE pg_has_role('pg_monitor', 'USAGE') OR has_server_privilege(f.oid, 'USAGE');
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

-- Protect the new tables as 90_protection.sql does.
DO $$
DECLARE
	relation regclass;
	grantee oid;
BEGIN
	FOREACH relation IN ARRAY ARRAY['pulsar.server_versions', 'pulsar.pin_catalog',
									'pulsar.parked_store', 'pulsar.subscription_positions',
									'pulsar.replaced_schemas', 'pulsar.validated_topics',
									'pulsar.registry_schemas', 'pulsar.publication_catalog',
									'pulsar.publication_gaps', 'pulsar.snapshot_ranges',
									'pulsar.sink_catalog'] LOOP
		EXECUTE format('CREATE TRIGGER skip_replicated_row BEFORE INSERT OR UPDATE OR DELETE ON %1$s
						FOR EACH ROW EXECUTE FUNCTION pulsar.skip_replicated_row();
						ALTER TABLE %1$s ENABLE REPLICA TRIGGER skip_replicated_row', relation);
		FOR grantee IN
			SELECT DISTINCT a.grantee
			FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
			WHERE c.oid = relation AND a.grantee <> c.relowner
		LOOP
			EXECUTE format('REVOKE ALL ON %s FROM %s', relation,
						   CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END);
		END LOOP;
	END LOOP;
END
$$;

CREATE FUNCTION pulsar.server_status(
	server oid, OUT state text, OUT last_error text,
	OUT deliveries bigint, OUT redos bigint, OUT suppressed_redeliveries bigint,
	OUT repairs bigint, OUT unverified_deliveries bigint, OUT stalled boolean)
AS 'MODULE_PATHNAME', 'pg_pulsar_relay_status' LANGUAGE C STRICT;
COMMENT ON FUNCTION pulsar.server_status IS 'internal: what the relay reports of a server, for the views';

CREATE FUNCTION pulsar.large_backlog(server oid, OUT count bigint, OUT bytes bigint)
AS 'MODULE_PATHNAME', 'pg_pulsar_large_backlog' LANGUAGE C STRICT;
COMMENT ON FUNCTION pulsar.large_backlog IS 'internal: the running totals of a backlog that is too large to count, for pulsar.status';

COMMENT ON FUNCTION pulsar.relay_status IS 'internal: the first columns of server_status';

CREATE OR REPLACE VIEW pulsar.status WITH (security_barrier) AS
SELECT f.srvname::text AS server,
	   r.state,
	   coalesce(l.count, b.backlog_count) AS backlog_count,
	   coalesce(l.bytes, b.backlog_bytes) AS backlog_bytes,
	   b.backlog_age,
	   r.last_error,
	   r.deliveries,
	   r.redos,
	   r.suppressed_redeliveries,
	   r.repairs,
	   r.unverified_deliveries
FROM pg_catalog.pg_foreign_server f
	JOIN pg_catalog.pg_foreign_data_wrapper w ON w.oid = f.srvfdw
	LEFT JOIN pulsar.servers s ON s.name = f.srvname,
	pulsar.server_status(f.oid) r,
	pulsar.large_backlog(f.oid) l,
	LATERAL (SELECT count(*) AS backlog_count,
					coalesce(sum(j.bytes), 0)::bigint AS backlog_bytes,
					clock_timestamp() - min(j.committed_at) AS backlog_age
			 FROM (SELECT j.bytes, j.committed_at
				   FROM pulsar.journal j
				   WHERE j.server = s.id
				   ORDER BY j.order_number
				   LIMIT CASE WHEN l.count IS NOT NULL THEN 100 END) j) b
WHERE w.fdwname = 'pulsar' AND r.state IS NOT NULL;
COMMENT ON COLUMN pulsar.status.repairs IS 'attempts to complete a commit that skipped a moving topic, since then';
COMMENT ON COLUMN pulsar.status.unverified_deliveries IS 'interrupted commits that count as delivered although they could not be read back, since then';

CREATE OR REPLACE VIEW pulsar.backlog WITH (security_barrier) AS
WITH s AS MATERIALIZED (
	SELECT s.id, s.name, f.srvowner,
		   CASE WHEN r.state IN ('connecting', 'waiting') OR r.state = 'running' AND r.stalled THEN r.last_error
				WHEN r.state <> 'running' THEN 'the server is ' || r.state END AS error
	FROM pulsar.servers s
		JOIN pg_catalog.pg_foreign_server f ON f.srvname = s.name,
		pulsar.server_status(f.oid) r),
first_rows AS MATERIALIZED (
	SELECT s.id, j.order_number
	FROM s, LATERAL (SELECT j.order_number FROM pulsar.journal j
					 WHERE j.server = s.id ORDER BY j.order_number LIMIT 100) j
	ORDER BY s.name, j.order_number LIMIT 100),
b AS NOT MATERIALIZED (
	SELECT j.server AS server_id,
		   j.order_number,
		   j.id,
		   s.name::text AS server,
		   CASE WHEN d.id IS NOT NULL THEN 'in_doubt'
				WHEN h.errcode <> 0 THEN 'blocked'
				ELSE 'pending' END AS state,
		   -- A row lists a topic once for each schema that its messages have.
		   CASE WHEN j.format = 1 OR cardinality(j.topics) = 1 THEN j.topics
				ELSE ARRAY(SELECT t.name FROM unnest(j.topics) WITH ORDINALITY t (name, place)
						   GROUP BY t.name ORDER BY min(t.place)) END AS topics,
		   j.messages,
		   j.bytes,
		   j.committed_at,
		   CASE WHEN d.moved THEN 'its delivery could not be read back; see the server log'
				WHEN d.id IS NOT NULL THEN 'the witness topic no longer shows whether this was delivered'
				WHEN h.culprit IS NOT NULL THEN h.error || coalesce(' (' || nullif(rtrim(h.detail, '.'), '') || ')', '')
				WHEN s.id IS NULL THEN 'it was restored without its server'
				ELSE s.error END AS error,
		   CASE WHEN d.id IS NULL AND h.errcode <> 0 THEN nullif(h.culprit, j.id) END AS blocked_by
	FROM pulsar.journal j
		LEFT JOIN s ON s.id = j.server
		LEFT JOIN pg_catalog.pg_roles o ON o.oid = j.owner::oid
		LEFT JOIN pulsar.doubts d ON (d.id, d.server) = (j.id, j.server)
		LEFT JOIN LATERAL (SELECT h.culprit, h.errcode, h.error, h.detail
						   FROM pulsar.holds h
						   WHERE h.server = j.server AND h.topic = ANY (j.topics) AND h.since <= j.order_number
						   ORDER BY h.errcode = 0, h.since LIMIT 1) h ON true
	WHERE pg_has_role('pg_monitor', 'USAGE') OR pg_has_role(s.srvowner, 'USAGE') OR pg_has_role(o.oid, 'USAGE'))
-- The first rows are found through the index, so that a LIMIT need not wait for a sort of all.
(SELECT id, server, state, topics, messages, bytes, committed_at, error, blocked_by
 FROM b WHERE (server_id, order_number) IN (TABLE first_rows) ORDER BY server, order_number)
UNION ALL
(SELECT id, server, state, topics, messages, bytes, committed_at, error, blocked_by
 FROM b WHERE (server_id, order_number) NOT IN (TABLE first_rows) ORDER BY server, order_number);
COMMENT ON COLUMN pulsar.backlog.error IS 'why it is blocked, in doubt or slow, or else why its server is not delivering';

CREATE FUNCTION pulsar.txn_query(correlation_id text, datasource text, query text) RETURNS SETOF jsonb
AS 'MODULE_PATHNAME', 'pg_pulsar_txn_query' LANGUAGE C;
COMMENT ON FUNCTION pulsar.txn_query(text, text, text) IS 'runs a statement under a correlation id, and returns its rows';

CREATE FUNCTION pulsar.txn_query(correlation_id text, datasource text, query text, VARIADIC parameters "any") RETURNS SETOF jsonb
AS 'MODULE_PATHNAME', 'pg_pulsar_txn_query' LANGUAGE C;
COMMENT ON FUNCTION pulsar.txn_query(text, text, text, "any") IS 'runs a statement with parameters under a correlation id, and returns its rows';

REVOKE EXECUTE ON FUNCTION pulsar.txn_query(text, text, text), pulsar.txn_query(text, text, text, "any") FROM PUBLIC;
