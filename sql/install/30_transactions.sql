CREATE FUNCTION pulsar.txn_begin(
	correlation_id text DEFAULT NULL, lifetime interval DEFAULT NULL,
	timeout interval DEFAULT NULL, server text DEFAULT NULL) RETURNS uuid
AS 'MODULE_PATHNAME', 'pg_pulsar_txn_begin' LANGUAGE C;
COMMENT ON FUNCTION pulsar.txn_begin IS 'begins a messaging transaction once a coordinator answers, and returns its id';

DO $$
DECLARE
	payload_type text;
BEGIN
	FOREACH payload_type IN ARRAY ARRAY['text', 'bytea', 'json', 'jsonb'] LOOP
		EXECUTE format($sql$
			CREATE FUNCTION pulsar.txn_send(
				topic text, payload pg_catalog.%1$s, key text DEFAULT NULL, properties jsonb DEFAULT NULL,
				ordering_key text DEFAULT NULL, event_time timestamptz DEFAULT NULL,
				deliver_at timestamptz DEFAULT NULL, correlation_id text DEFAULT NULL,
				server text DEFAULT NULL) RETURNS uuid
			AS 'MODULE_PATHNAME', 'pg_pulsar_txn_send_%1$s' LANGUAGE C;
			COMMENT ON FUNCTION pulsar.txn_send(text, pg_catalog.%1$s, text, jsonb, text, timestamptz, timestamptz, text, text)
			IS 'sends a message if the transaction commits, and returns the transaction''s id';

			CREATE FUNCTION pulsar.txn_send(
				topic text, payload pg_catalog.%1$s, key bytea, properties jsonb DEFAULT NULL,
				ordering_key text DEFAULT NULL, event_time timestamptz DEFAULT NULL,
				deliver_at timestamptz DEFAULT NULL, correlation_id text DEFAULT NULL,
				server text DEFAULT NULL) RETURNS uuid
			AS 'MODULE_PATHNAME', 'pg_pulsar_txn_send_%1$s_by_bytea' LANGUAGE C;
			COMMENT ON FUNCTION pulsar.txn_send(text, pg_catalog.%1$s, bytea, jsonb, text, timestamptz, timestamptz, text, text)
			IS 'sends a message with a binary key if the transaction commits, and returns the transaction''s id'
		$sql$, payload_type);
	END LOOP;
END
$$;

DO $$
DECLARE
	payload_type text;
	key_type text;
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
		END LOOP;
	END LOOP;
END
$$;

CREATE FUNCTION pulsar.txn_prepare_commit(
	correlation_id text DEFAULT NULL, timeout interval DEFAULT NULL) RETURNS uuid
AS 'MODULE_PATHNAME', 'pg_pulsar_txn_prepare_commit' LANGUAGE C;
COMMENT ON FUNCTION pulsar.txn_prepare_commit IS 'waits until the broker holds the operations so far, or raises the first one''s error';

CREATE FUNCTION pulsar.txn_commit(
	correlation_id text DEFAULT NULL, wait boolean DEFAULT true, timeout interval DEFAULT NULL) RETURNS uuid
AS 'MODULE_PATHNAME', 'pg_pulsar_txn_commit' LANGUAGE C;
COMMENT ON FUNCTION pulsar.txn_commit IS 'seals the messaging transaction; with wait, COMMIT returns once the broker has confirmed';

CREATE FUNCTION pulsar.txn_abort(correlation_id text DEFAULT NULL) RETURNS uuid
AS 'MODULE_PATHNAME', 'pg_pulsar_txn_abort' LANGUAGE C;
COMMENT ON FUNCTION pulsar.txn_abort IS 'drops the sends and acknowledgements so far; the database transaction goes on';

CREATE FUNCTION pulsar.txn_wait(id uuid, timeout interval DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_txn_wait' LANGUAGE C;
COMMENT ON FUNCTION pulsar.txn_wait IS 'returns once a committed transaction is delivered';

CREATE FUNCTION pulsar.txn_status(id uuid DEFAULT NULL) RETURNS text
AS 'MODULE_PATHNAME', 'pg_pulsar_txn_status' LANGUAGE C;
COMMENT ON FUNCTION pulsar.txn_status IS 'the state of a messaging transaction, by default the current one';

CREATE TYPE pulsar.outgoing_message AS (
	server text,
	topic text,
	key text,
	payload bytea,
	properties jsonb,
	ordering_key text,
	event_time timestamptz,
	deliver_at timestamptz
);
COMMENT ON TYPE pulsar.outgoing_message IS 'a message that has not been delivered';

CREATE FUNCTION pulsar.txn_messages() RETURNS SETOF pulsar.outgoing_message
AS 'MODULE_PATHNAME', 'pg_pulsar_txn_messages' LANGUAGE C;
COMMENT ON FUNCTION pulsar.txn_messages IS 'what the current transaction would send';

