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

