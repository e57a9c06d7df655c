"""What the relay does to deliver many commits cheaply."""

import pytest

from linked import ABORT, COMMIT, DATA_SEND, answers, commit_of_data, frames, start_relay
from rig.frames import Kind
from rig.waiting import wait_until
from topics import numbered, texts

SPARE_LIFETIME = 1.0
"""Seconds from when the relay asks for a spare transaction until it will no longer use it."""
ATTEMPTS = 10


@pytest.fixture
def db(new_database, link):
    database = new_database()
    start_relay(database, link)
    return database


def spare_during_a_commit(link, sql, topic, commit_more):
    """Has the relay get a transaction, the spare, before its commit is answered.

    Returns the spare, and a time at which the relay had not yet asked for it.
    """
    commit_answer = link.swallow(answers(commit_of_data(link)))
    sql.send(topic.name, "0")
    withheld = commit_answer.wait()
    # In this order, since a spare that grows old while still on its way is left to expire.
    spare_answer = link.corrupt(
        answers(frames(Kind.NEW_TXN)), lambda frame: frame.raw + withheld.raw
    )
    commit_more()
    return spare_answer.wait().txn, withheld.seen_at


def deliver_behind_a_commit(link, db, sql, topic):
    """Returns the spare, the transaction that the second message went in, and the greatest age
    that the spare can have had when the relay chose that transaction."""
    spare, not_yet_asked = spare_during_a_commit(
        link, sql, topic, lambda: sql.send(topic.name, "1")
    )
    sends = frames(Kind.SEND, topic.name)
    chosen = wait_until(lambda: link.frames(sends)[1:], "the second message")[0].txn
    registration = link.wait_for(frames(Kind.ADD_PARTITION_TO_TXN, where=lambda f: f.txn == chosen))
    assert texts(topic.delivered(db)) == numbered(2)
    return spare, chosen, registration.seen_at - not_yet_asked


def endings(link, txn):
    """Waits for the transaction to be ended."""
    ends = frames(Kind.END_TXN, where=lambda frame: frame.txn == txn)
    link.wait_for(ends)
    return {"commit" if COMMIT(frame) else "abort" for frame in link.frames(ends)}


def test_the_next_delivery_begins_while_this_one_commits(link, db, sql, new_topic):
    """An attempt counts only if it was quick enough that the spare cannot have grown too old."""
    ages = []
    for _ in range(ATTEMPTS):
        spare, chosen, age = deliver_behind_a_commit(link, db, sql, new_topic())
        if age < SPARE_LIFETIME:
            assert chosen == spare
            assert endings(link, spare) == {"commit"}
            return
        assert endings(link, spare) == {"commit" if chosen == spare else "abort"}
        ages.append(round(age, 2))
    pytest.fail(f"no delivery began within a spare's lifetime; they took {ages} s")


def test_a_spare_that_is_not_needed_is_aborted(link, db, sql, source, topic):
    source.topic.publish(["in"])
    (message,) = sql.receive(source.subscription)
    spare, _ = spare_during_a_commit(link, sql, topic, lambda: sql.ack(message))
    link.wait_for(lambda frame: frame.txn == spare and ABORT(frame))
    assert [frame for frame in link.frames(DATA_SEND) if frame.txn == spare] == []


def test_commits_from_many_sessions_wake_the_relay_for_every_row(db, topic):
    """Only the first since the relay last looked does the waking."""
    sessions = [db.connect() for _ in range(3)]
    for number in range(300):
        sessions[number % 3].send(topic.name, str(number))
        if number % 50 == 49:
            db.wait_for_delivery()
    assert topic.texts() == numbered(300)


def seconds_between_a_busy_delivery_and_an_awaited_one(db, sql, topic):
    sql.call("pause")
    sql.execute(f"""
        DO $$ BEGIN
            FOR i IN 1..9000 LOOP PERFORM pulsar.txn_send('{topic.name}', 'x'); COMMIT; END LOOP;
        END $$""")
    sql.call("resume")
    db.wait_for_delivery()
    last = "SELECT max(settled_at) FROM pulsar.history"
    busy = sql.value(last)
    sql.call("txn_wait", sql.send(topic.name, "awaited"))
    return (sql.value(last) - busy).total_seconds()


@pytest.mark.private_cluster({"pulsar.max_linger": "1min"})
def test_a_session_that_waits_ends_the_lingering(db, sql, topic):
    """It would last 2.25 s. A slow machine can take as long anyway, but not at every attempt."""
    attempts = (
        seconds_between_a_busy_delivery_and_an_awaited_one(db, sql, topic) for _ in range(ATTEMPTS)
    )
    assert any(seconds < 2 for seconds in attempts)
