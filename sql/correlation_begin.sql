\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
CREATE TABLE late (n int);
CREATE VIEW late_calls AS
SELECT attempt('SELECT pulsar.' || call) FROM unnest(ARRAY[
	$$txn_cud(NULL, 'INSERT INTO late VALUES (1)', 'b')$$, $$txn_query('b', NULL, 'SELECT 1')$$,
	$$txn_send('t', 'm', correlation_id => 'b')$$, $$txn_receive('s', correlation_id => 'b')$$,
	$$txn_ack('{}'::text[], 'b')$$, $$txn_prepare_commit('b')$$]) call;

-- With pulsar.implicit_begin off, none of these begins an id, whatever has become of it.
SET pulsar.implicit_begin = off;
TABLE late_calls;
SELECT pulsar.txn_query('b', NULL, 'SELECT 1');
SELECT count(*) FROM pulsar.correlations;

-- It is the caller's value that counts, and only for beginning.
BEGIN;
SET LOCAL pulsar.implicit_begin = on;
SELECT pulsar.txn_cud(NULL, 'INSERT INTO late VALUES (2)', 'b');
COMMIT;
SELECT pulsar.txn_query('b', NULL, 'INSERT INTO late VALUES (3) RETURNING n');
SELECT pulsar.txn_query('b', NULL, $$SELECT pulsar.txn_query('b', NULL, 'SELECT 1 AS same') AS j$$);
SELECT pulsar.txn_query('b', NULL, $$SELECT pulsar.txn_query('other', NULL, 'SELECT 1')$$);
SELECT pulsar.txn_cud(NULL, 'COMMIT', 'b');
TABLE late_calls;
SELECT pulsar.txn_query('b', NULL, 'SELECT 1');

-- A refused call leaves the outcome, so an ending can still be repeated.
SELECT pulsar.txn_cud(NULL, 'COMMIT', 'b');

-- An aborted id says so, until it is cleared.
RESET pulsar.implicit_begin;
SELECT pulsar.txn_cud(NULL, 'INSERT INTO late VALUES (4)', 'b'), pulsar.terminate_correlation('b');
SET pulsar.implicit_begin = off;
SELECT attempt($$SELECT pulsar.txn_query('b', NULL, 'SELECT 1')$$);
SELECT pulsar.txn_cud(NULL, 'ROLLBACK', 'b');
SELECT pulsar.txn_query('b', NULL, 'SELECT 1');

-- What has no id needs no beginning.
SELECT pulsar.txn_cud(NULL, 'INSERT INTO late VALUES (5)');
SELECT send('m');
SELECT * FROM drain();
TABLE late;

DROP VIEW late_calls;
DROP TABLE late;
