-- This comes last, so that it covers every table.

CREATE FUNCTION pulsar.skip_replicated_row() RETURNS trigger
AS 'MODULE_PATHNAME', 'pg_pulsar_skip_replicated_row' LANGUAGE C;
COMMENT ON FUNCTION pulsar.skip_replicated_row IS 'internal: keeps logical replication out of the extension''s tables';

DO $$
DECLARE
	relation regclass;
BEGIN
	FOR relation IN
		SELECT c.oid
		FROM pg_catalog.pg_class c
			JOIN pg_catalog.pg_depend d ON d.classid = c.tableoid AND d.objid = c.oid AND d.deptype = 'e'
		WHERE c.relnamespace = 'pulsar'::regnamespace AND c.relkind = 'r'
	LOOP
		EXECUTE format('CREATE TRIGGER skip_replicated_row BEFORE INSERT OR UPDATE OR DELETE ON %1$s
						FOR EACH ROW EXECUTE FUNCTION pulsar.skip_replicated_row();
						ALTER TABLE %1$s ENABLE REPLICA TRIGGER skip_replicated_row', relation);
	END LOOP;
END
$$;

-- Default privileges must not open the tables up.
DO $$
DECLARE
	granted record;
BEGIN
	FOR granted IN
		SELECT DISTINCT c.oid::regclass AS relation, a.grantee
		FROM pg_catalog.pg_class c
			JOIN pg_catalog.pg_depend d ON d.classid = c.tableoid AND d.objid = c.oid AND d.deptype = 'e',
			pg_catalog.aclexplode(c.relacl) a
		WHERE c.relnamespace = 'pulsar'::regnamespace AND c.relkind = 'r' AND a.grantee <> c.relowner
	LOOP
		EXECUTE format('REVOKE ALL ON %s FROM %s', granted.relation,
					   CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END);
	END LOOP;
END
$$;

