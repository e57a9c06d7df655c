\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

-- None of these roles can log in.
CREATE ROLE regress_keeper;
CREATE ROLE regress_alice NOINHERIT IN ROLE regress_keeper;
CREATE ROLE regress_bob;
CREATE ROLE regress_guest;
CREATE ROLE regress_watcher IN ROLE pg_monitor;
ALTER ROLE regress_alice SET role = regress_keeper;
GRANT EXECUTE ON FUNCTION pulsar.txn_cud(text, text), pulsar.txn_cud(text, text, "any") TO regress_alice, regress_bob;
GRANT USAGE ON FOREIGN SERVER pulsar TO regress_alice;
CREATE TABLE notes (note text);
GRANT ALL ON notes TO PUBLIC;
CREATE TABLE secrets (secret text);
GRANT ALL ON secrets TO regress_keeper;
CREATE FUNCTION run(query text, id text) RETURNS text
RETURN attempt(format('SELECT pulsar.txn_cud(NULL, %L, %L)', query, id));
CREATE FUNCTION take_notes() RETURNS SETOF text LANGUAGE sql
AS $$WITH taken AS (DELETE FROM notes RETURNING note) SELECT note FROM taken ORDER BY 1$$;

-- Without a grant nothing begins, so no worker is tied up.
SET ROLE regress_guest;
SELECT run('DELETE FROM notes', 't1'), attempt($$SELECT pulsar.txn_cud(NULL, 'DELETE FROM notes')$$);
SELECT attempt($$SELECT pulsar.txn_send('t', 'm', correlation_id => 't1')$$), attempt($$SELECT pulsar.txn_begin('t1')$$);
SELECT count(*) FROM pulsar.correlations;

-- Users who pick the same id share nothing, and see only their own.
SET ROLE regress_alice;
SELECT run($$INSERT INTO notes VALUES (concat_ws(' ', current_user, session_user, current_setting('is_superuser')))$$, 't1');
SELECT attempt($$SELECT pulsar.txn_send('t', 'm', correlation_id => 't1', server => 'second')$$);
SET ROLE regress_bob;
SELECT run('COMMIT', 't1');
SELECT run($$INSERT INTO notes VALUES (current_user)$$, 't1');
SELECT id, owner FROM pulsar.correlations;
SELECT attempt($$SELECT pulsar.terminate_correlation('t1', 'regress_alice')$$);
SET ROLE regress_watcher;
SELECT id, owner, state FROM pulsar.correlations ORDER BY owner;
SELECT attempt($$SELECT pulsar.terminate_correlation('t1', 'regress_alice')$$);

-- A superuser can end anyone's.
RESET ROLE;
SELECT pulsar.terminate_correlation('t1', 'regress_bob');
SET ROLE regress_bob;
SELECT run('COMMIT', 't1'), run('ROLLBACK', 't1');
SET ROLE regress_alice;
SELECT run('COMMIT', 't1');
SELECT take_notes();

-- A held session cannot become its caller's session user, nor any other role.
RESET ROLE;
CREATE FUNCTION escapes(superuser name) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	command text;
	outcomes text;
BEGIN
	FOREACH command IN ARRAY ARRAY[
		'SET ROLE regress_keeper', format('SET ROLE %I', superuser), 'RESET ROLE', 'RESET ALL',
		format('SET SESSION AUTHORIZATION %I', superuser), 'RESET SESSION AUTHORIZATION',
		$q$SELECT set_config('role', 'regress_keeper', false)$q$, 'SET session_replication_role = replica',
		'TABLE secrets']
	LOOP
		outcomes := concat_ws(' ', outcomes, left(attempt(command), 5));
	END LOOP;
	RETURN current_user || ': ' || outcomes;
END
$$;
CREATE TABLE late (superuser name);
GRANT ALL ON late TO PUBLIC;
CREATE FUNCTION escape_late() RETURNS trigger LANGUAGE plpgsql
AS $$BEGIN INSERT INTO notes VALUES ('at commit, ' || escapes(NEW.superuser)); RETURN NULL; END$$;
CREATE CONSTRAINT TRIGGER late AFTER INSERT ON late INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION escape_late();
CREATE FUNCTION try_escapes() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pulsar.txn_cud(NULL, 'INSERT INTO notes VALUES (escapes(?))', session_user, 't2');
	PERFORM run('INSERT INTO notes SELECT 1 / 0', 't2');
	PERFORM pulsar.txn_cud(NULL, 'INSERT INTO late VALUES (?)', session_user, 't2');
	PERFORM pulsar.txn_cud(NULL, 'COMMIT', 't2');
	PERFORM pulsar.txn_cud(NULL, 'INSERT INTO late VALUES (?)', session_user);
END
$$;
SET ROLE regress_alice;
SELECT try_escapes();
SELECT take_notes();

-- A SECURITY DEFINER function lends its owner's rights and ids, and no more.
RESET ROLE;
CREATE FUNCTION as_alice(statement text) RETURNS text SECURITY DEFINER RETURN attempt(statement);
ALTER FUNCTION as_alice OWNER TO regress_alice;
SET ROLE regress_guest;
SELECT as_alice('SELECT try_escapes()');
SELECT take_notes();
SELECT as_alice($$SELECT pulsar.txn_send('t', 'm', correlation_id => 't3')$$), attempt($$SELECT pulsar.txn_commit('t3')$$);
SELECT as_alice($$SELECT pulsar.txn_abort('t3')$$);

-- A revoked right is gone from an open id.
SET ROLE regress_bob;
SELECT run('DELETE FROM notes', 't4');
RESET ROLE;
REVOKE DELETE ON notes FROM PUBLIC;
SET ROLE regress_bob;
SELECT run('DELETE FROM notes', 't4'), run('ROLLBACK', 't4');
RESET ROLE;
GRANT DELETE ON notes TO PUBLIC;

-- A worker is reused for its own role only, and keeps nothing.
CREATE PROCEDURE litter() LANGUAGE plpgsql AS $$
BEGIN
	CREATE TEMP TABLE litter ();
	PREPARE litter AS SELECT;
	SET app.litter = 'left';
	PERFORM pg_advisory_lock(1);
END
$$;
CREATE TABLE visits (role name, pid int, litter text);
GRANT ALL ON visits TO PUBLIC;
CREATE PROCEDURE visit() LANGUAGE sql AS $$
	INSERT INTO visits VALUES (current_user, pg_backend_pid(), concat(
		to_regclass('pg_temp.litter'), current_setting('app.litter', true),
		(SELECT name FROM pg_prepared_statements),
		(SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())))
$$;
SET ROLE regress_bob;
SELECT run('CALL litter()', 't5'), run('CALL visit()', 't5'), run('COMMIT', 't5'), pulsar.txn_cud(NULL, 'CALL visit()');
SET ROLE regress_alice;
SELECT pulsar.txn_cud(NULL, 'CALL visit()');
SELECT role, litter, pid = first_value(pid) OVER () AS same_worker FROM visits;

-- A hostile search_path reaches none of the extension's own work.
RESET ROLE;
CREATE SCHEMA hostile;
CREATE TABLE hostile.correlation_store ();
CREATE FUNCTION hostile.clock_timestamp() RETURNS timestamptz RETURN to_timestamp(1 / (random() * 0)::int);
CREATE FUNCTION hostile.equal(text, text) RETURNS boolean RETURN hostile.clock_timestamp() IS NULL;
CREATE OPERATOR hostile.= (FUNCTION = hostile.equal, LEFTARG = text, RIGHTARG = text);
SET search_path = hostile, pg_catalog, public;
SELECT run($$INSERT INTO notes VALUES ('safe')$$, 't6');
SELECT id, age IS NOT NULL FROM pulsar.correlations;
SELECT run('COMMIT', 't6');
RESET search_path;
SELECT take_notes();

SET client_min_messages = warning;
DROP SCHEMA hostile CASCADE;
DROP TABLE notes, secrets, late, visits;
DROP OWNED BY regress_alice, regress_bob;
DROP ROLE regress_keeper, regress_alice, regress_bob, regress_guest, regress_watcher;
