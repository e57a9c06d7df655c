-- A migration that needs no broker, and can be run again. migration_down.sql undoes it.
BEGIN;
CREATE EXTENSION IF NOT EXISTS pg_pulsar;
CREATE SERVER IF NOT EXISTS pulsar FOREIGN DATA WRAPPER pulsar
OPTIONS (service_url 'pulsar://broker.invalid');

CREATE TABLE IF NOT EXISTS signups (email text PRIMARY KEY);
CREATE OR REPLACE TRIGGER publish AFTER INSERT OR UPDATE OR DELETE ON signups
FOR EACH ROW EXECUTE FUNCTION pulsar.publish_change('signups');

CREATE OR REPLACE FUNCTION handle_bounce(message pulsar.message) RETURNS void LANGUAGE sql AS $$
    DELETE FROM signups WHERE email = message.key;
$$;
SELECT pulsar.create_subscription('bounces', 'bounces', max_attempts => 5, wait => false);
SELECT pulsar.create_consumer('bounces', 'handle_bounce');
COMMIT;
