"""Rows that commit during a delivery join it, if that needs nothing that it lacks."""

import pytest

from linked import (
    CHECKPOINT_SEND,
    DATA_SEND,
    TAGGED_SEND,
    WITNESS_SEND,
    answers,
    commit_of_data,
    frames,
    start_relay,
)
from rig.frames import Kind
from rig.waiting import wait_until
from topics import numbered, texts

ATTEMPTS = 30
DIRECT = pytest.mark.parametrize("server_options", [{"delivery": "direct"}], ids=["direct"])


@pytest.fixture
def db(new_database, link, server_options):
    database = new_database()
    start_relay(database, link, **server_options)
    return database


def hold_registration(link, sql, topic):
    """Sends "0", whose delivery then waits until the result is released."""
    held = link.delay(answers(frames(Kind.ADD_PARTITION_TO_TXN, where=names(topic))))
    sql.send(topic, "0")
    held.wait()
    return held


def names(topic):
    return lambda frame: topic.encode() in frame.raw


def txns(link, db, match=DATA_SEND):
    """Those that it has taken to deliver everything."""
    db.wait_for_delivery()
    return list(dict.fromkeys(frame.txn for frame in link.frames(match)))


def test_rows_join_a_transaction_that_has_yet_to_send(link, db, sql, topic):
    held = hold_registration(link, sql, topic.name)
    for payload in numbered(5, start=1):
        sql.send(topic.name, payload)
    held.release()
    assert len(txns(link, db)) == 1
    assert texts(topic.delivered(db)) == numbered(6)


@pytest.mark.parametrize("lost", ["witness", "commit", "answer"])
def test_a_recovery_knows_of_those_that_have_joined(link, db, sql, topic, lost):
    held = hold_registration(link, sql, topic.name)
    sql.send(topic.name, "1")
    commit = commit_of_data(link)
    cut = link.cut({"witness": WITNESS_SEND, "commit": commit, "answer": answers(commit)}[lost])
    held.release()
    cut.wait()
    assert len(txns(link, db)) == (1 if lost == "answer" else 2)
    assert texts(topic.delivered(db)) == numbered(2)


def test_a_row_for_another_topic_ends_that_and_keeps_its_place(link, db, sql, new_topic):
    first, second = new_topic(), new_topic()
    held = hold_registration(link, sql, first.name)
    with sql.transaction():
        sql.send(first.name, "1")
        sql.send(second.name, "other")
    sql.send(first.name, "2")
    held.release()
    assert len(txns(link, db)) == 2
    assert txns(link, db, frames(Kind.SEND, second.name)) == txns(link, db)[1:]
    assert texts(first.delivered(db)) == numbered(3)


def test_so_does_one_for_a_partition_that_is_not_registered(link, db, sql, new_topic):
    topic = new_topic(8)
    held = hold_registration(link, sql, topic.name)
    with sql.transaction():
        for payload in numbered(20, start=1):
            sql.send(topic.name, payload, key=payload)
    held.release()
    assert len(txns(link, db)) == 2
    assert sorted(texts(topic.delivered(db)), key=int) == numbered(21)


def test_a_row_does_not_join_with_a_schema_that_is_older_than_itself(link, db, sql, topic):
    held = hold_registration(link, sql, topic.name)
    sql.call("set_schema", topic.name, "string")
    sql.send(topic.name, "1")
    held.release()
    db.wait_for_delivery()
    read = "SELECT schema_version FROM pulsar.read_topic(%s)"
    assert sql.column(read, topic.name) == [None, 0]


def send_during_a_send(link, sql, other, topic, partition):
    """Three more commits. Returns the held receipt of the second, if the third has been sent too.

    The second commits during the first's delivery, so that the relay expects more.
    """
    n_sends = len(link.frames(TAGGED_SEND))
    sent = iter(numbered(3, start=n_sends))
    checkpoint = link.delay(
        answers(lambda frame: CHECKPOINT_SEND(frame) and len(link.frames(TAGGED_SEND)) > n_sends)
    )
    sql.send(topic.name, next(sent), key=partition[0])
    checkpoint.wait()
    receipt = link.delay(answers(TAGGED_SEND))
    third = link.on(TAGGED_SEND, lambda: other.send(topic.name, third_payload, key=partition[1]))
    sql.send(topic.name, next(sent), key=partition[0])
    third_payload = next(sent)
    checkpoint.release()
    third.wait()
    receipt.wait()
    try:
        wait_until(lambda: len(link.frames(TAGGED_SEND)) == n_sends + 3, "the third", timeout=0.5)
    except TimeoutError:
        receipt.release()
        return None
    return receipt


def overlap_two_sends(link, db, sql, topic, keys):
    """A row can join only within 50 ms, so a slow machine may need several attempts."""
    other = db.connect()
    for number, key in enumerate(keys):
        sql.call("txn_wait", sql.send(topic.name, str(number), key=key))
    for _ in range(ATTEMPTS):
        if receipt := send_during_a_send(link, sql, other, topic, keys):
            return receipt
        db.wait_for_delivery()
    pytest.fail("no row was sent while an earlier one lacked its receipt")


@DIRECT
@pytest.mark.parametrize("keys", ["aa", "ab"], ids=["one_partition", "another"])
@pytest.mark.parametrize("fate", ["delivered", "interrupted"])
def test_a_direct_delivery_sends_a_row_while_it_awaits_receipts(
    link, db, sql, new_topic, keys, fate
):
    topic = new_topic(2)
    receipt = overlap_two_sends(link, db, sql, topic, keys)
    sends = link.frames(TAGGED_SEND)
    assert len({frame.topic for frame in sends[-2:]}) == len(set(keys))
    if fate == "interrupted":
        link.cut_all()
    receipt.release()
    assert sorted(texts(topic.delivered(db)), key=int) == numbered(len(sends))
