-- A consumer for each of twenty tenants. They share the few workers that the default
-- max_worker_processes leaves, and take turns when all are busy.
CREATE TABLE tenant_events (subscription text, event jsonb);

CREATE FUNCTION store_event(m pulsar.message) RETURNS void LANGUAGE sql AS $$
    INSERT INTO tenant_events VALUES (m.subscription, pulsar.as_jsonb(m.payload))
$$;

SELECT pulsar.create_subscription('tenant_' || n, 'events-' || n),
       pulsar.create_consumer('tenant_' || n, 'store_event')
FROM generate_series(1, 20) n;

-- A large tenant may use up to three workers at once, while no other has to wait for it.
SELECT pulsar.create_consumer('tenant_1', 'store_event', workers => 3);

SELECT pulsar.txn_send('events-' || n, jsonb_build_object('signed_up', n))
FROM generate_series(1, 20) n;

-- The consumers whose messages are waiting for a worker: usually none.
SELECT name, workers - workers_running AS lacking, last_error
FROM pulsar.subscriptions
WHERE state = 'running' AND workers_running < workers;
