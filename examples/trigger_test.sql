-- Tests outbox.sql's trigger with no broker, and leaves nothing behind.
BEGIN;
INSERT INTO orders VALUES (1, 'ada', 42, '4111 1111 1111 1111');

DO $$
DECLARE
    sent pulsar.outgoing_message;
BEGIN
    SELECT * INTO STRICT sent FROM pulsar.txn_messages();
    ASSERT sent.key = '1';
    ASSERT pulsar.as_jsonb(sent.payload) -> 'after' = '{"id": 1, "customer": "ada", "total": 42}',
        'the message must have the order, and no card number';
END
$$;
ROLLBACK;
