-- Private, like the tables of 10_tables.sql.  "state" and "unresolved" are also
-- overwritten in place, so they must keep their sizes and stay out of indexes.
CREATE TABLE pulsar.correlation_store (
	key uuid PRIMARY KEY,
	began_at timestamptz NOT NULL,
	ended_at timestamptz,
	txn uuid NOT NULL,
	home_system bigint NOT NULL,
	home_database oid NOT NULL,
	owner pulsar.role NOT NULL,
	format smallint NOT NULL,
	state "char" NOT NULL,
	reused boolean NOT NULL,
	unresolved oidvector NOT NULL,
	id text COLLATE "C" NOT NULL
) WITH (fillfactor = 70, vacuum_truncate = off);
CREATE INDEX correlation_store_id_idx ON pulsar.correlation_store (id);
COMMENT ON TABLE pulsar.correlation_store IS 'internal: each open, aborted or recently ended correlation id';
SELECT pg_catalog.pg_extension_config_dump('pulsar.correlation_store', '');

