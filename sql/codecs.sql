\pset format unaligned
\pset tuples_only on
SET timezone = 'Asia/Kolkata';
SET datestyle = 'German';

-- Gives the topic "typed" this schema, and stores it as the relay would have.  Returns its version.
CREATE SEQUENCE versions;
CREATE FUNCTION register(type text, definition text DEFAULT NULL) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
	data bytea := convert_to(coalesce(definition, ''), 'UTF8');
	number int := array_position('{string,json,protobuf,avro,boolean,int8,int16,int32,int64,float,double,date,time,
		timestamp,key_value,instant,local_date,local_time,local_date_time,protobuf_native}'::text[], type);
BEGIN
	PERFORM pulsar.set_schema('typed', type, definition);
	INSERT INTO pulsar.registry_schemas
	SELECT id, 'persistent://public/default/typed', nextval('versions'), 1, now(), now(), 0, true,
		   set_byte(set_byte('\x0a001a0000', 3, length(data) % 128 + 128), 4, length(data) / 128)
		   || data || set_byte('\x2000', 1, number)
	FROM pulsar.servers WHERE name = 'pulsar';
	RETURN currval('versions');
END
$$;

CREATE FUNCTION encoded(value jsonb) RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
	result bytea;
BEGIN
	PERFORM pulsar.txn_send('typed', value);
	SELECT payload INTO result FROM pulsar.txn_messages();
	RAISE SQLSTATE 'UNDO0';
EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
	RETURN result;
END
$$;

CREATE FUNCTION round_trip(definition text, value jsonb, type text DEFAULT 'avro') RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	version bigint := register(type, definition);
BEGIN
	RETURN format('%s -> %s -> %s', value, encoded(value), pulsar.decode('typed', encoded(value), version));
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
	RETURN format('%s -> %s %s', left(value::text, 60), SQLSTATE, SQLERRM);
END
$$;

CREATE FUNCTION decoded(definition text, payload bytea, type text DEFAULT 'avro') RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	version bigint := register(type, definition);
BEGIN
	RETURN pulsar.decode('typed', payload, version);
EXCEPTION WHEN data_exception THEN
	RETURN SQLSTATE || ' ' || SQLERRM;
END
$$;

CREATE FUNCTION logical(type text, name text, more text DEFAULT '') RETURNS text
RETURN format('{"type": "%s", "logicalType": "%s"%s}', type, name, more);

CREATE FUNCTION each_round_trip(definition text, elements jsonb, type text DEFAULT 'avro') RETURNS SETOF text
BEGIN ATOMIC SELECT round_trip(definition, value, type) FROM jsonb_array_elements(elements); END;

-- Numbers keep every digit, or do not fit.
SELECT each_round_trip('"long"', '[9223372036854775807, -9223372036854775808, 3.0, 9223372036854775808, 1.5, "1", null]');
SELECT each_round_trip('"int"', '[-2147483648, 2147483648]');
SELECT each_round_trip('"float"', '[0.1, 16777217, "NaN", "-Infinity", "-0", 1e39, "1"]');
SELECT each_round_trip('"double"', '[0.30000000000000004, "Infinity"]');
SELECT each_round_trip(logical('bytes', 'decimal', ', "precision": 30, "scale": 2'),
	'[0, 1.27, 1.28, -1.28, -1.29, 0.5, -9999999999999999999999999999.99, 10000000000000000000000000000, 1.005, "NaN"]');
SELECT each_round_trip(logical('fixed', 'decimal', ', "name": "d", "size": 3, "precision": 9'), '[-1, 8388607, 8388608]');
SELECT each_round_trip(logical('bytes', 'big-decimal'), '[1.50, -0.000000000000000000001, 12345678901234567890123]');
SELECT decoded(logical('bytes', 'big-decimal'), '\x06020705');
SELECT each_round_trip('{"type": "string", "java-class": "java.math.BigDecimal"}', '[1.50, "NaN", "many"]');

-- Times are ISO text in UTC, whatever the session's settings.
SELECT each_round_trip(logical('int', 'date'), '["2024-02-29", "0001-12-31 BC", "infinity", 1, 2147483646, "2023-02-29", true]');
SELECT each_round_trip(logical('int', 'time-millis'), '["23:59:59.9999", "24:00:00", -1]');
SELECT each_round_trip(logical('long', 'time-micros'), '["01:02:03.000004"]');
SELECT each_round_trip(logical('long', 'timestamp-millis'),
	'["1969-12-31T23:59:59.9996Z", "2024-01-01 05:30", "-infinity", 9223372036854775806]');
SELECT each_round_trip(logical('long', 'timestamp-micros'), '["0044-03-15T12:00:00.5+00:00 BC", "294276-01-01T00:00:00Z"]');
SELECT each_round_trip(logical('long', 'timestamp-nanos'),
	'["1677-09-21T00:12:43.145224192Z", "2262-04-11T23:47:16.854775807Z", "2262-04-11T23:47:16.854775808Z", "infinity"]');
SELECT round_trip(logical('long', 'local-timestamp-' || unit), '"2024-01-02T03:04:05.123456789"')
FROM unnest('{millis,micros,nanos}'::text[]) unit;
SELECT each_round_trip(logical('fixed', 'duration', ', "name": "d", "size": 12'), '["1 year 2 days 03:00:04.5", "P1M", "-1 day"]');

-- A logical type that is unknown or invalid counts for nothing.
SELECT round_trip(logical('long', 'date'), '7'), round_trip(logical('int', 'colour'), '7'),
	   round_trip(logical('bytes', 'decimal', ', "precision": 1, "scale": 2'), '"\\x07"');

SELECT each_round_trip(logical('string', 'uuid'), '["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "a0"]');
SELECT round_trip(logical('fixed', 'uuid', ', "name": "u", "size": 16'), '"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"');
SELECT each_round_trip('{"type": "fixed", "name": "f", "size": 2}', '["\\x00ff", "\\x00", "ab", "\\xzzzz"]');
SELECT each_round_trip('{"type": "enum", "name": "e", "symbols": ["A", "B"]}', '["B", "b"]');

-- A value goes to the branch that keeps it as it is.
SELECT each_round_trip('["null", "float", "int", "double", "long", "bytes", "string"]',
	'[null, 0.5, 16777217, 0.123456789012, 9007199254740993, 0.1234567890123456789012, "\\x01", "\\x0A", "a", true, []]');
SELECT each_round_trip('[{"type": "record", "name": "n.Cat", "fields": [{"name": "name", "type": "string"}]},
						 {"type": "record", "name": "n.Dog", "fields": [{"name": "name", "type": ["string", "int"]}]},
						 {"type": "array", "items": "n.Cat"}]',
	'[{"name": "a"}, {"name": 1}, {"n.Dog": {"name": "a"}}, {"name": true}, [{"name": "a"}, {"name": 1}]]');

-- Missing fields, and misfits within.
\set order '{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long", "aliases": ["number"]}, {"name": "note", "type": ["string", "null"]}, {"name": "tag", "type": "bytes", "default": "\\u0000\\u00ff\\\\x41"}, {"name": "since", "type": {"type": "int", "logicalType": "date"}, "default": 1}, {"name": "lines", "default": [], "type": {"type": "array", "items": {"type": "map", "values": "Order"}}}]}'
SELECT each_round_trip(:'order', '[{"number": 1}, {}, {"id": null}, {"id": 1, "number": 1}, {"id": 1, "colour": "red"},
	{"id": 1, "lines": [{}, {"a": {"id": "two"}}]}, 1]');

-- What jsonb cannot hold.
SELECT decoded('"string"', '\x06610062'), decoded('{"type": "map", "values": "int"}', '\x0402000202000400');
SELECT pulsar.decode('typed', convert_to(text, 'UTF8'))
FROM unnest(ARRAY['{"a\u0000": ["\\u0000", NaN, -Infinity, "NaN \" Infinity"]}', '1.10', 'null', NULL]) text;
SELECT pulsar.decode('typed', '\xefbbbf7b7d');

-- Blocks may have sizes, and there may be several.
SELECT decoded('{"type": "array", "items": "int"}', '\x03040204020600');

-- Damaged input.
SELECT decoded(definition, payload) FROM (VALUES
	('"long"', '\x'::bytea), ('"long"', '\xffffffffffffffffff02'), ('"int"', '\x8080808010'), ('"int"', '\x0202'),
	('"boolean"', '\x02'), ('"double"', '\x0000'), ('"string"', '\x01'), ('"string"', '\xfeffffffffffffff7f'),
	('"string"', '\x0661ff62'), ('["null", "int"]', '\x04'), ('[]', '\x00'),
	('{"type": "enum", "name": "e", "symbols": ["A"]}', '\x01'),
	('{"type": "array", "items": "int"}', '\x0202feffffff0f'), ('{"type": "array", "items": "int"}', '\x017e'),
	('{"type": "array", "items": "null"}', '\xfeffffffffffffff7f'), ('{"type": "array", "items": "null"}', '\xffffffffffffffffff01'),
	('{"type": "record", "name": "R", "fields": [{"name": "r", "type": "R"}]}', '\x'),
	(logical('bytes', 'decimal', ', "precision": 5'), '\x00'), (logical('bytes', 'big-decimal'), '\x0a0201feff7f')
) cases(definition, payload);
SELECT attempt(format('SELECT pulsar.decode(''typed'', %L)', payload))
FROM unnest(ARRAY['not json', '{"a": NaN, "b": }', '', '[1]\000', '"\377"', '1e999999', repeat('[', 1000000)]::bytea[]) payload;

-- A small payload cannot ask for a huge result, in either direction.
SELECT string_agg(format('{"name": "f%s", "default": {}, "type": {"type": "record", "name": "R%1$s", "fields": [
		{"name": "a", "type": %s}, {"name": "b", "type": %2$s}]}}',
		n, CASE n WHEN 1 THEN '"null"' ELSE format('"R%s", "default": {}', n - 1) END), ', ' ORDER BY n) AS doubling
FROM generate_series(1, 40) n \gset
SELECT round_trip(format('{"type": "record", "name": "All", "fields": [%s]}', :'doubling'), '{}');
SELECT attempt($$SELECT pulsar.decode('typed', '', currval('versions'))$$);
SELECT round_trip('{"type": "array", "items": ["int", {"type": "record", "name": "R", "fields": [{"name": "r", "type": "R", "default": {}}]}]}', '[{}]');

-- Trying the branches of nested unions does not take exponential time.
SELECT right(round_trip('{"type": "record", "name": "A", "fields": [{"name": "x", "type": ["A", "int",
		{"type": "record", "name": "B", "fields": [{"name": "x", "type": ["A", "B"]}]}]}]}',
	(repeat('{"x": ', 200) || 'true' || repeat('}', 200))::jsonb), 90);

-- The primitive types.
SELECT round_trip(NULL, value::jsonb, type) FROM (VALUES
	('boolean', 'true'), ('int8', '-128'), ('int8', '128'), ('int16', '-2'), ('int32', '7'), ('int64', '-9223372036854775808'),
	('float', '1.5'), ('double', '"NaN"'), ('date', '"2024-01-02T03:04:05.678Z"'), ('time', '"03:04:05.678"'),
	('timestamp', '"1969-01-01T00:00:00Z"'), ('instant', '"1969-12-31T23:59:59.123456789Z"'), ('local_date', '"1969-12-31"'),
	('local_time', '"23:59:59.999999999"'), ('local_date_time', '"1969-12-31T01:02:03.000000004"'), ('instant', '"infinity"')
) cases(type, value);
SELECT decoded(NULL, payload, type) FROM (VALUES
	('string', 'plain'::bytea), ('string', ''), ('int32', '\x0001'), ('int16', '\x000102'), ('time', '\xffffffffffffffff'),
	('instant', '\x7fffffffffffffff00000000')) cases(type, payload);

-- JSON is converted where its schema says what the Java client or Kafka Connect means.
SELECT format('{"type": "record", "name": "J", "fields": [{"name": "day", "type": ["null", %s]}, {"name": "at", "type": ["null", %s]},
		{"name": "local", "type": {"type": "array", "items": %s}, "default": []}, {"name": "raw", "type": ["null", "bytes"]},
		{"name": "price", "type": ["null", %s]}, {"name": "n", "type": "int"}]}',
	logical('int', 'date'), logical('long', 'timestamp-micros'), logical('long', 'local-timestamp-millis'),
	logical('bytes', 'decimal', ', "precision": 5, "scale": 2, "connect.name": "Decimal"')) AS jackson \gset
SELECT decoded(:'jackson', payload::bytea, 'json') FROM unnest(ARRAY[
	'{"day": [2024, 2, 29], "at": 1700000000.000000001, "local": [[2024, 1, 2, 3, 4], [2024, 1, 2, 3, 4, 5, 6]], "raw": "AP8=", "price": 1.50}',
	'{"day": 1, "at": 1700000000000001, "price": "AJY=", "more": {"raw": "AP8="}}',
	'{"day": [2023, 2, 29], "at": "yesterday", "local": 7, "raw": "plain text"}']) payload;

-- It is sent as it is, and checked on request.
SELECT attempt($$SELECT pulsar.set_validation('untyped')$$);
SELECT encoded('{"n": "three"}') = '{"n": "three"}', pulsar.set_validation('typed');
SELECT validated FROM pulsar.schemas;
BEGIN;
SELECT attempt('SELECT pulsar.txn_send(''typed'', ' || payload || ')') FROM unnest(ARRAY[
	$$'{"n": 3, "day": [2024, 2, 29], "at": "2024-01-02T03:04:05Z", "raw": "AP8="}'$$, 'NULL', $$'not json'$$, $$'{}'::json$$,
	$$'{"n": "three"}'::bytea$$, $$'{"n": 3, "raw": "\\x00ff"}'::jsonb$$, $$'{"n": 3, "day": "soon"}'$$]) payload;
SELECT pulsar.set_validation('typed', false), attempt($$SELECT send('not json', 'typed')$$);
ROLLBACK;

-- A malformed schema draws a warning, and only bytea can be sent under it.
\set VERBOSITY terse
BEGIN;
SELECT pulsar.set_schema('typed', 'avro', definition) FROM unnest(ARRAY['{}', '7', '"integer"', '{"type": "record", "name": "R"}',
	'{"type": "array"}', '["int", "int"]', '[[]]', '{"type": "fixed", "name": "f", "size": -1}', '{"type": "enum", "symbols": []}',
	'{"type": "record", "name": "R", "fields": [{"name": "a b", "type": "int"}]}',
	'{"type": "record", "name": "R", "fields": [{"name": "a", "type": "int", "default": "0"}]}',
	'{"type": "record", "name": "R", "fields": [{"name": "a", "type": "int"}, {"name": "a", "type": "int"}]}']) definition;
SELECT attempt($$SELECT pulsar.txn_send('typed', '{}'::jsonb)$$), attempt($$SELECT pulsar.txn_send('typed', '\x00'::bytea)$$);
ROLLBACK;
\set VERBOSITY default
SELECT pulsar.set_schema('typed', 'key_value', '{"key": {"type": "string"}, "value": {"type": "avro"}}');
SELECT attempt(format('SELECT pulsar.set_schema(''typed'', ''key_value'', %L)', definition)) FROM unnest(ARRAY['[]',
	'{"key": {"type": "text"}, "value": {"type": "string"}}', '{"key": {"type": "int8"}, "value": {"type": "int8"}, "encoding": "apart"}',
	'{"key": {"type": "int8"}, "value": {"type": "int8"}, "encodng": "separated"}']) definition;

-- Keys.
BEGIN;
SELECT count(*) FROM (VALUES (pulsar.txn_send('t', 'a', 7::int2)), (pulsar.txn_send('t', '1'::json, key => 7)),
	(pulsar.txn_send('t', '1'::jsonb, -9223372036854775807)), (pulsar.txn_send('t', 'a'::bytea, 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid)),
	(pulsar.txn_send('t', 'a', key => NULL)), (pulsar.txn_send('t', 'a', '07')), (pulsar.txn_send('t', NULL, 'v'::varchar))) sent;
SELECT key FROM pulsar.txn_messages();
ROLLBACK;
SELECT pulsar.decode_key('t', key) FROM unnest(ARRAY['plain', '7', '007', '1e5', 'null', '{"id":7}', '{"id', '', NULL]) key;

-- A row goes through its type's schema unchanged.
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE DOMAIN price AS numeric(7, 2);
CREATE TYPE "2 points" AS (x int, "x y" int, x_y int);
CREATE TABLE things (
	id bigint NOT NULL, gone int, "size (cm)" smallint, ok boolean, ratio real, exact numeric, prices price[], name varchar(5), raw bytea,
	uid uuid, day date, clock time, local timestamp, at timestamptz, span interval, mood mood, doc jsonb, place "2 points",
	places "2 points"[], address inet, range int4range);
ALTER TABLE things DROP gone;
INSERT INTO things VALUES
	(-9223372036854775808, 1, true, 'NaN', 1e-30, '{1.5,NULL}', 'a"b', '\x00', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'infinity', '24:00',
	 '0001-01-01 BC', '1883-01-01 12:00:00.000001', '-1 year 2 days', 'glad', '{"a": [1.10, null]}', (1, 2, 3), '{"(4,,6)",NULL}', '::1', '[1,2)');
INSERT INTO things (id) VALUES (1);
SELECT jsonb_array_elements(pulsar.avro_schema('things')::jsonb -> 'fields');
SELECT register('avro', pulsar.avro_schema('things')) AS version \gset
SELECT jsonb_populate_record(NULL::things, pulsar.decode('typed', encoded(to_jsonb(t)), :version))::text = t::text FROM things t;
SELECT pulsar.avro_schema('int');

-- Decoding by a schema needs the rights that receiving does.  A version that was never fetched needs the broker.
CREATE ROLE regress_outsider;
SET ROLE regress_outsider;
SELECT pulsar.decode('typed', '\x02', 1);
SELECT pulsar.decode('typed', '1');
RESET ROLE;
DROP ROLE regress_outsider;
SELECT attempt($$SELECT pulsar.decode('typed', '\x02', 1000000)$$), attempt($$SELECT pulsar.decode('typed', '\x02', -1)$$),
	   attempt($$SELECT pulsar.decode(NULL, '\x02', 1)$$);

-- The backlog names a topic once, however many schemas its messages have.
BEGIN;
SELECT count(*) FROM (VALUES (pulsar.txn_send('typed', '{"id": 1}'::jsonb)), (pulsar.txn_send('t', '1'::jsonb)),
							 (pulsar.txn_send('t', '1'))) sent;
SELECT pulsar.set_schema('typed', 'avro', '"int"'), pulsar.txn_send('typed', '1'::jsonb) IS NOT NULL;
COMMIT;
SELECT topics, messages FROM pulsar.backlog;
SELECT count(*) FROM pulsar.backlog, pulsar.discard(id);

SELECT pulsar.set_schema('typed', NULL);
DROP TABLE things;
DROP TYPE mood, price, "2 points";
DROP FUNCTION each_round_trip, logical, decoded, round_trip, encoded, register;
DROP SEQUENCE versions;
