\pset format unaligned
\pset tuples_only on

CREATE ROLE regress_sender;
CREATE ROLE regress_colleague IN ROLE regress_sender;
CREATE ROLE regress_neighbour;
CREATE ROLE regress_stranger;
CREATE ROLE regress_monitor IN ROLE pg_monitor;
GRANT USAGE ON FOREIGN SERVER pulsar TO regress_sender, regress_neighbour;

SET ROLE regress_sender;
SELECT pulsar.create_subscription('private', 't', wait => false);
SELECT pulsar.txn_send('t', 'private') AS id \gset
RESET ROLE;

-- The SQLSTATE that each role gets; nothing is kept.
CREATE FUNCTION pg_temp.as_role(role text, call text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('SET LOCAL ROLE %I', role);
	RAISE '%', left(attempt('SELECT ' || call), 5);
EXCEPTION WHEN raise_exception THEN
	RETURN SQLERRM;
END
$$;
SELECT format('%-20s', substring(call FROM 'pulsar\.(\w+)')) || string_agg(format('%-10s', pg_temp.as_role('regress_' || role, call)), '' ORDER BY j)
FROM unnest(ARRAY[$$pulsar.txn_send('t', 'm')$$, $$pulsar.txn_begin()$$,
				  $$pulsar.create_subscription('new', 't', wait => false)$$,
				  $$pulsar.create_subscription('private', 't', wait => false)$$,
				  $$pulsar.txn_receive('private')$$, $$pulsar.txn_ack(message_id('private', 1))$$,
				  $$pulsar.txn_nack(message_id('private', 1))$$, $$pulsar.seek('private', now())$$,
				  $$pulsar.drop_subscription('private')$$,
				  format('pulsar.backlog_messages(%L)', :'id'), format('pulsar.retry(%L)', :'id'),
				  format('pulsar.discard(%L)', :'id'),
				  $$pulsar.pause()$$, $$pulsar.resume()$$, $$pulsar.take_over()$$, $$pulsar.reset()$$,
				  $$pulsar.set_schema('t', 'string')$$, $$pulsar.redrive('private')$$,
				  $$* FROM pulsar.journal$$]) WITH ORDINALITY calls(call, i),
	 unnest(ARRAY['colleague', 'neighbour', 'stranger', 'monitor']) WITH ORDINALITY roles(role, j)
GROUP BY i, call ORDER BY i;

CREATE VIEW visible WITH (security_barrier) AS
SELECT (SELECT count(*) FROM pulsar.status) AS servers, (SELECT count(*) FROM pulsar.backlog) AS transactions;
GRANT SELECT ON visible TO PUBLIC;
SET ROLE regress_colleague; TABLE visible;
SET ROLE regress_neighbour; TABLE visible;
SET ROLE regress_stranger; TABLE visible;
SET ROLE regress_monitor; TABLE visible;
RESET ROLE;

-- A server's owner operates it and sets its schemas, but reads no one's messages.
BEGIN;
ALTER SERVER pulsar OWNER TO regress_stranger;
SELECT substring(call FROM 'pulsar\.(\w+)'), pg_temp.as_role('regress_stranger', call)
FROM unnest(ARRAY[$$pulsar.pause()$$, $$pulsar.resume()$$, $$pulsar.take_over()$$,
				  $$pulsar.set_schema('t', 'string')$$, format('pulsar.retry(%L)', :'id'),
				  format('pulsar.backlog_messages(%L)', :'id'), $$pulsar.txn_receive('private')$$]) call;

-- Nor can an owner name a file, or keep one while changing the address.
ALTER SERVER pulsar OPTIONS (ADD tls_ca_file '/ca.pem');
SET ROLE regress_stranger;
SELECT attempt(format('CREATE USER MAPPING FOR PUBLIC SERVER pulsar OPTIONS (%s ''/file'')', option))
FROM unnest(ARRAY['token_file', 'tls_cert_file', 'tls_key_file', 'oauth2_credentials_file', 'oauth2_ca_file',
				  'token']) option;
SELECT attempt($$ALTER SERVER pulsar OPTIONS (SET service_url 'pulsar://other.invalid')$$);
SELECT attempt($$ALTER SERVER pulsar OPTIONS (DROP tls_ca_file)$$);
SELECT attempt($$ALTER SERVER pulsar OPTIONS (ADD tls_ca_file '/ca.pem')$$);

-- Those who use the server or monitor it can neither see its login nor change it.
SET ROLE regress_sender;
SELECT count(*), count(umoptions) FROM pg_user_mappings;
SELECT attempt($$ALTER USER MAPPING FOR PUBLIC SERVER pulsar OPTIONS (SET token 'mine')$$);
SET ROLE regress_monitor;
SELECT count(*), count(umoptions) FROM pg_user_mappings;
ROLLBACK;

-- Creating a server takes USAGE on the wrapper.
SET ROLE regress_sender;
CREATE SERVER mine FOREIGN DATA WRAPPER pulsar OPTIONS (service_url 'pulsar://broker.invalid');
RESET ROLE;

-- "topics" binds every call that names a topic, and never opens a witness topic.
BEGIN;
ALTER SERVER pulsar OPTIONS (ADD topics 'orders*, pg_*', ADD witness_topic 'orders-witness');
ALTER SERVER pulsar OWNER TO regress_neighbour;
SELECT topic,
	   pg_temp.as_role('regress_sender', format('pulsar.txn_send(%L, ''m'')', topic)),
	   pg_temp.as_role('regress_sender', format('pulsar.create_subscription(''new'', %L, wait => false)', topic)),
	   pg_temp.as_role('regress_neighbour', format('pulsar.set_schema(%L, ''string'')', topic))
FROM unnest(ARRAY['orders', 'invoices', 'other/default/orders', 'orders-witness', 'public/default/orders-witness',
				  'pg_pulsar_witness_1']) topic;
ROLLBACK;

-- A caller without USAGE can neither read nor drop what a definer sent.
CREATE FUNCTION audit() RETURNS void SECURITY DEFINER RETURN send('audit');
BEGIN;
SET LOCAL ROLE regress_stranger;
SELECT audit();
SELECT attempt('SELECT pulsar.txn_messages()');
SELECT attempt('SELECT pulsar.txn_abort()');
COMMIT;

-- What a role owns follows it through a rename, and not its name.
BEGIN;
ALTER ROLE regress_sender RENAME TO regress_renamed;
ALTER ROLE regress_neighbour RENAME TO regress_sender;
SELECT role, pg_temp.as_role(role, $$pulsar.txn_ack(message_id('private', 1))$$),
	   pg_temp.as_role(role, format('pulsar.backlog_messages(%L)', :'id'))
FROM unnest(ARRAY['regress_renamed', 'regress_sender']) role;
SELECT owner, 'no such role'::pulsar.role::oid FROM pulsar.subscription_catalog WHERE name = 'private';
ROLLBACK;

-- A revoked right is gone at once.
REVOKE USAGE ON FOREIGN SERVER pulsar FROM regress_sender, regress_neighbour;
SET ROLE regress_sender;
SELECT pulsar.txn_send('t', 'm');
SELECT pulsar.drop_subscription('private');
RESET ROLE;

SELECT * FROM drain();
DROP VIEW visible;
DROP ROLE regress_sender, regress_colleague, regress_neighbour, regress_stranger, regress_monitor;

