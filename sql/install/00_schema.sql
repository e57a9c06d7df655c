\echo Use "CREATE EXTENSION pg_pulsar" to load this file. \quit

-- A schema's owner can replace what is in it, and C code relies on the layout
-- of these tables.
DO $$
BEGIN
	IF NOT (SELECT r.rolsuper
			FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner
			WHERE n.nspname = 'pulsar') THEN
		RAISE EXCEPTION 'schema "pulsar" is not owned by a superuser'
			USING ERRCODE = 'insufficient_privilege',
				  HINT = 'Rename that schema, or change its owner.';
	END IF;
END
$$;

GRANT USAGE ON SCHEMA pulsar TO PUBLIC;

