SET timezone = 'UTC';
SET datestyle = 'ISO';

-- Each payload type, and every field.
BEGIN;
SELECT count(DISTINCT id) AS ids FROM unnest(ARRAY[
	pulsar.txn_send('t', 'zażółć'),
	pulsar.txn_send('t', '\x00ff'::bytea),
	pulsar.txn_send('t', '{"b":1,  "a":2}'::json),
	pulsar.txn_send('t', '{"b":1,  "a":2}'::jsonb),
	pulsar.txn_send('t', NULL::text, key => 'tombstone'),
	pulsar.txn_send('t', '', key => ''),
	pulsar.txn_send('a/b/c', 'x', key => 'k', ordering_key => 'o',
					properties => '{"text": "a", "number": 1.50, "flag": true, "absent": null}',
					event_time => '1999-12-31 23:59:59.9999+00', deliver_at => '2100-01-01+00'),
	pulsar.txn_send('t', 'x', server => 'second')]) id;
\pset null '(null)'
SELECT server, topic, key, encode(payload, 'escape') AS payload FROM pulsar.txn_messages();
SELECT properties, ordering_key, event_time, deliver_at FROM pulsar.txn_messages() WHERE key = 'k';
SET LOCAL pulsar.server = 'second';
SELECT send('by setting', 'u');
SELECT server, topic FROM pulsar.txn_messages() WHERE payload = 'by setting';
ROLLBACK;

\pset format unaligned
\pset tuples_only on

-- A bad call raises its error at once, and leaves the earlier ones alone.
BEGIN;
SELECT send('kept');
SET LOCAL pulsar.max_message_size = '2MB';
SELECT attempt('SELECT pulsar.txn_send(' || arguments || ')') FROM unnest(ARRAY[
	$$NULL, 'm'$$,
	$$'', 'm'$$,
	$$'a/b', 'm'$$,
	$$'persistent://a/b/', 'm'$$,
	$$'non-persistent://a/b/c', 'm'$$,
	$$E'line\nbreak', 'm'$$,
	$$repeat('t', 600), 'm'$$,
	$$'t', 'm', properties => '[1]'$$,
	$$'t', 'm', properties => '"text"'$$,
	$$'t', 'm', properties => '{"nested": {}}'$$,
	$$'t', 'm', event_time => 'infinity'$$,
	$$'t', 'm', deliver_at => '1969-01-01+00'$$,
	$$'t', repeat('m', 2 * 1024 * 1024 + 1)$$,
	$$'t', repeat('m', 2 * 1024 * 1024), key => 'k'$$,
	$$'t', 'm', key => repeat('k', 1024 * 1024)$$,
	$$'t', 'm', server => 'missing'$$,
	$$'t', 'm', correlation_id => ''$$]) arguments;
SET LOCAL pulsar.max_transaction_size = '1kB';
SELECT attempt($$SELECT send(repeat('m', 1024))$$);
SELECT unsent();
COMMIT;
SELECT * FROM drain();

CREATE FOREIGN DATA WRAPPER other;
CREATE SERVER foreign_to_us FOREIGN DATA WRAPPER other;
SELECT pulsar.txn_send('t', 'm', server => 'foreign_to_us');
DROP FOREIGN DATA WRAPPER other CASCADE;

BEGIN READ ONLY;
SELECT attempt($$SELECT send('m')$$);
ROLLBACK;
BEGIN;
SELECT send('m');
SET TRANSACTION READ ONLY;
COMMIT;
SELECT count(*) FROM pulsar.backlog;

-- Sending leaves the session's lastval() alone.
CREATE TEMP SEQUENCE numbers START 42;
SELECT nextval('numbers'), send('m');
SELECT lastval();
SELECT * FROM drain();

SELECT pulsar.as_text('\xc5bc'), pulsar.as_jsonb('{"a": [1]}'), pulsar.as_text(NULL) IS NULL;
SELECT attempt($$SELECT pulsar.as_text('\xff')$$), attempt($$SELECT pulsar.as_text('\x6100')$$);
SELECT attempt($$SELECT pulsar.as_jsonb('{')$$);

