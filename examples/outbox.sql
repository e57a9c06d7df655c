-- An order outbox: every change of an order reaches the topic "orders", once and in order.
CREATE TABLE orders (
    id integer PRIMARY KEY,
    customer text NOT NULL,
    total numeric NOT NULL,
    card_number text
);

CREATE TRIGGER publish AFTER INSERT OR UPDATE OR DELETE ON orders
FOR EACH ROW EXECUTE FUNCTION pulsar.publish_change('orders', 'columns=id,customer,total');
