\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
CREATE TABLE names (name text UNIQUE);
CREATE FUNCTION names() RETURNS text RETURN (SELECT string_agg(name, ' ' ORDER BY name) FROM names);
CREATE FUNCTION add(name text, id text) RETURNS bigint
RETURN pulsar.txn_cud(NULL, 'INSERT INTO names VALUES (?)', name, id);
CREATE FUNCTION finish(query text, id text) RETURNS text
RETURN attempt(format('SELECT pulsar.txn_cud(NULL, %L, %L)', query, id));

-- An id outlives its callers and their transactions; rows and sends commit together.
SELECT add('A', 't1');
\c
BEGIN;
SELECT add('B', 't1');
SELECT pulsar.txn_send('t', 'A and B', correlation_id => 't1') AS txn \gset
SELECT unsent() IS NULL;
ROLLBACK;
SELECT names(), (SELECT count(*) FROM pulsar.backlog);
SELECT id, owner = current_user, state, age > '0', expires_at - began_at, pid > 0, unresolved FROM pulsar.correlations;
SELECT pulsar.txn_commit('t1', wait => false) = :'txn', pulsar.txn_status(:'txn');
SELECT names(), (SELECT count(*) FROM pulsar.correlations);

-- The same ending again succeeds, and the opposite fails.
SELECT pulsar.txn_commit('t1', wait => false) = :'txn', finish('COMMIT', 't1'), finish('ROLLBACK', 't1');
SELECT * FROM drain();

-- The id is free again.  A first statement without parameters is held like any other.
SELECT pulsar.txn_cud(NULL, 'DELETE FROM names', 't1');
SELECT pulsar.txn_send('t', 'never', correlation_id => 't1') AS txn \gset
SELECT names();
SELECT pulsar.txn_abort('t1') = :'txn', pulsar.txn_abort('t1') = :'txn', finish('COMMIT', 't1');
SELECT names(), (SELECT count(*) FROM pulsar.backlog);

-- An unknown id cannot be ended.
SELECT finish('COMMIT', 'unknown'), finish('ROLLBACK', 'unknown');
SELECT attempt($$SELECT pulsar.txn_commit('unknown')$$), attempt($$SELECT pulsar.txn_abort('unknown')$$);
SELECT attempt($$SELECT pulsar.txn_cud(NULL, 'COMMIT')$$);

-- An id with rows alone has nothing to wait for.
SELECT add('C', 'rows');
SELECT pulsar.txn_status(pulsar.txn_commit('rows'));

-- Any spelling of an ending frees the id.
TRUNCATE names;
SELECT ending, add(n::text, 't2'), finish(ending, 't2'), (SELECT count(*) FROM pulsar.correlations WHERE n > 0)
FROM unnest(ARRAY['COMMIT;', ' commit ; ', '/* ? */ CoMmIt -- done', 'COMMIT WORK', 'END',
				  'ROLLBACK;', 'rollback /* no */ ;;', 'ABORT']) WITH ORDINALITY AS endings(ending, n);
SELECT names();

-- With no id a statement commits by itself, whatever its caller does.
TRUNCATE names;
BEGIN;
SELECT pulsar.txn_cud(NULL, $$INSERT INTO names VALUES ('Walter'), ('drop table'), (?) RETURNING *$$, $$'); --$$);
SELECT pulsar.txn_cud(NULL, 'UPDATE names SET name = name WHERE false');
ROLLBACK;
SELECT names();

-- One statement only, and only of these kinds.
SELECT finish(query, 'refused') FROM unnest(ARRAY[
	'TRUNCATE names', 'SELECT 1', 'DROP TABLE names', 'SET ROLE postgres', 'DO $$BEGIN END$$', 'BEGIN',
	'COMMIT AND CHAIN', 'ROLLBACK TO s', 'PREPARE TRANSACTION ''x''', 'COPY names FROM STDIN',
	'DELETE FROM names; COMMIT', '', '-- nothing', 'DELETE FORM names', 'DELETE FROM names WHERE name = ''',
	'INSERT INTO names VALUES (?), ($1)']) query;
SELECT count(*) FROM pulsar.correlations;

-- Placeholders count only outside literals and comments.
TRUNCATE names;
SELECT pulsar.txn_cud(NULL, $q$INSERT INTO names AS "?" VALUES ('a?'), (E'b\'?'), ($$c?$1$$), (?) /* ? /* ? */ */ -- ?$q$, 'd');
SELECT pulsar.txn_cud(NULL, $$INSERT INTO names SELECT?||?WHERE 1=?AND '{"k":1}'::jsonb ?? ? AND '{"k":1}'::jsonb ??| '{k}' LIMIT?$$,
					  'e', 'f', 1, 'k', 1);
SELECT pulsar.txn_cud(NULL, 'INSERT INTO names VALUES ($2 || $1), ($1)', 'g', 'h');
SELECT pulsar.txn_cud(NULL, 'INSERT INTO names VALUES (?), (?)', VARIADIC ARRAY['i', 'j']);
SELECT names();

-- One text argument more is the id, and any other count is wrong.
SELECT attempt('SELECT pulsar.txn_cud(' || arguments || ')') FROM unnest(ARRAY[
	$$NULL, 'INSERT INTO names VALUES (?)'$$,
	$$NULL, 'INSERT INTO names VALUES (?)', 'a', 'b', 'c'$$,
	$$NULL, 'INSERT INTO names VALUES (?)', 'a', 7$$,
	$$NULL, 'INSERT INTO names VALUES ($2147483647)', 'a'$$,
	$$NULL, 'INSERT INTO names VALUES (?)', 'a', NULL$$,
	$$NULL, 'INSERT INTO names VALUES (?)', 'a', ''$$,
	$$NULL, 'INSERT INTO names VALUES (?)', 'a', repeat('i', 256)$$,
	$$NULL, NULL$$,
	$$'missing', 'DELETE FROM names'$$,
	$$'pulsar', 'DELETE FROM names'$$]) arguments;

-- Parameters keep their types and values; a literal or NULL takes the type of its place.
CREATE TYPE mood AS ENUM ('calm');
CREATE TYPE pair AS (a int, b text);
CREATE TABLE typed (i int, n int, f float8, t timestamptz, v interval, b bytea, j jsonb, a int[], m mood, p pair, large text);
SET datestyle = 'SQL, DMY';
SET intervalstyle = sql_standard;
SET extra_float_digits = -10;
SET timezone = 'Asia/Kolkata';
BEGIN;
CREATE TEMP TABLE unseen ON COMMIT DROP AS SELECT string_agg(md5(i::text), '') AS large FROM generate_series(1, 20000) i;
SELECT pulsar.txn_cud(NULL, 'INSERT INTO typed VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)',
					  '42', NULL, pi(), '2020-02-01 03:04:05.678+00'::timestamptz, '-1 day -2 hours'::interval, '\x00ff'::bytea,
					  '{"a": 1}'::jsonb, ARRAY[1, NULL], 'calm'::mood, ROW(1, 'x'), large, 'types'::varchar),
	   pulsar.txn_send('t', large, correlation_id => 'types') IS NOT NULL
FROM unseen;
COMMIT;
SELECT finish('COMMIT', 'types');
RESET datestyle;
RESET intervalstyle;
RESET extra_float_digits;
SELECT i, n IS NULL, f = pi(), t = '2020-02-01 03:04:05.678+00', v = '-26 hours', b, j, a, m, p, length(large) FROM typed;
SELECT bytes > 640000 FROM pulsar.backlog;
SELECT * FROM drain();

-- A failed call raises its own error, and undoes only itself.
TRUNCATE names;
CREATE PROCEDURE add_and_send(name text) LANGUAGE plpgsql AS $$
BEGIN
	RAISE NOTICE 'adding %', name;
	PERFORM send(name);
	INSERT INTO names VALUES (name);
END
$$;
CREATE PROCEDURE commits() LANGUAGE plpgsql AS $$BEGIN COMMIT; END$$;
SELECT pulsar.txn_cud(NULL, 'CALL add_and_send(?)', 'A', 't3');
SELECT pulsar.txn_cud(NULL, 'CALL add_and_send(?)', 'A', 't3');
SELECT finish('CALL commits()', 't3');
SELECT attempt($$SELECT pulsar.txn_send('a/b', 'm', correlation_id => 't3')$$);
SELECT add('B', 't3'), finish('COMMIT', 't3');
SELECT names(), payloads FROM drain();

-- Each call has its caller's settings.
CREATE SCHEMA elsewhere CREATE TABLE names (name int);
SELECT add('1', 't4'), pulsar.txn_cud(NULL, 'INSERT INTO names VALUES (?)', '2', 't4');
SET search_path = elsewhere;
SET pulsar.server = second;
SELECT pulsar.txn_cud(NULL, 'INSERT INTO names VALUES (?)', '3', 't4');
SELECT pulsar.txn_send('t', 'm', correlation_id => 't4') IS NOT NULL;
RESET search_path;
RESET pulsar.server;
SELECT finish('COMMIT', 't4');
SELECT names(), (TABLE elsewhere.names), server FROM drain();

-- Code in the held session may name its own id, and others, but not end its own.
TRUNCATE names;
CREATE PROCEDURE nested() LANGUAGE plpgsql AS $$
BEGIN
	PERFORM add('own', 't5'), add('other', 't6');
	PERFORM pulsar.txn_send('t', n::text, correlation_id => 't5') FROM generate_series(1, 2) n;
	RAISE NOTICE '%', finish('COMMIT', 't5');
END
$$;
SELECT pulsar.txn_cud(NULL, 'CALL nested()', 't5');
SELECT finish('ROLLBACK', 't6'), finish('COMMIT', 't5');
SELECT names(), payloads FROM drain();

-- An id that fails to commit stays aborted until a rollback clears it.
TRUNCATE names;
CREATE TABLE deferred (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
SELECT add('A', 't7'), finish('INSERT INTO deferred VALUES (1), (1)', 't7'), finish('COMMIT', 't7');
SELECT id, state, pid FROM pulsar.correlations;
SELECT attempt($$SELECT add('B', 't7')$$), finish('COMMIT', 't7');
SELECT attempt($$SELECT pulsar.txn_send('t', 'm', correlation_id => 't7')$$);
SELECT finish('ROLLBACK', 't7'), finish('COMMIT', 't7'), add('C', 't7'), finish('COMMIT', 't7');
SELECT names();

-- So does one whose session is ended.
SELECT add('D', 't8'), pulsar.terminate_correlation('t8'), pulsar.terminate_correlation('t8');
SELECT attempt($$SELECT add('E', 't8')$$), finish('COMMIT', 't8'), finish('ROLLBACK', 't8');
SELECT names();

-- Waiting on a lock that the caller holds is a deadlock, and leaves the id usable.
SET deadlock_timeout = '10ms';
BEGIN;
DELETE FROM names;
SELECT finish('DELETE FROM names', 't9'), attempt($$SELECT pulsar.txn_cud(NULL, 'DELETE FROM names')$$);
SELECT add('F', 't9');
ROLLBACK;
SELECT finish('COMMIT', 't9');
SELECT names();

BEGIN READ ONLY;
SELECT attempt($$SELECT add('G', 'read only')$$);
SELECT attempt($$SELECT pulsar.txn_prepare_commit('read only')$$);
ROLLBACK;

SELECT count(*) FROM pulsar.correlations;
SET client_min_messages = warning;
DROP SCHEMA elsewhere CASCADE;
DROP TABLE names, typed, deferred CASCADE;
