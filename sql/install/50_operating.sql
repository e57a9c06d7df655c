CREATE FUNCTION pulsar.backlog_messages(id uuid) RETURNS SETOF pulsar.outgoing_message
AS 'MODULE_PATHNAME', 'pg_pulsar_backlog_messages' LANGUAGE C;
COMMENT ON FUNCTION pulsar.backlog_messages IS 'the messages of an undelivered transaction';

CREATE FUNCTION pulsar.retry(id uuid, server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_retry' LANGUAGE C;
COMMENT ON FUNCTION pulsar.retry IS 'tries a blocked transaction again now, or delivers one that is in doubt';

CREATE FUNCTION pulsar.discard(id uuid, server text DEFAULT NULL) RETURNS SETOF pulsar.outgoing_message
AS 'MODULE_PATHNAME', 'pg_pulsar_discard' LANGUAGE C;
COMMENT ON FUNCTION pulsar.discard IS 'gives up an undelivered transaction, and returns its messages';

CREATE FUNCTION pulsar.pause(server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_pause' LANGUAGE C;
COMMENT ON FUNCTION pulsar.pause IS 'stops delivering and receiving; commits go on';

CREATE FUNCTION pulsar.resume(server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_resume' LANGUAGE C;
COMMENT ON FUNCTION pulsar.resume IS 'undoes pause';

CREATE FUNCTION pulsar.take_over(server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_take_over' LANGUAGE C;
COMMENT ON FUNCTION pulsar.take_over IS 'makes this database the one that delivers, displacing any other';

CREATE FUNCTION pulsar.reset(server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_reset' LANGUAGE C;
COMMENT ON FUNCTION pulsar.reset IS 'makes a copy a new installation, dropping its backlog';

CREATE FUNCTION pulsar.seek(subscription text, since timestamptz) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_seek' LANGUAGE C;
COMMENT ON FUNCTION pulsar.seek IS 'replays from a publish time once the transaction commits, forgetting earlier acknowledgements';


CREATE FUNCTION pulsar.check_server(server text DEFAULT NULL)
RETURNS TABLE (step text, ok boolean, detail text, hint text)
AS 'MODULE_PATHNAME', 'pg_pulsar_check_server' LANGUAGE C ROWS 7;
COMMENT ON FUNCTION pulsar.check_server IS 'tries each step on the way to the broker, and names what to change';
