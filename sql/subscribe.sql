-- subscribe(): its arguments, and what may be subscribed to side by side.
\pset format unaligned
\pset tuples_only on

SELECT pulsar.subscribe('s', wait => false);
SELECT pulsar.subscribe('s', 't', 't-*', wait => false);
SELECT pulsar.subscribe(NULL, 't', wait => false);
SELECT pulsar.subscribe('s', 't', compacted => NULL, wait => false);
SELECT pulsar.subscribe('s', 't', compacted => true, type => 'shared', wait => false);
SELECT pulsar.subscribe('s', 't', notify => '', wait => false);
SELECT pulsar.subscribe('s', 't', notify => repeat('c', 64), wait => false);
SELECT pulsar.subscribe('s', pattern => '', wait => false);
SELECT pulsar.subscribe('s', pattern => 'a-*,', wait => false);
SELECT pulsar.subscribe('s', pattern => 'public/*/a', wait => false);
SELECT pulsar.subscribe('s', pattern => '*/default/a', wait => false);
SELECT pulsar.subscribe('s', pattern => 'non-persistent://public/default/*', wait => false);
SELECT pulsar.subscribe('s', pattern => repeat('a*,', 20), wait => false);

BEGIN;
SELECT pulsar.subscribe('literal', 'a-*', wait => false);
SELECT pulsar.subscribe('a', pattern => ' a-* , acme/eu/b?', broker_name => 'app', wait => false);
SELECT pulsar.subscribe('c', pattern => 'c-*', compacted => true, broker_name => 'app', wait => false);
SELECT pulsar.subscribe('d', 'd-partition-1', broker_name => 'app', notify => 'd', wait => false);
SELECT name, topic, type FROM pulsar.subscription_catalog WHERE broker_name IN ('app', 'literal') ORDER BY 1;
\set ON_ERROR_ROLLBACK on

-- What is subscribed to stays.
SELECT pulsar.subscribe('literal', pattern => 'a-*', wait => false);
SELECT pulsar.subscribe('c', pattern => 'c-*', broker_name => 'app', wait => false);
SELECT pulsar.subscribe('d', 'd-partition-1', compacted => true, broker_name => 'app', wait => false);

-- No partition may have two inboxes.
SELECT pulsar.create_subscription('x', 'a-1', broker_name => 'app', wait => false);
SELECT pulsar.subscribe('x', pattern => 'a*', broker_name => 'app', wait => false);
SELECT pulsar.subscribe('x', pattern => 'x, acme/eu/b1', broker_name => 'app', wait => false);
SELECT pulsar.subscribe('x', pattern => 'd*', broker_name => 'app', wait => false);

ALTER SERVER pulsar OPTIONS (topics 'orders-*, acme/eu/audit');
SELECT pulsar.subscribe('x', pattern => 'payments-*', wait => false);
SELECT pulsar.subscribe('x', pattern => '*, acme/eu/a*', wait => false);
ROLLBACK;
