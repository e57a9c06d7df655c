-- One transaction across many events, each on a connection of its own.
--
-- Run it with psql -f, in a database that has the extension and the server "pulsar". To write the
-- names to another PostgreSQL, give txn_cud a postgres_fdw server's name in place of NULL.
\ir correlation_setup.sql

INSERT INTO insert_stream VALUES ('A');
\connect
INSERT INTO insert_stream VALUES ('B');

-- Neither the rows nor the messages are visible yet.
TABLE names;
SELECT id, state, age FROM pulsar.correlations;

-- Now both rows appear, and both messages are in the topic "names".
\connect
INSERT INTO commit_stream DEFAULT VALUES;
TABLE names;

-- The id is free again. This time it leaves nothing.
INSERT INTO insert_stream VALUES ('C');
\connect
INSERT INTO rollback_stream DEFAULT VALUES;
TABLE names;
