\pset format unaligned
\pset tuples_only on

SELECT pulsar.create_subscription('billing', 'orders', wait => false);

SELECT attempt('SELECT pulsar.create_subscription(' || arguments || ')') FROM unnest(ARRAY[
	$$'billing', 'orders', type => 'Shared', retry_delay => '5s', wait => false$$,
	$$'billing', 'other', wait => false$$,
	$$'twin', 'orders', broker_name => 'billing', wait => false$$,
	$$'twin', 'orders-partition-0', broker_name => 'billing', wait => false$$,
	$$'waiting', 'orders'$$,
	$$NULL, 'orders'$$,
	$$'', 'orders'$$,
	$$repeat('n', 256), 'orders'$$,
	$$'s', NULL$$,
	$$'s', 'a/b'$$,
	$$'s', 'orders', type => 'broadcast'$$,
	$$'s', 'orders', start => 'middle'$$,
	$$'s', 'orders', max_attempts => 0$$,
	$$'s', 'orders', retry_delay => '-1s'$$,
	$$'s', 'orders', server => 'missing'$$]) arguments;
SELECT name, topic, broker_name, type, retry_delay_ms FROM pulsar.subscription_catalog WHERE name IS NOT NULL;

SELECT attempt('SELECT pulsar.' || call) FROM unnest(ARRAY[
	$$txn_receive('missing')$$,
	$$txn_receive(NULL)$$,
	$$txn_receive('billing', 0)$$,
	$$txn_receive('billing', wait => '-1s')$$,
	$$txn_receive('billing')$$,
	$$txn_ack(NULL::text)$$,
	$$txn_ack(ARRAY[NULL]::text[])$$,
	$$txn_ack('nonsense')$$,
	$$txn_ack(message_id('billing', 1) || '0:')$$,
	$$txn_ack('1:00000000000000000000000000000000:-1:1:1:0:1')$$,
	$$txn_ack(replace(message_id('billing', 1), ':7:', ':9223372036854775808:'))$$,
	$$txn_nack('nonsense')$$,
	$$seek('missing', now())$$,
	$$seek('billing', 'infinity')$$,
	$$drop_subscription('missing')$$]) call;
SELECT pulsar.drop_subscription('missing', if_exists => true);

-- One transaction at most commits an acknowledgement.
CREATE FUNCTION pg_temp.ack(VARIADIC entries integer[]) RETURNS text
RETURN left(attempt(format('SELECT pulsar.txn_ack(%L::text[])',
						   (SELECT array_agg(message_id('billing', e)) FROM unnest(entries) e))), 5);
BEGIN;
SELECT pg_temp.ack(1, 1), pg_temp.ack(1);
COMMIT;
SELECT messages, bytes FROM pulsar.backlog;
SELECT pg_temp.ack(1);

-- A conflict undoes the whole call; so do ROLLBACK and txn_abort.
SELECT pg_temp.ack(0, 1, 2);
BEGIN;
SELECT pg_temp.ack(2);
ROLLBACK;
BEGIN;
SELECT pg_temp.ack(2), pulsar.txn_abort() IS NOT NULL;
COMMIT;
SELECT pg_temp.ack(0, 2);

-- ROLLBACK TO undoes txn_abort, claims included.
BEGIN;
SELECT pg_temp.ack(3);
SAVEPOINT a;
SELECT pulsar.txn_abort() IS NOT NULL;
ROLLBACK TO a;
COMMIT;
SELECT pg_temp.ack(3);

-- The claims outlive a drop that leaves the subscription on the broker.
SELECT message_id('billing', 4) AS id \gset
SELECT pulsar.drop_subscription('billing');
SELECT left(attempt(format('SELECT pulsar.txn_ack(%L)', :'id')), 5);
SELECT pulsar.create_subscription('billing', 'orders', wait => false);
SELECT pg_temp.ack(1);

-- They outlive neither a seek nor an unsubscribe.
SELECT pulsar.seek('billing', '-infinity');
SELECT pg_temp.ack(1);
SELECT pulsar.drop_subscription('billing', unsubscribe => true);
SELECT pulsar.create_subscription('billing', 'orders', wait => false);
SELECT pg_temp.ack(1);

SELECT pulsar.drop_subscription('billing');
SELECT count(*) FROM drain();

