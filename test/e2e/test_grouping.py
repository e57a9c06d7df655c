"""What the relay does to deliver many commits cheaply."""

import pytest

from linked import ABORT, COMMIT, DATA_SEND, commit_of_data, frames, start_relay
from rig.frames import Kind
from rig.waiting import wait_until
from topics import numbered, texts


@pytest.fixture
def db(new_database, link):
    database = new_database()
    start_relay(database, link)
    return database


def spare_during_a_commit(link, sql, topic, commit_more):
    """Returns the transaction that the relay gets before its commit is answered."""
    is_commit = commit_of_data(link)
    answer = link.delay(lambda frame: frame.request is not None and is_commit(frame.request))
    sql.send(topic.name, "0")
    answer.wait()
    n_asked = len(link.frames(frames(Kind.NEW_TXN)))
    commit_more()
    asked = wait_until(lambda: link.frames(frames(Kind.NEW_TXN))[n_asked:], "a spare")[0]
    answer.release()
    return link.wait_for(lambda frame: frame.request is asked).txn


def test_the_next_delivery_begins_while_this_one_commits(link, db, sql, topic):
    spare = spare_during_a_commit(link, sql, topic, lambda: sql.send(topic.name, "1"))
    assert texts(topic.delivered(db)) == numbered(2)
    # On a slow machine it may have grown too old to be used; it is never left open.
    link.wait_for(lambda frame: frame.txn == spare and (COMMIT(frame) or ABORT(frame)))


def test_a_spare_that_is_not_needed_is_aborted(link, db, sql, source, topic):
    source.topic.publish(["in"])
    (message,) = sql.receive(source.subscription)
    spare = spare_during_a_commit(link, sql, topic, lambda: sql.ack(message))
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


@pytest.mark.private_cluster({"pulsar.max_linger": "1min"})
def test_a_session_that_waits_ends_the_lingering(db, sql, topic):
    sql.call("pause")
    sql.execute(f"""
        DO $$ BEGIN
            FOR i IN 1..9000 LOOP PERFORM pulsar.txn_send('{topic.name}', 'x'); COMMIT; END LOOP;
        END $$""")
    sql.call("resume")
    db.wait_for_delivery()

    # It would now linger for nine seconds.
    sent = sql.send(topic.name, "awaited")
    sql.call("txn_wait", sent, timeout="7s")
    assert sql.call("txn_status", sent) == "delivered"
