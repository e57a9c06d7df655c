"""Giving messages back, leases and attempts, and how savepoints and PREPARE bear on them."""

import uuid

import pytest

from rig.judge import Outgoing
from rig.waiting import wait_until
from topics import texts

FOR_GOOD = "1h"


def keyed(*payloads, key="k"):
    return [Outgoing(payload.encode(), key=key) for payload in payloads]


def offered(db, source):
    """What a new transaction gets, up to a keyless fence that nothing holds back."""
    source.topic.publish([fence := uuid.uuid4().hex])
    session = db.connect()
    with session.transaction():
        messages = []
        while fence not in texts(messages):
            messages += session.receive(source.subscription)
        session.ack(messages[-1])
    return texts(messages[:-1])


def lease(sql, source, duration):
    query = "SELECT * FROM pulsar.txn_receive(%s, wait => '1min', lease => %s)"
    return sql.row(query, source.subscription, duration)


def test_each_hand_out_is_a_further_attempt_with_the_same_id(sql, source):
    source.topic.publish(["a"])
    attempts = []
    for _ in range(3):
        with sql.transaction(rollback=True):
            attempts += sql.receive(source.subscription)
    assert [message.attempt for message in attempts] == [1, 2, 3]
    assert len({message.id for message in attempts}) == 1


@pytest.mark.parametrize("rollback", [False, True], ids=["commit", "rollback"])
def test_a_message_given_back_holds_up_its_key_alone(db, sql, source, rollback):
    source.topic.publish(keyed("1", "2") + keyed("other", key="other"))
    with sql.transaction(rollback=rollback):
        (first,) = sql.receive(source.subscription)
        sql.call("txn_nack", first.id, FOR_GOOD, "not now")
    assert offered(db, source) == ["other"]


def test_a_message_given_back_returns_after_its_delay(sql, new_source):
    source = new_source(retry_delay="200ms")
    source.topic.publish(keyed("1", "2"))
    with sql.transaction():
        (message,) = sql.receive(source.subscription)
        for attempt, least_delay in [(2, 0.2), (3, 0.4)]:
            given_back = sql.value("SELECT clock_timestamp()")
            sql.call("txn_nack", message.id)
            (again,) = sql.receive(source.subscription)
            assert (again.id, again.attempt) == (message.id, attempt)
            assert (
                sql.value("SELECT clock_timestamp()") - given_back
            ).total_seconds() >= least_delay


def test_acknowledging_a_delayed_message_frees_its_key(db, sql, source):
    source.topic.publish(keyed("1", "2"))
    (first,) = sql.receive(source.subscription)
    sql.call("txn_nack", first.id, FOR_GOOD)
    with sql.transaction():
        sql.ack(first)
        sql.send("public/missing/topic", "keeps the acknowledgement in the backlog")
    assert offered(db, source) == ["2"]


def test_only_its_holder_can_give_a_message_back(db, sql, source):
    source.topic.publish(["a"])
    with sql.transaction():
        (message,) = sql.receive(source.subscription)
        db.connect().call("txn_nack", message.id, FOR_GOOD)
    assert offered(db, source) == ["a"]


def test_key_order_holds_when_a_savepoints_message_is_given_back(sql, source):
    source.topic.publish(keyed("1", "2") + keyed("other", key="other"))
    with sql.transaction():
        with sql.transaction(rollback=True):
            first, _, _ = sql.receive(source.subscription, 3)
        sql.call("txn_nack", first.id, FOR_GOOD)
        assert texts(sql.poll(source.subscription, 3)) == ["other"]


def test_a_lease_spans_two_transactions(db, sql, source):
    source.topic.publish(keyed("1", "2"))
    first = lease(sql, source, FOR_GOOD)
    assert offered(db, source) == []
    with sql.transaction():
        sql.ack(first)
        assert texts(sql.receive(source.subscription)) == ["2"]


def test_a_lease_runs_out(sql, source):
    source.topic.publish(["a"])
    first = lease(sql, source, "100ms")
    (again,) = sql.receive(source.subscription)
    assert (again.id, again.attempt) == (first.id, 2)


@pytest.mark.parametrize("savepoint", [False, True], ids=["rollback", "savepoint"])
def test_a_lease_needs_a_commit(db, sql, source, savepoint):
    source.topic.publish(["a"])
    with sql.transaction(rollback=not savepoint), sql.transaction(rollback=savepoint):
        lease(sql, source, FOR_GOOD)
    assert offered(db, source) == ["a"]


def test_a_prepared_transaction_keeps_what_it_received(db, sql, source):
    source.topic.publish(["a"])
    sql.execute("BEGIN")
    sql.receive(source.subscription)
    sql.execute(f"PREPARE TRANSACTION '{db.name}'")
    while_prepared = offered(db, source)
    sql.execute(f"ROLLBACK PREPARED '{db.name}'")
    assert (while_prepared, offered(db, source)) == ([], ["a"])


@pytest.mark.parametrize(("ending", "expected"), [("COMMIT", []), ("ROLLBACK", ["a"])])
def test_a_prepared_transactions_lease_needs_a_commit_too(db, sql, source, ending, expected):
    source.topic.publish(["a"])
    sql.execute("BEGIN")
    lease(sql, source, FOR_GOOD)
    sql.execute(f"PREPARE TRANSACTION '{db.name}'")
    sql.execute(f"{ending} PREPARED '{db.name}'")
    assert offered(db, source) == expected


def test_a_pause_keeps_leases_delays_reservations_and_attempts(db, sql, source):
    source.topic.publish(["leased", "delayed", "reserved", "tried"])
    lease(sql, source, FOR_GOOD)
    with sql.transaction():
        sql.call("txn_nack", sql.receive(source.subscription)[0].id, FOR_GOOD)
    holder = db.connect()
    with holder.transaction():
        holder.receive(source.subscription)
        sql.receive(source.subscription)
        sql.call("pause")
        source.wait_until_unattended()
        sql.call("resume")
        assert [(m.payload, m.attempt) for m in source.take(sql)] == [(b"tried", 2)]
        assert offered(db, source) == []
    assert offered(db, source) == ["reserved"]


def test_what_is_acknowledged_during_a_pause_reaches_the_broker(db, sql, source, topic):
    source.topic.publish(["alone", "with a send"])
    alone, with_a_send = (lease(sql, source, FOR_GOOD) for _ in range(2))
    sql.call("pause")
    source.wait_until_unattended()
    sql.ack(alone)
    with sql.transaction():
        sql.ack(with_a_send)
        sql.send(topic.name, "result")
    sql.call("resume")
    assert texts(topic.delivered(db)) == ["result"]
    source.wait_until_empty()
    assert source.remaining(sql) == []


def test_a_restarted_relay_gives_no_transaction_a_message_twice(db, sql, source):
    source.topic.publish(["a"])
    with sql.transaction():
        assert texts(sql.receive(source.subscription)) == ["a"]
        db.restart_relay()
        source.topic.publish(["b"])
        assert texts(sql.receive(source.subscription)) == ["b"]


def test_the_relay_looks_past_a_long_run_of_one_delayed_key(sql, source):
    source.topic.publish([*keyed(*["hot"] * 25_000), b"keyless"], batch_size=1000)
    (first,) = sql.receive(source.subscription)
    sql.call("txn_nack", first.id, FOR_GOOD)
    assert texts(wait_until(lambda: sql.poll(source.subscription, 1), "a message")) == ["keyless"]
