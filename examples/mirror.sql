-- Keeps a copy of a live table: the rows that it has, and then every change.
CREATE TABLE customers (
    id integer PRIMARY KEY,
    name text NOT NULL,
    password_hash text
);
INSERT INTO customers VALUES (1, 'ada', 'secret'), (2, 'bob', 'secret');

-- This part may run in any database that reaches the broker. It comes first, so that the broker
-- keeps the messages.
CREATE TABLE customer_copies (id integer PRIMARY KEY, name text NOT NULL);
SELECT pulsar.create_subscription('customer_copies', 'customers');
SELECT pulsar.create_sink('customer_copies', 'customer_copies');

SELECT pulsar.publish_table('customers', columns => ARRAY['id', 'name']);
