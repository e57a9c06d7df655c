\pset format unaligned
\pset tuples_only on

-- The servers are paused, so a snapshot that is due stays so.
CREATE VIEW events AS
SELECT coalesce(key, 'NULL'), pulsar.as_jsonb(payload) - 'ts_ms' - 'source' AS event FROM pulsar.txn_messages();

CREATE FUNCTION effect_of(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	effect text;
BEGIN
	EXECUTE statement;
	SELECT format('%s, %s', state, coalesce((SELECT string_agg(event ->> 'op', ' ') FROM events), 'no events'))
	INTO effect FROM pulsar.publications;
	RAISE SQLSTATE 'UNDO0';
EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
	RETURN effect;
END
$$;

CREATE TYPE temper AS ENUM ('sad');
CREATE TYPE unrelated AS ENUM ('a');
CREATE TYPE wrapped AS (m temper[]);
CREATE TABLE items (id integer PRIMARY KEY, n numeric, w wrapped, m temper) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
CREATE TABLE high PARTITION OF items FOR VALUES FROM (10) TO (20);
INSERT INTO items VALUES (1, 1.50), (2, 'NaN'), (11, NULL);
SELECT pulsar.publish_table('items', snapshot => false);
TABLE pulsar.publications;

-- A row that moves to another partition has changed its key.
BEGIN;
UPDATE items SET id = 12 WHERE id = 1;
UPDATE items SET w = ROW('{sad}') WHERE id = 2;
TABLE events;
ROLLBACK;

SELECT statement || E'\n    ' || effect_of(statement) FROM unnest(ARRAY[
	'ALTER TABLE items ADD a text',
	'ALTER TABLE items ADD a text DEFAULT ''x''',
	'ALTER TABLE items DROP n',
	'ALTER TABLE items RENAME n TO amount',
	'ALTER TABLE items RENAME n TO amount; DELETE FROM pulsar.snapshot_ranges; ALTER TABLE items ADD n text',
	'ALTER TABLE items ALTER n TYPE numeric(5, 1)',
	'ALTER TABLE items ALTER n TYPE text',
	'ALTER TYPE temper RENAME TO feeling; ALTER TABLE items ALTER m TYPE text',
	'ALTER TYPE temper RENAME VALUE ''sad'' TO ''blue''',
	'ALTER TYPE wrapped ADD ATTRIBUTE more text',
	'ALTER TYPE unrelated RENAME VALUE ''a'' TO ''b''',
	'TRUNCATE items',
	'TRUNCATE low',
	'DROP TABLE low',
	'ALTER TABLE items DETACH PARTITION high; INSERT INTO high VALUES (13)',
	'CREATE TABLE rest PARTITION OF items DEFAULT; INSERT INTO rest VALUES (20); TRUNCATE rest',
	'ALTER TABLE low DISABLE TRIGGER pg_pulsar_publish',
	'SET LOCAL session_replication_role = replica; INSERT INTO items VALUES (3)']) statement;

-- The other formats.
BEGIN;
SELECT pulsar.publish_table('items', format => 'row', columns => '{id,n}', snapshot => false);
TRUNCATE items;
SELECT key, properties ->> 'ACTION', pulsar.as_text(payload) FROM pulsar.txn_messages();
ROLLBACK;
BEGIN;
SELECT pulsar.publish_table('items', format => 'debezium', columns => '{id,n}', snapshot => false);
INSERT INTO items VALUES (3, 12.34);
SELECT key, pulsar.as_jsonb(payload) -> 'after' FROM pulsar.txn_messages();
ROLLBACK;

DROP TABLE items;
SELECT count(*) FROM pulsar.publication_catalog;
DROP FUNCTION effect_of;
DROP VIEW events;
DROP TYPE wrapped, temper, unrelated;
