-- Undoes migration_up.sql, with no broker, and can be run again. The server stays, since it may
-- have a backlog to deliver.
BEGIN;
SELECT pulsar.drop_consumer('bounces', if_exists => true);
SELECT pulsar.drop_subscription('bounces', if_exists => true);
DROP FUNCTION IF EXISTS handle_bounce;
DROP TABLE IF EXISTS signups;
COMMIT;
