"""The demo's order flow. The SQL that it shows is the SQL that it runs."""

import textwrap

import pulsar

from commands.narrator import heading, say, show_error, show_finding, show_sql
from rig.cluster import Cluster
from rig.database import Database
from rig.judge import Judge


class _WrongOutcomeError(Exception):
    pass


class Story:
    def __init__(self, cluster: Cluster, database: str, service_url: str, suffix: str) -> None:
        self._database = Database(cluster, database)
        self._session = self._database.connect()
        self._service_url = service_url
        self._orders = f"orders{suffix}"
        self._invoices = f"invoices{suffix}"
        self._judge = Judge(service_url)

    def close(self) -> None:
        self._judge.close()
        self._session.close()

    def tell(self) -> bool:
        """Whether everything turned out as it should."""
        try:
            self._set_up()
            self._commit()
            self._roll_back()
            self._consume_transform_produce()
        except (_WrongOutcomeError, TimeoutError, pulsar.PulsarException) as error:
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
            "INSERT INTO orders VALUES (3, 'cleo', 25);\n"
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
        messages = self._judge.first(topic, len(expected), linger=0.5)
        found = [f"{message.key}: {message.text}" for message in messages]
        self._expect(f"Pulsar's official client reads from topic {topic}", found, expected)

    def _set_up(self) -> None:
        heading("1. A shop, and a broker to tell")
        say(
            "Point PostgreSQL at the broker. Billing will follow the orders, and accounting the"
            " invoices. A trigger announces each new order."
        )
        # A broker without retention keeps only what a subscription has yet to acknowledge.
        self._run(f"""
            CREATE EXTENSION pg_pulsar;
            CREATE SERVER pulsar FOREIGN DATA WRAPPER pulsar
                OPTIONS (service_url '{self._service_url}');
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
        self._expect_table("invoices", ["1 | 48"])
        self._expect_topic(self._invoices, ['ada: {"order_id":1,"due":48}'])
        waiting = [bytes(m.payload).decode() for m in self._session.poll("billing", 10, "1s")]
        self._expect("subscription billing has left", waiting, [])
