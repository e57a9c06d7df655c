# The journal's order is that of the commits, not of the calls; senders do not
# get in each other's way; and open transactions keep their server.

setup
{
	CREATE SERVER pulsar FOREIGN DATA WRAPPER pulsar OPTIONS (service_url 'pulsar://broker.invalid');
	DO $$ BEGIN PERFORM pulsar.pause(); END $$;
	CREATE TABLE account AS SELECT 0 AS balance;
	CREATE PROCEDURE send(payload text) LANGUAGE plpgsql AS $$
	BEGIN
		PERFORM pulsar.txn_send('t', payload), pulsar.txn_status(gen_random_uuid());
	END
	$$;
}

teardown
{
	DO $$ BEGIN PERFORM pulsar.discard(id) FROM pulsar.backlog; END $$;
	DROP SERVER IF EXISTS pulsar;
	DROP TABLE account;
	DROP PROCEDURE send;
}

session a
step a_begin		{ BEGIN; }
step a_serializable	{ BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_send			{ CALL send('a'); }
step a_update		{ UPDATE account SET balance = balance + 1; }
step a_commit		{ COMMIT; }
step a_rollback		{ ROLLBACK; }

session b
step b_begin		{ BEGIN; }
step b_serializable	{ BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_send			{ CALL send('b'); }
step b_update		{ UPDATE account SET balance = balance + 1; }
step b_commit		{ COMMIT; }
step b_drop			{ DROP SERVER pulsar; }

session reader
step backlog { SELECT pulsar.as_text(m.payload) AS sent FROM pulsar.backlog b, pulsar.backlog_messages(b.id) m; }

# b sends first, but waits for a's commit, and so comes after it.
permutation a_begin b_begin b_send a_send a_update b_update backlog a_commit b_commit backlog

# Sending and looking up a status cause no serialization failure.
permutation a_serializable b_serializable a_send b_send b_commit a_commit backlog

permutation a_begin a_send b_drop a_commit backlog
permutation a_begin a_send b_drop a_rollback backlog

