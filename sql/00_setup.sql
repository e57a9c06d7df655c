-- These tests need no broker: their servers are paused, and never contacted.
BEGIN;
CREATE SERVER pulsar FOREIGN DATA WRAPPER pulsar OPTIONS (service_url 'pulsar://broker.invalid');
CREATE SERVER second FOREIGN DATA WRAPPER pulsar OPTIONS (service_url 'pulsar://broker.invalid', namespace 'shop/eu');
SELECT pulsar.pause(), pulsar.pause('second');
COMMIT;

-- The SQLSTATE of a statement, and its message without the ids that vary.
CREATE FUNCTION attempt(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE statement;
	RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
	RETURN SQLSTATE || ' ' || regexp_replace(SQLERRM, '[0-9a-f-]{32,36}', 'ID', 'g');
END
$$;

CREATE FUNCTION send(payload text, topic text DEFAULT 't') RETURNS void
RETURN (SELECT NULL::void FROM pulsar.txn_send(topic, payload));

CREATE FUNCTION unsent() RETURNS text
RETURN (SELECT string_agg(pulsar.as_text(payload), ' ') FROM pulsar.txn_messages());

-- What has committed since the last call, a row for each transaction and server.
CREATE FUNCTION drain() RETURNS TABLE (server text, topics text[], payloads text) LANGUAGE plpgsql AS $$
DECLARE
	entry pulsar.backlog;
BEGIN
	FOR entry IN SELECT * FROM pulsar.backlog LOOP
		RETURN QUERY
		SELECT entry.server, entry.topics, string_agg(left(pulsar.as_text(m.payload), 10), ' ')
		FROM pulsar.backlog_messages(entry.id) m WHERE m.server = entry.server;
	END LOOP;
	PERFORM pulsar.discard(id) FROM (SELECT DISTINCT id FROM pulsar.backlog) ids;
END
$$;

-- The id that a message at this place would have.
CREATE FUNCTION message_id(subscription text, entry integer) RETURNS text SECURITY DEFINER
RETURN (SELECT format('1:%s:-1:7:%s:0:1700000000000', replace(id::text, '-', ''), entry)
		FROM pulsar.subscription_catalog WHERE name = subscription);

SELECT * FROM pulsar.status ORDER BY server;

