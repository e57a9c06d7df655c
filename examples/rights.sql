-- Three services, none with USAGE on the server. Each can do its own job and nothing else.
CREATE ROLE shop;
CREATE ROLE billing;
CREATE ROLE support;

SELECT pulsar.create_subscription('billing', 'orders');
SELECT pulsar.grant_send('shop', 'orders');
SELECT pulsar.grant_receive('billing', 'billing'), pulsar.grant_send('billing', 'invoice*');
SELECT pulsar.grant_read('support', '*');
TABLE pulsar.grants;

CREATE SCHEMA AUTHORIZATION billing;
SET ROLE billing;
CREATE TABLE billing.invoices (id bigint PRIMARY KEY, total numeric);
CREATE PROCEDURE billing.invoice(m pulsar.message) LANGUAGE sql
BEGIN ATOMIC
	INSERT INTO billing.invoices SELECT * FROM jsonb_populate_record(NULL::billing.invoices, pulsar.decode(m));
	SELECT pulsar.txn_send('invoiced', (m).key);
END;
SELECT pulsar.create_consumer('billing', 'billing.invoice');

SET ROLE shop;
SELECT pulsar.txn_send('orders', '{"id": 1, "total": 40}', key => 1);

SET ROLE support;
SELECT key, publish_time FROM pulsar.read_topic('orders');
RESET ROLE;
