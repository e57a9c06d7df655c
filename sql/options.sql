CREATE FUNCTION pg_temp.try(options text, object text DEFAULT 'SERVER tried FOREIGN DATA WRAPPER pulsar')
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	detail text;
	hint text;
BEGIN
	EXECUTE format('CREATE %s OPTIONS (%s)', object, options);
	RAISE 'accepted';
EXCEPTION
	WHEN raise_exception THEN RETURN 'ok';
	WHEN OTHERS THEN
		GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
		RETURN concat_ws(E'\n', SQLSTATE || ' ' || SQLERRM, nullif(detail, ''), nullif(hint, ''));
END
$$;

\pset format unaligned
\pset tuples_only on

SELECT url || ': ' || pg_temp.try(format('service_url %L', url))
FROM unnest(ARRAY['pulsar://host', 'PULSAR://host:6650/', 'pulsar://a:1,b:2', 'pulsar://[::1]:6650',
				  'http://host:8080', 'host:6650', 'pulsar://', 'pulsar://host:99999', '',
				  'pulsar+ssl://host', 'pulsar://user:secret@host', 'pulsar://host?token=secret']) url;

SELECT option || ': ' || pg_temp.try('service_url ''pulsar://host'', ' || option)
FROM unnest(ARRAY[$$namespace 'a/b'$$, $$namespace 'a'$$, $$compression 'ZSTD'$$, $$compression 'gzip'$$,
				  $$hashing 'murmur3'$$, $$hashing 'md5'$$, $$batching 'mixed'$$, $$batching 'off'$$,
				  $$topics 'orders*, a/b/*'$$, $$topics 'a/b'$$, $$witness_topic 'w'$$,
				  $$witness_topic 'non-persistent://a/b/w'$$, $$txn_id_property ''$$,
				  $$listener_name 'internal'$$, $$token 'secret'$$, $$tls_ca_file '/ca.pem'$$,
				  $$tls_ca_file 'ca.pem'$$]) option;

SELECT acks || ': ' || pg_temp.try(format('service_url ''pulsar://host'', acks %L', acks))
FROM unnest(ARRAY['plain', 'transactional', 'Plain', 'txn', '']) acks;
SELECT options || ': ' || pg_temp.try('service_url ''pulsar://host'', ' || options)
FROM unnest(ARRAY[$$delivery 'direct'$$, $$delivery 'Transactional'$$, $$delivery 'plain'$$,
				  $$delivery 'direct', acks 'plain', pin 'false'$$,
				  $$delivery 'direct', acks 'transactional'$$]) options;
ALTER SERVER pulsar OPTIONS (ADD acks 'on');
CREATE USER MAPPING FOR PUBLIC SERVER pulsar OPTIONS (acks 'plain');

CREATE SERVER bare FOREIGN DATA WRAPPER pulsar;
ALTER SERVER pulsar OPTIONS (ADD colour 'red');
ALTER SERVER pulsar OPTIONS (DROP service_url);
CREATE USER MAPPING FOR PUBLIC SERVER pulsar OPTIONS (service_url 'pulsar://host');
CREATE USER MAPPING FOR CURRENT_USER SERVER pulsar OPTIONS (token 'secret');

-- A login is one of several sets of options, and no error quotes any of them.
SELECT login || ': ' || pg_temp.try(login, 'USER MAPPING FOR PUBLIC SERVER pulsar')
FROM unnest(ARRAY[$$token 'secret'$$, $$token ''$$, $$token 'Bearer secret'$$, $$token_file '/token'$$,
				  $$token_file 'file:///token'$$, $$token_file 'secret'$$, $$token 'secret', token_file '/token'$$,
				  $$tls_cert_file '/both.pem'$$, $$tls_key_file '/key.pem'$$,
				  $$tls_cert_file '/cert.pem', tls_key_file '/key.pem', token 'secret'$$,
				  $$oauth2_issuer_url 'https://host', oauth2_credentials_file '/key.json'$$,
				  $$oauth2_token_url 'http://host/t', oauth2_client_id 'id', oauth2_client_secret 'secret'$$,
				  $$oauth2_token_url 'https://host/t', oauth2_client_id 'id'$$,
				  $$oauth2_token_url 'file:///etc/passwd'$$, $$oauth2_token_url 'https://id:secret@host'$$,
				  $$oauth2_token_url 'https://id:sec/ret@host'$$,
				  $$oauth2_client_id 'id', oauth2_client_secret 'secret'$$]) login;
SELECT pg_temp.try(format('token %L', repeat('x', 5000)), 'USER MAPPING FOR PUBLIC SERVER pulsar');

-- A partition is allowed with its topic, or by its own name.
BEGIN;
ALTER SERVER pulsar OPTIONS (ADD topics 'orders-*, audit, logs-partition-1');
SELECT topic || ': ' || attempt(format('SELECT send(''m'', %L)', topic))
FROM unnest(ARRAY['orders-partition-0', 'orders-eu-partition-0', 'audit-partition-0', 'logs-partition-1',
				  'logs-partition-2']) topic;
ROLLBACK;

-- "topics" is matched against the full name, and takes effect at once.
BEGIN;
ALTER SERVER pulsar OPTIONS (ADD topics 'orders*, shop/*/audit', ADD witness_topic 'orders-witness');
SELECT topic || ': ' || attempt(format('SELECT send(''m'', %L)', topic))
FROM unnest(ARRAY['orders', 'persistent://public/default/orders-eu', 'shop/eu/audit', 'shop/eu/orders', 'invoices',
				  'orders-witness', 'orders-witness-partition-0', 'shop/eu/pg_pulsar_witness_1']) topic;
ROLLBACK;

