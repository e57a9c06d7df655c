-- A topic as a table: insert into it, query it, and have its namespace imported.

CREATE TYPE sale AS (id bigint, total numeric(12, 2));
SELECT pulsar.set_schema('sales', 'avro', pulsar.avro_schema('sale'));

-- Without a subscription or a retention policy, the broker would not keep the messages.
SELECT pulsar.create_subscription('accounting', 'sales');

CREATE FOREIGN TABLE sales (
	id bigint,
	total numeric,
	customer text OPTIONS (meta 'key'),
	at timestamptz OPTIONS (meta 'publish_time')
) SERVER pulsar;

BEGIN;
INSERT INTO sales (id, total, customer) VALUES (1, 9.50, 'ada'), (2, 20, 'bob'), (3, 0.50, 'ada');
SELECT pulsar.txn_commit();  -- so that COMMIT waits for the delivery
COMMIT;

CREATE VIEW last_hour AS
SELECT customer, sum(total) AS total FROM sales WHERE at > now() - interval '1 hour' GROUP BY customer;
TABLE last_hour;

-- A look at one key's messages takes nothing from the subscription.
SELECT publish_time, pulsar.decode(m) FROM pulsar.read_topic('sales', key => 'ada') m;

SELECT split_part(topic, '/', 3) || '/' || split_part(topic, '/', 4) AS namespace
FROM pulsar.read_topic('sales') LIMIT 1 \gset
CREATE SCHEMA topics;
IMPORT FOREIGN SCHEMA :"namespace" FROM SERVER pulsar INTO topics;
SELECT id, total, pulsar_key FROM topics.sales;
