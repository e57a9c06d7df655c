CREATE FUNCTION pulsar.publish_change() RETURNS trigger
AS 'MODULE_PATHNAME', 'pg_pulsar_publish_change' LANGUAGE C;
COMMENT ON FUNCTION pulsar.publish_change IS
'AFTER row trigger that sends each change as JSON: publish_change(topic [, ''key=a,b''] [, ''columns=a,b,c''] [, ''server=name''])';

CREATE FUNCTION pulsar.create_consumer(
	subscription text, handler regproc, batch_size integer DEFAULT 100, workers integer DEFAULT 1) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_create_consumer' LANGUAGE C;
COMMENT ON FUNCTION pulsar.create_consumer IS 'has background workers call handler(pulsar.message) once for each message, as the calling role';

CREATE FUNCTION pulsar.drop_consumer(subscription text, if_exists boolean DEFAULT false) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_drop_consumer' LANGUAGE C;
COMMENT ON FUNCTION pulsar.drop_consumer IS 'removes a subscription''s consumer, and keeps the subscription';

CREATE FUNCTION pulsar.pause_consumer(subscription text) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_pause_consumer' LANGUAGE C;
COMMENT ON FUNCTION pulsar.pause_consumer IS 'stops a consumer''s workers, also across restarts';

CREATE FUNCTION pulsar.resume_consumer(subscription text) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_resume_consumer' LANGUAGE C;
COMMENT ON FUNCTION pulsar.resume_consumer IS 'undoes pause_consumer';
