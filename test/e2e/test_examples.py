"""Everything in examples/ does what it says."""

import json
import subprocess
import sys

import pytest

import expect
from rig.judge import Outgoing
from rig.paths import CHECKOUT
from rig.waiting import PATIENCE, wait_until
from topics import Topic, texts

EXAMPLES = CHECKOUT / "examples"


def run(db, *names):
    for name in names:
        result = db.psql((EXAMPLES / name).read_text())
        assert result.returncode == 0, result.stderr


@pytest.fixture
def db(broker, namespace, new_database):
    """The examples' topics are in a namespace of the test's own."""
    database = new_database()
    database.add_server(broker.service_url, namespace=namespace.name)
    return database


@pytest.fixture
def named(broker, namespace, judge):
    return lambda name: Topic(namespace.topic(name), judge, broker.admin)


@pytest.fixture
def offline(new_database, unreachable_url):
    database = new_database()
    database.add_server(unreachable_url)
    return database


def test_typed(db, sql, named):
    run(db, "typed.sql")
    sent = sql.rows("SELECT id, amount, paid_at, receipt FROM payments ORDER BY id")
    assert len(sent) == 2
    wait_until(lambda: sql.rows("TABLE ledger ORDER BY id") == sent, "both rows")
    topic = named("payments")
    assert [schema["type"] for schema in topic.admin.schemas(topic.name)] == ["AVRO", "AVRO"]


def test_reading(db, sql, named):
    run(db, "reading.sql")
    assert sql.rows("TABLE last_hour ORDER BY 1") == [("ada", 10), ("bob", 20)]
    keys = [message.key for message in named("sales").delivered(db)]
    assert sql.column("SELECT pulsar_key FROM topics.sales LIMIT 3") == keys


def test_outbox(db, sql, named):
    run(db, "outbox.sql")
    sql.execute("INSERT INTO orders VALUES (1, 'ada', 40, 'secret'), (2, 'bob', 5, 'secret')")
    sql.execute("DELETE FROM orders WHERE id = 2")
    sql.execute("UPDATE orders SET total = 42")

    *_, update = messages = named("orders").delivered(db)
    assert [(m.key, json.loads(m.text)["op"]) for m in messages] == list(
        zip("1221", "ccdu", strict=True)
    )
    assert json.loads(update.text) == {
        "op": "u",
        "before": {"id": 1, "customer": "ada", "total": 40},
        "after": {"id": 1, "customer": "ada", "total": 42},
        "source": {"schema": "public", "table": "orders"},
    }


def test_payment(db, sql, named):
    run(db, "outbox.sql")
    sql.execute("INSERT INTO orders VALUES (1, 'ada', 42), (2, 'bob', 5)")
    sql.execute("UPDATE orders SET card_number = 'none'")
    db.wait_for_delivery()

    def pay():
        command = [sys.executable, EXAMPLES / "payment.py", ""]
        subprocess.run(command, env=db.cluster.environment(db.name), check=True, timeout=PATIENCE)
        return named("orders").admin.backlog(named("orders").name, "payments") == 0

    wait_until(pay, "every order to be paid")
    assert sql.rows("TABLE payments") == [(1, 42), (2, 5)]
    paid = [(m.key, json.loads(m.text)) for m in named("paid").delivered(db)]
    assert paid == [("ada", {"order": 1}), ("bob", {"order": 2})]


def test_patterns(db, sql, named):
    run(db, "patterns.sql")
    named("usage-acme").publish(['{"units": 2}', '{"units": 3}'])
    named("usage-zenith").publish(['{"units": 7}'])
    usage = "TABLE tenant_usage ORDER BY 1"
    wait_until(lambda: sql.rows(usage) == [("acme", 5), ("zenith", 7)], "the sums")


def test_prices(db, sql, named):
    def wait_for_prices(*wanted):
        wait_until(lambda: sql.value("SELECT to_regclass('prices')"), "the table")
        wait_until(lambda: sql.rows("TABLE prices ORDER BY 1") == list(wanted), "the prices")

    named("prices").publish([Outgoing(b"1", "jam"), Outgoing(b"2", "tea"), Outgoing(b"3", "jam")])
    command = [sys.executable, EXAMPLES / "prices.py", ""]
    with subprocess.Popen(command, env=db.cluster.environment(db.name)) as program:
        try:
            wait_for_prices(("jam", 3), ("tea", 2))
            named("prices").publish([Outgoing(None, "tea")])
            wait_for_prices(("jam", 3))
        finally:
            program.terminate()


def test_batches(db, sql, named):
    run(db, "batches.sql")
    clicks = named("clicks")
    clicks.publish([Outgoing(b"", f"page {n % 3}") for n in range(1200)], batch_size=100)

    def count():
        sql.execute("CALL count_clicks('200ms')")
        return clicks.admin.backlog(clicks.name, "click_counts") == 0

    wait_until(count, "every click to be counted")
    assert sql.rows("TABLE click_counts ORDER BY 1") == [(f"page {n}", 400) for n in range(3)]


def test_mirror(db, sql):
    run(db, "mirror.sql")
    sql.execute("UPDATE customers SET name = 'eve' WHERE id = 2")
    copies = "TABLE customer_copies ORDER BY id"
    wait_until(lambda: sql.rows(copies) == [(1, "ada"), (2, "eve")], "the copy")


@pytest.mark.private_cluster(max_worker_processes="8")
def test_tenants(db, sql):
    run(db, "tenants.sql")
    events = "SELECT subscription, event FROM tenant_events ORDER BY event"
    expected = [(f"tenant_{n}", {"signed_up": n}) for n in range(1, 21)]
    wait_until(lambda: sql.rows(events) == expected, "every tenant's event")


@pytest.mark.private_cluster  # For its roles' names.
def test_rights(db, sql, named):
    run(db, "rights.sql")
    wait_until(lambda: sql.rows("TABLE billing.invoices") == [(1, 40)], "the invoice")
    assert texts(named("invoiced").delivered(db)) == ["1"]
    assert len(sql.rows("TABLE pulsar.grants")) == 4
    sql.execute("SET ROLE support")
    assert sql.column("SELECT key FROM pulsar.read_topic('orders')") == ["1"]
    sql.execute("SET ROLE shop")
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        sql.call("drop_subscription", "billing", unsubscribe=True)


def test_checkout(db, sql, named):
    run(db, "checkout.sql")
    assert sql.rows("TABLE order_items") == [(1, "tea"), (1, "milk")]
    (message,) = named("checkouts").delivered(db)
    assert json.loads(message.text) == {"order": 1, "items": 2}
    assert message.properties["traceparent"].startswith("00-4bf9")
    assert sql.rows("TABLE pulsar.correlations") == []


def test_on_call(db, sql, named):
    result = db.psql((EXAMPLES / "on_call.sql").read_text())
    assert result.returncode == 0, result.stderr
    assert "ada | ten     | skipped by" in result.stdout
    wait_until(lambda: sql.rows("TABLE balances") == [("ada", 105)], "the other deposits")
    view = sql.row("SELECT owner, dead_letters FROM pulsar.subscriptions")
    assert view == (f"{db.name}_team", 0)
    topic = named("deposits")
    wait_until(lambda: topic.admin.backlog(topic.name, "deposits") == 0, "an empty backlog")


def test_trigger_test(offline):
    run(offline, "outbox.sql", "trigger_test.sql")
    sql = offline.connect()
    assert sql.backlog() == []
    sql.execute(
        "CREATE OR REPLACE TRIGGER publish AFTER INSERT ON orders"
        " FOR EACH ROW EXECUTE FUNCTION pulsar.publish_change('orders')"
    )
    assert "no card number" in offline.psql((EXAMPLES / "trigger_test.sql").read_text()).stderr


def test_migrations(offline):
    sql = offline.connect()
    consumers = "SELECT name, handler FROM pulsar.subscriptions"
    for _ in range(2):
        run(offline, "migration_up.sql", "migration_up.sql")
        assert sql.rows(consumers) == [("bounces", "public.handle_bounce")]
        sql.execute("INSERT INTO signups VALUES ('ada@example.com')")
        run(offline, "migration_down.sql", "migration_down.sql")
        assert sql.rows(consumers) == []
    assert len(sql.backlog()) == 2
