-- Protect the new tables as 90_protection.sql does.  This comes last.
DO $$
DECLARE
	relation regclass;
	grantee oid;
BEGIN
	FOR relation IN
		SELECT c.oid
		FROM pg_catalog.pg_class c
			JOIN pg_catalog.pg_depend d ON d.classid = c.tableoid AND d.objid = c.oid AND d.deptype = 'e'
		WHERE c.relnamespace = 'pulsar'::regnamespace AND c.relkind = 'r'
			AND NOT EXISTS (SELECT FROM pg_catalog.pg_trigger t
							WHERE t.tgrelid = c.oid AND t.tgname = 'skip_replicated_row')
	LOOP
		EXECUTE format('CREATE TRIGGER skip_replicated_row BEFORE INSERT OR UPDATE OR DELETE ON %1$s
						FOR EACH ROW EXECUTE FUNCTION pulsar.skip_replicated_row();
						ALTER TABLE %1$s ENABLE REPLICA TRIGGER skip_replicated_row', relation);
		FOR grantee IN
			SELECT DISTINCT a.grantee
			FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
			WHERE c.oid = relation AND a.grantee <> c.relowner
		LOOP
			EXECUTE format('REVOKE ALL ON %s FROM %s', relation,
						   CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END);
		END LOOP;
	END LOOP;
END
$$;
