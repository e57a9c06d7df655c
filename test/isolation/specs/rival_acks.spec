# Of the transactions that acknowledge one message, one at most commits, and
# none waits for another.  The server is paused, so the ids are made up.

setup
{
	CREATE SERVER pulsar FOREIGN DATA WRAPPER pulsar OPTIONS (service_url 'pulsar://broker.invalid');
	DO $$ BEGIN PERFORM pulsar.pause(), pulsar.create_subscription('s', 't', wait => false); END $$;
	CREATE FUNCTION ack(entry integer) RETURNS text LANGUAGE plpgsql AS $$
	BEGIN
		PERFORM pulsar.txn_ack(format('1:%s:-1:7:%s:0:1', replace(id::text, '-', ''), entry))
		FROM pulsar.subscription_catalog;
		RETURN 'ok';
	EXCEPTION WHEN SQLSTATE 'PS003' THEN
		RETURN 'conflict';
	END
	$$;
}

teardown
{
	DO $$ BEGIN PERFORM pulsar.discard(id) FROM pulsar.backlog; END $$;
	DROP SERVER pulsar;
	DROP FUNCTION ack;
}

session a
setup			{ BEGIN; }
step a_ack		{ SELECT ack(1); }
step a_save		{ SAVEPOINT s; }
step a_undo		{ ROLLBACK TO s; }
step a_abort	{ DO $$ BEGIN PERFORM pulsar.txn_abort(); END $$; }
step a_commit	{ COMMIT; }
step a_rollback	{ ROLLBACK; }

session b
step b_committed	{ BEGIN ISOLATION LEVEL READ COMMITTED; }
step b_repeatable	{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 AS snapshot; }
step b_serializable	{ BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1 AS snapshot; }
step b_ack		{ SELECT ack(1); }
step b_other	{ SELECT ack(2); }
step b_commit	{ COMMIT; }

# A rival conflicts before and after its commit, whatever the snapshot shows.
permutation b_committed a_ack b_ack a_commit b_ack b_other b_commit
permutation b_repeatable a_ack b_ack a_commit b_ack b_other b_commit
permutation b_serializable a_ack b_ack a_commit b_ack b_other b_commit

# A rival that has given up does not.
permutation b_repeatable a_ack b_ack a_rollback b_ack b_commit
permutation b_committed a_save a_ack a_undo b_ack a_ack b_commit a_commit
permutation b_committed a_ack a_abort a_commit b_ack b_commit

