-- Options are checked when they are given.
CREATE FOREIGN TABLE bad () SERVER pulsar OPTIONS (service_url 'pulsar://host');
CREATE FOREIGN TABLE bad () SERVER pulsar OPTIONS (topic 'a/b');
CREATE FOREIGN TABLE bad () SERVER pulsar OPTIONS (compacted 'perhaps');
CREATE FOREIGN TABLE bad () SERVER pulsar OPTIONS (hashing 'boost');
CREATE FOREIGN TABLE bad () SERVER pulsar OPTIONS (on_error 'ignore');
CREATE FOREIGN TABLE bad () SERVER pulsar OPTIONS (schema_type 'xml');
CREATE FOREIGN TABLE bad (a text OPTIONS (topic 't')) SERVER pulsar;
CREATE FOREIGN TABLE bad (a text OPTIONS (meta 'offset')) SERVER pulsar;
CREATE FOREIGN TABLE bad (a text OPTIONS (meta 'key', field 'a')) SERVER pulsar;
IMPORT FOREIGN SCHEMA public FROM SERVER pulsar INTO public;
IMPORT FOREIGN SCHEMA "public/default" FROM SERVER pulsar INTO public OPTIONS (topic 't');

SELECT call, attempt('SELECT * FROM pulsar.read_topic' || call)
FROM unnest(ARRAY[$$('t')$$, $$(NULL)$$, $$('a/b')$$, $$('pg_pulsar_witness_1')$$, $$('t', server => 'none')$$,
				  $$('t', max_messages => -1)$$, $$('t', hashing => 'boost')$$]) call \g (format=unaligned tuples_only)

-- What is pushed down, and what is not.
CREATE FOREIGN TABLE events (
	n integer,
	key text OPTIONS (meta 'key'),
	number integer OPTIONS (meta 'key'),
	at timestamptz OPTIONS (meta 'publish_time'),
	rounded timestamptz(0) OPTIONS (meta 'publish_time'),
	part integer OPTIONS (meta 'partition')
) SERVER pulsar OPTIONS (hashing 'murmur3');
EXPLAIN (COSTS OFF) SELECT n FROM events WHERE at > now() AND now() >= at AND key = 'k' AND part IN (1, 2);

CREATE FUNCTION pg_temp.pushed(condition text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
	plan jsonb;
BEGIN
	EXECUTE 'EXPLAIN (FORMAT JSON) SELECT (SELECT n FROM events WHERE ' || condition || ') FROM pg_class' INTO plan;
	RETURN jsonb_path_query_first(plan, '$.**."Pushed Down"');
END
$$;
SELECT condition, pg_temp.pushed(condition)
FROM unnest(ARRAY[$$at >= current_date$$, $$part = relnatts$$, $$key = 'a' AND key IN ('b', 'c')$$,
				  $$at > clock_timestamp()$$, $$at > rounded$$, $$rounded > now()$$, $$number = 7$$, $$key > 'a'$$,
				  $$key <> ALL ('{a, b}')$$, $$part = 1 OR n = 1$$, $$n = 1$$]) condition \g (format=unaligned tuples_only)

-- A row's payload is its fields, or else its value, or else its payload.
CREATE FOREIGN TABLE everything (
	n integer, note text OPTIONS (field 'A "note"'),
	value jsonb OPTIONS (meta 'value'), payload bytea OPTIONS (meta 'payload'), key uuid OPTIONS (meta 'key')
) SERVER pulsar OPTIONS (topic 't');
CREATE FOREIGN TABLE plain (body text OPTIONS (meta 'payload'), key text OPTIONS (meta 'key')) SERVER second;
CREATE TABLE routed (n integer) PARTITION BY LIST (n);
CREATE FOREIGN TABLE routed_1 PARTITION OF routed FOR VALUES IN (1) SERVER pulsar;
BEGIN;
INSERT INTO everything VALUES (1, 'a', '2', '3', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'), (NULL, NULL, '[2]', '3', NULL),
							  (NULL, NULL, NULL, '3', NULL), (NULL, NULL, NULL, NULL, NULL);
INSERT INTO plain VALUES ('text', NULL), (NULL, 'tombstone');
INSERT INTO routed VALUES (1);
COPY routed FROM STDIN;
1
\.
SELECT topic, key, pulsar.as_text(payload) FROM pulsar.txn_messages() \g (format=unaligned tuples_only null=NULL)
ROLLBACK;

UPDATE events SET n = 1;
DELETE FROM events;
BEGIN READ ONLY;
INSERT INTO events VALUES (1);
ROLLBACK;

DROP FOREIGN TABLE events, everything, plain;
DROP TABLE routed;
