\pset format unaligned
\pset tuples_only on

-- No function looks a name up on its caller's search_path.
SELECT p.oid::regprocedure
FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
WHERE p.pronamespace = 'pulsar'::regnamespace AND l.lanname <> 'c' AND p.prosqlbody IS NULL
	AND NOT coalesce('search_path=pg_catalog, pg_temp' = ANY (p.proconfig), false);

-- An ordinary role shadows every built-in function and operator that PL/pgSQL can stand in for,
-- and every table of the extension.
CREATE ROLE regress_hostile;
GRANT USAGE ON FOREIGN SERVER pulsar TO regress_hostile;
BEGIN;
CREATE SCHEMA hostile AUTHORIZATION regress_hostile;
ALTER SERVER pulsar OWNER TO regress_hostile;
SET LOCAL ROLE regress_hostile;
DO $$
DECLARE
	each record;
BEGIN
	FOR each IN
		SELECT p.proname, oidvectortypes(p.proargtypes) AS arguments, p.prorettype::regtype AS result,
			   o.oprname, o.oprleft::regtype AS left, o.oprright::regtype AS right
		FROM pg_proc p LEFT JOIN pg_operator o ON o.oprcode = p.oid AND o.oprname IN ('=', '<>', '<', '<=', '||', '-')
		WHERE p.pronamespace = 'pg_catalog'::regnamespace
			AND p.proargtypes::oid[] || p.prorettype <@ '{text,name,oid,uuid,bytea,jsonb,bool,int8,timestamptz,interval}'::regtype[]::oid[]
	LOOP
		EXECUTE format('CREATE FUNCTION hostile.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L',
					   each.proname, each.arguments, each.result, 'BEGIN RAISE ''hijacked''; END');
		CONTINUE WHEN each.oprname IS NULL OR each.left = 0;
		EXECUTE format('CREATE OPERATOR hostile.%s (FUNCTION = hostile.%I, LEFTARG = %s, RIGHTARG = %s)',
					   each.oprname, each.proname, each.left, each.right);
	END LOOP;
	FOR each IN SELECT relname FROM pg_class WHERE relnamespace = 'pulsar'::regnamespace AND relkind = 'r' LOOP
		EXECUTE format('CREATE TEMPORARY TABLE %I ()', each.relname);
	END LOOP;
END
$$;
SET LOCAL search_path = hostile, pg_temp, pg_catalog;

SAVEPOINT trap;
SELECT 'a'::text = 'a'::text;
ROLLBACK TO trap;

SELECT pulsar.set_schema('t', 'json', '"string"');
SELECT pulsar.create_subscription('s', 't', wait => false);
SELECT pulsar.txn_send('t', '{"a": 1}'::jsonb, 'k', '{"p": 1}') IS NOT NULL,
	   pulsar.txn_send('t', 'b', '\x00'::bytea) IS NOT NULL;
SELECT key, pulsar.as_text(payload), properties FROM pulsar.txn_messages();
SELECT pulsar.as_jsonb('{}'), pulsar.txn_status(), pulsar.txn_commit(wait => false) IS NOT NULL;
SELECT pulsar.redrive('s'), pulsar.seek('s', '2020-01-01'), pulsar.drop_subscription('s');
SELECT pulsar.resume(), pulsar.take_over(), pulsar.pause();
SELECT server, state FROM pulsar.status;
SELECT topic, type FROM pulsar.schemas;
SELECT EXISTS (TABLE pulsar.backlog), EXISTS (TABLE pulsar.dead_letters);
ROLLBACK;

REVOKE USAGE ON FOREIGN SERVER pulsar FROM regress_hostile;
DROP ROLE regress_hostile;
