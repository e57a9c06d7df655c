\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
CREATE VIEW sent AS SELECT left(pulsar.as_text(payload), 10), properties - 'pg_pulsar.layout' FROM pulsar.txn_messages();

-- They are added as they are at each send, and override nothing.
BEGIN;
SELECT send('before');
SET LOCAL pulsar.properties = '{"trace": "a", "n": 1e2, "yes": true, "none": null, "\u017c": "ż"}';
SELECT send('plain');
SELECT count(pulsar.txn_send('t', 'own', properties => '{"trace": "mine", "n": null, "z": 1}'));
SAVEPOINT s;
SET LOCAL pulsar.properties = '{"trace": "b"}';
SELECT send('undone');
ROLLBACK TO s;
SELECT send('again');
CREATE FUNCTION untraced() RETURNS void SET pulsar.properties = '' RETURN send('untraced');
SELECT untraced();
SET LOCAL pulsar.properties = '{}';
SELECT send('empty');
TABLE sent;
ROLLBACK;
BEGIN;
SELECT send('after');
TABLE sent;
ROLLBACK;

-- Triggers and published tables have them too, and keep their own.
BEGIN;
CREATE TABLE watched (id int PRIMARY KEY);
CREATE TRIGGER publish AFTER INSERT ON watched FOR EACH ROW EXECUTE FUNCTION pulsar.publish_change('t');
SELECT pulsar.publish_table('watched', format => 'row', snapshot => false);
SET LOCAL pulsar.properties = '{"trace": "a"}';
INSERT INTO watched VALUES (1);
TABLE sent;
ROLLBACK;

-- A value is checked when it is set.
SET pulsar.properties = '{"kept": 1}';
SET pulsar.properties = '{"trace": }';
SET pulsar.properties = '{"ACTION": "DELETE"}';
SET pulsar.properties = '{"pg_pulsar.truncated_at": 1}';
SELECT left(attempt(format('SET pulsar.properties = %L', value)), 110) FROM unnest(ARRAY[
	'trace', ' ', 'null', '["a"]', '{"a": {}}', '{"a": "\u0000"}', '{"a": 1e9999999}', '{} {}', repeat('[', 100000),
	jsonb_build_object('a', repeat('x', 1 << 20))::text,
	(SELECT '{' || string_agg(format('"%s": 1e100000', n), ',') || '}' FROM generate_series(1, 10000) n)]) value;
SELECT attempt($$ALTER ROLE CURRENT_USER SET pulsar.properties = '[]'$$);
SHOW pulsar.properties;

-- They count towards a message's limits.
BEGIN;
SELECT length(set_config('pulsar.properties', jsonb_build_object('a', repeat('x', 600000))::text, true));
SELECT attempt($$SELECT pulsar.txn_send('t', 'm', key => repeat('k', 600000))$$);
SELECT attempt($$SELECT pulsar.txn_send('t', 'm', properties => jsonb_build_object('a', repeat('k', 600000)))$$);
SET LOCAL pulsar.max_message_size = '100kB';
SELECT attempt($$SELECT send('m')$$);
ROLLBACK;

RESET pulsar.properties;
DROP VIEW sent;
