-- Publishes the orders from before outbox.sql's trigger: CALL backfill_orders().
--
-- Each batch waits for its delivery, so the backlog stays small. Its progress commits with its
-- messages, so an interrupted run goes on where it stopped. FOR SHARE puts a concurrent change
-- of a row either before its copy or after it.
CREATE TABLE backfill_progress AS SELECT 0 AS last_id;

CREATE PROCEDURE backfill_orders(batch_size integer DEFAULT 1000) LANGUAGE plpgsql AS $$
DECLARE
    old record;
    txn uuid;
    done integer;
    batch_end integer;
BEGIN
    LOOP
        SELECT last_id INTO done FROM backfill_progress FOR UPDATE;
        SELECT max(id) INTO batch_end
        FROM (SELECT id FROM orders WHERE id > done ORDER BY id LIMIT batch_size) batch;
        EXIT WHEN batch_end IS NULL;

        txn := pulsar.txn_begin();
        FOR old IN
            SELECT id, customer, total FROM orders WHERE id > done AND id <= batch_end
            ORDER BY id FOR SHARE
        LOOP
            PERFORM pulsar.txn_send('orders', jsonb_build_object('op', 'c', 'after', old),
                                    key => old.id::text);
        END LOOP;

        UPDATE backfill_progress SET last_id = batch_end;
        COMMIT;
        PERFORM pulsar.txn_wait(txn, timeout => '5min');
    END LOOP;
END
$$;
