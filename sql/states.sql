\pset format unaligned
\pset tuples_only on

SELECT pulsar.create_subscription('states', 't', wait => false);

-- Every call in every state: its SQLSTATE, the state after it, and the state
-- after it is rolled back to a savepoint.  The server is paused, so the first
-- txn_begin, which needs the broker, fails.
CREATE FUNCTION pg_temp.walk(setup text, call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	result text;
BEGIN
	EXECUTE setup;
	BEGIN
		result := left(attempt('SELECT ' || call), 5);
		result := result || ' ' || pulsar.txn_status();
		RAISE 'undo';
	EXCEPTION WHEN raise_exception THEN
		result := result || ' ' || pulsar.txn_status();
	END;
	RAISE '%', result;
EXCEPTION WHEN raise_exception THEN
	RETURN SQLERRM;
END
$$;

CREATE TEMP VIEW pairs AS
SELECT format('%-8s %-19s', state, substring(call FROM 'txn_\w+')) AS name, setup, call
FROM (VALUES (1, 'none', $$SELECT$$),
			 (2, 'open', $$SELECT send('m')$$),
			 (3, 'sealed', $$SELECT send('m'), pulsar.txn_commit(wait => false)$$),
			 (4, 'aborted', $$SELECT send('m'), pulsar.txn_abort()$$),
			 (5, 'expired', $$SELECT send('m'), pulsar.txn_begin(lifetime => '1ms'), pg_sleep(0.002)$$)) states(i, state, setup),
	 unnest(ARRAY[$$pulsar.txn_begin()$$, $$pulsar.txn_send('t', 'm')$$, $$pulsar.txn_ack(message_id('states', 1))$$,
				  $$pulsar.txn_receive('states')$$, $$pulsar.txn_nack(message_id('states', 1))$$,
				  $$pulsar.txn_prepare_commit()$$, $$pulsar.txn_commit(wait => false)$$, $$pulsar.txn_abort()$$,
				  $$pulsar.txn_messages()$$]) WITH ORDINALITY calls(call, j)
ORDER BY i, j;

SELECT name || pg_temp.walk(setup, call) FROM pairs;

-- The same without savepoints: the call's SQLSTATE or the state after it, and
-- then how many messages the COMMIT has left.
\set VERBOSITY sqlstate
\set ECHO none
SELECT format('SELECT %L', rtrim(name)), 'BEGIN',
	   format('DO %L', format('BEGIN EXECUTE %L; PERFORM %s; END', setup, call)),
	   'SELECT pulsar.txn_status()', 'COMMIT',
	   $$SELECT count(*) FROM pulsar.backlog, pulsar.discard(id)$$,
	   $$DO 'BEGIN DELETE FROM pulsar.inbox; END'$$
FROM pairs \gexec
\set ECHO all
\set VERBOSITY default

-- txn_abort drops the operations, and the rows commit without them.
CREATE TABLE orders (n integer);
BEGIN;
INSERT INTO orders VALUES (1);
SELECT pulsar.txn_send('t', 'dropped') AS id \gset
SELECT pulsar.txn_abort() = :'id', pulsar.txn_status(:'id');
COMMIT;
SELECT count(*), pulsar.txn_status(:'id'), attempt(format('SELECT pulsar.txn_wait(%L)', :'id')) FROM orders;

-- Rows never commit without their expired messages.
\set VERBOSITY sqlstate
BEGIN;
INSERT INTO orders VALUES (2);
SELECT send('late'), pulsar.txn_begin(lifetime => '1ms') IS NOT NULL, pg_sleep(0.002);
COMMIT;
SELECT count(*) FROM orders;

-- A commit that cannot be confirmed still succeeds.
BEGIN;
SELECT send('waiting'), pulsar.txn_commit() AS id \gset
COMMIT;
SELECT pulsar.txn_status(:'id'), attempt(format('SELECT pulsar.txn_wait(%L)', :'id'));
SELECT * FROM drain();
SELECT pulsar.txn_status(:'id'), attempt(format('SELECT pulsar.txn_wait(%L)', :'id'));
\set VERBOSITY default

-- With nothing to deliver, committing is delivering.
SELECT pulsar.txn_ack('{}'::text[]) AS id \gset
SELECT pulsar.txn_status(:'id'), pulsar.txn_wait(:'id');

-- Only deferred triggers that fire at COMMIT may add to a sealed transaction.
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	PERFORM send('order' || NEW.n);
	RETURN NULL;
END
$$;
CREATE CONSTRAINT TRIGGER announce AFTER INSERT ON orders
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION announce();
BEGIN;
INSERT INTO orders VALUES (3);
SELECT send('first'), pulsar.txn_commit(wait => false) IS NOT NULL;
SELECT attempt('SET CONSTRAINTS ALL IMMEDIATE');
COMMIT;
DO $$
BEGIN
	INSERT INTO orders VALUES (4);
	PERFORM send('second'), pulsar.txn_commit(wait => false);
	COMMIT;
	PERFORM send('third'), pulsar.txn_commit(wait => false);
	SET CONSTRAINTS ALL IMMEDIATE;
	RAISE NOTICE '%', attempt('INSERT INTO orders VALUES (5)');
END
$$;
SELECT * FROM drain();

-- So may one that sends from a cursor's query.
CREATE OR REPLACE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
	sent record;
BEGIN
	FOR sent IN SELECT send('order' || NEW.n) LOOP
	END LOOP;
	RETURN NULL;
END
$$;
BEGIN;
INSERT INTO orders VALUES (6);
SELECT send('fourth'), pulsar.txn_commit(wait => false) IS NOT NULL;
SELECT attempt('SET CONSTRAINTS ALL IMMEDIATE');
COMMIT;
SELECT * FROM drain();

-- A failed transaction's COMMIT says nothing about the next.
BEGIN;
SELECT 1 / 0;
COMMIT;
DO $$
BEGIN
	PERFORM send('fifth'), pulsar.txn_commit(wait => false);
	SET CONSTRAINTS ALL IMMEDIATE;
	RAISE NOTICE '%', attempt('INSERT INTO orders VALUES (7)');
END
$$;
SELECT * FROM drain();

SELECT pulsar.txn_begin();
SELECT attempt($$SELECT pulsar.txn_begin(timeout => '-1s')$$);
SELECT attempt($$SELECT pulsar.txn_begin(lifetime => '0')$$);
SELECT attempt($$SELECT pulsar.txn_wait(NULL)$$);
SELECT pulsar.txn_status(gen_random_uuid());

DROP TABLE orders;
SELECT pulsar.drop_subscription('states');

