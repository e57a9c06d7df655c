\echo Use "ALTER EXTENSION pg_pulsar UPDATE TO '0.2.0'" to load this file. \quit

-- Nothing here may alter a table of 0.1.0: a prepared transaction can have it locked.

CREATE FUNCTION pulsar.role_recv(internal) RETURNS pulsar.role
AS 'MODULE_PATHNAME', 'pg_pulsar_role_recv' LANGUAGE C STABLE STRICT PARALLEL SAFE;
CREATE FUNCTION pulsar.role_send(pulsar.role) RETURNS bytea
AS 'MODULE_PATHNAME', 'pg_pulsar_role_send' LANGUAGE C STABLE STRICT PARALLEL SAFE;
ALTER TYPE pulsar.role SET (RECEIVE = pulsar.role_recv, SEND = pulsar.role_send);
COMMENT ON FUNCTION pulsar.role_recv IS 'internal: I/O';

