-- Rows go out as Avro, which any typed consumer can read, and come back in as rows.

CREATE TABLE payments (
	id bigint PRIMARY KEY,
	amount numeric(12, 2) NOT NULL,
	paid_at timestamptz NOT NULL DEFAULT now(),
	receipt bytea
);
SELECT pulsar.set_schema('payments', 'avro', pulsar.avro_schema('payments'));

CREATE TABLE ledger (LIKE payments);
CREATE PROCEDURE book(m pulsar.message) LANGUAGE sql
BEGIN ATOMIC
	INSERT INTO ledger SELECT * FROM jsonb_populate_record(NULL::ledger, pulsar.decode(m));
END;
SELECT pulsar.create_subscription('ledger', 'payments', max_attempts => 3);
SELECT pulsar.create_consumer('ledger', 'book');

WITH paid AS (INSERT INTO payments (id, amount, receipt) VALUES (1, 19.90, '\x00ff') RETURNING *)
SELECT pulsar.txn_send('payments', to_jsonb(paid), key => id) FROM paid;

-- The schema follows the table. Messages that are still on their way keep the old one.
BEGIN;
ALTER TABLE payments ADD note text;
SELECT pulsar.set_schema('payments', 'avro', pulsar.avro_schema('payments'));
COMMIT;

WITH paid AS (INSERT INTO payments (id, amount, note) VALUES (2, 5, 'late') RETURNING *)
SELECT pulsar.txn_send('payments', to_jsonb(paid), key => id) FROM paid;
