"""The demo's order flow. The SQL that it shows is the SQL that it runs."""

import textwrap
from contextlib import closing, suppress

import psycopg
import pulsar

from commands.narrator import heading, say, show_action, show_error, show_finding, show_sql
from rig.admin import full_name
from rig.broker import Broker
from rig.cluster import Cluster
from rig.database import Database
from rig.judge import Judge
from rig.paths import CHECKOUT
from rig.waiting import wait_until

# Customer, order and amount due, as the story should leave them.
_INVOICES = [("ada", 1, 48), ("cleo", 3, 120), ("dan", 4, 12)]

_NOT_ALLOWED = "PS006"
_UNPINNING_SECONDS = 15


class _WrongOutcomeError(Exception):
    pass


class Story:
    """`own_broker` is the one at `service_url`, if that is the demo's to kill."""

    def __init__(
        self,
        cluster: Cluster,
        database: str,
        service_url: str,
        suffix: str,
        own_broker: Broker | None,
    ) -> None:
        self._cluster = cluster
        self._own_broker = own_broker
        self._database = Database(cluster, database)
        self._session = self._database.connect()
        self._service_url = service_url
        self._orders = f"orders{suffix}"
        self._invoices = f"invoices{suffix}"
        self._names = f"names{suffix}"
        self._products = f"products{suffix}"
        self._is_direct = False

    def close(self) -> None:
        self._session.close()
        if self._is_direct:
            self._remove_pins()

    def _remove_pins(self) -> None:
        """They would outlive our PostgreSQL, and make the broker keep those topics' messages."""
        print()
        say("Pausing the server, which removes its pins from your broker.")
        try:
            with closing(self._database.connect()) as session:
                session.execute("SELECT pulsar.pause(server) FROM pulsar.status")
                wait_until(
                    lambda: not session.rows("TABLE pulsar.pins"),
                    "the pins to go",
                    _UNPINNING_SECONDS,
                )
        except (psycopg.Error, TimeoutError) as error:
            show_error(
                f"{error}\nRemove the subscriptions pg_pulsar_pin_* of the demo's topics with"
                " pulsar-admin topics unsubscribe."
            )

    def tell(self) -> bool:
        """Whether everything turned out as it should."""
        try:
            self._set_up()
            self._commit()
            self._roll_back()
            self._consume_transform_produce()
            self._correlate()
            self._mirror()
            self._kill_postgres()
            self._kill_broker()
        except (_WrongOutcomeError, TimeoutError, psycopg.Error, pulsar.PulsarException) as error:
            show_error(f"The demo failed: {error}")
            return False
        print()
        say(
            "Each time, the rows, messages and acknowledgements took effect together or not at all."
        )
        return True

    def invite(self) -> None:
        heading("Your turn")
        say(f"The broker is at {self._service_url}. Try these, and leave with \\q.")
        show_sql(
            "INSERT INTO orders VALUES (5, 'eve', 25);\n"
            "SELECT pulsar.as_text(payload) FROM pulsar.txn_receive('billing', wait => '5s');\n"
            "TABLE pulsar.status;"
        )

    def _run(self, script: str) -> None:
        script = textwrap.dedent(script).strip()
        show_sql(script)
        result = self._database.psql(script)
        if result.returncode != 0:
            raise _WrongOutcomeError(result.stderr)
        print(result.stderr, end="")  # Warnings.

    def _expect(self, label: str, found: list[str], expected: list[str]) -> None:
        show_finding(label, found, right=found == expected)
        if found != expected:
            raise _WrongOutcomeError(f"expected {expected}")

    def _expect_table(self, table: str, expected: list[str]) -> None:
        rows = self._session.rows(f"SELECT * FROM {table} ORDER BY 1")
        found = [" | ".join(map(str, row)) for row in rows]
        self._expect(f"table {table} holds", found, expected)

    def _expect_topic(self, topic: str, expected: list[str]) -> None:
        self._database.wait_for_delivery()
        # A client that saw the broker die would be slow to come back.
        with closing(Judge(self._service_url)) as judge:
            messages = judge.first(topic, len(expected), linger=0.5)
        found = [f"{message.key}: {message.text}" for message in messages]
        self._expect(f"Pulsar's official client reads from topic {topic}", found, expected)

    def _broker_has_transactions(self) -> bool:
        try:
            with self._session.transaction(rollback=True):
                self._session.call("txn_begin")
        except psycopg.Error as error:
            if error.sqlstate != _NOT_ALLOWED:
                raise
            return False
        return True

    def _choose_delivery(self) -> None:
        if self._broker_has_transactions():
            say("This broker has transactions on, so the demo uses transactional delivery.")
            return
        say(
            "This broker has transactions off, so the demo uses direct delivery. Messages still go"
            " out once, in order and only after COMMIT, but readers may see those of one"
            " transaction one by one."
        )
        self._run("ALTER SERVER pulsar OPTIONS (ADD delivery 'direct');")
        self._is_direct = True

    def _set_up(self) -> None:
        heading("1. A shop, and a broker to tell")
        say("Point PostgreSQL at the broker.")
        self._run(f"""
            CREATE EXTENSION pg_pulsar;
            CREATE SERVER pulsar FOREIGN DATA WRAPPER pulsar
                OPTIONS (service_url '{self._service_url}');
        """)
        self._choose_delivery()
        say(
            "Billing will follow the orders, and accounting the invoices. A trigger announces each"
            " new order."
        )
        # A broker without retention keeps only what a subscription has yet to acknowledge.
        self._run(f"""
            SELECT pulsar.create_subscription('billing', '{self._orders}');
            SELECT pulsar.create_subscription('accounting', '{self._invoices}');

            CREATE TABLE orders (id int PRIMARY KEY, customer text, total int);
            CREATE TABLE invoices (order_id int, due int);

            CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN
                PERFORM pulsar.txn_send('{self._orders}', to_json(NEW), key => NEW.customer);
                RETURN NULL;
            END $$;
            CREATE TRIGGER announce AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce();
        """)

    def _expect_adas_order_alone(self) -> None:
        self._expect_table("orders", ["1 | ada | 40"])
        self._expect_topic(self._orders, ['ada: {"id":1,"customer":"ada","total":40}'])

    def _commit(self) -> None:
        heading("2. COMMIT: the row and the message")
        say("Ada places an order. One COMMIT stores it and publishes it.")
        self._run("""
            BEGIN;
            INSERT INTO orders VALUES (1, 'ada', 40);
            COMMIT;
        """)
        self._expect_adas_order_alone()

    def _roll_back(self) -> None:
        heading("3. ROLLBACK: neither")
        say(
            "Bob's card is declined after the trigger has sent his order. Nobody will ever hear"
            " of it."
        )
        self._run("""
            BEGIN;
            INSERT INTO orders VALUES (2, 'bob', 900);
            ROLLBACK;
        """)
        self._expect_adas_order_alone()

    def _bill(self, ending: str) -> None:
        self._run(rf"""
            BEGIN;
            SELECT id, key, pulsar.as_jsonb(payload) AS body
                FROM pulsar.txn_receive('billing', wait => '30s') \gset
            INSERT INTO invoices
                SELECT id, total * 1.2 FROM json_populate_record(NULL::orders, :'body')
                RETURNING pulsar.txn_send('{self._invoices}', to_json(invoices), key => :'key');
            SELECT pulsar.txn_ack(:'id');
            {ending};
        """)

    def _consume_transform_produce(self) -> None:
        heading("4. Receive, write, send and acknowledge, as one")
        say(
            "Billing receives Ada's order, adds tax, stores the invoice, publishes it and"
            " acknowledges the order. Its first try fails at the last moment."
        )
        self._bill("ROLLBACK")
        self._expect_table("invoices", [])
        self._expect_topic(self._invoices, [])
        print()
        say("The acknowledgement was undone too, so the same order is offered again.")
        self._bill("COMMIT")
        self._expect_invoices(1)

    def _expect_invoices(self, count: int) -> None:
        invoices = _INVOICES[:count]
        self._expect_table("invoices", [f"{order} | {due}" for _, order, due in invoices])
        self._expect_topic(
            self._invoices,
            [
                f'{customer}: {{"order_id":{order},"due":{due}}}'
                for customer, order, due in invoices
            ],
        )
        waiting = [bytes(m.payload).decode() for m in self._session.poll("billing", 10, "1s")]
        self._expect("subscription billing has left", waiting, [])

    def _expect_names(self, names: list[str]) -> None:
        self._expect_table("names", names)
        self._expect_topic(self._names, [f"name: {name}" for name in names])

    def _correlate(self) -> None:
        heading("5. One transaction across many connections")
        say(
            "Event-driven code cannot keep a connection from one step to the next. So these"
            " triggers name their transaction, with the correlation id t1."
        )
        triggers = (CHECKOUT / "examples/correlation_setup.sql").read_text()
        self._run(
            f"SELECT pulsar.create_subscription('directory', '{self._names}');\n\n"
            + triggers.replace("txn_send('names'", f"txn_send('{self._names}'")
        )
        say("Two events arrive, each on a connection of its own. Nothing shows yet.")
        self._run("INSERT INTO insert_stream VALUES ('A');")
        self._run("INSERT INTO insert_stream VALUES ('B');")
        self._expect_names([])
        print()
        say("A third commits both rows and both messages.")
        self._run("INSERT INTO commit_stream DEFAULT VALUES;")
        self._expect_names(["A", "B"])
        print()
        say("The id is free again. This time it is rolled back, and leaves nothing.")
        self._run("INSERT INTO insert_stream VALUES ('C');")
        self._run("INSERT INTO rollback_stream DEFAULT VALUES;")
        self._expect_names(["A", "B"])

    def _expect_mirror(self) -> None:
        query = (
            "SELECT count(*) || ' rows, md5 ' || md5(string_agg(t::text, '' ORDER BY id)) FROM {} t"
        )
        expected = self._session.column(query.format("products"))
        show_finding("table products holds", expected, right=True)
        with suppress(TimeoutError):
            wait_until(
                lambda: self._session.column(query.format("mirror")) == expected, "the mirror"
            )
        self._expect("table mirror holds", self._session.column(query.format("mirror")), expected)

    def _mirror(self) -> None:
        heading("6. A whole table, in two statements")
        say(
            "One statement publishes a table: the rows that are there, and then every change."
            " Another keeps a mirror of it, which could be in any database."
        )
        self._run(f"""
            CREATE TABLE products (id int PRIMARY KEY, name text);
            INSERT INTO products SELECT n, 'product ' || n FROM generate_series(1, 10000) n;
            CREATE TABLE mirror (LIKE products INCLUDING ALL);
            SELECT pulsar.create_subscription('mirror', '{self._products}');

            SELECT pulsar.publish_table('products', '{self._products}');
            SELECT pulsar.create_sink('mirror', 'mirror', on_new_column => 'add');
        """)
        self._expect_mirror()
        print()
        say("It follows TRUNCATE and DDL too. We check that after the next step.")
        self._run("""
            TRUNCATE products;
            INSERT INTO products SELECT n, 'new ' || n FROM generate_series(1, 20000) n;
            ALTER TABLE products ADD price numeric DEFAULT 9.99;
            DELETE FROM products WHERE id % 2 = 0;
        """)

    def _kill_postgres(self) -> None:
        heading("7. kill -9 PostgreSQL")
        say(
            "Cleo orders, and billing commits her invoice. PostgreSQL dies at once, so it may not"
            " know how much of that has reached the broker. Afterwards it finds out."
        )
        self._run("INSERT INTO orders VALUES (3, 'cleo', 100);")
        self._bill("COMMIT")
        self._cluster.kill()
        show_action("kill -9 of the postmaster and all its children; then start PostgreSQL")
        self._cluster.start()
        self._session.close()
        self._session = self._database.connect()
        self._expect_invoices(2)
        self._expect_mirror()

    def _kill_broker(self) -> None:
        if self._own_broker is None:
            print()
            say("The broker is yours, so it is spared. Without --service-url, the demo kills one.")
            return
        heading("8. kill -9 the broker")
        say("The shop stays open: Dan's order commits without a broker, and waits for one.")
        self._own_broker.kill()
        show_action("kill -9 of the broker")
        self._run("INSERT INTO orders VALUES (4, 'dan', 10);")
        backlog = self._session.column("SELECT state || ': ' || topics[1] FROM pulsar.backlog")
        self._expect("pulsar.backlog holds", backlog, [f"pending: {full_name(self._orders)}"])
        show_action("start the broker")
        self._own_broker.start()
        say("Nobody has to do anything. The order arrives, once, and billing goes on.")
        self._database.wait_for_delivery()
        self._bill("COMMIT")
        self._expect_invoices(3)
