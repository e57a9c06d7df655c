-- One bad message holds up its key: find it, set it aside, and give the subscription a new owner.
-- Run it with psql, as a role that may create roles.
CREATE TABLE balances (account text PRIMARY KEY, cents bigint NOT NULL);
CREATE FUNCTION deposit(m pulsar.message) RETURNS void LANGUAGE sql AS $$
    INSERT INTO balances AS b VALUES (m.key, pulsar.as_text(m.payload)::bigint)
    ON CONFLICT (account) DO UPDATE SET cents = b.cents + excluded.cents
$$;
SELECT pulsar.create_subscription('deposits', 'deposits');
SELECT pulsar.create_consumer('deposits', 'deposit');
SELECT pulsar.txn_send('deposits', amount, key => 'ada') FROM unnest('{100,ten,5}'::text[]) amount;

DO $$ BEGIN
    WHILE NOT EXISTS (SELECT FROM pulsar.subscriptions WHERE name = 'deposits' AND failing_id IS NOT NULL) LOOP
        PERFORM pg_sleep(0.1);
    END LOOP;
END $$;

-- How far behind is it, and why?
SELECT lag, backlog, received, acknowledged, failing_key, last_error
FROM pulsar.subscriptions WHERE name = 'deposits';

-- Let the key go on, look at what was skipped, and throw that away.
SELECT pulsar.skip(name, failing_id) FROM pulsar.subscriptions WHERE name = 'deposits';
SELECT key, pulsar.as_text(payload), error FROM pulsar.dead_letters WHERE subscription = 'deposits';
SELECT pulsar.drop_dead_letters('deposits');

-- The mean time from commit to delivery.
SELECT messages_sent, bytes_sent, delivery_time / nullif(messages_sent, 0) AS mean FROM pulsar.status;

-- From now on, the team's members can do all that.
SELECT current_database() || '_team' AS team \gset
CREATE ROLE :"team" ROLE CURRENT_USER;
GRANT USAGE ON FOREIGN SERVER pulsar TO :"team";
SELECT pulsar.alter_subscription('deposits', :'team');
