# No grant outlives its role, or a revocation, whatever runs at the same time.

setup
{
	CREATE SERVER pulsar FOREIGN DATA WRAPPER pulsar OPTIONS (service_url 'pulsar://broker.invalid');
	CREATE ROLE regress_grantee;
	DO $$ BEGIN
		PERFORM pulsar.pause(), pulsar.create_subscription('s', 't', wait => false);
		PERFORM pulsar.grant_receive('regress_grantee', 's'), pulsar.grant_send('regress_grantee', 't');
	END $$;
	CREATE FUNCTION try(call text) RETURNS text LANGUAGE plpgsql AS $$
	BEGIN
		EXECUTE 'SELECT pulsar.' || call;
		RETURN 'ok';
	EXCEPTION WHEN OTHERS THEN
		RETURN SQLSTATE;
	END
	$$;
}

teardown
{
	DROP SERVER pulsar;
	DROP FUNCTION try;
	SET client_min_messages = warning;
	DROP ROLE IF EXISTS regress_grantee;
}

session a
setup			{ BEGIN; }
step a_grant	{ SELECT try($$grant_read('regress_grantee', 't')$$); }
step a_revoke	{ SELECT try($$revoke_send('regress_grantee', 't')$$); }
step a_seek		{ SELECT try($$seek('s', now())$$); }
step a_commit	{ COMMIT; }
step a_rollback	{ ROLLBACK; }

session b
setup			{ BEGIN; }
step b_grant	{ SELECT try($$grant_read('regress_grantee', 't')$$); }
step b_drop		{ DROP ROLE regress_grantee; }
step b_owned	{ DROP OWNED BY regress_grantee; }
step b_become	{ SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL ROLE regress_grantee; }
step b_send		{ SELECT try($$txn_send('t', 'm')$$); }
step b_commit	{ COMMIT; }
step b_rollback	{ ROLLBACK; }
step b_list		{ SELECT privilege FROM pulsar.grant_catalog ORDER BY 1; }

permutation a_grant b_drop a_commit b_commit b_list
permutation b_drop a_grant b_commit a_commit b_list
permutation a_grant b_grant a_commit b_commit b_list
permutation a_revoke b_owned a_rollback b_commit b_list
permutation a_seek b_owned a_commit b_commit b_list
permutation b_owned a_seek b_commit a_commit b_list
permutation b_become b_send a_revoke b_send a_commit b_send b_rollback
