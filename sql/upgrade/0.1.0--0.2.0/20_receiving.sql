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

