CREATE FUNCTION pulsar.skip(subscription text, id text) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_skip' LANGUAGE C;
COMMENT ON FUNCTION pulsar.skip IS 'makes a message a dead letter now';

CREATE FUNCTION pulsar.drop_dead_letters(subscription text) RETURNS bigint
AS 'MODULE_PATHNAME', 'pg_pulsar_drop_dead_letters' LANGUAGE C;
COMMENT ON FUNCTION pulsar.drop_dead_letters(text) IS 'deletes all of a subscription''s dead letters, and returns how many';

CREATE FUNCTION pulsar.drop_dead_letters(subscription text, id text) RETURNS bigint
AS 'MODULE_PATHNAME', 'pg_pulsar_drop_dead_letters' LANGUAGE C;
COMMENT ON FUNCTION pulsar.drop_dead_letters(text, text) IS 'deletes one dead letter, and returns 1 if it was there';

