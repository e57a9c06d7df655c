\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

CREATE ROLE regress_admin;
CREATE ROLE regress_service;
CREATE ROLE regress_sender;
CREATE ROLE regress_reader;
CREATE ROLE regress_receiver;
CREATE ROLE regress_stranger;
CREATE ROLE regress_monitor IN ROLE pg_monitor;
CREATE SCHEMA work;
GRANT ALL ON SCHEMA work TO PUBLIC;

CREATE PROCEDURE work.as_role(role text, statement text) LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('SET LOCAL ROLE %I', 'regress_' || role);
	EXECUTE statement;
	RESET ROLE;
END
$$;
-- The SQLSTATE that a role gets; nothing is kept.
CREATE FUNCTION work.try(role text, call text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('SET LOCAL ROLE %I', 'regress_' || role);
	RAISE '%', left(attempt('SELECT ' || call), 5);
EXCEPTION WHEN raise_exception THEN
	RETURN SQLERRM;
END
$$;
CREATE FUNCTION work.may_send(role text, topic text, server text DEFAULT 'pulsar') RETURNS text
RETURN work.try(role, format('pulsar.txn_send(%L, ''m'', server => %L)', topic, server));
CREATE FUNCTION work.may_ack(role text, subscription text DEFAULT 'billing') RETURNS text
RETURN work.try(role, format('pulsar.txn_ack(message_id(%L, 1))', subscription));
CREATE FUNCTION work.handle(pulsar.message) RETURNS void LANGUAGE sql AS '';
CREATE TABLE work.orders (id int PRIMARY KEY);
GRANT ALL ON work.orders TO PUBLIC;
CREATE VIEW work.grants AS
SELECT concat_ws(' ', role, privilege, server, pattern, subscription) FROM pulsar.grants ORDER BY 1;
GRANT SELECT ON work.grants TO PUBLIC;

-- A server's owner grants topics, and a subscription's owner grants that.
ALTER SERVER pulsar OWNER TO regress_admin;
GRANT USAGE ON FOREIGN SERVER pulsar TO regress_service;
SET ROLE regress_admin;
SELECT pulsar.grant_send('regress_sender', 'orders, shop/*/events-*'), pulsar.grant_read('regress_reader', 'orders');
SELECT pulsar.grant_send('regress_sender', 'persistent://public/default/orders');
SELECT pulsar.set_schema('orders', 'string'), pulsar.set_schema('invoices', 'string'), pulsar.set_schema('other', 'string');
SET ROLE regress_service;
SELECT pulsar.create_subscription('billing', 'invoices', wait => false), pulsar.create_subscription('ledger', 'invoices', wait => false);
SELECT pulsar.grant_receive('regress_receiver', 'billing');
RESET ROLE;
TABLE work.grants;

-- Each gives one right.  PS007 is the paused server's answer to a call that was allowed.
-- The columns are: sender, reader, receiver, stranger, service, admin.
SELECT rpad(regexp_replace(call, 'pulsar\.', ''), 72) || string_agg(rpad(work.try(role, call), 7), '' ORDER BY j)
FROM unnest(ARRAY[
		$$pulsar.txn_send('orders', 'm')$$, $$pulsar.txn_send('invoices', 'm')$$,
		$$pulsar.txn_send('orders', 'm', server => 'second')$$,
		$$pulsar.txn_begin()$$, $$pulsar.txn_begin(server => 'second')$$,
		$$pulsar.txn_receive('billing')$$, $$pulsar.txn_receive('ledger')$$,
		$$pulsar.txn_ack(message_id('billing', 1))$$, $$pulsar.txn_ack(message_id('ledger', 1))$$,
		$$pulsar.txn_ack(ARRAY[message_id('billing', 1), message_id('ledger', 1)])$$,
		$$pulsar.txn_nack(message_id('billing', 1))$$, $$pulsar.txn_nack(message_id('ledger', 1))$$,
		$$pulsar.decode('orders', 'm', 0)$$, $$pulsar.decode('invoices', 'm', 0)$$,
		$$pulsar.create_consumer('billing', 'work.handle')$$, $$pulsar.create_consumer('ledger', 'work.handle')$$,
		$$pulsar.create_sink('billing', 'work.orders')$$, $$pulsar.create_sink('ledger', 'work.orders')$$,
		$$pulsar.create_subscription('new', 'orders', wait => false)$$,
		$$pulsar.create_subscription('billing', 'invoices', wait => false)$$,
		$$pulsar.drop_subscription('billing', unsubscribe => true)$$,
		$$pulsar.alter_subscription('billing', current_user)$$,
		$$pulsar.seek('billing', now())$$, $$pulsar.redrive('billing')$$,
		$$pulsar.set_schema('orders', NULL)$$, $$pulsar.check_server()$$, $$pulsar.resume()$$,
		$$pulsar.grant_send(current_user, 'orders')$$, $$pulsar.revoke_send('regress_sender', 'orders')$$,
		$$pulsar.grant_read(current_user, 'orders')$$, $$pulsar.revoke_read('regress_reader', 'orders')$$,
		$$pulsar.grant_receive(current_user, 'billing')$$, $$pulsar.revoke_receive('regress_receiver', 'billing')$$,
		$$* FROM pulsar.grant_catalog$$]) WITH ORDINALITY calls(call, i),
	 unnest(ARRAY['sender', 'reader', 'receiver', 'stranger', 'service', 'admin']) WITH ORDINALITY roles(role, j)
GROUP BY i, call ORDER BY i;

-- The errors name the remedy.
SET ROLE regress_sender;
SELECT pulsar.txn_send('invoices', 'm');
SELECT pulsar.decode('invoices', 'm', 0);
RESET ROLE;

-- What each role sees.
CREATE VIEW work.visible AS
SELECT (SELECT string_agg(server, ',') FROM pulsar.status) AS servers,
	   (SELECT string_agg(name, ',') FROM pulsar.subscriptions WHERE name IN ('billing', 'ledger')) AS subscriptions,
	   (SELECT string_agg(split_part(topic, '/', 5), ',' ORDER BY topic) FROM pulsar.schemas) AS schemas,
	   (SELECT count(*) FROM pulsar.grants) AS grants;
GRANT SELECT ON work.visible TO PUBLIC;
SET ROLE regress_sender; TABLE work.visible;
SET ROLE regress_reader; TABLE work.visible;
SET ROLE regress_receiver; TABLE work.visible;
SET ROLE regress_stranger; TABLE work.visible;
SET ROLE regress_service; TABLE work.visible;
SET ROLE regress_admin; TABLE work.visible;
SET ROLE regress_monitor; SELECT subscriptions, schemas, grants FROM work.visible;
RESET ROLE;

-- Patterns are those of the option "topics", which still binds, as does the ban on witness topics.
SELECT topic, work.may_send('sender', topic)
FROM unnest(ARRAY['orders-partition-3', 'orders2', 'public/other/orders', 'shop/eu/events-', 'shop/us/events-1',
				  'shop/eu/events-partition-0', 'shops/eu/events-1']) topic;
BEGIN;
SELECT pulsar.grant_send('regress_stranger', '*');
ALTER SERVER pulsar OPTIONS (ADD topics 'orders, pg_*, shop/eu/*');
SELECT topic, work.may_send('stranger', topic) FROM unnest(ARRAY['orders', 'invoices', 'shop/eu/a', 'pg_pulsar_witness_1']) topic;
ROLLBACK;
SELECT work.may_send('stranger', 'orders');

-- A grant keeps its meaning when the server's namespace changes.
BEGIN;
ALTER SERVER pulsar OPTIONS (ADD namespace 'shop/eu');
SELECT work.may_send('sender', 'orders'), work.may_send('sender', 'public/default/orders');
ROLLBACK;

-- Bad arguments, of which nothing is kept.
SELECT attempt('SELECT pulsar.' || call) FROM unnest(ARRAY[
	$$grant_send(NULL, 'a')$$, $$grant_send('regress_nobody', 'a')$$, $$grant_send('regress_sender', NULL)$$,
	$$grant_send('regress_sender', '')$$, $$grant_read('regress_sender', 'a, b/c')$$,
	$$grant_read('regress_sender', 'non-persistent://a/b/c')$$, $$grant_send('regress_sender', 'a', 'missing')$$,
	$$grant_receive('regress_sender', 'missing')$$, $$grant_receive('regress_sender', NULL)$$,
	$$revoke_receive('regress_sender', 'missing')$$, $$revoke_receive('regress_nobody', 'billing')$$]) call;
SELECT left(attempt($$SELECT pulsar.grant_send('regress_sender', repeat('x', 100000))$$), 30);
BEGIN READ ONLY;
SELECT attempt($$SELECT pulsar.grant_send('regress_sender', 'a')$$), attempt($$SELECT pulsar.revoke_receive('regress_receiver', 'billing')$$);
ROLLBACK;
SELECT pulsar.revoke_send('regress_sender', 'shop/eu/events-1'), pulsar.revoke_read('regress_sender', 'orders');
SELECT pulsar.revoke_receive('public', 'billing');
SELECT count(*) FROM pulsar.grants;

-- Members that inherit have the rights; PUBLIC is everyone.
BEGIN;
SELECT work.may_send('stranger', 'orders'), work.may_ack('stranger');
GRANT regress_sender, regress_receiver TO regress_stranger;
SELECT work.may_send('stranger', 'orders'), work.may_ack('stranger');
REVOKE regress_sender, regress_receiver FROM regress_stranger;
SELECT work.may_send('stranger', 'orders'), work.may_ack('stranger');
CREATE ROLE regress_distant NOINHERIT IN ROLE regress_sender, regress_receiver;
SELECT work.may_send('distant', 'orders'), work.may_ack('distant');
SELECT pulsar.grant_send('public', 'logs'), pulsar.grant_receive('public', 'ledger');
SELECT work.may_send('stranger', 'logs'), work.may_ack('stranger', 'ledger');
SET LOCAL ROLE regress_stranger;
TABLE work.grants;
RESET ROLE;
SELECT pulsar.revoke_send('public', 'logs'), pulsar.revoke_receive('public', 'ledger');
SELECT work.may_send('stranger', 'logs'), work.may_ack('stranger', 'ledger');
ROLLBACK;

-- No session keeps a USAGE that it has lost, however that came to it.
BEGIN;
GRANT regress_service TO regress_stranger;
SELECT work.may_send('stranger', 'orders');
REVOKE regress_service FROM regress_stranger;
SELECT work.may_send('stranger', 'orders');
SAVEPOINT s;
ALTER ROLE regress_stranger SUPERUSER;
SELECT work.may_send('stranger', 'orders');
ROLLBACK TO s;
SELECT work.may_send('stranger', 'orders');
GRANT USAGE ON FOREIGN SERVER pulsar TO pg_database_owner;
SELECT current_database() AS database \gset
ALTER DATABASE :"database" OWNER TO regress_stranger;
SELECT work.may_send('stranger', 'orders');
ALTER DATABASE :"database" OWNER TO regress_admin;
SELECT work.may_send('stranger', 'orders');
ROLLBACK;

-- A sender's own operations are its to list, drop, commit, and give up.
SET ROLE regress_sender;
BEGIN;
SELECT send('dropped', 'orders'), unsent(), pulsar.txn_abort() IS NOT NULL;
COMMIT;
BEGIN;
SELECT send('mine', 'orders'), attempt('SELECT pulsar.txn_prepare_commit()');
SELECT pulsar.txn_commit(wait => false) AS id \gset
COMMIT;
SELECT pulsar.retry(:'id', 'pulsar');
SELECT * FROM drain();
RESET ROLE;

-- Those of a definer are not, even on a topic that it may send to.
CREATE FUNCTION work.audit() RETURNS void SECURITY DEFINER RETURN send('audit', 'orders');
ALTER FUNCTION work.audit OWNER TO regress_service;
SET ROLE regress_sender;
BEGIN;
SELECT send('mine', 'orders');
SAVEPOINT s;
SELECT work.audit();
ROLLBACK TO s;
SELECT unsent();
SELECT work.audit();
SELECT attempt('SELECT pulsar.' || f || '()') FROM unnest(ARRAY['txn_messages', 'txn_abort', 'txn_prepare_commit']) f;
SELECT pulsar.txn_commit(wait => false) AS id \gset
COMMIT;
SELECT attempt(format('SELECT pulsar.%s(%L)', f, :'id')) FROM unnest(ARRAY['backlog_messages', 'discard']) f;
SET ROLE regress_service;
SELECT * FROM drain();

-- Nor are the sender's a definer's that has no USAGE either.
RESET ROLE;
ALTER FUNCTION work.audit OWNER TO regress_stranger;
SELECT pulsar.grant_send('regress_stranger', 'orders');
SET ROLE regress_sender;
SELECT send('mine', 'orders'), work.audit();
SELECT count(*) FROM pulsar.backlog;
SET ROLE regress_stranger;
SELECT count(*) FROM pulsar.backlog;
RESET ROLE;
SELECT * FROM drain();
SELECT pulsar.revoke_send('regress_stranger', 'orders');

-- publish_change sends with the writer's grant, and publish_table with the publisher's.
BEGIN;
CREATE TRIGGER publish AFTER INSERT ON work.orders FOR EACH ROW EXECUTE FUNCTION pulsar.publish_change('orders');
SELECT role, attempt(format($$CALL work.as_role(%L, 'INSERT INTO work.orders VALUES (1)')$$, role))
FROM unnest(ARRAY['reader', 'receiver', 'sender']) role;
REVOKE SELECT ON work.orders FROM PUBLIC;
SET LOCAL ROLE regress_sender;
INSERT INTO work.orders VALUES (2);
SELECT unsent();
ROLLBACK;
ALTER TABLE work.orders OWNER TO regress_reader;
SELECT work.try('reader', $$pulsar.publish_table('work.orders')$$);
ALTER TABLE work.orders OWNER TO regress_sender;
SELECT work.try('sender', $$pulsar.publish_table('work.orders', 'invoices')$$);
SET ROLE regress_sender;
SELECT pulsar.publish_table('work.orders', snapshot => false);
SET ROLE regress_stranger;
INSERT INTO work.orders VALUES (1);
SELECT count(*) FROM pulsar.backlog;
SET ROLE regress_sender;
SELECT * FROM drain();

-- A change of its own table, undone or not, does not make a definer's messages the publisher's.
RESET ROLE;
ALTER FUNCTION work.audit OWNER TO regress_service;
SET ROLE regress_sender;
BEGIN;
SELECT work.audit();
SAVEPOINT s;
INSERT INTO work.orders VALUES (3);
ROLLBACK TO s;
COMMIT;
BEGIN;
SELECT work.audit();
INSERT INTO work.orders VALUES (3);
COMMIT;
SELECT count(*) FROM pulsar.backlog;
RESET ROLE;
SELECT * FROM drain();

-- Without the grant, changes go unsent.
BEGIN;
SELECT pulsar.revoke_send('regress_sender', 'orders');
INSERT INTO work.orders VALUES (2);
SELECT unsent(), state, last_error FROM pulsar.publications;
ROLLBACK;
SELECT pulsar.unpublish_table('work.orders');

-- A receiver manages its own consumer, and no other role's.
CREATE VIEW work.consumer_rights AS
SELECT work.try('receiver', $$pulsar.create_consumer('billing', 'work.handle')$$) AS replace,
	   work.try('receiver', $$pulsar.create_sink('billing', 'work.orders')$$) AS sink,
	   work.try('receiver', $$pulsar.pause_consumer('billing')$$) AS pause,
	   work.try('receiver', $$pulsar.resume_consumer('billing')$$) AS resume,
	   work.try('receiver', $$pulsar.drop_consumer('billing')$$) AS drop;
BEGIN;
CALL work.as_role('receiver', $$SELECT pulsar.create_consumer('billing', 'work.handle')$$);
TABLE work.consumer_rights;
SAVEPOINT s;
SELECT pulsar.revoke_receive('regress_receiver', 'billing');
TABLE work.consumer_rights;
SELECT state, last_error FROM pulsar.subscriptions WHERE name = 'billing';
ROLLBACK TO s;
CALL work.as_role('service', $$SELECT pulsar.create_consumer('billing', 'work.handle')$$);
TABLE work.consumer_rights;
ROLLBACK;

-- What a subscription's owner has granted ends with its USAGE; what the server's owner has does not.
BEGIN;
CALL work.as_role('service', $$SELECT pulsar.grant_receive(current_user, 'ledger')$$);
SELECT pulsar.grant_receive('regress_stranger', 'billing');
CALL work.as_role('service', $$SELECT pulsar.grant_receive('regress_stranger', 'billing')$$);
REVOKE USAGE ON FOREIGN SERVER pulsar FROM regress_service;
SELECT work.may_ack('service', 'ledger'), work.try('service', 'pulsar.txn_begin()'), work.may_ack('receiver'), work.may_ack('stranger');
SET LOCAL ROLE regress_receiver;
SELECT pulsar.txn_receive('billing');
ROLLBACK;

-- Grants follow renames, seek, reset and a change of owners.
BEGIN;
ALTER ROLE regress_sender RENAME TO regress_renamed;
ALTER ROLE regress_stranger RENAME TO regress_sender;
ALTER SERVER pulsar RENAME TO renamed;
ALTER SERVER second RENAME TO pulsar;
SELECT pulsar.seek('billing', now());
SET LOCAL client_min_messages = warning;
SELECT pulsar.reset('renamed');
REASSIGN OWNED BY regress_service, regress_renamed, regress_receiver TO regress_admin;
TABLE work.grants;
SELECT work.may_send('renamed', 'orders', 'renamed'), work.may_send('sender', 'orders', 'renamed'),
	   work.may_send('renamed', 'public/default/orders', 'pulsar'), work.may_ack('receiver');
ROLLBACK;

-- They go with their subscription, even if that comes back with its id; and with their server.
BEGIN;
SELECT pulsar.drop_subscription('billing'), pulsar.create_subscription('billing', 'invoices', wait => false);
SELECT work.may_ack('receiver'), work.try('receiver', 'pulsar.txn_begin()'), count(*) FROM pulsar.grant_catalog;
ROLLBACK;
BEGIN;
DROP SERVER pulsar;
CREATE SERVER pulsar FOREIGN DATA WRAPPER pulsar OPTIONS (service_url 'pulsar://broker.invalid');
SELECT work.may_send('sender', 'orders'), count(*) FROM pulsar.grant_catalog;
ROLLBACK;

-- And with their role.
DROP OWNED BY regress_sender, regress_receiver;
SELECT work.may_send('sender', 'orders'), work.may_ack('receiver');
TABLE work.grants;
DROP ROLE regress_reader;
CREATE ROLE regress_reader;
SELECT work.try('reader', $$pulsar.decode('orders', 'm', 0)$$), count(*) FROM pulsar.grant_catalog;

SET client_min_messages = warning;
DROP SCHEMA work CASCADE;
SELECT pulsar.drop_subscription('billing'), pulsar.drop_subscription('ledger');
SELECT pulsar.set_schema('orders', NULL), pulsar.set_schema('invoices', NULL), pulsar.set_schema('other', NULL);
ALTER SERVER pulsar OWNER TO CURRENT_USER;
DROP OWNED BY regress_service;
DROP ROLE regress_admin, regress_service, regress_sender, regress_reader, regress_receiver, regress_stranger, regress_monitor;
