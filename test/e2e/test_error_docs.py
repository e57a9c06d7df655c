"""docs/errors.md agrees with the source, and its examples do what it says."""

import re
import uuid

import pytest

from rig.paths import CHECKOUT
from rig.waiting import wait_until
from topics import texts

PAGE = (CHECKOUT / "docs/errors.md").read_text()
EXAMPLES = "\n".join(re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL))


def errors_in_source():
    source = (CHECKOUT / "src/errors.h").read_text()
    rows = re.findall(r"ERRCODE_(\w+) =\s+PULSAR_SQLSTATE\((\d+)\),?\s+/\* (.*?) \*/", source)
    assert len(rows) == len(re.findall(r"PULSAR_SQLSTATE\(\d+\)", source)) > 0
    return [(f"PS{int(number):03}", name.lower(), steps) for name, number, steps in rows]


def test_the_table_is_the_sources():
    assert re.findall(r"^\| (PS0\d\d) \| `(\w+)` \| (.*?) \|", PAGE, re.M) == errors_in_source()


def test_each_error_has_an_example():
    assert set(re.findall(r"SQLSTATE '(PS0\d\d)'", EXAMPLES)) == {e[0] for e in errors_in_source()}


def with_examples(database):
    session = database.connect()
    session.execute("CREATE TABLE invoices (source jsonb)")
    session.execute(EXAMPLES)
    return session


def answer(session, query, *parameters):
    """The examples' timeouts are short, and a busy machine may need another try."""
    unsure = ("unreachable", "no answer", "ask again")
    return wait_until(
        lambda: (value := session.value(query, *parameters)) not in unsure and value, "an answer"
    )


def test_examples_with_a_broker(broker, db, source, topic, new_topic):
    sql = with_examples(db)
    assert answer(sql, "SELECT broker_state()") == "up"

    source.topic.publish(['{"total": 1}'])
    with sql.transaction():
        (message,) = sql.receive(source.subscription)
    apply = "SELECT apply_once(%s, %s)"
    assert [sql.value(apply, message.id, message.payload) for _ in range(2)] == [True, False]
    assert sql.column("TABLE invoices") == [{"total": 1}]

    terminated = new_topic()
    broker.admin.create_topic(terminated.name)
    broker.admin.terminate(terminated.name)
    send = "SELECT send_checked(%s, 'm')"
    with sql.transaction():
        assert answer(sql, send, topic.name) == "staged"
        assert answer(sql, send, terminated.name).startswith("refused: ")
        assert answer(sql, send, "no/such/namespace").startswith("refused: ")
        txn_id = sql.call("txn_commit", wait=False)
    assert answer(sql, "SELECT delivery_of(%s)", txn_id) == "delivered"
    assert sql.value("SELECT delivery_of(%s)", uuid.uuid4()) == "never committed"
    assert texts(topic.delivered(db)) == ["m"]


@pytest.mark.private_cluster
def test_examples_without_one(new_database, unreachable_url):
    db = new_database()
    db.add_server(unreachable_url)
    sql = with_examples(db)
    assert sql.value("SELECT broker_state()") == "unreachable"
    assert sql.value("SELECT send_checked('t', 'm')") == "no answer"

    with sql.transaction():
        txn_id = sql.send("t", "x" * 2000)
        sql.call("txn_commit", wait=False)
        assert sql.value("SELECT send_metric('1')")
        assert sql.value("SELECT count(*) FROM pulsar.txn_messages()") == 2
    assert sql.value("SELECT delivery_of(%s)", txn_id) == "ask again"
    sql.execute("SET pulsar.max_backlog = '1kB'")
    assert not sql.value("SELECT send_metric('2')")

    sql.call("pause")
    assert sql.value("SELECT broker_state()") == "closed"
    sql.execute("ALTER SYSTEM SET pulsar.enabled = off")
    sql.execute("SELECT pg_reload_conf()")
    db.wait_for_state("disabled")
    assert db.connect().value("SELECT broker_state()") == "switched off"
