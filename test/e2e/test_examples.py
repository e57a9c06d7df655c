"""Everything in examples/ does what it says."""

import json
import subprocess
import sys

import pytest

from rig.judge import Outgoing
from rig.paths import CHECKOUT
from rig.waiting import PATIENCE, wait_until
from topics import Topic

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
