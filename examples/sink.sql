-- An upserting sink: keeps a copy of the orders that outbox.sql publishes, in any database.
CREATE TABLE order_copies (
    id integer PRIMARY KEY,
    customer text NOT NULL,
    total numeric NOT NULL
);

CREATE FUNCTION copy_order(message pulsar.message) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    change jsonb := pulsar.as_jsonb(message.payload);
BEGIN
    IF change ->> 'op' = 'd' THEN
        DELETE FROM order_copies WHERE id = (change #>> '{before,id}')::integer;
    ELSE
        INSERT INTO order_copies
        SELECT * FROM jsonb_populate_record(NULL::order_copies, change -> 'after')
        ON CONFLICT (id) DO UPDATE SET customer = excluded.customer, total = excluded.total;
    END IF;
END
$$;

SELECT pulsar.create_subscription('order_copies', 'orders');
SELECT pulsar.create_consumer('order_copies', 'copy_order', workers => 2);
