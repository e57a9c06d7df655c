\pset format unaligned
\pset tuples_only on

BEGIN;
SELECT send('1');
SAVEPOINT a;
SELECT send('2', 'only_in_a');
SAVEPOINT b;
SELECT send('3'), pulsar.txn_send('t', '3', server => 'second') IS NOT NULL;
RELEASE b;
SELECT unsent();
ROLLBACK TO a;
SELECT send('4');
SAVEPOINT c;
SAVEPOINT d;
SELECT send('5', 'u');
RELEASE d;
COMMIT;
SELECT * FROM drain();

-- Rolling back past the first operation leaves no messaging transaction.
BEGIN;
SAVEPOINT a;
SELECT send('1');
ROLLBACK TO a;
SELECT pulsar.txn_status(), attempt('SELECT pulsar.txn_commit()');
COMMIT;

-- Endings follow savepoints too.
BEGIN;
SELECT send('1');
SAVEPOINT a;
SELECT pulsar.txn_abort() = pulsar.txn_begin(), send('2');
SELECT unsent();
ROLLBACK TO a;
SELECT pulsar.txn_commit(wait => false) IS NOT NULL, pulsar.txn_status();
ROLLBACK TO a;
SELECT send('3'), pulsar.txn_status();
COMMIT;
SELECT * FROM drain();

CREATE PROCEDURE pg_temp.batches() LANGUAGE plpgsql AS $$
BEGIN
	FOR i IN 1..4 LOOP
		PERFORM send(i::text);
		BEGIN
			PERFORM send('undone');
			RAISE division_by_zero;
		EXCEPTION WHEN division_by_zero THEN
			PERFORM send('handled');
		END;
		IF i % 2 = 0 THEN COMMIT; ELSE ROLLBACK; END IF;
	END LOOP;
END
$$;
CALL pg_temp.batches();
SELECT * FROM drain();

-- Random nesting, with enough data and topics to spill, against a table.
CREATE TEMP TABLE expected (n serial, topic text, payload text);
CREATE FUNCTION pg_temp.nest(depth integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	topic text;
	payload text;
BEGIN
	FOR i IN 1..4 LOOP
		topic := 'persistent://public/default/t' || floor(random() * 40);
		payload := repeat(md5(random()::text), (random() ^ 4 * 20000)::integer);
		INSERT INTO expected VALUES (DEFAULT, topic, md5(payload));
		PERFORM pulsar.txn_send(topic, payload);
		CONTINUE WHEN depth = 0;
		BEGIN
			PERFORM pg_temp.nest(depth - 1);
			IF random() < 0.4 THEN RAISE 'undo'; END IF;
		EXCEPTION WHEN raise_exception THEN
		END;
	END LOOP;
END
$$;
SELECT setseed(0.25), pg_temp.nest(3);
SELECT parts > 1 AS spilled, messages = (SELECT count(*) FROM expected),
	   cardinality(topics) = (SELECT count(DISTINCT topic) FROM expected)
FROM pulsar.journal;
SELECT array_agg(m.topic || md5(m.payload) ORDER BY m.ordinality) = (SELECT array_agg(topic || payload ORDER BY n) FROM expected)
FROM pulsar.backlog b, pulsar.backlog_messages(b.id) WITH ORDINALITY m;
SELECT count(*) FROM drain();
SELECT count(*) FROM pulsar.journal_parts;

