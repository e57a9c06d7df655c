"""The limits on messages, transactions and the backlog: refused at the call, and only that call."""

import pytest

import expect
from topics import numbered, texts

KB = 1024


@pytest.mark.parametrize("payload", ["%s::text", "%s::text::bytea", "to_jsonb(%s::text)"])
def test_max_message_size(db, sql, topic, payload):
    sql.execute("SET pulsar.max_message_size = '10kB'")
    send = f"SELECT pulsar.txn_send(%s, {payload})"
    fits = "a" * (10 * KB - (2 if "json" in payload else 0))
    with sql.transaction():
        sql.execute(send, topic.name, fits)
        with expect.raises(expect.PROGRAM_LIMIT_EXCEEDED) as caught, sql.transaction():
            sql.execute(send, topic.name, fits + "a")
        sql.send(topic.name, "after")
    assert f"{10 * KB + 1} bytes" in str(caught.value)
    assert [len(message.payload) for message in topic.delivered(db)] == [10 * KB, len("after")]


def test_max_transaction_size_counts_spills_and_every_server(broker, db, sql, new_topic):
    db.add_server(broker.service_url, "second")
    first, second = new_topic(), new_topic()
    sql.execute("SET pulsar.max_transaction_size = '5MB'")
    payloads = [number.ljust(1000 * KB) for number in numbered(5)]
    with sql.transaction():
        with sql.transaction(rollback=True):  # What is rolled back no longer counts.
            sql.send_all(first.name, payloads)
        sql.send_all(first.name, payloads[:4])
        sql.send(second.name, payloads[4], server="second")
        for server in "pulsar", "second":
            with expect.raises(expect.PROGRAM_LIMIT_EXCEEDED) as caught, sql.transaction():
                sql.send(first.name, payloads[0], server=server)
            assert "max_transaction_size" in str(caught.value)
        sql.send(second.name, "fits", server="second")
    sql.send(first.name, payloads[4])
    assert texts(first.delivered(db)) == payloads
    assert second.texts() == [payloads[4], "fits"]


def test_max_transaction_size_counts_acknowledgements(sql, source):
    source.topic.publish(numbered(100))
    with sql.transaction():
        sql.execute("SET LOCAL pulsar.max_transaction_size = '1kB'")
        messages = sql.receive(source.subscription, 100)
        with expect.raises(expect.PROGRAM_LIMIT_EXCEEDED), sql.transaction():
            sql.ack(*messages)
        sql.ack(messages[0])
    assert source.remaining(sql) == numbered(99, start=1)


def fill_backlog(sql, topic):
    """Returns the payloads and ids of a backlog that has just reached 100 kB."""
    sql.execute("SET pulsar.max_backlog = '100kB'")
    sql.call("pause")
    payloads = [number.ljust(30 * KB) for number in numbered(4)]
    ids = sql.send_all(topic.name, payloads)
    assert_full(sql, topic)
    return payloads, ids


def assert_full(sql, topic):
    with expect.raises(expect.BACKLOG_FULL), sql.transaction(rollback=True):
        sql.send(topic.name, "refused")


def test_a_full_backlog_refuses_sends_until_it_is_delivered(broker, db, sql, source, new_topic):
    topic, other = new_topic(), new_topic()
    db.add_server(broker.service_url, "second")
    source.topic.publish(["a"])
    early = db.connect()
    early.execute("SET pulsar.max_backlog = '100kB'")
    with early.transaction():
        early.send(topic.name, "let in")
        with sql.transaction():
            messages = sql.receive(source.subscription)
        payloads, _ = fill_backlog(sql, topic)
        last = early.send(topic.name, "may finish")
    sql.ack(*messages)
    sql.call("txn_wait", sql.send(other.name, "another server", server="second"))

    sql.call("resume")
    sql.call("txn_wait", last)
    sql.send(topic.name, "room again")
    assert texts(topic.delivered(db)) == [*payloads, "let in", "may finish", "room again"]
    assert source.remaining(sql) == []


def test_only_a_committed_discard_makes_room(sql, topic):
    _, ids = fill_backlog(sql, topic)
    with sql.transaction(rollback=True):
        sql.discard(ids[0])
    assert_full(sql, topic)
    sql.discard(ids[0])
    txn_id = sql.send(topic.name, "room again")
    assert [entry.id for entry in sql.backlog()] == [*ids[1:], txn_id]


def test_what_is_rolled_back_takes_no_room(db, sql, topic):
    sql.execute("SET pulsar.max_backlog = '100kB'")
    sql.call("pause")
    with sql.transaction(rollback=True):
        sql.send(topic.name, "x" * 2000 * KB)
    sql.execute("BEGIN")
    sql.send(topic.name, "x" * 200 * KB)
    sql.execute(f"PREPARE TRANSACTION '{db.name}'")
    sql.execute(f"ROLLBACK PREPARED '{db.name}'")
    txn_id = sql.send(topic.name, "a")
    assert sql.backlog() == [(txn_id, "pending", None)]


@pytest.mark.private_cluster
@pytest.mark.parametrize("workers", ["8", "0"], ids=["with a relay", "with none"])
def test_a_backlog_is_still_full_after_a_restart(cluster, db, sql, topic, workers):
    fill_backlog(sql, topic)
    cluster.settings["max_worker_processes"] = workers
    cluster.restart()
    sql = db.connect()
    sql.execute("SET pulsar.max_backlog = '100kB'")
    assert_full(sql, topic)
