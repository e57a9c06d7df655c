\pset format unaligned
\pset tuples_only on

SELECT attempt(format('SELECT pulsar.set_schema(''t'', %L, %L)', type, definition))
FROM (VALUES ('xml', NULL), ('string', '{}'), (NULL, '{}'), ('json', NULL), ('avro', ''), ('avro', '{"type": '),
			 ('protobuf_native', 'message M {}'), ('json', repeat(' ', 2000000))) cases(type, definition);
SELECT pulsar.set_schema(NULL, 'string');

-- A schema belongs to a server and a whole topic, however that is named.
SELECT pulsar.set_schema('words', 'STRING'), pulsar.set_schema('words', 'json', '"string"', 'second');
SELECT pulsar.set_schema('public/default/numbers-partition-3', 'avro', '"int"');
SELECT * FROM pulsar.schemas ORDER BY 1, 2;

-- A binary schema takes bytea and tombstones, from the moment that it is set.
BEGIN;
SELECT call || ': ' || attempt('SELECT pulsar.txn_send' || call)
FROM unnest(ARRAY[$$('numbers', '1')$$, $$('numbers-partition-0', '1'::jsonb)$$, $$('numbers', '\x02'::bytea)$$,
				  $$('numbers', NULL)$$, $$('numbers', '1', server => 'second')$$, $$('words', '1')$$]) call;
SAVEPOINT before;
SELECT pulsar.set_schema('words', 'protobuf_native', '{}');
SELECT attempt($$SELECT send('1', 'words')$$);
ROLLBACK TO before;
SELECT attempt($$SELECT send('1', 'words')$$);

-- An Avro schema stays until what was written for it has left.
SELECT attempt($$SELECT pulsar.set_schema('numbers', 'avro', '"long"')$$);
COMMIT;
SET pulsar.operation_timeout = '10ms';
SELECT attempt($$SELECT pulsar.set_schema('numbers', 'avro', '"long"')$$);
SELECT attempt($$SELECT pulsar.set_schema('numbers', 'avro', '"int"')$$);
RESET pulsar.operation_timeout;
SELECT count(*) FROM drain();
SELECT pulsar.set_schema('numbers', NULL), pulsar.set_schema('words', NULL);

-- Schemas outlast a reset, and go with their server.
BEGIN;
SELECT pulsar.reset('second');
SELECT * FROM pulsar.schemas;
DROP SERVER second;
SELECT count(*) FROM pulsar.topic_schemas;
ROLLBACK;
SELECT pulsar.set_schema('words', NULL, server => 'second');
