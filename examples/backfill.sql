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
    done_up_to integer;
BEGIN
    LOOP
        txn := NULL;
        SELECT last_id INTO done_up_to FROM backfill_progress FOR UPDATE;
        FOR old IN
            SELECT id, customer, total FROM orders WHERE id > done_up_to
            ORDER BY id LIMIT batch_size FOR SHARE
        LOOP
            txn := pulsar.txn_send('orders', jsonb_build_object('op', 'c', 'after', old),
                                   key => old.id::text);
            done_up_to := old.id;
        END LOOP;
        EXIT WHEN txn IS NULL;

        UPDATE backfill_progress SET last_id = done_up_to;
        COMMIT;
        PERFORM pulsar.txn_wait(txn, timeout => '5min');
    END LOOP;
END
$$;
