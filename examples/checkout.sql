-- A checkout over several requests, each on a connection of its own. To keep the orders in another
-- PostgreSQL, name a postgres_fdw server in place of NULL.
CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer text);
CREATE TABLE order_items (order_id bigint REFERENCES orders, item text);

-- Only txn_begin opens an id, so a request that comes too late cannot begin a second checkout.
ALTER DATABASE :"DBNAME" SET pulsar.implicit_begin = off;

\connect
SELECT pulsar.txn_begin('cart-7', lifetime => '2min');
SELECT j ->> 'id' AS order_id
FROM pulsar.txn_query('cart-7', NULL, 'INSERT INTO orders (customer) VALUES (?) RETURNING id', 'ada') j \gset

\connect
SELECT pulsar.txn_cud(NULL, 'INSERT INTO order_items VALUES ($1, $2), ($1, $3)', :order_id, 'tea', 'milk', 'cart-7');

-- The id reads its own rows. Whatever this request sends carries its trace.
\connect
BEGIN;
SET LOCAL pulsar.properties = '{"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"}';
SELECT pulsar.txn_send('checkouts', summary, correlation_id => 'cart-7')
FROM pulsar.txn_query('cart-7', NULL,
	'SELECT order_id AS "order", count(*) AS items FROM order_items WHERE order_id = ? GROUP BY 1', :order_id) summary;
SELECT pulsar.txn_commit('cart-7');
COMMIT;

\connect
DO $$
BEGIN
	PERFORM pulsar.txn_cud(NULL, 'INSERT INTO order_items VALUES (1, ?)', 'sugar', 'cart-7');
EXCEPTION WHEN SQLSTATE 'PS004' THEN
	RAISE NOTICE 'too late: the checkout has ended';
END $$;
