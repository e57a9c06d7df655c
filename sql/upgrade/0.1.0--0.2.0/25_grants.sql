
-- Private, like the tables of 10_tables.sql.  A restore turns every missing
-- role into the same nobody, so the role cannot be a part of the key.
CREATE TABLE pulsar.grant_catalog (
	object uuid NOT NULL,	-- a server; for "receive" a subscription
	pattern text COLLATE "C" NOT NULL,
	id uuid NOT NULL,
	privilege text NOT NULL,
	role pulsar.role,	-- NULL for PUBLIC
	delegated boolean NOT NULL,
	PRIMARY KEY (object, pattern, id)
);
COMMENT ON TABLE pulsar.grant_catalog IS 'internal: the rights that have been granted in place of USAGE';
SELECT pg_catalog.pg_extension_config_dump('pulsar.grant_catalog', '');

CREATE FUNCTION pulsar.grant_send(role text, pattern text, server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_grant_send' LANGUAGE C;
COMMENT ON FUNCTION pulsar.grant_send IS 'lets a role without USAGE send to the topics that match';

CREATE FUNCTION pulsar.revoke_send(role text, pattern text, server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_revoke_send' LANGUAGE C;
COMMENT ON FUNCTION pulsar.revoke_send IS 'undoes grant_send';

CREATE FUNCTION pulsar.grant_read(role text, pattern text, server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_grant_read' LANGUAGE C;
COMMENT ON FUNCTION pulsar.grant_read IS 'lets a role without USAGE read, without consuming, the topics that match';

CREATE FUNCTION pulsar.revoke_read(role text, pattern text, server text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_revoke_read' LANGUAGE C;
COMMENT ON FUNCTION pulsar.revoke_read IS 'undoes grant_read';

CREATE FUNCTION pulsar.grant_receive(role text, subscription text) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_grant_receive' LANGUAGE C;
COMMENT ON FUNCTION pulsar.grant_receive IS 'lets a role without USAGE receive from one subscription, and acknowledge';

CREATE FUNCTION pulsar.revoke_receive(role text, subscription text) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_revoke_receive' LANGUAGE C;
COMMENT ON FUNCTION pulsar.revoke_receive IS 'undoes grant_receive';

CREATE FUNCTION pulsar.may_use_topic(server oid, topic text) RETURNS boolean
AS 'MODULE_PATHNAME', 'pg_pulsar_may_use_topic' LANGUAGE C STABLE STRICT;
COMMENT ON FUNCTION pulsar.may_use_topic IS 'internal: whether the user has USAGE, or any right on the topic, for the views';

CREATE VIEW pulsar.grants WITH (security_barrier) AS
SELECT coalesce(r.rolname::text, 'public') AS role,
	   g.privilege,
	   v.name::text AS server,
	   nullif(g.pattern, '') AS pattern,
	   s.name AS subscription
FROM pulsar.grant_catalog g
	LEFT JOIN pulsar.subscription_catalog s ON s.id = g.object
	JOIN pulsar.servers v ON v.id = coalesce(s.server, g.object)
	JOIN pg_catalog.pg_foreign_server f ON f.srvname = v.name
	LEFT JOIN pg_catalog.pg_roles r ON r.oid = g.role::oid
	LEFT JOIN pg_catalog.pg_roles o ON o.oid = s.owner::oid
WHERE g.role IS NULL
	OR r.oid IS NOT NULL AND (pg_has_role('pg_monitor', 'USAGE') OR pg_has_role(f.srvowner, 'USAGE')
							  OR pg_has_role(o.oid, 'USAGE') OR pg_has_role(r.oid, 'USAGE'));
COMMENT ON VIEW pulsar.grants IS 'a row for each right that has been granted in place of USAGE';
COMMENT ON COLUMN pulsar.grants.role IS 'the role that has it, along with its members; or public';
COMMENT ON COLUMN pulsar.grants.privilege IS 'send, read or receive';
COMMENT ON COLUMN pulsar.grants.server IS 'the foreign server';
COMMENT ON COLUMN pulsar.grants.pattern IS 'of the topics to send to or read, in full';
COMMENT ON COLUMN pulsar.grants.subscription IS 'the one to receive from';
GRANT SELECT ON pulsar.grants TO PUBLIC;
