\pset format unaligned
\pset tuples_only on

CREATE ROLE regress_app;
CREATE ROLE regress_other;
CREATE ROLE regress_monitor IN ROLE pg_monitor;
GRANT USAGE ON FOREIGN SERVER pulsar TO regress_app, regress_other;
CREATE SCHEMA shop AUTHORIZATION regress_app;
GRANT ALL ON SCHEMA shop TO regress_other;
CREATE VIEW consumers AS
SELECT name, owner, state, handler, handler_role, batch_size, workers, workers_running, last_error
FROM pulsar.subscriptions;
GRANT SELECT ON consumers TO PUBLIC;

SET ROLE regress_app;
CREATE FUNCTION shop."Apply"(pulsar.message) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION shop.wrong(text) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION pg_temp.fleeting(pulsar.message) RETURNS void LANGUAGE sql AS '';
SELECT pulsar.create_subscription('orders', 't', wait => false);
TABLE consumers;

SELECT regexp_replace(attempt('SELECT pulsar.create_consumer(' || arguments || ')'), '_\d+', '')
FROM unnest(ARRAY[
	$$'missing', 'shop."Apply"'$$,
	$$'orders', NULL$$,
	$$'orders', 'shop.wrong'$$,
	$$'orders', 'pg_temp.fleeting'$$,
	$$'orders', 1$$,
	$$'orders', 'shop."Apply"', batch_size => 0$$,
	$$'orders', 'shop."Apply"', workers => 1001$$]) arguments;
SELECT attempt($$SELECT pulsar.pause_consumer('orders')$$);
SELECT attempt($$SELECT pulsar.drop_consumer('orders')$$);
SELECT pulsar.drop_consumer('orders', if_exists => true), pulsar.drop_consumer('missing', if_exists => true);

-- Calling it again changes it, and a seek keeps it.
SELECT pulsar.create_consumer('orders', 'shop."Apply"');
TABLE consumers;
SELECT pulsar.create_consumer('orders', 'shop."Apply"', batch_size => 5, workers => 2), pulsar.seek('orders', now());
TABLE consumers;

-- It is its subscription's owner's; pg_monitor may look.
SET ROLE regress_other;
SELECT attempt(format('SELECT pulsar.%s', call))
FROM unnest(ARRAY[$$create_consumer('orders', 'shop."Apply"')$$, $$drop_consumer('orders')$$,
				  $$pause_consumer('orders')$$, $$resume_consumer('orders')$$, 'check_server()']) call;
SELECT count(*) FROM consumers;
SET ROLE regress_monitor;
SELECT count(*) FROM consumers;

-- What keeps it from running shows, and a stranger cannot supply a new handler.
RESET ROLE;
REVOKE EXECUTE ON FUNCTION shop."Apply" FROM PUBLIC, regress_app;
SELECT state, last_error FROM consumers;
DROP FUNCTION shop."Apply";
SELECT state, last_error FROM consumers;
SET ROLE regress_other;
CREATE FUNCTION shop."Apply"(pulsar.message) RETURNS void LANGUAGE sql AS '';
RESET ROLE;
SELECT state, last_error FROM consumers;
ALTER FUNCTION shop."Apply" OWNER TO regress_app;
SELECT state, last_error FROM consumers;
DROP OWNED BY regress_app;
DROP ROLE regress_app;
TABLE consumers;

-- It goes with its subscription.
SELECT pulsar.drop_subscription('orders'), pulsar.create_subscription('orders', 't', wait => false);
SELECT name, handler IS NULL FROM consumers;
SELECT pulsar.drop_subscription('orders');

SELECT * FROM pulsar.check_server();

DROP VIEW consumers;
DROP OWNED BY regress_other;
DROP ROLE regress_other, regress_monitor;
